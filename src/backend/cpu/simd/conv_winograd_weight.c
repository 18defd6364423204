/*
 * A 3x3 convolution's weight gradient, by Winograd's way.
 *
 * All threads transform a chunk of the patches of x and dy, which stays in the last cache. Each
 * task then owns a block of the result: it sums over the chunk at every point, transforms those
 * sums back and adds them in. So no thread has a copy of the filter.
 */
#include "backend/cpu/simd/winograd.h"

enum {
    CHUNK_FLOATS = 1536 * 1024,
    LEAST_CHUNK = 64, /* patches: with fewer, transforming back would cost too much */
    MOST_CHUNK = 128,
    BLOCK_FILTERS = 8 * TILE_ROWS,
    BLOCK_CHANNELS = 64,
    TASKS_PER_THREAD = 2,
};

struct blocking {
    int side, grid[2];
    int64_t patches, chunks, filter_blocks, channel_blocks;
    /* Transformed patches are [point][panel][patch][TILE_COLUMNS], with x's panels before dy's. */
    int64_t panel_step, point_step, x_panels;
    int64_t zeros_at, threads_at, thread_floats;
};

static bool prepare_weight(struct kernel *kernel)
{
    const struct conv_attrs *conv = ATTRS(conv_attrs, kernel->call);
    if (!winograd_pays(kernel, conv->window.out))
        return false;
    struct blocking *b = kernel->state = xcalloc(1, sizeof *b);
    b->side = kernel->def->variant;
    b->patches = patch_count(conv->window.batch, conv->window.out, b->side, b->grid);
    b->x_panels = divide_up(conv->in_channels, TILE_COLUMNS);
    const int64_t points = (int64_t)b->side * b->side, threads = kernel->device->threads,
                  panels = b->x_panels + divide_up(conv->out_channels, TILE_COLUMNS),
                  tiles = divide_up(conv->out_channels, TILE_ROWS);
    b->chunks =
        divide_up(b->patches, MIN(MAX(CHUNK_FLOATS / (points * panels * TILE_COLUMNS), LEAST_CHUNK),
                                  MOST_CHUNK));
    b->panel_step = point_step_for(divide_up(b->patches, b->chunks) * TILE_COLUMNS);
    b->point_step = point_step_for(panels * b->panel_step);
    b->filter_blocks = divide_up(conv->out_channels, BLOCK_FILTERS);
    b->channel_blocks = divide_up(conv->in_channels, BLOCK_CHANNELS);
    /* Too few tasks: halve whichever side of a task is longer. */
    while (b->filter_blocks * b->channel_blocks <
           MIN(threads * TASKS_PER_THREAD, tiles * b->x_panels)) {
        if (b->channel_blocks == b->x_panels ||
            (b->filter_blocks < tiles &&
             conv->out_channels * b->channel_blocks > conv->in_channels * b->filter_blocks))
            b->filter_blocks = MIN(2 * b->filter_blocks, tiles);
        else
            b->channel_blocks = MIN(2 * b->channel_blocks, b->x_panels);
    }
    b->zeros_at = points * b->point_step;
    b->threads_at = b->zeros_at + round_up(MAX(conv->in_channels, conv->out_channels), LINE);
    b->thread_floats = points * point_step_for((int64_t)BLOCK_FILTERS * BLOCK_CHANNELS);
    kernel->workspace_bytes = (size_t)(b->threads_at + threads * b->thread_floats) * sizeof(float);
    return true;
}

struct block {
    const struct blocking *b;
    struct span filters, channels;
    int64_t patches;
    float *sums; /* [point][filter][BLOCK_CHANNELS] */
};

static __attribute__((noinline)) void multiply_point(const struct block *block, const float *points,
                                                     float *sums)
{
    const struct blocking *b = block->b;
    for (int64_t filter = block->filters.first; filter < block->filters.end; filter += TILE_ROWS) {
        const float *left[TILE_ROWS];
        UNROLLED_FOR (int row = 0; row < TILE_ROWS; row++) {
            const int64_t own = MIN(filter + row, block->filters.end - 1);
            left[row] =
                points + (b->x_panels + own / TILE_COLUMNS) * b->panel_step + own % TILE_COLUMNS;
        }
        for (int64_t channel = block->channels.first; channel < block->channels.end;
             channel += TILE_COLUMNS) {
            const float *right = points + channel / TILE_COLUMNS * b->panel_step;
            struct tile tile;
            tile_clear(&tile, 2);
#pragma GCC unroll 4
            for (int64_t at = 0; at < block->patches * TILE_COLUMNS; at += TILE_COLUMNS)
                tile_step(&tile, 2, left, at, right + at);
            float *to = sums + (filter - block->filters.first) * BLOCK_CHANNELS + channel -
                        block->channels.first;
            FOR_TILE (row, v, 2)
                store(to + (int64_t)row * BLOCK_CHANNELS + (int64_t)v * LANES, tile.sum[row][v]);
        }
    }
}

