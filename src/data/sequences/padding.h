/* Puts a sample into its slot of a batch, in the shapes of sequences.h. */
#pragma once

#include "data/loader.h"

/* Of one token or frame of input. */
size_t position_bytes(enum task);

/* The error does not name the sample. */
enum status pad_sample(const struct loading *, struct pick, struct reading *, const struct batch *,
                       int64_t slot, struct error *);

/* One position of padding and no target, which any model can run. */
void pad_hole(const struct loading *, int bucket, const struct batch *, int64_t slot);
