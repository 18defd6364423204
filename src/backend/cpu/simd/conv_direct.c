/*
 * Dense convolution and its input gradient as a matrix product, pixels by channels.
 *
 * Source pixels are read where they lie, through a table of pointers. Only the filter is packed.
 * A task is a block of pixels by a block of channels; it adds up the source channels one chunk at
 * a time, so that its part of the packed filter stays in the L2 cache. In bf16 there is one chunk,
 * so that a sum is rounded once: its filter is half the size, and those processors' caches twice.
 */
#include "backend/cpu/simd/patch.h"
#include "backend/cpu/simd/product.h"

enum {
    CHUNK_TERMS = 576, /* taps times channels: six such rows fit the L1 cache */
    FILTER_BLOCK = (NARROW ? 96 : 48) * 1024, /* terms of packed filter in one task and chunk */
    MAX_TASK_TILES = 32,
    TASKS_PER_THREAD = 12,
    LEAD_TILES = 2, /* the hardware's prefetchers do not follow six interleaved rows */
    /* With fewer channels the loop over one tap is too short, so a tap is a whole filter row. */
    THIN_CHANNELS = 16,
};

struct blocking {
    struct sweep sweep;
    bool by_rows;
    int taps;      /* as the tiles see them */
    int64_t depth; /* the elements of one of those */
    int64_t chunks, panels, tiles, panel_blocks, tile_blocks;
};

struct direct {
    int phases;
    size_t zeros_at, threads_at, thread_bytes, pointers_at, patches_at; /* in the workspace */
    struct blocking blocking[];
};

static int64_t patch_stride(const struct blocking *blocking)
{
    return round_up(blocking->depth * blocking->taps + LANES, LANES);
}

static void choose_blocking(const struct kernel *kernel, int phase, struct blocking *b)
{
    const struct sweep *sweep = &b->sweep;
    sweep_describe(kernel, phase, &b->sweep);
    b->by_rows = kernel->op == &op_conv && sweep->source_channels < THIN_CHANNELS;
    const int merged = b->by_rows ? ATTRS(conv_attrs, kernel->call)->window.kernel[1] : 1;
    b->taps = sweep->tap_count / merged;
    b->depth = (int64_t)sweep->source_channels * merged;
    const int64_t terms = MAX(terms_in(b->depth) * b->taps, 1);
    b->chunks = NARROW ? 1 : MIN(divide_up(terms, CHUNK_TERMS), divide_up(b->depth, LINE));
    b->panels = divide_up(sweep->target_channels, TILE_COLUMNS);
    b->tiles = divide_up(sweep_points(sweep), TILE_ROWS);

    const int64_t fitting_panels = FILTER_BLOCK / (divide_up(terms, b->chunks) * TILE_COLUMNS);
    b->panel_blocks = divide_up(b->panels, MAX(fitting_panels, 1));
    b->tile_blocks = divide_up(b->tiles, MAX_TASK_TILES);
    /* Too few tasks: halve whichever side of a task is longer. */
    const int64_t wanted = (int64_t)kernel->device->threads * TASKS_PER_THREAD;
    while (b->tiles && b->panel_blocks * b->tile_blocks < MIN(wanted, b->panels * b->tiles)) {
        if (b->tile_blocks < b->tiles && b->tiles * b->panel_blocks >= b->panels * b->tile_blocks)
            b->tile_blocks = MIN(2 * b->tile_blocks, b->tiles);
        else
            b->panel_blocks = MIN(2 * b->panel_blocks, b->panels);
    }
}

