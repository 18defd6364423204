/* The few shapes to which samples of many lengths are padded. */
#pragma once

#include "data/sequences/corpus.h"

/* For a corpus with entries. Chooses those that pad the training samples least. */
void buckets_choose(struct corpus *);

/* The smallest that holds the sample. */
int bucket_of(const struct corpus *, enum split, int64_t index);
