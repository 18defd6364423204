/*
 * A 3x3 convolution and its input gradient, by Winograd's way.
 *
 * A task transforms a block of patches, takes a matrix product at each point for one panel of the
 * result's channels after another, and transforms that panel back while it is still in the cache.
 */
#include "backend/cpu/simd/winograd.h"

enum {
    BLOCK_TILES = 8, /* of patches: fewer would wait for the filter to arrive */
    BLOCK_PATCHES = BLOCK_TILES * TILE_ROWS,
    GROUP_FLOATS = TILE_ROWS * TILE_COLUMNS,
    TASKS_PER_THREAD = 4,
};

/* The gradient is a convolution of dy, with the filter turned round. */
struct winograd {
    int side, grid[2];
    bool is_gradient;
    struct patched source;
    const int *target_size;
    int64_t target_channels, patches, panels, patch_blocks, panel_blocks;
    int64_t tile_step,
        point_step; /* transformed patches are [point][tile][panel][row][TILE_COLUMNS] */
    size_t zeros_at, threads_at, thread_bytes;
};

static bool prepare_winograd(struct kernel *kernel)
{
    const struct conv_attrs *conv = ATTRS(conv_attrs, kernel->call);
    const struct window *window = &conv->window;
    const bool is_gradient = kernel->op == &op_conv_grad_input;
    if (!winograd_pays(kernel, is_gradient ? window->in : window->out))
        return false;
    struct winograd *w = kernel->state = xcalloc(1, sizeof *w);
    *w = is_gradient ? (struct winograd){.source = {.size = window->out,
                                                    {2 - window->pad[0], 2 - window->pad[1]},
                                                    conv->out_channels},
                                         window->in,
                                         conv->in_channels}
                     : (struct winograd){.source = {.size = window->in,
                                                    {window->pad[0], window->pad[1]},
                                                    conv->in_channels},
                                         window->out,
                                         conv->out_channels};
    w->side = kernel->def->variant;
    w->is_gradient = is_gradient;
    w->patches = patch_count(window->batch, w->target_size, w->side, w->grid);
    w->panels = divide_up(w->target_channels, TILE_COLUMNS);
    const int64_t threads = kernel->device->threads, points = (int64_t)w->side * w->side;
    /* Blocks are smaller only where threads would else have no task. */
    w->patch_blocks = MAX(divide_up(w->patches, BLOCK_PATCHES),
                          MIN(divide_up(w->patches, TILE_ROWS), threads / w->panels));
    /* Splitting the channels repeats the first transform, so only as far as the threads need. */
    w->panel_blocks = 1;
    while (w->patch_blocks * w->panel_blocks < threads * TASKS_PER_THREAD &&
           w->patch_blocks * w->panel_blocks % threads != 0 && w->panel_blocks < w->panels)
        w->panel_blocks++;
    w->tile_step = divide_up(w->source.channels, TILE_COLUMNS) * GROUP_FLOATS;
    w->point_step =
        point_step_for(divide_up(divide_up(w->patches, TILE_ROWS), w->patch_blocks) * w->tile_step);
    const size_t filter_bytes = align_bytes(
        (size_t)(w->panels * points * w->source.channels * TILE_COLUMNS) * sizeof(float));
    kernel->packed_bytes = kernel->call->has_fixed_weights && !is_gradient ? filter_bytes : 0;
    w->zeros_at = filter_bytes - kernel->packed_bytes;
    w->threads_at = w->zeros_at + align_bytes((size_t)w->source.channels * sizeof(float));
    w->thread_bytes = align_bytes(
        (size_t)(points * (w->point_step + (int64_t)BLOCK_TILES * GROUP_FLOATS)) * sizeof(float));
    kernel->workspace_bytes = w->threads_at + (size_t)threads * w->thread_bytes;
    return true;
}

typedef float taps_of_line[LINE][9][TILE_COLUMNS];

/* Each cache line of the filter is used up at once, since all may lie in one set. */
static void read_taps(const struct winograd *w, const float *filter, struct span depth,
                      struct span columns, taps_of_line taps)
{
    const int64_t width = columns.end - columns.first;
    if (width < TILE_COLUMNS)
        memset(taps, 0, sizeof(taps_of_line));
    for (int64_t k = depth.first; w->is_gradient && k < depth.end; k++)
        for (int64_t tap = 0; tap < 9; tap++)
            FOR_VECTORS(
                at, n, 0, width,
                store(
                    &taps[k - depth.first][8 - tap][at],
                    load_n(filter + (k * 9 + tap) * w->target_channels + columns.first + at, n)););
    for (int64_t column = 0; !w->is_gradient && column < width; column++)
        for (int64_t tap = 0; tap < 9; tap++)
            for (int64_t k = depth.first; k < depth.end; k++)
                taps[k - depth.first][tap][column] =
                    filter[((columns.first + column) * 9 + tap) * w->source.channels + k];
}

