/* Generated datasets with the layout, shapes and file sizes of real ones. Their labels can be
 * learnt. */
#pragma once

#include "bench/progress.h"

#include <stdint.h>

struct generation;

struct look_alike {
    const char *name;
    int64_t usual_samples;
    double sample_bytes; /* on disk, with the samples for testing that come on top */
    enum status (*write)(const struct generation *, struct error *);
};

/* NULL for an unknown name. */
const struct look_alike *look_alike_find(const char *name);

/* Into a folder that exists. The result depends on `samples` and `seed` alone. */
enum status look_alike_write(const struct look_alike *, const char *folder, int64_t samples,
                             uint64_t seed, struct progress *, struct error *);