static bool prepare_direct(struct kernel *kernel)
{
    const int phases = sweep_count(kernel);
    if (phases == 0 || ATTRS(conv_attrs, kernel->call)->groups != 1)
        return false;
    struct direct *direct = xcalloc(1, sizeof *direct + (size_t)phases * sizeof(struct blocking));
    kernel->state = direct;
    direct->phases = phases;

    size_t packed = 0, taps = 0;
    for (int phase = 0; phase < phases; phase++) {
        struct blocking *b = &direct->blocking[phase];
        choose_blocking(kernel, phase, b);
        packed = MAX(packed, (size_t)(terms_in(b->depth) * b->taps * b->panels * TILE_COLUMNS));
        taps = MAX(taps, (size_t)b->taps);
    }
    const struct blocking *first = &direct->blocking[0];
    const size_t rows = (size_t)MAX_TASK_TILES * TILE_ROWS;
    const size_t patches = first->by_rows ? rows * (size_t)patch_stride(first) : 0;
    kernel->packed_bytes = kernel->call->has_fixed_weights ? packed * sizeof(float) : 0;
    direct->zeros_at = kernel->packed_bytes ? 0 : align_bytes(packed * sizeof(float));
    direct->threads_at = direct->zeros_at + align_bytes((size_t)first->depth * sizeof(element));
    direct->pointers_at = align_bytes(rows * sizeof(int64_t));
    direct->patches_at = direct->pointers_at + align_bytes(rows * taps * sizeof(element *));
    direct->thread_bytes = direct->patches_at + align_bytes(patches * sizeof(element));
    kernel->workspace_bytes =
        direct->threads_at + (size_t)kernel->device->threads * direct->thread_bytes;
    return true;
}

/* The packed filter is [chunk][panel][tap][term of the chunk][TILE_COLUMNS]. */
static int64_t packed_offset(const struct blocking *b, struct span chunk, int64_t panel)
{
    return (chunk.first * b->panels + panel * terms_in(chunk.end - chunk.first)) * b->taps *
           TILE_COLUMNS;
}

static void pack_panel(const struct kernel *kernel, const struct blocking *b, const element *filter,
                       struct span chunk, int64_t panel, term *to)
{
    const struct conv_attrs *conv = ATTRS(conv_attrs, kernel->call);
    const int64_t filter_stride = patch_length(conv), length = chunk.end - chunk.first;
    const int64_t first = panel * TILE_COLUMNS;
    const int64_t columns = MIN(TILE_COLUMNS, b->sweep.target_channels - first);
    if (!NARROW && columns < TILE_COLUMNS)
        clear_run((element *)to, length * b->taps * TILE_COLUMNS);
    for (int tap = 0; tap < b->taps; tap++, to += terms_in(length) * TILE_COLUMNS) {
        const element *from =
            filter +
            (b->by_rows ? tap * b->depth : (int64_t)b->sweep.taps[tap].index * conv->in_channels);
#if NARROW
        const struct matrix of_tap = {from, filter_stride, kernel->op == &op_conv};
        pack_right(matrix_from(of_tap, chunk.first, first), length, columns, to);
#else
        if (kernel->op == &op_conv_grad_input) {
            for (int64_t k = 0; k < length; k++)
                copy_run(to + k * TILE_COLUMNS, from + (chunk.first + k) * filter_stride + first,
                         columns);
            continue;
        }
        for (int64_t column = 0; column < columns; column++)
            for (int64_t k = 0; k < length; k++)
                to[k * TILE_COLUMNS + column] =
                    from[(first + column) * filter_stride + chunk.first + k];
#endif
    }
}

/* One row of tiles and one chunk. */
struct row_pass {
    const element *const *sources; /* [tap][TILE_ROWS] */
    int taps;
    struct span chunk;
    bool is_first, is_last;
    int64_t source_lead, target_lead; /* how far ahead to prefetch */
    element *out;
    const element *bias;
    struct epilogue epilogue;
};

INLINE void multiply_tile(const struct row_pass *pass, const term *packed, int vectors,
                          struct tile_place place)
{
    tile_prefetch(pass->out + pass->target_lead, place);
    if (pass->is_last && pass->epilogue.addend)
        tile_prefetch(pass->epilogue.addend + pass->target_lead, place);
    if (pass->is_last && pass->epilogue.gate)
        tile_prefetch(pass->epilogue.gate + pass->target_lead, place);

