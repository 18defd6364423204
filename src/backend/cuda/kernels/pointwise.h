/* Operators in which an element depends on its own place alone. An item is a pack. */
#include "backend/cuda/kernels/dropout.h"
#include "backend/cuda/kernels/epilogue.h"
#include "ops/plain/smooth.h"

/* With input 2, it also adds a bias for a library that has not. */
NODE_KERNEL(pointwise)
{
    FOR_ITEMS (i, a.count) {
        struct pack x = load(a.in[0], i);
        if (a.in[2]) {
            const struct pack bias = load(a.in[2], i % (a.columns / WIDTH));
            EACH (k)
                x.at[k] += bias.at[k];
        }
        finish(&a, i, x);
    }
}

NODE_KERNEL(narrow)
{
    FOR_ITEMS (i, a.count)
        store(a.out[0], i, load_floats(a.in[0], i));
}

NODE_KERNEL(widen)
{
    FOR_ITEMS (i, a.count)
        store_floats(a.out[0], i, load(a.in[0], i));
}

NODE_KERNEL(fill)
{
    const struct pack value = pack_of((float)ATTRS(fill_attrs, &a)->value);
    FOR_ITEMS (i, a.count)
        store(a.out[0], i, value);
}

NODE_KERNEL(increment)
{
    FOR_ITEMS (i, a.count)
        ((int64_t *)a.out[0])[i]++;
}

NODE_KERNEL(dropout)
{
    const struct dropping dropping =
        dropping_of(ATTRS(dropout_attrs, &a), a.drop_below, a.in[1], a.in[2]);
    const uint64_t first = (uint64_t)load_number(a.in[3], 0) * (uint64_t)(a.count * WIDTH);
    FOR_ITEMS (i, a.count) {
        struct pack x = load(a.in[0], i);
        EACH (k)
            x.at[k] = is_dropped(&dropping, first + (uint64_t)(i * WIDTH + k))
                          ? 0
                          : x.at[k] * dropping.scale;
        finish(&a, i, x);
    }
}

PORTABLE float of_channel(int channel, float first, float second, float third)
{
    return channel == 0 ? first : channel == 1 ? second : third;
}

NODE_KERNEL(standardize)
{
    const struct standardize_attrs *attrs = ATTRS(standardize_attrs, &a);
    const float mean[] = {(float)attrs->mean[0], (float)attrs->mean[1], (float)attrs->mean[2]};
    const float scale[] = {standardize_scale(attrs, 0), standardize_scale(attrs, 1),
                           standardize_scale(attrs, 2)};
    FOR_ITEMS (i, a.count) {
        const struct stored_bytes bytes = ((const struct stored_bytes *)a.in[0])[i];
        const int first = (int)(i * WIDTH % 3);
        struct pack y;
        EACH (k) {
            const int channel = a.columns == 1 ? 0 : (first + k) % 3;
            y.at[k] = ((float)bytes.at[k] - of_channel(channel, mean[0], mean[1], mean[2])) *
                      of_channel(channel, scale[0], scale[1], scale[2]);
        }
        store(a.out[0], i, y);
    }
}

PORTABLE float let_through(int64_t curve, float x)
{
    const float inner = x * fmaf((float)GELU_CUBIC * x, x, (float)GELU_LINEAR);
    return curve == CURVE_GELU ? fmaf(0.5F, erff(x * 0.70710678F), 0.5F)
                               : __fdividef(1, 1 + __expf(-2 * inner));
}

NODE_KERNEL(smooth)
{
    const int64_t curve = ATTRS(smooth_attrs, &a)->curve;
    FOR_ITEMS (i, a.count) {
        struct pack x = load(a.in[0], i);
        EACH (k)
            x.at[k] = curve == CURVE_TANH ? tanhf(x.at[k]) : x.at[k] * let_through(curve, x.at[k]);
        store(a.out[0], i, x);
    }
}

PORTABLE float slope(int64_t curve, float x)
{
    if (curve == CURVE_TANH)
        return 1 - tanhf(x) * tanhf(x);
    const float share = let_through(curve, x);
    const float density =
        curve == CURVE_GELU
            ? (float)(GELU_LINEAR / 2) * __expf(-0.5F * x * x)
            : 2 * share * (1 - share) * fmaf((float)(3 * GELU_CUBIC) * x, x, (float)GELU_LINEAR);
    return fmaf(x, density, share);
}

NODE_KERNEL(smooth_grad)
{
    const int64_t curve = ATTRS(smooth_attrs, &a)->curve;
    FOR_ITEMS (i, a.count) {
        const struct pack x = load(a.in[0], i);
        struct pack dy = load(a.in[1], i);
        EACH (k)
            dy.at[k] *= slope(curve, x.at[k]);
        store(a.out[0], i, dy);
    }
}

/* A row is one step of one sample. */
NODE_KERNEL(mask_steps)
{
    FOR_ITEMS (i, a.count) {
        const int64_t row = i / (a.columns / WIDTH);
        const bool is_there = row % a.sequence.steps < load_number(a.in[1], row / a.sequence.steps);
        store(a.out[0], i, is_there ? load(a.in[0], i) : pack_of(0));
    }
}