/* The packed filter is [panel][point][source channel][TILE_COLUMNS]. Points may lie in one set of
 * the cache too, so each gets several lines at a time. */
INLINE void pack_lines(int side, const struct winograd *w, const float *filter, int64_t panel,
                       struct span depth, float *packed)
{
    taps_of_line taps;
    float points[MOST_POINTS][(LINE + 1) * TILE_COLUMNS];
    const int64_t length = (depth.end - depth.first) * TILE_COLUMNS;
    read_taps(
        w, filter, depth,
        (struct span){panel * TILE_COLUMNS, MIN((panel + 1) * TILE_COLUMNS, w->target_channels)},
        taps);
    for (int64_t at = 0; at < length; at += LANES)
        TRANSFORM_SQUARE(spread_taps, side, 3, side,
                         load(&taps[at / TILE_COLUMNS][y * 3 + x][at % TILE_COLUMNS]),
                         store(&points[y * side + x][at], value););
    for (int64_t point = 0; point < (int64_t)side * side; point++)
        memcpy(packed + ((panel * side * side + point) * w->source.channels + depth.first) *
                            TILE_COLUMNS,
               points[point], (size_t)length * sizeof(float));
}

/* For all threads of a parallel region. */
static void pack_filter(const struct winograd *w, const float *filter, float *packed)
{
    const int64_t lines = divide_up(w->source.channels, LINE);
#pragma omp for
    for (int64_t i = 0; i < w->panels * lines; i++) {
        const struct span depth = span_part(w->source.channels, LINE, i % lines, lines);
        if (w->side == SMALL_SIDE)
            pack_lines(SMALL_SIDE, w, filter, i / lines, depth, packed);
        else
            pack_lines(LARGE_SIDE, w, filter, i / lines, depth, packed);
    }
}

static void pack_once(const struct kernel *kernel, const struct operands *operands)
{
#pragma omp parallel
    pack_filter(kernel->state, operands->in[1], operands->packed);
}

INLINE void step_tile(struct tile *tile, const float *group, int64_t k, const float *right)
{
    const float *left[TILE_ROWS];
    UNROLLED_FOR (int64_t row = 0; row < TILE_ROWS; row++)
        left[row] = group + row * TILE_COLUMNS;
    tile_step(tile, 2, left, k, right + k * TILE_COLUMNS);
}

/* The products are [patch][point][TILE_COLUMNS]. Rows past the last patch hold rubbish. */
static __attribute__((noinline)) void multiply_panel(const struct winograd *w, int64_t tiles,
                                                     const float *patches, const float *filter,
                                                     float *products)
{
    enum { GROUP_LINES = TILE_COLUMNS * TILE_COLUMNS / LINE, LEAD_GROUPS = 4 };
    const int64_t points = (int64_t)w->side * w->side, depth = w->source.channels,
                  share = divide_up(GROUP_LINES, tiles);
    for (int64_t point = 0; point < points; point++, filter += depth * TILE_COLUMNS) {
        /* Each tile fetches its share of the next point's filter. */
        const float *group = patches + point * w->point_step,
                    *ahead = filter + depth * TILE_COLUMNS;
        for (int64_t first = 0; first < tiles * TILE_ROWS; first += TILE_ROWS) {
            const float *right = filter;
            struct tile tile;
            tile_clear(&tile, 2);
            for (int64_t whole = depth / TILE_COLUMNS; whole > 0;
                 whole--, group += GROUP_FLOATS, right += (int64_t)TILE_COLUMNS * TILE_COLUMNS) {
                for (int64_t line = 0; line < share; line++, ahead += LINE)
                    __builtin_prefetch(ahead, 0, 2);
                UNROLLED_FOR (int64_t at = 0; at < GROUP_FLOATS; at += LINE)
                    __builtin_prefetch(group + (int64_t)LEAD_GROUPS * GROUP_FLOATS + at);
                UNROLLED_FOR (int64_t k = 0; k < TILE_COLUMNS; k++)
                    step_tile(&tile, group, k, right);
            }
            for (int64_t k = 0; k < depth % TILE_COLUMNS; k++)
                step_tile(&tile, group, k, right);
            group += depth % TILE_COLUMNS ? GROUP_FLOATS : 0;
            FOR_TILE (row, v, 2)
                store(products + ((first + row) * points + point) * TILE_COLUMNS +
                          (int64_t)v * LANES,
                      tile.sum[row][v]);
        }
    }
}

