/* Operators that move or add up elements. "Columns" are the axis that is contiguous in storage. */
#pragma once

#include "graph/plain.h"

/* x -> the same elements in PyTorch's order, under another shape */
PLAIN_KERNEL(reshape_plain)
{
    out[0] = INPUT(0, logical_to_storage(&call->in[0], storage_to_logical(&call->out[0], index)));
}

/* (x0, x1, ...) -> their columns side by side */
PLAIN_KERNEL(concat_plain)
{
    const int64_t row = index / shape_columns(&call->out[0]);
    int64_t column = index % shape_columns(&call->out[0]);
    int slot = 0;
    while (column >= shape_columns(&call->in[slot]))
        column -= shape_columns(&call->in[slot++]);
    out[0] = INPUT(slot, row * shape_columns(&call->in[slot]) + column);
}

/* Both tensors are taken as `rows` rows, whatever their shapes. The column may be negative. */
struct slice_attrs {
    int64_t rows, first_column;
};

/* x -> some of its columns, with zeros for those that it lacks */
PLAIN_KERNEL(slice_plain)
{
    const struct slice_attrs *slice = ATTRS(slice_attrs, call);
    const int64_t columns = shape_elements(&call->out[0]) / slice->rows;
    const int64_t available = shape_elements(&call->in[0]) / slice->rows;
    const int64_t column = slice->first_column + index % columns;
    out[0] = column >= 0 && column < available ? INPUT(0, index / columns * available + column) : 0;
}

/* x -> the sums of its rows, each as long as the output; a scalar output sums everything */
PLAIN_KERNEL(sum_rows_plain)
{
    const int64_t columns = shape_elements(&call->out[0]), elements = shape_elements(&call->in[0]);
    double sum = 0;
    for (int64_t at = index; at < elements; at += columns)
        sum += INPUT(0, at);
    out[0] = sum;
}

/* row -> as many copies as fill the output */
PLAIN_KERNEL(repeat_row_plain)
{
    out[0] = INPUT(0, index % shape_elements(&call->in[0]));
}
