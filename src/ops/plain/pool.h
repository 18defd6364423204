#pragma once

#include "ops/plain/window.h"

struct pool_attrs {
    struct window window;
    int channels;
    int adaptive; /* average pools: the windows follow from the two sizes alone */
};

/* x -> y, and the tap that won. The first of equal values wins; NaN always does. */
PLAIN_KERNEL(max_pool_plain)
{
    const struct pool_attrs *pool = ATTRS(pool_attrs, call);
    const struct window *window = &pool->window;
    const struct position y = position_of(index, window->out, pool->channels);
    out[0] = 0;
    out[1] = -1;
    for (int tap = 0; tap < window->kernel[0] * window->kernel[1]; tap++) {
        const int64_t row = window_source(window, 0, y.row, tap / window->kernel[1]);
        const int64_t column = window_source(window, 1, y.column, tap % window->kernel[1]);
        if (row < 0 || column < 0)
            continue;
        const double value =
            INPUT(0, pixel_index(window->in, y.sample, row, column) * pool->channels + y.channel);
        if (out[1] < 0 || value > out[0] || isnan(value)) {
            out[0] = value;
            out[1] = tap;
        }
    }
}

/* (dy, winning taps) -> dx */
PLAIN_KERNEL(max_pool_grad_plain)
{
    const struct pool_attrs *pool = ATTRS(pool_attrs, call);
    const struct window *window = &pool->window;
    const struct position x = position_of(index, window->in, pool->channels);
    out[0] = 0;
    for (int tap = 0; tap < window->kernel[0] * window->kernel[1]; tap++) {
        const int64_t row = window_reader(window, 0, x.row, tap / window->kernel[1]);
        const int64_t column = window_reader(window, 1, x.column, tap % window->kernel[1]);
        if (row < 0 || column < 0)
            continue;
        const int64_t y =
            pixel_index(window->out, x.sample, row, column) * pool->channels + x.channel;
        if (INPUT(1, y) == tap)
            out[0] += INPUT(0, y);
    }
}

/* The input coordinates [first, end) that one output averages. `length` counts padding too. */
struct pool_span {
    int64_t first, end, length;
};

PORTABLE struct pool_span pool_span_of(const struct pool_attrs *pool, int axis, int64_t at)
{
    const struct window *window = &pool->window;
    const int64_t in = window->in[axis], out = window->out[axis];
    const int64_t first =
        pool->adaptive ? at * in / out : at * window->stride[axis] - window->pad[axis];
    const int64_t end =
        pool->adaptive ? ((at + 1) * in + out - 1) / out : first + window->kernel[axis];
    const struct pool_span span = {first < 0 ? 0 : first, end > in ? in : end, end - first};
    return span;
}

/* x -> y */
PLAIN_KERNEL(avg_pool_plain)
{
    const struct pool_attrs *pool = ATTRS(pool_attrs, call);
    const struct position y = position_of(index, pool->window.out, pool->channels);
    const struct pool_span rows = pool_span_of(pool, 0, y.row);
    const struct pool_span columns = pool_span_of(pool, 1, y.column);
    double sum = 0;
    for (int64_t i = rows.first; i < rows.end; i++)
        for (int64_t j = columns.first; j < columns.end; j++)
            sum +=
                INPUT(0, pixel_index(pool->window.in, y.sample, i, j) * pool->channels + y.channel);
    out[0] = sum / (double)(rows.length * columns.length);
}

/* dy -> dx */
PLAIN_KERNEL(avg_pool_grad_plain)
{
    const struct pool_attrs *pool = ATTRS(pool_attrs, call);
    const struct window *window = &pool->window;
    const struct position x = position_of(index, window->in, pool->channels);
    out[0] = 0;
    for (int i = 0; i < window->out[0]; i++) {
        const struct pool_span rows = pool_span_of(pool, 0, i);
        for (int j = 0; x.row >= rows.first && x.row < rows.end && j < window->out[1]; j++) {
            const struct pool_span columns = pool_span_of(pool, 1, j);
            const int64_t y = pixel_index(window->out, x.sample, i, j) * pool->channels + x.channel;
            if (x.column >= columns.first && x.column < columns.end)
                out[0] += INPUT(0, y) / (double)(rows.length * columns.length);
        }
    }
}
