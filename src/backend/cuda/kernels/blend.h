/* `rows` are the samples, and `columns` all elements of one. */
#include "backend/cuda/kernels/epilogue.h"
#include "ops/plain/blend.h"

PORTABLE struct pack coefficients(const void *floats, int64_t sample, int64_t pack, int64_t columns,
                                  float otherwise)
{
    if (!floats || columns == 1)
        return pack_of(floats ? load_float(floats, sample) : otherwise);
    return load_floats(floats, sample * (columns / WIDTH) + pack % (columns / WIDTH));
}

NODE_KERNEL(blend)
{
    const struct blend_attrs *attrs = ATTRS(blend_attrs, &a);
    const float scale = (float)attrs->scale;
    FOR_ITEMS (i, a.count) {
        const int64_t sample = i / (a.columns / WIDTH);
        const struct pack factor = coefficients(a.in[BLEND_FACTORS], sample, i, attrs->columns, 1),
                          offset = coefficients(a.in[BLEND_OFFSETS], sample, i, attrs->columns, 0);
        struct pack y = a.in[BLEND_X] ? load(a.in[BLEND_X], i) : pack_of(0);
        EACH (k)
            y.at[k] = scale * fmaf(factor.at[k], y.at[k], offset.at[k]);
        finish(&a, i, y);
    }
}

/* A block takes a few packs of columns of one sample, and its threads share the rows. */
NODE_KERNEL(sample_sums)
{
    __shared__ float sums[2][BLOCK_THREADS * WIDTH];
    const struct blend_attrs *attrs = ATTRS(blend_attrs, &a);
    const int lanes = a.sheet.lanes, lines = (int)blockDim.x / lanes;
    const int64_t packs = attrs->columns / WIDTH, tiles = (packs + lanes - 1) / lanes;
    const int64_t sample = blockIdx.x / tiles, first_pack = blockIdx.x % tiles * lanes;
    const int64_t pack = first_pack + threadIdx.x % lanes, each = a.columns / WIDTH;
    struct pack products = pack_of(0), plain = pack_of(0);
#pragma unroll 4
    for (int64_t at = pack < packs ? threadIdx.x / lanes * packs + pack : each; at < each;
         at += lines * packs) {
        const struct pack x = load(a.in[0], sample * each + at),
                          y = a.in[1] ? load(a.in[1], sample * each + at) : pack_of(1);
        EACH (k) {
            products.at[k] = fmaf(x.at[k], y.at[k], products.at[k]);
            plain.at[k] += x.at[k];
        }
    }
    EACH (k) {
        sums[0][threadIdx.x * WIDTH + k] = products.at[k];
        sums[1][threadIdx.x * WIDTH + k] = plain.at[k];
    }
    __syncthreads();
    const int64_t column = first_pack * WIDTH + threadIdx.x;
    if ((int)threadIdx.x >= lanes * WIDTH || column >= attrs->columns)
        return;
    for (int slot = 0; slot < (a.in[1] ? 2 : 1); slot++) {
        float total = 0;
        for (int line = 0; line < lines; line++)
            total += sums[slot][line * lanes * WIDTH + threadIdx.x];
        store_float(slot ? a.out[1] : a.out[0], sample * attrs->columns + column,
                    (float)attrs->scale * total);
    }
}
