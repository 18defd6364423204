/*
 * A dense convolution's weight gradient as a matrix product, filters by patch elements, summed
 * over pixels.
 *
 * A task owns a block of the result and packs both operands a chunk of pixels at a time. A result
 * with too few blocks for the threads is also split by pixels, and the slices are added at the
 * end, so the copies never come to more than a few blocks a thread. In bf16 a term is two
 * pixels, and every slice is a copy in floats.
 */
#include "backend/cpu/simd/patch.h"
#include "backend/cpu/simd/tile.h"

enum {
    CHUNK_TERMS = 192,
    BLOCK_FILTERS = 44 * TILE_ROWS,
    BLOCK_COLUMNS = 288,
    /* An odd number of cache lines, so that the rows of a panel spread over the L1 cache. */
    PATCH_STRIDE = BLOCK_COLUMNS + LINE,
    PACKED_FLOATS = CHUNK_TERMS * (PATCH_STRIDE + BLOCK_FILTERS),
    TASKS_PER_THREAD = 8,
    /* Writing and adding up one more slice costs about as much as this many pixels. */
    SLICE_COST = 48 * PER_TERM,
    SLICES_IN_PLACE = !NARROW, /* which are summed in the output itself */
};

struct blocking {
    int64_t pixels, filter_blocks, column_blocks, slices;
};

static bool prepare_weight(struct kernel *kernel)
{
    const struct conv_attrs *conv = ATTRS(conv_attrs, kernel->call);
    if (conv->groups != 1)
        return false;
    struct blocking *b = kernel->state = xcalloc(1, sizeof *b);
    b->pixels = shape_rows(&kernel->call->in[1]);
    b->filter_blocks = divide_up(conv->out_channels, BLOCK_FILTERS);
    b->column_blocks = divide_up(patch_length(conv), BLOCK_COLUMNS);

    const int64_t threads = kernel->device->threads, blocks = b->filter_blocks * b->column_blocks;
    const int64_t most = MIN(divide_up(threads * TASKS_PER_THREAD, blocks), b->pixels);
    double least_cost = INFINITY;
    for (int64_t slices = 1; slices <= most; slices++) {
        /* The extra tenth of a round favours short tasks, which even out a disturbed thread. */
        const double rounds = (double)divide_up(blocks * slices, threads) + 0.1;
        const double cost = rounds * ((double)b->pixels / (double)slices + SLICE_COST);
        if (cost < least_cost) {
            least_cost = cost;
            b->slices = slices;
        }
    }
    kernel->workspace_bytes =
        (size_t)threads * PACKED_FLOATS * sizeof(float) +
        (size_t)((b->slices - SLICES_IN_PLACE) * shape_elements(&kernel->call->out[0])) *
            sizeof(float);
    return true;
}

struct task {
    const struct conv_attrs *conv;
    const element *x, *dy;
    struct span filters, columns;
    term *patches;   /* [term][PATCH_STRIDE] */
    term *packed_dy; /* [tile][term][TILE_ROWS] */
    float *out;
};

/* The patches of `count` pixels from `point` on, which it advances, as one row of terms. */
INLINE void pack_patches(const struct task *task, struct grid_point *point, int64_t count, term *to)
{
    const int64_t width = task->columns.end - task->columns.first;
    element apart[PER_TERM][PATCH_STRIDE];
    for (int64_t i = 0; i < (NARROW ? count : 1); i++) {
        patch_gather(task->conv, task->x, *point, task->columns, NARROW ? apart[i] : (element *)to);
        grid_point_advance(point, task->conv->window.out);
    }
    /* Lanes past the end are never stored, but a stray NaN or denormal could be slow. */
    if (NARROW)
        FOR_VECTORS(c, n, 0, width,
                    store(to + c, load_terms_down(apart[0] + c, PATCH_STRIDE, count, n)););
    else if (width % LANES)
        store(to + width, (vec){0});
}

