#include "backend/cuda/kernels/epilogue.h"
#include "backend/cuda/kernels/sheet.h"
#include "ops/plain/batch_norm.h"

/* Measured from the first row, or a large mean would cancel the variance. */
NODE_KERNEL(batch_stats)
{
    const struct seat seat = seat_of(&a);
    const struct pack origin = seat.first_row < a.rows ? load(a.in[0], seat.pack) : pack_of(0);
    struct pack sum = pack_of(0), squares = pack_of(0);
    FOR_OWN_ROWS (row, seat) {
        const struct pack x = load(a.in[0], row * seat.packs + seat.pack);
        EACH (k) {
            const float offset = x.at[k] - origin.at[k];
            sum.at[k] += offset;
            squares.at[k] = fmaf(offset, offset, squares.at[k]);
        }
    }
    leave_part(&a, &seat, 0, sum);
    leave_part(&a, &seat, 1, squares);
}

NODE_KERNEL(finish_batch_stats)
{
    FOR_ROWS (channel, a.columns) {
        const float mean = total_of(&a, 0, channel) / (float)a.rows;
        const float variance = fmaf(-mean, mean, total_of(&a, 1, channel) / (float)a.rows);
        if (threadIdx.x % WARP == 0) {
            store_float(a.out[0], channel, load_one(a.in[0], channel) + mean);
            store_float(a.out[1], channel, variance < 0 ? 0 : variance);
        }
    }
}

NODE_KERNEL(running_stats)
{
    const struct running_stats_attrs *attrs = ATTRS(running_stats_attrs, &a);
    const float keep = (float)(1 - attrs->momentum), take = (float)attrs->momentum;
    FOR_ITEMS (i, a.count) {
        store_float(a.out[0], i, keep * load_float(a.in[0], i) + take * load_float(a.in[3], i));
        store_float(a.out[1], i,
                    keep * load_float(a.in[1], i) +
                        take * (float)attrs->unbias * load_float(a.in[4], i));
    }
}

struct norms {
    struct pack mean, scale, beta, inverse;
};

PORTABLE float of_own_column(const struct seat *seat, const void *floats)
{
    return seat->own_column >= 0 && floats ? load_float(floats, seat->own_column) : 0;
}

/* In double as channel_norm_of is, which is slow enough to be done once for a block. */
PORTABLE struct norms norms_of(const struct node_arguments *a, const struct seat *seat)
{
    const double epsilon = ATTRS(batch_norm_attrs, a)->epsilon;
    const double inverse =
        seat->own_column < 0 ? 0 : 1 / sqrt(of_own_column(seat, a->in[BN_VARIANCE]) + epsilon);
    struct norms norms;
    norms.mean = hand_out(seat, of_own_column(seat, a->in[BN_MEAN]));
    norms.scale = hand_out(seat, (float)(of_own_column(seat, a->in[BN_GAMMA]) * inverse));
    norms.beta = hand_out(seat, of_own_column(seat, a->in[BN_BETA]));
    norms.inverse = hand_out(seat, (float)inverse);
    return norms;
}

PORTABLE float normalized(const struct norms *norms, int k, float x)
{
    return (x - norms->mean.at[k]) * norms->scale.at[k] + norms->beta.at[k];
}

NODE_KERNEL(batch_norm)
{
    const struct seat seat = seat_of(&a);
    const struct norms norms = norms_of(&a, &seat);
    FOR_OWN_GROUPS (first, seat) {
        struct stored_reals xs[GROUP_ROWS] = {}, addends[GROUP_ROWS] = {};
        FOR_MEMBERS (m, first, seat) {
            xs[m] = fetch(a.in[BN_X], index_of(&seat, first, m));
            if (a.in[IN_ADDEND])
                addends[m] = fetch(a.in[IN_ADDEND], index_of(&seat, first, m));
        }
        FOR_MEMBERS (m, first, seat) {
            struct pack x = unpacked(xs[m]);
            EACH (k)
                x.at[k] = normalized(&norms, k, x.at[k]) + to_float(addends[m].at[k]);
            finish_sum(&a, index_of(&seat, first, m), x);
        }
    }
}

NODE_KERNEL(batch_norm_grad_affine)
{
    const enum activation gate = ATTRS(batch_norm_attrs, &a)->gate;
    const struct seat seat = seat_of(&a);
    const struct norms norms = norms_of(&a, &seat);
    struct pack d_gamma = pack_of(0), d_beta = pack_of(0);
    FOR_OWN_ROWS (row, seat) {
        const struct pack x = load(a.in[BN_X], row * seat.packs + seat.pack);
        const struct pack dy = load(a.in[BN_DY], row * seat.packs + seat.pack);
        EACH (k) {
            const float passed = passes(gate, normalized(&norms, k, x.at[k])) ? dy.at[k] : 0;
            d_gamma.at[k] = fmaf(passed, x.at[k] - norms.mean.at[k], d_gamma.at[k]);
            d_beta.at[k] += passed;
        }
    }
    EACH (k)
        d_gamma.at[k] *= norms.inverse.at[k];
    leave_part(&a, &seat, 0, d_gamma);
    leave_part(&a, &seat, 1, d_beta);
}

/* The parameters' gradients are absent, and so 0, unless the statistics are the batch's. */
NODE_KERNEL(batch_norm_grad_input)
{
    const enum activation gate = ATTRS(batch_norm_attrs, &a)->gate;
    const struct seat seat = seat_of(&a);
    const struct norms norms = norms_of(&a, &seat);
    const struct pack offset =
        hand_out(&seat, of_own_column(&seat, a.in[BN_D_BETA]) / (float)a.rows);
    struct pack tilt = hand_out(&seat, of_own_column(&seat, a.in[BN_D_GAMMA]) / (float)a.rows);
    EACH (k)
        tilt.at[k] *= norms.inverse.at[k];
    FOR_OWN_GROUPS (first, seat) {
        struct stored_reals xs[GROUP_ROWS] = {}, dys[GROUP_ROWS] = {};
        FOR_MEMBERS (m, first, seat) {
            xs[m] = fetch(a.in[BN_X], index_of(&seat, first, m));
            dys[m] = fetch(a.in[BN_DY], index_of(&seat, first, m));
        }
        FOR_MEMBERS (m, first, seat) {
            const struct pack x = unpacked(xs[m]);
            struct pack dy = unpacked(dys[m]);
            EACH (k) {
                const float passed = passes(gate, normalized(&norms, k, x.at[k])) ? dy.at[k] : 0;
                dy.at[k] = (passed - fmaf(x.at[k] - norms.mean.at[k], tilt.at[k], offset.at[k])) *
                           norms.scale.at[k];
            }
            store(a.out[0], index_of(&seat, first, m), dy);
        }
    }
}
