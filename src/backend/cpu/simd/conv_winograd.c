/*
 * 3x3 convolutions of fixed filters by Winograd's F(2x2, 3x3), as Lavin and Gray apply it: a patch
 * of 4x4 pixels gives 2x2 results with 16 multiplications where the direct way needs 36.
 *
 * Larger patches save more, but round worse than PyTorch does and outgrow the caches at batch 1.
 * A task transforms a block of patches, takes 16 matrix products for each panel of output
 * channels, and transforms that panel back while it is still in the L1 cache.
 */
#include "backend/cpu/simd/tile.h"
#include "backend/cpu/sweep.h"

enum {
    SIDE = 4,
    POINTS = SIDE * SIDE,
    LEAST_CHANNELS = 16,         /* below this the transforms cost more than they save */
    BLOCK_FLOATS = 64 * 1024,    /* of transformed patches, which should stay in the L2 cache */
    LEAST_BLOCK = 6 * TILE_ROWS, /* patches: fewer would wait for the filter to arrive */
    MOST_BLOCK = 8 * TILE_ROWS,
    TASKS_PER_THREAD = 4,
};

struct winograd {
    int grid[2]; /* of patches */
    int64_t patches, panels, patch_blocks, panel_blocks;
    int64_t stride, plane; /* floats between two patches, and between two points */
    size_t thread_bytes;
};

static bool prepare_winograd(struct kernel *kernel)
{
    const struct conv_attrs *conv = ATTRS(conv_attrs, kernel->call);
    const struct window *window = &conv->window;
    if (!kernel->call->has_fixed_weights || conv->groups != 1 || window->kernel[0] != 3 ||
        window->kernel[1] != 3 || window->stride[0] != 1 || window->stride[1] != 1 ||
        conv->in_channels < LEAST_CHANNELS)
        return false;
    struct winograd *w = kernel->state = xcalloc(1, sizeof *w);
    for (int axis = 0; axis < 2; axis++)
        w->grid[axis] = (int)divide_up(window->out[axis], 2);
    w->patches = (int64_t)window->batch * w->grid[0] * w->grid[1];
    w->panels = divide_up(conv->out_channels, TILE_COLUMNS);
    /* One line more than the channels, so that rows and planes fall into different cache sets. */
    w->stride = round_up(conv->in_channels, LINE) + LINE;
    const int64_t fitting = BLOCK_FLOATS / (POINTS * w->stride) / TILE_ROWS * TILE_ROWS;
    const int64_t block = MIN(MAX(fitting, LEAST_BLOCK), MOST_BLOCK),
                  threads = kernel->device->threads;
    w->patch_blocks = divide_up(w->patches, block);
    /* Splitting the channels repeats the first transform, so only as far as the threads need. */
    w->panel_blocks = 1;
    while (w->patch_blocks * w->panel_blocks < threads * TASKS_PER_THREAD &&
           w->patch_blocks * w->panel_blocks % threads != 0 && w->panel_blocks < w->panels)
        w->panel_blocks++;
    w->plane = block * w->stride + LINE;
    w->thread_bytes = align_bytes(
        (size_t)(POINTS * (w->plane + (int64_t)MOST_BLOCK * TILE_COLUMNS)) * sizeof(float));
    kernel->workspace_bytes = (size_t)threads * w->thread_bytes;
    kernel->packed_bytes =
        (size_t)(w->panels * POINTS * conv->in_channels * TILE_COLUMNS) * sizeof(float);
    return true;
}

static void spread_taps(const double taps[3], double points[SIDE])
{
    points[0] = taps[0];
    points[1] = (taps[0] + taps[1] + taps[2]) / 2;
    points[2] = (taps[0] - taps[1] + taps[2]) / 2;
    points[3] = taps[2];
}

