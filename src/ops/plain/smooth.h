/* Activations without corners. Their slope needs their input, so they are no epilogue. */
#pragma once

#include "graph/plain.h"

enum curve { CURVE_GELU, CURVE_GELU_TANH, CURVE_TANH };

struct smooth_attrs {
    int64_t curve;
};

/* The tanh form of GELU has tanh(x * (GELU_LINEAR + GELU_CUBIC * x * x)) in place of erf. */
#define GELU_LINEAR 0.79788456080286535588
#define GELU_CUBIC (0.044715 * GELU_LINEAR)

PORTABLE double sigmoid(double x)
{
    return 1 / (1 + exp(-x));
}

/* The share of x that GELU lets through. */
PORTABLE double gelu_share(int64_t curve, double x)
{
    return curve == CURVE_GELU ? erfc(-x / sqrt(2.0)) / 2
                               : sigmoid(2 * x * (GELU_LINEAR + GELU_CUBIC * x * x));
}

/* x -> y */
PLAIN_KERNEL(smooth_plain)
{
    const int64_t curve = ATTRS(smooth_attrs, call)->curve;
    const double x = INPUT(0, index);
    out[0] = curve == CURVE_TANH ? tanh(x) : x * gelu_share(curve, x);
}

/* (x, dy) -> dx */
PLAIN_KERNEL(smooth_grad_plain)
{
    const int64_t curve = ATTRS(smooth_attrs, call)->curve;
    const double x = INPUT(0, index), share = gelu_share(curve, x);
    const double density = curve == CURVE_GELU
                               ? GELU_LINEAR / 2 * exp(-x * x / 2)
                               : 2 * share * (1 - share) * (GELU_LINEAR + 3 * GELU_CUBIC * x * x);
    out[0] = INPUT(1, index) * (curve == CURVE_TANH ? 1 - tanh(x) * tanh(x) : share + x * density);
}