    struct tile tile;
    tile_clear(&tile, vectors);
    for (int tap = 0; tap < pass->taps; tap++) {
        const element *left[TILE_ROWS];
        UNROLLED_FOR (int row = 0; row < TILE_ROWS; row++)
            left[row] = pass->sources[tap * TILE_ROWS + row];
        int64_t k = pass->chunk.first;
        for (; k + LINE_ELEMENTS <= pass->chunk.end; k += LINE_ELEMENTS) {
            UNROLLED_FOR (int row = 0; row < TILE_ROWS; row++)
                __builtin_prefetch(left[row] + k + pass->source_lead);
            UNROLLED_FOR (int i = 0; i < LINE; i++, packed += TILE_COLUMNS)
                tile_step(&tile, vectors, left, k + (int64_t)i * PER_TERM, packed);
        }
#pragma GCC unroll 2
        for (; k + PER_TERM <= pass->chunk.end; k += PER_TERM, packed += TILE_COLUMNS)
            tile_step(&tile, vectors, left, k, packed);
        if (NARROW && k < pass->chunk.end) {
            tile_step_n(&tile, vectors, left, k, 1, packed);
            packed += TILE_COLUMNS;
        }
    }
    if (!NARROW && !pass->is_first)
        tile_add(&tile, vectors, pass->out, place);
    if (pass->is_last)
        tile_finish(&tile, vectors, pass->bias, &pass->epilogue, place);
    tile_store(&tile, vectors, pass->out, place);
}

static __attribute__((noinline)) void multiply_row(const struct row_pass *pass, const term *packed,
                                                   const int64_t *row_offsets, struct span columns)
{
    const int64_t panel_size =
        terms_in(pass->chunk.end - pass->chunk.first) * pass->taps * TILE_COLUMNS;
    for (int64_t at = columns.first; at < columns.end; at += TILE_COLUMNS, packed += panel_size) {
        const struct tile_place place = {row_offsets, at, columns.end - at};
        FOR_TILE_WIDTH(multiply_tile, place, pass, packed);
    }
}

/* One thread's tables for the pixels of its current task. */
struct pixel_tables {
    int64_t *targets;
    const element **sources; /* [tile][tap][TILE_ROWS] */
    element *patches;
    const element *zeros;
};

/* A window that crosses the left or right edge is no run of the image, and is copied to `patch`. */
INLINE void point_at_rows(const struct conv_attrs *conv, const element *x, struct grid_point point,
                          const element *zeros, element *patch, const element **sources)
{
    const struct window *window = &conv->window;
    const int left = point.column * window->stride[1] - window->pad[1];
    const bool inside = left >= 0 && left + window->kernel[1] <= window->in[1];
    if (!inside)
        patch_gather(conv, x, point, (struct span){0, patch_length(conv)}, patch);
    for (int64_t tap = 0; tap < window->kernel[0]; tap++, sources += TILE_ROWS) {
        const int64_t row = window_source(window, 0, point.row, tap);
        if (!inside)
            *sources = patch + tap * window->kernel[1] * conv->in_channels;
        else if (row < 0)
            *sources = zeros;
        else
            *sources = x + pixel_index(window->in, point.sample, row, left) * conv->in_channels;
    }
}

static void fill_tables(const struct kernel *kernel, const struct blocking *b,
                        const element *source, struct span tiles, const struct pixel_tables *tables)
{
    const struct sweep *sweep = &b->sweep;
    const int64_t first = tiles.first * TILE_ROWS, last = sweep_points(sweep) - 1;
    struct grid_point point = grid_point_at(sweep->grid, first);
    for (int64_t row = 0; row < (tiles.end - tiles.first) * TILE_ROWS; row++) {
        const element **sources =
            tables->sources + row / TILE_ROWS * b->taps * TILE_ROWS + row % TILE_ROWS;
        tables->targets[row] = sweep_target(sweep, point);
        if (b->by_rows)
            point_at_rows(ATTRS(conv_attrs, kernel->call), source, point, tables->zeros,
                          tables->patches + row * patch_stride(b), sources);
        for (int64_t tap = 0; !b->by_rows && tap < b->taps; tap++) {
            const int64_t offset = sweep_source(sweep, point, (int)tap);
            sources[tap * TILE_ROWS] = offset < 0 ? tables->zeros : source + offset;
        }
        if (first + row < last)
            grid_point_advance(&point, sweep->grid);
    }
}

