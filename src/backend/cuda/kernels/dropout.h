/* The masks of ops/plain/pointwise.h, without its doubles. */
#pragma once

#include "backend/cuda/kernels/common.h"
#include "ops/plain/pointwise.h"

struct dropping {
    uint64_t key, below;
    float scale;
};

PORTABLE struct dropping dropping_of(const struct dropout_attrs *attrs, uint64_t below,
                                     const void *seed, const void *step)
{
    struct dropping dropping = {0, below, 1 / (float)(1 - attrs->probability)};
    if (below)
        dropping.key = random_bits(random_bits(attrs->stream, (uint64_t)load_number(seed, 0)),
                                   (uint64_t)load_number(step, 0));
    return dropping;
}

PORTABLE bool is_dropped(const struct dropping *dropping, uint64_t element)
{
    return dropping->below && random_bits(dropping->key, element) >> 11 < dropping->below;
}