/* The packed filter is [panel][point][channel][TILE_COLUMNS]. */
static void pack_winograd(const struct kernel *kernel, const struct operands *operands)
{
    const struct conv_attrs *conv = ATTRS(conv_attrs, kernel->call);
    const int64_t depth = conv->in_channels,
                  panels = ((const struct winograd *)kernel->state)->panels;
#pragma omp parallel for
    for (int64_t at = 0; at < panels * depth * TILE_COLUMNS; at++) {
        const int64_t column = at % TILE_COLUMNS, channel = at / TILE_COLUMNS % depth,
                      panel = at / TILE_COLUMNS / depth;
        const int64_t out = panel * TILE_COLUMNS + column;
        double rows[3][SIDE] = {0}, points[SIDE];
        for (int64_t y = 0; y < 3 && out < conv->out_channels; y++) {
            const float *taps =
                (const float *)operands->in[1] + (out * 3 + y) * 3 * depth + channel;
            spread_taps((const double[]){taps[0], taps[depth], taps[2 * depth]}, rows[y]);
        }
        float *to =
            (float *)operands->packed + (panel * POINTS * depth + channel) * TILE_COLUMNS + column;
        for (int64_t x = 0; x < SIDE; x++) {
            spread_taps((const double[]){rows[0][x], rows[1][x], rows[2][x]}, points);
            for (int64_t y = 0; y < SIDE; y++)
                to[(y * SIDE + x) * depth * TILE_COLUMNS] = (float)points[y];
        }
    }
}

INLINE void spread_pixels(vec a, vec b, vec c, vec d, vec points[SIDE])
{
    points[0] = a - c;
    points[1] = b + c;
    points[2] = c - b;
    points[3] = b - d;
}

INLINE void transform_channels(const float *const pixels[POINTS], int64_t channel, int64_t lanes,
                               float *to, int64_t plane)
{
    vec rows[SIDE][SIDE], points[SIDE];
    UNROLLED_FOR (int64_t y = 0; y < SIDE; y++) {
        vec row[SIDE];
        UNROLLED_FOR (int64_t x = 0; x < SIDE; x++)
            row[x] =
                pixels[y * SIDE + x] ? load_n(pixels[y * SIDE + x] + channel, lanes) : (vec){0};
        spread_pixels(row[0], row[1], row[2], row[3], rows[y]);
    }
    UNROLLED_FOR (int64_t x = 0; x < SIDE; x++) {
        spread_pixels(rows[0][x], rows[1][x], rows[2][x], rows[3][x], points);
        UNROLLED_FOR (int64_t y = 0; y < SIDE; y++)
            store(to + (y * SIDE + x) * plane + channel, points[y]);
    }
}

static void transform_patches(const struct kernel *kernel, const float *x, struct span patches,
                              float *to)
{
    const struct winograd *w = kernel->state;
    const struct conv_attrs *conv = ATTRS(conv_attrs, kernel->call);
    const struct window *window = &conv->window;
    struct grid_point patch = grid_point_at(w->grid, patches.first);
    for (int64_t i = patches.first; i < patches.end;
         i++, to += w->stride, grid_point_advance(&patch, w->grid)) {
        const float *pixels[POINTS];
        for (int point = 0; point < POINTS; point++) {
            const int row = 2 * patch.row - window->pad[0] + point / SIDE,
                      column = 2 * patch.column - window->pad[1] + point % SIDE;
            const bool inside =
                row >= 0 && row < window->in[0] && column >= 0 && column < window->in[1];
            pixels[point] =
                inside ? x + pixel_index(window->in, patch.sample, row, column) * conv->in_channels
                       : NULL;
        }
        FOR_VECTORS(channel, lanes, 0, conv->in_channels,
                    transform_channels(pixels, channel, lanes, to, w->plane););
    }
}

/* The products are [patch][point][TILE_COLUMNS]. */
static __attribute__((noinline)) void multiply_panel(const struct winograd *w, int64_t depth,
                                                     int64_t count, const float *patches,
                                                     const float *filter, float *products)
{
    const int64_t tiles = divide_up(count, TILE_ROWS), size = depth * TILE_COLUMNS;
    for (int64_t point = 0; point < POINTS; point++, filter += size) {
        /* Each tile fetches its share of the next point's filter. */
        const int64_t share = divide_up(TILE_COLUMNS, tiles);
        for (int64_t first = 0; first < count; first += TILE_ROWS) {
            const float *left[TILE_ROWS],
                *right = filter, *ahead = filter + size + first / TILE_ROWS * share * depth;
            UNROLLED_FOR (int row = 0; row < TILE_ROWS; row++)
                left[row] = patches + point * w->plane + MIN(first + row, count - 1) * w->stride;
            struct tile tile;
            tile_clear(&tile, 2);
#pragma GCC unroll 4
            for (int64_t k = 0; k < depth; k++, right += TILE_COLUMNS, ahead += share) {
                __builtin_prefetch(ahead, 0, 2);
                tile_step(&tile, 2, left, k, right);
            }
            FOR_TILE (row, v, 2)
                store(products + ((first + row) * POINTS + point) * TILE_COLUMNS +
                          (int64_t)v * LANES,
                      tile.sum[row][v]);
        }
    }
}