static term *packed_filter(const struct kernel *kernel, const struct operands *operands)
{
    return kernel->packed_bytes ? operands->packed : operands->workspace;
}

/* For all threads of a parallel region. */
static void pack_filter(const struct kernel *kernel, const struct operands *operands,
                        const struct blocking *b)
{
#pragma omp for
    for (int64_t i = 0; i < b->chunks * b->panels; i++) {
        const struct span chunk = span_part(b->depth, LINE, i / b->panels, b->chunks);
        pack_panel(kernel, b, operands->in[1], chunk, i % b->panels,
                   packed_filter(kernel, operands) + packed_offset(b, chunk, i % b->panels));
    }
}

static void pack_once(const struct kernel *kernel, const struct operands *operands)
{
#pragma omp parallel
    pack_filter(kernel, operands, ((const struct direct *)kernel->state)->blocking);
}

static void run_task(const struct kernel *kernel, const struct operands *operands,
                     const struct blocking *b, const struct pixel_tables *tables, int64_t task)
{
    const struct span tiles = span_part(b->tiles, 1, task / b->panel_blocks, b->tile_blocks);
    const struct span columns =
        span_part(b->sweep.target_channels, TILE_COLUMNS, task % b->panel_blocks, b->panel_blocks);
    fill_tables(kernel, b, operands->in[0], tiles, tables);

    const struct sweep *sweep = &b->sweep;
    const int64_t lead = (int64_t)LEAD_TILES * TILE_ROWS;
    struct row_pass pass = {.taps = b->taps,
                            .source_lead = lead * sweep->source_step[1] * sweep->source_channels,
                            .target_lead = lead * sweep->target_step[1] * sweep->target_channels,
                            .out = operands->out[0],
                            .bias = operands->in[2],
                            .epilogue = epilogue_of(kernel->call, operands)};
    for (int64_t chunk = 0; chunk < b->chunks; chunk++) {
        pass.chunk = span_part(b->depth, LINE, chunk, b->chunks);
        pass.is_first = chunk == 0;
        pass.is_last = chunk + 1 == b->chunks;
        const term *packed = packed_filter(kernel, operands) +
                             packed_offset(b, pass.chunk, columns.first / TILE_COLUMNS);
        for (int64_t tile = 0; tile < tiles.end - tiles.first; tile++) {
            pass.sources = tables->sources + tile * b->taps * TILE_ROWS;
            multiply_row(&pass, packed, tables->targets + tile * TILE_ROWS, columns);
        }
    }
}

static void run_direct(const struct kernel *kernel, const struct operands *operands)
{
    const struct direct *direct = kernel->state;
    char *workspace = operands->workspace;
    memset(workspace + direct->zeros_at, 0, direct->threads_at - direct->zeros_at);
#pragma omp parallel
    {
        char *mine =
            workspace + direct->threads_at + (size_t)omp_get_thread_num() * direct->thread_bytes;
        const struct pixel_tables tables = {
            .targets = (int64_t *)mine,
            .sources = (const element **)(mine + direct->pointers_at),
            .patches = (element *)(mine + direct->patches_at),
            .zeros = (const element *)(workspace + direct->zeros_at),
        };
        for (int phase = 0; phase < direct->phases; phase++) {
            const struct blocking *b = &direct->blocking[phase];
            if (!kernel->packed_bytes)
                pack_filter(kernel, operands, b);
#pragma omp for schedule(guided)
            for (int64_t task = 0; task < b->tile_blocks * b->panel_blocks; task++)
                run_task(kernel, operands, b, &tables, task);
        }
    }
}

VECTOR_KERNEL(conv_direct, op_conv, "direct", .prepare = prepare_direct, .run = run_direct,
              .pack = pack_once);
VECTOR_KERNEL(conv_direct_grad_input, op_conv_grad_input, "direct", .prepare = prepare_direct,
              .run = run_direct);
