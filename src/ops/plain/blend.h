/*
 * Arithmetic with a coefficient for each column of each sample. The gradients of these operators
 * are made of the same operators, so what is built from them has derivatives of every order.
 */
#pragma once

#include "graph/plain.h"

/* A tensor is taken as samples x any number of rows x columns, in storage order. */
struct blend_attrs {
    int64_t samples, columns;
    double scale;
};

enum { BLEND_X, BLEND_FACTORS, BLEND_OFFSETS };

/* -> scale * (factor * x + offset). An absent x or offset is 0, and an absent factor 1. */
PLAIN_KERNEL(blend_plain)
{
    const struct blend_attrs *attrs = ATTRS(blend_attrs, call);
    const int64_t sample = index / (shape_elements(&call->out[0]) / attrs->samples);
    const int64_t at = sample * attrs->columns + index % attrs->columns;
    const double factor = has_input(call, BLEND_FACTORS) ? INPUT(BLEND_FACTORS, at) : 1;
    out[0] = attrs->scale * (factor * INPUT(BLEND_X, index) + INPUT(BLEND_OFFSETS, at));
}

/* (a, b) -> scale times the sums over rows of a * b, and of a. Without b, only the latter. */
PLAIN_KERNEL(sample_sums_plain)
{
    const struct blend_attrs *attrs = ATTRS(blend_attrs, call);
    const int64_t each = shape_elements(&call->in[0]) / attrs->samples;
    const int64_t first = index / attrs->columns * each;
    out[0] = out[1] = 0;
    for (int64_t at = first + index % attrs->columns; at < first + each; at += attrs->columns) {
        out[0] += attrs->scale * INPUT(0, at) * (has_input(call, 1) ? INPUT(1, at) : 1);
        out[1] += attrs->scale * INPUT(0, at);
    }
}

struct power_attrs {
    double exponent, shift, scale;
};

/* x -> scale * (x + shift)^exponent */
PLAIN_KERNEL(power_plain)
{
    const struct power_attrs *attrs = ATTRS(power_attrs, call);
    out[0] = attrs->scale * pow(INPUT(0, index) + attrs->shift, attrs->exponent);
}