INLINE void finish_patch(int side, const struct winograd *w, const struct operands *operands,
                         struct epilogue epilogue, struct grid_point patch, const float *products,
                         struct span columns)
{
    const int64_t width = side - 2, top = width * patch.row, left = width * patch.column;
    const int64_t height = MIN(width, w->target_size[0] - top),
                  across = MIN(width, w->target_size[1] - left);
    vec results[LARGE_SIDE][LARGE_SIDE][2];
    for (int64_t v = 0; v < 2; v++)
        TRANSFORM_SQUARE(gather_results, side, side, width,
                         load(products + (y * side + x) * TILE_COLUMNS + v * LANES),
                         results[y][x][v] = value;);
    FOR_VECTORS(column, lanes, columns.first, columns.end, {
        const vec bias =
            operands->in[2] ? load_n((const float *)operands->in[2] + column, lanes) : (vec){0};
        for (int64_t y = 0; y < height; y++)
            for (int64_t x = 0; x < across; x++)
                finish_and_store(epilogue, operands->out[0],
                                 pixel_index(w->target_size, patch.sample, top + y, left + x) *
                                         w->target_channels +
                                     column,
                                 results[y][x][(column - columns.first) / LANES] + bias, lanes);
    });
}

INLINE void run_task(int side, const struct kernel *kernel, const struct operands *operands,
                     const float *filter, int64_t task, float *transformed)
{
    const struct winograd *w = kernel->state;
    const struct epilogue epilogue = epilogue_of(kernel->call, operands);
    const struct span patches =
        span_part(w->patches, TILE_ROWS, task / w->panel_blocks, w->patch_blocks);
    const struct span columns =
        span_part(w->target_channels, TILE_COLUMNS, task % w->panel_blocks, w->panel_blocks);
    const int64_t count = patches.end - patches.first, points = (int64_t)side * side;
    float *products = transformed + points * w->point_step;
    struct patched source = w->source;
    source.data = operands->in[0];
    source.zeros = (const float *)((const char *)operands->workspace + w->zeros_at);
    struct grid_point patch = grid_point_at(w->grid, patches.first);
    for (int64_t i = 0; i < count; i++, grid_point_advance(&patch, w->grid))
        spread_patch(spread_pixels, side, side, &source, patch,
                     (struct spreading){transformed + i / TILE_ROWS * w->tile_step +
                                            i % TILE_ROWS * TILE_COLUMNS,
                                        w->point_step, GROUP_FLOATS});
    for (int64_t first = columns.first; first < columns.end; first += TILE_COLUMNS) {
        multiply_panel(w, divide_up(count, TILE_ROWS), transformed,
                       filter + first * points * w->source.channels, products);
        patch = grid_point_at(w->grid, patches.first);
        for (int64_t i = 0; i < count; i++, grid_point_advance(&patch, w->grid))
            finish_patch(side, w, operands, epilogue, patch, products + i * points * TILE_COLUMNS,
                         (struct span){first, MIN(first + TILE_COLUMNS, columns.end)});
    }
}

static void run_winograd(const struct kernel *kernel, const struct operands *operands)
{
    const struct winograd *w = kernel->state;
    char *workspace = operands->workspace;
    float *filter = kernel->packed_bytes ? operands->packed : operands->workspace;
    memset(workspace + w->zeros_at, 0, w->threads_at - w->zeros_at);
#pragma omp parallel
    {
        float *mine =
            (float *)(workspace + w->threads_at + (size_t)omp_get_thread_num() * w->thread_bytes);
        if (!kernel->packed_bytes)
            pack_filter(w, operands->in[1], filter);
#pragma omp for schedule(dynamic)
        for (int64_t task = 0; task < w->patch_blocks * w->panel_blocks; task++) {
            if (w->side == SMALL_SIDE)
                run_task(SMALL_SIDE, kernel, operands, filter, task, mine);
            else
                run_task(LARGE_SIDE, kernel, operands, filter, task, mine);
        }
    }
}

#define WINOGRAD .prepare = prepare_winograd, .run = run_winograd, .pack = pack_once
VECTOR_KERNEL(conv_winograd4, op_conv, "winograd4", WINOGRAD, .variant = LARGE_SIDE);
VECTOR_KERNEL(conv_winograd2, op_conv, "winograd2", WINOGRAD, .variant = SMALL_SIDE);
VECTOR_KERNEL(conv_winograd4_grad_input, op_conv_grad_input, "winograd4", WINOGRAD,
              .variant = LARGE_SIDE);
VECTOR_KERNEL(conv_winograd2_grad_input, op_conv_grad_input, "winograd2", WINOGRAD,
              .variant = SMALL_SIDE);
