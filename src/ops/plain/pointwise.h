#pragma once

#include "base/counter_random.h"
#include "graph/plain.h"

/* x -> x. Sums, activations and their gradients are this operator with an epilogue. */
PLAIN_KERNEL(pointwise_plain)
{
    out[0] = INPUT(0, index);
}

struct fill_attrs {
    double value;
};

PLAIN_KERNEL(fill_plain)
{
    (void)in;
    (void)index;
    out[0] = ATTRS(fill_attrs, call)->value;
}

/* Updates a counter. */
PLAIN_KERNEL(increment_plain)
{
    out[0] = INPUT(0, index) + 1;
}

struct dropout_attrs {
    double probability;
    uint64_t stream; /* tells one dropout of a model from another */
};

/* Inputs `slot` and the next are the seed and the step. */
PORTABLE uint64_t dropout_key(const struct dropout_attrs *attrs, const struct call *call,
                              void *const *in, int slot)
{
    const uint64_t key = random_bits(attrs->stream, (uint64_t)INPUT(slot, 0));
    return random_bits(key, (uint64_t)INPUT(slot + 1, 0));
}

/* Elements are numbered through the global batch, so a mask does not depend on how that is split.
 */
PORTABLE uint64_t dropout_first(const struct call *call, void *const *in)
{
    return (uint64_t)INPUT(3, 0) * (uint64_t)shape_elements(&call->in[0]);
}

/* (x, seed, step, part) -> y */
PLAIN_KERNEL(dropout_plain)
{
    const struct dropout_attrs *attrs = ATTRS(dropout_attrs, call);
    const double draw =
        random_unit(dropout_key(attrs, call, in, 1), dropout_first(call, in) + (uint64_t)index);
    out[0] = draw < attrs->probability ? 0 : INPUT(0, index) / (1 - attrs->probability);
}

struct draw_attrs {
    uint64_t stream;
    int64_t is_normal; /* or else uniform in [0, 1] */
};

/* (seed, step, part) -> random numbers, which are numbered as a mask's are */
PLAIN_KERNEL(draw_plain)
{
    const struct draw_attrs *attrs = ATTRS(draw_attrs, call);
    const uint64_t key =
        random_bits(random_bits(attrs->stream, (uint64_t)INPUT(0, 0)), (uint64_t)INPUT(1, 0));
    const uint64_t number =
        (uint64_t)INPUT(2, 0) * (uint64_t)shape_elements(&call->out[0]) + (uint64_t)index;
    const double turn = 6.283185307179586;
    out[0] = random_unit(key, 2 * number);
    if (attrs->is_normal)
        out[0] = sqrt(-2 * log(1 - out[0])) * cos(turn * random_unit(key, 2 * number + 1));
}

/* By channel, in the units of a byte. */
struct standardize_attrs {
    double mean[3], deviation[3];
};

/* bytes of one or three channels -> floats */
PLAIN_KERNEL(standardize_plain)
{
    const struct standardize_attrs *attrs = ATTRS(standardize_attrs, call);
    const int64_t channel = index % shape_columns(&call->in[0]);
    out[0] = (INPUT(0, index) - attrs->mean[channel]) / attrs->deviation[channel];
}

/* Tuned kernels and the host's workers all round as (byte - mean) * scale does in float. */
PORTABLE float standardize_scale(const struct standardize_attrs *attrs, int channel)
{
    return (float)(1 / attrs->deviation[channel]);
}
