/*
 * Winograd's 3x3 convolutions, as Lavin and Gray apply them. A patch of `side` x `side` pixels is
 * evaluated at as many points, where one multiplication each gives `side` - 2 results each way: 16
 * in place of 36, or 36 in place of 144.
 *
 * The larger one's points are 0, +-5/8, +-3/2 and infinity, which round far less than the usual
 * whole numbers. Pass `side` as a constant everywhere, so that the loops unroll.
 */
#pragma once

#include "backend/cpu/simd/tile.h"
#include "backend/cpu/sweep.h"

enum { SMALL_SIDE = 4, LARGE_SIDE = 6, MOST_POINTS = LARGE_SIDE * LARGE_SIDE };

static const float NEAR = 0.625F, FAR = 1.5F;
/* One over the product of a point's distances from the others. */
static const float ZERO_WEIGHT = (float)(256.0 / 225), NEAR_WEIGHT = (float)(-2048.0 / 2975),
                   FAR_WEIGHT = (float)(128.0 / 1071);

typedef void line_transform(int side, const vec *in, vec *out);

INLINE vec add_times(vec sum, float factor, vec value)
{
    return multiply_add(splat(factor), value, sum);
}

INLINE void spread_pixels(int side, const vec *d, vec *points)
{
    if (side == SMALL_SIDE) {
        points[0] = d[0] - d[2];
        points[1] = d[1] + d[2];
        points[2] = d[2] - d[1];
        points[3] = d[3] - d[1];
        return;
    }
    const float near = NEAR * NEAR, far = FAR * FAR;
    const vec near_even = add_times(d[4], -far, d[2]), near_odd = add_times(d[3], -far, d[1]);
    const vec far_even = add_times(d[4], -near, d[2]), far_odd = add_times(d[3], -near, d[1]);
    points[0] = add_times(add_times(d[4], near * far, d[0]), -(near + far), d[2]);
    points[1] = add_times(near_even, NEAR, near_odd);
    points[2] = add_times(near_even, -NEAR, near_odd);
    points[3] = add_times(far_even, FAR, far_odd);
    points[4] = add_times(far_even, -FAR, far_odd);
    points[5] = add_times(add_times(d[5], near * far, d[1]), -(near + far), d[3]);
}

INLINE void spread_taps(int side, const vec *g, vec *points)
{
    points[side - 1] = g[2];
    if (side == SMALL_SIDE) {
        points[0] = g[0];
        points[1] = 0.5F * (g[0] + g[2] + g[1]);
        points[2] = 0.5F * (g[0] + g[2] - g[1]);
        return;
    }
    const vec near_even = add_times(g[0], NEAR * NEAR, g[2]),
              far_even = add_times(g[0], FAR * FAR, g[2]);
    points[0] = ZERO_WEIGHT * g[0];
    points[1] = NEAR_WEIGHT * add_times(near_even, NEAR, g[1]);
    points[2] = NEAR_WEIGHT * add_times(near_even, -NEAR, g[1]);
    points[3] = FAR_WEIGHT * add_times(far_even, FAR, g[1]);
    points[4] = FAR_WEIGHT * add_times(far_even, -FAR, g[1]);
}

/* The transpose of spread_taps, for the filter's gradient. */
INLINE void gather_taps(int side, const vec *m, vec *g)
{
    if (side == SMALL_SIDE) {
        g[0] = add_times(m[0], 0.5F, m[1] + m[2]);
        g[1] = 0.5F * (m[1] - m[2]);
        g[2] = add_times(m[3], 0.5F, m[1] + m[2]);
        return;
    }
    const vec near = NEAR_WEIGHT * (m[1] + m[2]), far = FAR_WEIGHT * (m[3] + m[4]);
    g[0] = add_times(near + far, ZERO_WEIGHT, m[0]);
    g[1] = add_times(NEAR * NEAR_WEIGHT * (m[1] - m[2]), FAR * FAR_WEIGHT, m[3] - m[4]);
    g[2] = add_times(add_times(m[5], NEAR * NEAR, near), FAR * FAR, far);
}

INLINE void gather_results(int side, const vec *m, vec *y)
{
    if (side == SMALL_SIDE) {
        y[0] = m[0] + m[1] + m[2];
        y[1] = m[1] - m[2] + m[3];
        return;
    }
    const vec near_sum = m[1] + m[2], near_gap = m[1] - m[2], far_sum = m[3] + m[4],
              far_gap = m[3] - m[4];
    y[0] = m[0] + near_sum + far_sum;
    y[1] = add_times(NEAR * near_gap, FAR, far_gap);
    y[2] = add_times(NEAR * NEAR * near_sum, FAR * FAR, far_sum);
    y[3] = add_times(add_times(m[5], NEAR * NEAR * NEAR, near_gap), FAR * FAR * FAR, far_gap);
}

/* The transpose of gather_results, for the results' gradient. */
INLINE void spread_results(int side, const vec *y, vec *points)
{
    points[0] = y[0];
    points[side - 1] = y[side - 3];
    if (side == SMALL_SIDE) {
        points[1] = y[0] + y[1];
        points[2] = y[0] - y[1];
        return;
    }
    const vec near_even = add_times(y[0], NEAR * NEAR, y[2]),
              near_odd = add_times(y[1], NEAR * NEAR, y[3]);
    const vec far_even = add_times(y[0], FAR * FAR, y[2]),
              far_odd = add_times(y[1], FAR * FAR, y[3]);
    points[1] = add_times(near_even, NEAR, near_odd);
    points[2] = add_times(near_even, -NEAR, near_odd);
    points[3] = add_times(far_even, FAR, far_odd);
    points[4] = add_times(far_even, -FAR, far_odd);
}

