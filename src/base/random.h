/* Host-side users of the counter-based generator. Results never depend on the thread count. */
#pragma once

#include "base/counter_random.h"

/* The key of the stream called `name`, so that no stream depends on the order of creation. */
uint64_t random_key(uint64_t seed, const char *name);

/* Elements first .. first + count - 1 of a stream. For normals, `first` must be even. */
void random_fill_uniform(float *, uint64_t key, int64_t first, int64_t count, double low,
                         double high);
void random_fill_normal(float *, uint64_t key, int64_t first, int64_t count, double deviation);

/* Where a shuffle of 0 .. count - 1 puts `index`. Needs no table, however large the count. */
int64_t random_permute(uint64_t key, int64_t index, int64_t count);