INLINE void add_block(int side, const struct block *block, const float *transformed,
                      int64_t in_channels, float *out, bool is_first)
{
    const int64_t step = point_step_for((int64_t)BLOCK_FILTERS * BLOCK_CHANNELS);
    for (int64_t point = 0; point < (int64_t)side * side; point++)
        multiply_point(block, transformed + point * block->b->point_step,
                       block->sums + point * step);
    for (int64_t filter = block->filters.first; filter < block->filters.end; filter++) {
        FOR_VECTORS(channel, lanes, block->channels.first, block->channels.end, {
            const float *sums = block->sums + (filter - block->filters.first) * BLOCK_CHANNELS +
                                channel - block->channels.first;
            TRANSFORM_SQUARE(gather_taps, side, side, 3, load(sums + (y * side + x) * step), {
                float *tap = out + (filter * 9 + y * 3 + x) * in_channels + channel;
                store_n(tap, is_first ? value : value + load_n(tap, lanes), lanes);
            });
        });
    }
}

/* For all threads of a parallel region. */
INLINE void add_chunk(int side, const struct kernel *kernel, const struct operands *operands,
                      struct span patches)
{
    const struct blocking *b = kernel->state;
    const struct conv_attrs *conv = ATTRS(conv_attrs, kernel->call);
    const struct window *window = &conv->window;
    float *transformed = operands->workspace;
    const struct patched x = {operands->in[0],
                              transformed + b->zeros_at,
                              window->in,
                              {window->pad[0], window->pad[1]},
                              conv->in_channels},
                         dy = {operands->in[1],
                               transformed + b->zeros_at,
                               window->out,
                               {0, 0},
                               conv->out_channels};
#pragma omp for
    for (int64_t i = 0; i < patches.end - patches.first; i++) {
        const struct grid_point patch = grid_point_at(b->grid, patches.first + i);
        float *to = transformed + i * TILE_COLUMNS;
        spread_patch(spread_pixels, side, side, &x, patch,
                     (struct spreading){to, b->point_step, b->panel_step});
        spread_patch(
            spread_results, side, side - 2, &dy, patch,
            (struct spreading){to + b->x_panels * b->panel_step, b->point_step, b->panel_step});
    }
#pragma omp for schedule(dynamic)
    for (int64_t i = 0; i < b->filter_blocks * b->channel_blocks; i++) {
        const struct block block = {
            b, span_part(conv->out_channels, TILE_ROWS, i / b->channel_blocks, b->filter_blocks),
            span_part(conv->in_channels, TILE_COLUMNS, i % b->channel_blocks, b->channel_blocks),
            patches.end - patches.first,
            transformed + b->threads_at + omp_get_thread_num() * b->thread_floats};
        add_block(side, &block, transformed, conv->in_channels, operands->out[0],
                  patches.first == 0);
    }
}

static void run_weight(const struct kernel *kernel, const struct operands *operands)
{
    const struct blocking *b = kernel->state;
    memset((float *)operands->workspace + b->zeros_at, 0,
           (size_t)(b->threads_at - b->zeros_at) * sizeof(float));
#pragma omp parallel
    for (int64_t chunk = 0; chunk < b->chunks; chunk++) {
        if (b->side == SMALL_SIDE)
            add_chunk(SMALL_SIDE, kernel, operands, span_part(b->patches, 1, chunk, b->chunks));
        else
            add_chunk(LARGE_SIDE, kernel, operands, span_part(b->patches, 1, chunk, b->chunks));
    }
}

#define WINOGRAD .prepare = prepare_weight, .run = run_weight
VECTOR_KERNEL(conv_winograd4_grad_weight, op_conv_grad_weight, "winograd4", WINOGRAD,
              .variant = LARGE_SIDE);
VECTOR_KERNEL(conv_winograd2_grad_weight, op_conv_grad_weight, "winograd2", WINOGRAD,
              .variant = SMALL_SIDE);
