/* Keeping padding out of a sequence's way. */
#pragma once

#include "graph/plain.h"

PORTABLE int64_t shape_steps(const struct shape *shape)
{
    return shape->dim[shape->rank == 4 ? 2 : 1];
}

/* (x, lengths) -> x, with zeros for padding */
PLAIN_KERNEL(mask_steps_plain)
{
    const int64_t steps = shape_steps(&call->in[0]);
    const int64_t row = index / (shape_elements(&call->in[0]) / call->in[0].dim[0] / steps);
    out[0] = row % steps < (int64_t)INPUT(1, row / steps) ? INPUT(0, index) : 0;
}

struct divide_attrs {
    int64_t divisor;
};

PLAIN_KERNEL(divide_lengths_plain)
{
    out[0] = ceil(INPUT(0, index) / (double)ATTRS(divide_attrs, call)->divisor);
}