static void pack_chunk(const struct task *task, struct span pixels)
{
    const struct conv_attrs *conv = task->conv;
    const int64_t filters = task->filters.end - task->filters.first;
    struct grid_point point = grid_point_at(conv->window.out, pixels.first);
    for (int64_t i = 0, pixel = pixels.first; pixel < pixels.end; i++, pixel += PER_TERM) {
        const int64_t count = MIN(pixels.end - pixel, PER_TERM);
        pack_patches(task, &point, count, task->patches + i * PATCH_STRIDE);

        const element *first = task->dy + pixel * conv->out_channels + task->filters.first;
        term paired[BLOCK_FILTERS + LANES];
        if (NARROW)
            FOR_VECTORS(
                c, n, 0, filters,
                store(paired + c, load_terms_down(first + c, conv->out_channels, count, n)););
        const term *dy = NARROW ? paired : (const term *)first;
        term *to = task->packed_dy + i * TILE_ROWS;
        int64_t filter = 0;
        for (; filter + TILE_ROWS <= filters; filter += TILE_ROWS) {
            memcpy(to, dy + filter, TILE_ROWS * sizeof(float));
            to += (int64_t)CHUNK_TERMS * TILE_ROWS;
        }
        for (int row = 0; filter < filters && row < TILE_ROWS; row++)
            to[row] = dy[MIN(filter + row, filters - 1)];
    }
}

/* Packing would otherwise wait for memory while the arithmetic units stand idle, so the next
 * chunk is fetched a few pixels at a time between the tiles of this one. */
struct lookahead {
    struct span pixels;
    struct grid_point point;
    int64_t pixels_per_tile;
    int64_t x_offset, x_length; /* the end of a patch, which earlier patches have not covered */
};

static struct lookahead lookahead_over(const struct task *task, struct span pixels)
{
    const struct conv_attrs *conv = task->conv;
    const struct window *window = &conv->window;
    const int64_t width = task->columns.end - task->columns.first;
    const int64_t tiles = divide_up(width, TILE_COLUMNS) *
                          divide_up(task->filters.end - task->filters.first, TILE_ROWS);
    const int64_t row_length = (int64_t)window->kernel[1] * conv->in_channels;
    const int64_t row = (task->columns.end - 1) / row_length;
    const int64_t length =
        MIN(width, (int64_t)MIN(window->kernel[1], window->stride[1]) * conv->in_channels);
    const int64_t corner = pixel_index(window->in, 0, row - window->pad[0], -window->pad[1]);
    return (struct lookahead){
        .pixels = pixels,
        .point = grid_point_at(window->out, pixels.first),
        .pixels_per_tile = divide_up(pixels.end - pixels.first, tiles),
        .x_offset = corner * conv->in_channels + task->columns.end - row * row_length - length,
        .x_length = length,
    };
}

INLINE void look_ahead(const struct task *task, struct lookahead *next)
{
    const struct conv_attrs *conv = task->conv;
    const struct window *window = &conv->window;
    const int64_t end = MIN(next->pixels.first + next->pixels_per_tile, next->pixels.end);
    for (; next->pixels.first < end; next->pixels.first++) {
        const element *dy = task->dy + next->pixels.first * conv->out_channels;
        for (int64_t at = task->filters.first; at < task->filters.end; at += LINE_ELEMENTS)
            __builtin_prefetch(dy + at, 0, 2);
        const int64_t pixel = pixel_index(window->in, next->point.sample,
                                          (int64_t)next->point.row * window->stride[0],
                                          (int64_t)next->point.column * window->stride[1]);
        const element *x = task->x + (pixel * conv->in_channels + next->x_offset);
        for (int64_t at = 0; at < next->x_length; at += LINE_ELEMENTS)
            __builtin_prefetch(x + at, 0, 2);
        grid_point_advance(&next->point, window->out);
    }
}

INLINE void multiply_tile(const term *dy, const term *patches, int64_t terms, float *out,
                          bool is_first, int vectors, struct tile_place place)
{
    tile_prefetch(out, place);
    struct tile tile;
    tile_clear(&tile, vectors);
#pragma GCC unroll 4
    for (int64_t i = 0; i < terms; i++, dy += TILE_ROWS, patches += PATCH_STRIDE) {
        const element *rows[TILE_ROWS];
        UNROLLED_FOR (int row = 0; row < TILE_ROWS; row++)
            rows[row] = (const element *)(dy + row);
        tile_step(&tile, vectors, rows, 0, patches);
    }
    if (!is_first)
        tile_add(&tile, vectors, out, place);
    tile_store(&tile, vectors, out, place);
}

