/* Walks a tensor row by row, where a row runs along the last axis. */
#pragma once

#include "cudnn/graph.h"

static inline int64_t row_length(const struct tensor *tensor)
{
    return tensor->dims[tensor->rank - 1];
}

static inline int64_t row_count(const struct tensor *tensor)
{
    return tensor_elements(tensor) / row_length(tensor);
}

/* Takes an index over the first axes of `whole`, and gives that of `part`, which is broadcast. */
static inline int64_t broadcast_index(const struct tensor *part, const struct tensor *whole,
                                      int axes, int64_t index)
{
    int64_t own = 0, stride = 1;
    for (int axis = axes - 1; axis >= 0; index /= whole->dims[axis--]) {
        own += index % whole->dims[axis] % part->dims[axis] * stride;
        stride *= part->dims[axis];
    }
    return own;
}
