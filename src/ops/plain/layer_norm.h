/* Each row by its own mean and variance. */
#pragma once

#include "graph/plain.h"

/* The gradients take dy in beta's place. The moments are each row's mean and 1 / deviation. */
enum { LN_X, LN_GAMMA, LN_BETA, LN_DY = LN_BETA, LN_MOMENTS };

struct layer_norm_attrs {
    double epsilon;
};

PORTABLE void row_moments(const struct call *call, void *const *in, int64_t row, double moments[2])
{
    const int64_t width = shape_columns(&call->in[LN_X]);
    double mean = 0, variance = 0;
    for (int64_t at = row * width; at < (row + 1) * width; at++)
        mean += INPUT(LN_X, at) / (double)width;
    for (int64_t at = row * width; at < (row + 1) * width; at++)
        variance += (INPUT(LN_X, at) - mean) * (INPUT(LN_X, at) - mean) / (double)width;
    moments[0] = mean;
    moments[1] = 1 / sqrt(variance + ATTRS(layer_norm_attrs, call)->epsilon);
}

PLAIN_KERNEL(layer_norm_plain)
{
    const int64_t width = shape_columns(&call->in[LN_X]);
    double moments[2];
    row_moments(call, in, index / width, moments);
    out[0] = (INPUT(LN_X, index) - moments[0]) * moments[1] * INPUT(LN_GAMMA, index % width) +
             INPUT(LN_BETA, index % width);
}

PLAIN_KERNEL(layer_norm_moments_plain)
{
    double moments[2];
    row_moments(call, in, index / 2, moments);
    out[0] = moments[index % 2];
}

PORTABLE double normalized_in_row(const struct call *call, void *const *in, int64_t row, int64_t at)
{
    return (INPUT(LN_X, at) - INPUT(LN_MOMENTS, 2 * row)) * INPUT(LN_MOMENTS, 2 * row + 1);
}

/* -> d gamma, d beta */
PLAIN_KERNEL(layer_norm_grad_affine_plain)
{
    const int64_t width = shape_columns(&call->in[LN_X]), rows = shape_rows(&call->in[LN_X]);
    out[0] = out[1] = 0;
    for (int64_t row = 0, at = index; row < rows; row++, at += width) {
        out[0] += INPUT(LN_DY, at) * normalized_in_row(call, in, row, at);
        out[1] += INPUT(LN_DY, at);
    }
}

/* -> dx */
PLAIN_KERNEL(layer_norm_grad_input_plain)
{
    const int64_t width = shape_columns(&call->in[LN_X]), row = index / width;
    const double own = normalized_in_row(call, in, row, index);
    double through_moments = 0;
    for (int64_t column = 0, at = row * width; column < width; column++, at++)
        through_moments += INPUT(LN_DY, at) * INPUT(LN_GAMMA, column) *
                           (1 + own * normalized_in_row(call, in, row, at)) / (double)width;
    out[0] = (INPUT(LN_DY, index) * INPUT(LN_GAMMA, index % width) - through_moments) *
             INPUT(LN_MOMENTS, 2 * row + 1);
}
