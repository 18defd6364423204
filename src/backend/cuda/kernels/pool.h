/* Pools. An item is a pack of channels of one pixel, and gradients gather rather than scatter. */
#include "backend/cuda/kernels/epilogue.h"
#include "ops/plain/pool.h"

/* The outputs [first, end) whose windows may hold an input coordinate. */
struct readers {
    int first, end;
};

PORTABLE struct readers readers_of(const struct pool_attrs *pool, int axis, int at)
{
    const struct window *w = &pool->window;
    const int in = w->in[axis], out = w->out[axis], reach = at + w->pad[axis] - w->kernel[axis];
    const int first = pool->adaptive ? at * out / in : reach < 0 ? 0 : reach / w->stride[axis] + 1;
    const int end =
        pool->adaptive ? ((at + 1) * out + in - 1) / in : (at + w->pad[axis]) / w->stride[axis] + 1;
    const struct readers readers = {first, end > out ? out : end};
    return readers;
}

NODE_KERNEL(max_pool)
{
    const struct pool_attrs *pool = ATTRS(pool_attrs, &a);
    const struct window *w = &pool->window;
    const int packs = pool->channels / WIDTH;
    FOR_ITEMS (item, a.count) {
        const struct position y = position_of(item, w->out, packs);
        const struct pool_span rows = pool_span_of(pool, 0, y.row),
                               columns = pool_span_of(pool, 1, y.column);
        const int top = (int)y.row * w->stride[0] - w->pad[0],
                  left = (int)y.column * w->stride[1] - w->pad[1];
        struct pack best = pack_of(0);
        struct stored_bytes winners = {};
        for (int i = (int)rows.first; i < rows.end; i++) {
            for (int j = (int)columns.first; j < columns.end; j++) {
                const struct pack x =
                    load(a.in[0], pixel_index(w->in, y.sample, i, j) * packs + y.channel);
                const bool is_first = i == rows.first && j == columns.first;
                EACH (k) {
                    const bool wins = is_first || x.at[k] > best.at[k] || isnan(x.at[k]);
                    best.at[k] = wins ? x.at[k] : best.at[k];
                    winners.at[k] =
                        wins ? (uint8_t)((i - top) * w->kernel[1] + j - left) : winners.at[k];
                }
            }
        }
        store(a.out[0], item, best);
        ((struct stored_bytes *)a.out[1])[item] = winners;
    }
}

NODE_KERNEL(max_pool_grad)
{
    const struct pool_attrs *pool = ATTRS(pool_attrs, &a);
    const struct window *w = &pool->window;
    const int packs = pool->channels / WIDTH;
    FOR_ITEMS (item, a.count) {
        const struct position x = position_of(item, w->in, packs);
        const struct readers rows = readers_of(pool, 0, (int)x.row),
                             columns = readers_of(pool, 1, (int)x.column);
        struct pack sum = pack_of(0);
        for (int i = rows.first; i < rows.end; i++) {
            for (int j = columns.first; j < columns.end; j++) {
                const int64_t at = pixel_index(w->out, x.sample, i, j) * packs + x.channel;
                const int tap = ((int)x.row + w->pad[0] - i * w->stride[0]) * w->kernel[1] +
                                (int)x.column + w->pad[1] - j * w->stride[1];
                const struct stored_bytes winners = ((const struct stored_bytes *)a.in[1])[at];
                const struct pack dy = load(a.in[0], at);
                EACH (k)
                    sum.at[k] += winners.at[k] == tap ? dy.at[k] : 0;
            }
        }
        finish(&a, item, sum);
    }
}

NODE_KERNEL(avg_pool)
{
    const struct pool_attrs *pool = ATTRS(pool_attrs, &a);
    const int packs = pool->channels / WIDTH;
    FOR_ITEMS (item, a.count) {
        const struct position y = position_of(item, pool->window.out, packs);
        const struct pool_span rows = pool_span_of(pool, 0, y.row),
                               columns = pool_span_of(pool, 1, y.column);
        const float share = 1 / (float)(rows.length * columns.length);
        struct pack sum = pack_of(0);
        for (int i = (int)rows.first; i < rows.end; i++) {
            for (int j = (int)columns.first; j < columns.end; j++) {
                const struct pack x =
                    load(a.in[0], pixel_index(pool->window.in, y.sample, i, j) * packs + y.channel);
                EACH (k)
                    sum.at[k] = fmaf(x.at[k], share, sum.at[k]);
            }
        }
        store(a.out[0], item, sum);
    }
}

NODE_KERNEL(avg_pool_grad)
{
    const struct pool_attrs *pool = ATTRS(pool_attrs, &a);
    const int packs = pool->channels / WIDTH;
    FOR_ITEMS (item, a.count) {
        const struct position x = position_of(item, pool->window.in, packs);
        const struct readers rows = readers_of(pool, 0, (int)x.row),
                             columns = readers_of(pool, 1, (int)x.column);
        struct pack sum = pack_of(0);
        for (int i = rows.first; i < rows.end; i++) {
            for (int j = columns.first; j < columns.end; j++) {
                const float share =
                    1 / (float)(pool_span_of(pool, 0, i).length * pool_span_of(pool, 1, j).length);
                const struct pack dy = load(
                    a.in[0], pixel_index(pool->window.out, x.sample, i, j) * packs + x.channel);
                EACH (k)
                    sum.at[k] = fmaf(dy.at[k], share, sum.at[k]);
            }
        }
        finish(&a, item, sum);
    }
}