/* Along the rows, and then down the columns, of a square of `from` values a side that becomes one
 * of `to`. `read` is an expression of y and x, and the rest a statement of those and `value`. */
#define TRANSFORM_SQUARE(transform, side, from, to, read, ...)                                     \
    do {                                                                                           \
        vec rows_[LARGE_SIDE][LARGE_SIDE], in_[LARGE_SIDE], out_[LARGE_SIDE];                      \
        UNROLLED_FOR (int64_t y = 0; y < (from); y++) {                                            \
            UNROLLED_FOR (int64_t x = 0; x < (from); x++)                                          \
                in_[x] = (read);                                                                   \
            transform((side), in_, rows_[y]);                                                      \
        }                                                                                          \
        UNROLLED_FOR (int64_t x = 0; x < (to); x++) {                                              \
            UNROLLED_FOR (int64_t y = 0; y < (from); y++)                                          \
                in_[y] = rows_[y][x];                                                              \
            transform((side), in_, out_);                                                          \
            UNROLLED_FOR (int64_t y = 0; y < (to); y++) {                                          \
                const vec value = out_[y];                                                         \
                __VA_ARGS__                                                                        \
            }                                                                                      \
        }                                                                                          \
    } while (0)

/* A tensor that patches are cut from. */
struct patched {
    const float *data, *zeros; /* the second stands for a pixel of the padding */
    const int *size;
    int pad[2];
    int64_t channels;
};

/* Where a patch's points go: its channels lie in panels of TILE_COLUMNS. */
struct spreading {
    float *to;
    int64_t point_step, panel_step;
};

INLINE void spread_patch(line_transform *transform, int side, int width,
                         const struct patched *image, struct grid_point patch,
                         struct spreading place)
{
    const float *pixels[MOST_POINTS];
    for (int y = 0; y < width; y++) {
        for (int x = 0; x < width; x++) {
            const int row = (side - 2) * patch.row - image->pad[0] + y,
                      column = (side - 2) * patch.column - image->pad[1] + x;
            const bool inside =
                row >= 0 && row < image->size[0] && column >= 0 && column < image->size[1];
            pixels[y * width + x] =
                inside ? image->data +
                             pixel_index(image->size, patch.sample, row, column) * image->channels
                       : image->zeros;
        }
    }
    FOR_VECTORS(channel, lanes, 0, image->channels, {
        float *to = place.to + channel / TILE_COLUMNS * place.panel_step + channel % TILE_COLUMNS;
        /* The next patch's new pixels. */
        for (int y = 0; y < width && channel % LINE == 0; y++)
            UNROLLED_FOR (int x = width - (side - 2); x < width; x++)
                __builtin_prefetch(pixels[y * width + x] + (side - 2) * image->channels + channel,
                                   0, 2);
        TRANSFORM_SQUARE(transform, side, width, side,
                         load_n(pixels[y * width + x] + channel, lanes),
                         store(to + (y * side + x) * place.point_step, value););
    });
}

/* An odd number of cache lines, so that the points of one patch fall into different sets. */
INLINE int64_t point_step_for(int64_t floats)
{
    return (divide_up(floats, LINE) | 1) * LINE;
}

INLINE int64_t patch_count(int batch, const int size[2], int side, int grid[2])
{
    for (int axis = 0; axis < 2; axis++)
        grid[axis] = (int)divide_up(size[axis], side - 2);
    return (int64_t)batch * grid[0] * grid[1];
}

/* Whether the kernel's side is expected to beat both the smaller side and the direct way. `size` is
 * that of what is cut into patches. It also takes the products that are saved off its FLOPs. */
INLINE bool winograd_pays(struct kernel *kernel, const int size[2])
{
    /* In multiply-adds: to transform one value, and to make or fetch one of the filter's. */
    static const double VALUE_COST = 20, FILTER_COST = 16;
    const struct conv_attrs *conv = ATTRS(conv_attrs, kernel->call);
    const struct window *window = &conv->window;
    const double pairs = (double)conv->in_channels * conv->out_channels,
                 pixels = (double)window->batch * size[0] * size[1];
    double least = 9 * pixels * pairs;
    /* A weight gradient's values pass from core to core. */
    const double value_cost = VALUE_COST * (kernel->op == &op_conv_grad_weight ? 2 : 1);
    bool is_least = false;
    if (conv->groups != 1 || window->kernel[0] != 3 || window->kernel[1] != 3 ||
        window->stride[0] != 1 || window->stride[1] != 1 ||
        MIN(conv->in_channels, conv->out_channels) < LANES)
        return false;
    for (int side = SMALL_SIDE; side <= kernel->def->variant; side += 2) {
        const double patches = (double)patch_count(window->batch, size, side, (int[2]){0});
        const double cost =
            side * side *
            (patches * (pairs + value_cost * (conv->in_channels + conv->out_channels)) +
             FILTER_COST * pairs);
        is_least = cost < least;
        least = fmin(least, cost);
        kernel->executed_flops = 2 * side * side * patches * pairs;
    }
    return is_least;
}