static void multiply_chunk(const struct task *task, int64_t terms, bool is_first,
                           struct lookahead next)
{
    const int64_t row_length = patch_length(task->conv);
    for (int64_t column = task->columns.first; column < task->columns.end; column += TILE_COLUMNS) {
        const term *patches = task->patches + (column - task->columns.first);
        const term *dy = task->packed_dy;
        for (int64_t filter = task->filters.first; filter < task->filters.end;
             filter += TILE_ROWS) {
            int64_t offsets[TILE_ROWS];
            UNROLLED_FOR (int row = 0; row < TILE_ROWS; row++)
                offsets[row] = MIN(filter + row, task->filters.end - 1) * row_length;
            const struct tile_place place = {offsets, column, task->columns.end - column};
            look_ahead(task, &next);
            FOR_TILE_WIDTH(multiply_tile, place, dy, patches, terms, task->out, is_first);
            dy += (int64_t)CHUNK_TERMS * TILE_ROWS;
        }
    }
}

static void run_task(const struct task *task, struct span pixels)
{
    const int64_t count = pixels.end - pixels.first,
                  chunks = divide_up(terms_in(count), CHUNK_TERMS);
    for (int64_t i = 0; i < chunks; i++) {
        const struct span part = span_part(count, PER_TERM, i, chunks);
        pack_chunk(task, (struct span){pixels.first + part.first, pixels.first + part.end});
        const struct span next = {pixels.first + part.end,
                                  pixels.first + span_part(count, PER_TERM, i + 1, chunks).end};
        multiply_chunk(task, terms_in(part.end - part.first), i == 0, lookahead_over(task, next));
    }
}

static void run_weight(const struct kernel *kernel, const struct operands *operands)
{
    const struct blocking *b = kernel->state;
    const struct conv_attrs *conv = ATTRS(conv_attrs, kernel->call);
    const int64_t elements = shape_elements(&kernel->call->out[0]);
    const int64_t blocks = b->filter_blocks * b->column_blocks;
    element *out = operands->out[0];
    float *workspace = operands->workspace;
    float *copies = workspace + (int64_t)kernel->device->threads * PACKED_FLOATS;
#pragma omp parallel
    {
        struct task task = {.conv = conv, .x = operands->in[0], .dy = operands->in[1]};
        task.patches = workspace + (int64_t)omp_get_thread_num() * PACKED_FLOATS;
        task.packed_dy = task.patches + (int64_t)CHUNK_TERMS * PATCH_STRIDE;
#pragma omp for schedule(dynamic)
        for (int64_t i = 0; i < blocks * b->slices; i++) {
            const int64_t slice = i / blocks, block = i % blocks;
            task.filters = span_part(conv->out_channels, TILE_ROWS, block / b->column_blocks,
                                     b->filter_blocks);
            task.columns = span_part(patch_length(conv), TILE_COLUMNS, block % b->column_blocks,
                                     b->column_blocks);
            task.out = slice < SLICES_IN_PLACE ? (float *)out
                                               : copies + (slice - SLICES_IN_PLACE) * elements;
            run_task(&task, span_part(b->pixels, 1, slice, b->slices));
        }
        const struct span share = my_share(b->slices > SLICES_IN_PLACE ? elements : 0, LINE);
        FOR_VECTORS(at, n, share.first, share.end, {
            vec sum = SLICES_IN_PLACE ? load_n(out + at, n) : (vec){0};
            for (int64_t slice = SLICES_IN_PLACE; slice < b->slices; slice++)
                sum += load_n(copies + (slice - SLICES_IN_PLACE) * elements + at, n);
            store_n(out + at, sum, n);
        });
    }
}

VECTOR_KERNEL(conv_direct_grad_weight, op_conv_grad_weight, "direct", .prepare = prepare_weight,
              .run = run_weight);
