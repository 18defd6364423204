/* From tokens and their positions to vectors. */
#pragma once

#include "graph/plain.h"

enum { NO_PADDING = -1 };

struct embedding_attrs {
    double scale;
    int64_t padding; /* this row gets no gradient, as with PyTorch's padding_idx */
};

/* (table, ids) -> rows */
PLAIN_KERNEL(embedding_plain)
{
    const int64_t width = shape_columns(&call->in[0]), row = (int64_t)INPUT(1, index / width);
    out[0] = ATTRS(embedding_attrs, call)->scale * INPUT(0, row * width + index % width);
}

/* (d rows, ids) -> d table */
PLAIN_KERNEL(embedding_grad_plain)
{
    const struct embedding_attrs *attrs = ATTRS(embedding_attrs, call);
    const int64_t width = shape_columns(&call->in[0]), row = index / width;
    out[0] = 0;
    for (int64_t i = 0, count = shape_elements(&call->in[1]); i < count; i++)
        if ((int64_t)INPUT(1, i) == row && row != attrs->padding)
            out[0] += attrs->scale * INPUT(0, i * width + index % width);
}

/* Sines in the even columns, and cosines in the odd. */
PLAIN_KERNEL(sinusoids_plain)
{
    (void)in;
    const int64_t width = shape_columns(&call->out[0]), step = index / width,
                  column = index % width;
    const double angle = (double)step * pow(1e4, (double)(column % 2 - column) / (double)width);
    out[0] = column % 2 ? cos(angle) : sin(angle);
}

/* ids -> positions */
PLAIN_KERNEL(count_positions_plain)
{
    const int64_t padding = ATTRS(embedding_attrs, call)->padding;
    out[0] = (double)padding;
    for (int64_t at = index - index % shape_columns(&call->in[0]);
         at <= index && (int64_t)INPUT(0, index) != padding; at++)
        out[0] += (int64_t)INPUT(0, at) != padding;
}
