/* A warp for each row, which it reads from memory once and then from its cache. */
#include "backend/cuda/kernels/epilogue.h"
#include "backend/cuda/kernels/sheet.h"
#include "ops/plain/layer_norm.h"

NODE_KERNEL(layer_norm)
{
    const int packs = (int)(a.columns / WIDTH);
    const float epsilon = (float)ATTRS(layer_norm_attrs, &a)->epsilon;
    FOR_ROWS (row, a.rows) {
        float sum = 0, squares = 0;
        FOR_LANES (i, packs) {
            const struct pack x = load(a.in[LN_X], row * packs + i);
            EACH (k)
                sum += x.at[k];
        }
        const float mean = warp_sum(sum) / (float)a.columns;
        FOR_LANES (i, packs) {
            const struct pack x = load(a.in[LN_X], row * packs + i);
            EACH (k)
                squares = fmaf(x.at[k] - mean, x.at[k] - mean, squares);
        }
        const float inverse = 1 / sqrtf(warp_sum(squares) / (float)a.columns + epsilon);
        FOR_LANES (i, packs) {
            const struct pack gamma = load_floats(a.in[LN_GAMMA], i),
                              beta = load_floats(a.in[LN_BETA], i);
            struct pack x = load(a.in[LN_X], row * packs + i);
            EACH (k)
                x.at[k] = fmaf((x.at[k] - mean) * inverse, gamma.at[k], beta.at[k]);
            store(a.out[0], row * packs + i, x);
        }
        FOR_LANES (i, 2)
            store_float(a.out[1], 2 * row + i, i ? inverse : mean);
    }
}

PORTABLE struct pack standardized(const struct node_arguments *a, int64_t row, int64_t index)
{
    const float mean = load_float(a->in[LN_MOMENTS], 2 * row),
                inverse = load_float(a->in[LN_MOMENTS], 2 * row + 1);
    struct pack x = load(a->in[LN_X], index);
    EACH (k)
        x.at[k] = (x.at[k] - mean) * inverse;
    return x;
}

NODE_KERNEL(layer_norm_grad_affine)
{
    const struct seat seat = seat_of(&a);
    struct pack d_gamma = pack_of(0), d_beta = pack_of(0);
    FOR_OWN_ROWS (row, seat) {
        const struct pack x = standardized(&a, row, row * seat.packs + seat.pack);
        const struct pack dy = load(a.in[LN_DY], row * seat.packs + seat.pack);
        EACH (k) {
            d_gamma.at[k] = fmaf(dy.at[k], x.at[k], d_gamma.at[k]);
            d_beta.at[k] += dy.at[k];
        }
    }
    leave_part(&a, &seat, 0, d_gamma);
    leave_part(&a, &seat, 1, d_beta);
}

PORTABLE struct pack scaled_dy(const struct node_arguments *a, int64_t first, int i)
{
    const struct pack gamma = load_floats(a->in[LN_GAMMA], i);
    struct pack dy = load(a->in[LN_DY], first + i);
    EACH (k)
        dy.at[k] *= gamma.at[k];
    return dy;
}

NODE_KERNEL(layer_norm_grad_input)
{
    const int packs = (int)(a.columns / WIDTH);
    FOR_ROWS (row, a.rows) {
        float offset = 0, tilt = 0;
        FOR_LANES (i, packs) {
            const struct pack x = standardized(&a, row, row * packs + i),
                              dy = scaled_dy(&a, row * packs, i);
            EACH (k) {
                offset += dy.at[k];
                tilt = fmaf(dy.at[k], x.at[k], tilt);
            }
        }
        offset = warp_sum(offset) / (float)a.columns;
        tilt = warp_sum(tilt) / (float)a.columns;
        const float inverse = load_float(a.in[LN_MOMENTS], 2 * row + 1);
        FOR_LANES (i, packs) {
            const struct pack x = standardized(&a, row, row * packs + i);
            struct pack dy = scaled_dy(&a, row * packs, i);
            EACH (k)
                dy.at[k] = (dy.at[k] - fmaf(x.at[k], tilt, offset)) * inverse;
            finish(&a, row * packs + i, dy);
        }
    }
}
