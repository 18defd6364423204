#pragma once

#include "graph/plain.h"

/* The result is rows x columns. A transposed operand is stored with its two axes swapped. */
struct matmul_attrs {
    int64_t rows, columns, depth;
    int transpose_a, transpose_b;
    int64_t idle_terms; /* those with zeros of padding, which are not among the model's FLOPs */
};

/* (a, b, bias?) -> a b + bias */
PLAIN_KERNEL(matmul_plain)
{
    const struct matmul_attrs *m = ATTRS(matmul_attrs, call);
    const int64_t row = index / m->columns, column = index % m->columns;
    double sum = has_input(call, 2) ? INPUT(2, column) : 0;
    for (int64_t k = 0; k < m->depth; k++)
        sum += INPUT(0, m->transpose_a ? k * m->rows + row : row * m->depth + k) *
               INPUT(1, m->transpose_b ? column * m->depth + k : k * m->columns + column);
    out[0] = sum;
}