INLINE void gather_points(vec a, vec b, vec c, vec d, vec results[2])
{
    results[0] = a + b + c;
    results[1] = b - c - d;
}

INLINE void finish_patch(const struct conv_attrs *conv, const struct operands *operands,
                         struct epilogue epilogue, struct grid_point patch, const float *products,
                         int64_t column, int64_t lanes)
{
    const struct window *window = &conv->window;
    const vec bias =
        operands->in[2] ? load_n((const float *)operands->in[2] + column, lanes) : (vec){0};
    vec rows[SIDE][2], results[2];
    UNROLLED_FOR (int64_t y = 0; y < SIDE; y++) {
        const float *row = products + y * SIDE * TILE_COLUMNS;
        gather_points(load(row), load(row + TILE_COLUMNS), load(row + 2L * TILE_COLUMNS),
                      load(row + 3L * TILE_COLUMNS), rows[y]);
    }
    UNROLLED_FOR (int x = 0; x < 2; x++) {
        gather_points(rows[0][x], rows[1][x], rows[2][x], rows[3][x], results);
        UNROLLED_FOR (int y = 0; y < 2; y++) {
            const int row = 2 * patch.row + y, across = 2 * patch.column + x;
            if (row < window->out[0] && across < window->out[1])
                finish_and_store(epilogue, operands->out[0],
                                 pixel_index(window->out, patch.sample, row, across) *
                                         conv->out_channels +
                                     column,
                                 results[y] + bias, lanes);
        }
    }
}

static void run_task(const struct kernel *kernel, const struct operands *operands, int64_t task,
                     float *transformed)
{
    const struct winograd *w = kernel->state;
    const struct conv_attrs *conv = ATTRS(conv_attrs, kernel->call);
    const struct epilogue epilogue = epilogue_of(kernel->call, operands);
    const struct span patches =
        span_part(w->patches, TILE_ROWS, task / w->panel_blocks, w->patch_blocks);
    const struct span columns =
        span_part(conv->out_channels, TILE_COLUMNS, task % w->panel_blocks, w->panel_blocks);
    float *products = transformed + POINTS * w->plane;
    transform_patches(kernel, operands->in[0], patches, transformed);
    for (int64_t first = columns.first; first < columns.end; first += TILE_COLUMNS) {
        multiply_panel(w, conv->in_channels, patches.end - patches.first, transformed,
                       (const float *)operands->packed + first * POINTS * conv->in_channels,
                       products);
        struct grid_point patch = grid_point_at(w->grid, patches.first);
        for (int64_t i = 0; i < patches.end - patches.first;
             i++, grid_point_advance(&patch, w->grid))
            FOR_VECTORS(column, lanes, first, MIN(first + TILE_COLUMNS, columns.end),
                        finish_patch(conv, operands, epilogue, patch,
                                     products + i * POINTS * TILE_COLUMNS + column - first, column,
                                     lanes););
    }
}

static void run_winograd(const struct kernel *kernel, const struct operands *operands)
{
    const struct winograd *w = kernel->state;
#pragma omp parallel for schedule(guided)
    for (int64_t task = 0; task < w->patch_blocks * w->panel_blocks; task++)
        run_task(kernel, operands, task,
                 (float *)((char *)operands->workspace +
                           (size_t)omp_get_thread_num() * w->thread_bytes));
}

VECTOR_KERNEL(conv_winograd, op_conv, "winograd", .prepare = prepare_winograd, .run = run_winograd,
              .pack = pack_winograd);
