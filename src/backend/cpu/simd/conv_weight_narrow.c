/*
 * The weight gradient of a small filter, such as a stem's or that of a 1x1 layer with few channels.
 *
 * Packing would cost as much as the sums, so both operands are read where they lie, and only padded
 * rows are copied. Each thread sums its own pixels into its own copy of the result.
 */
#include "backend/cpu/simd/patch.h"
#include "backend/cpu/simd/tile.h"

enum {
    MOST_WEIGHTS = 16 * 1024,
    MOST_ROW_BYTES = 256 * 1024,
    CHUNK_FLOATS = 6 * 1024, /* of both operands, for the L1 cache */
    LEAST_CHUNK = 28,        /* pixels: with fewer, adding to the sums would cost too much */
};

/* One operand gives a tile its rows, one value at a time, and the other its vectors. */
struct narrow {
    bool is_pointwise, has_filter_rows;
    int64_t rows, columns, column_step; /* the sums are [row][column_step] */
    int64_t runs, run_pixels; /* a run is a line of dy, or any pixels if it is pointwise */
    int64_t chunk_pixels, padded_length, thread_floats;
};

static int64_t tiled_size(int64_t rows, int64_t columns)
{
    return round_up(rows, TILE_ROWS) * round_up(columns, TILE_COLUMNS);
}

static bool prepare_narrow(struct kernel *kernel)
{
    const struct conv_attrs *conv = ATTRS(conv_attrs, kernel->call);
    const struct window *w = &conv->window;
    const int64_t length = patch_length(conv), filters = conv->out_channels,
                  pixels = shape_rows(&kernel->call->in[1]);
    struct narrow *n = kernel->state = xcalloc(1, sizeof *n);
    n->is_pointwise = length == conv->in_channels && w->stride[0] * w->stride[1] == 1 &&
                      w->pad[0] + w->pad[1] == 0;
    n->has_filter_rows =
        n->is_pointwise && tiled_size(filters, length) < tiled_size(length, filters);
    n->rows = n->has_filter_rows ? filters : length;
    n->columns = n->has_filter_rows ? length : filters;
    n->column_step = round_up(n->columns, TILE_COLUMNS);
    n->chunk_pixels =
        MAX(CHUNK_FLOATS / (filters + (int64_t)w->kernel[0] * w->stride[1] * conv->in_channels),
            LEAST_CHUNK);
    n->run_pixels = n->is_pointwise ? n->chunk_pixels : w->out[1];
    n->runs = divide_up(pixels, n->run_pixels);
    n->padded_length =
        n->is_pointwise ? 0 : (w->in[1] + 2 * w->pad[1]) * (int64_t)conv->in_channels + LANES;
    n->thread_floats =
        round_up(tiled_size(n->rows, n->columns) + w->kernel[0] * n->padded_length, LINE);
    kernel->workspace_bytes = (size_t)(kernel->device->threads * n->thread_floats) * sizeof(float);
    return conv->groups == 1 && length * filters <= MOST_WEIGHTS &&
           w->kernel[0] * n->padded_length * (int64_t)sizeof(float) <= MOST_ROW_BYTES;
}

/* Some pixels of an operand. */
struct strip {
    const float *data;
    int64_t step;
    int64_t row_length, row_step; /* of a patch, and from one of its rows to the next */
};

/* What is fetched for the next chunk, a piece with each tile. */
struct fetch {
    const float *from;
    int64_t each;
};

INLINE void multiply_tile(const float *const left[TILE_ROWS], int64_t left_step, struct strip right,
                          int64_t pixels, float *sums, int vectors, struct tile_place place)
{
    struct tile tile;
    tile_clear(&tile, vectors);
    const float *from = right.data + place.column;
#pragma GCC unroll 2
    for (int64_t at = 0; at < pixels * left_step; at += left_step, from += right.step) {
        const vec columns[2] = {load_n(from, tile_lanes(place, vectors, 0)),
                                vectors > 1 ? load_n(from + LANES, tile_lanes(place, vectors, 1))
                                            : (vec){0}};
        FOR_TILE (row, v, vectors)
            tile.sum[row][v] = multiply_add(splat(left[row][at]), columns[v], tile.sum[row][v]);
    }
    tile_add(&tile, vectors, sums, place);
    tile_store(&tile, vectors, sums, place);
}

static __attribute__((noinline)) void multiply_chunk(const struct narrow *n, struct strip left,
                                                     struct strip right, int64_t pixels,
                                                     float *sums, struct fetch ahead[2])
{
    int64_t offsets[TILE_ROWS], within = 0;
    for (int64_t row = 0; row < TILE_ROWS; row++)
        offsets[row] = row * n->column_step;
    for (int64_t first = 0; first < n->rows;
         first += TILE_ROWS, sums += TILE_ROWS * n->column_step) {
        const float *rows[TILE_ROWS];
        for (int row = 0; row < TILE_ROWS; row++) {
            rows[row] = left.data + within;
            if (first + row + 1 < n->rows && ++within == left.row_length) {
                left.data += left.row_step;
                within = 0;
            }
        }
        for (int64_t column = 0; column < n->columns; column += TILE_COLUMNS) {
            for (int side = 0; side < 2; side++)
                for (int64_t at = 0; at < ahead[side].each; at += LINE, ahead[side].from += LINE)
                    __builtin_prefetch(ahead[side].from, 0, 2);
            const struct tile_place place = {offsets, column, n->columns - column};
            FOR_TILE_WIDTH(multiply_tile, place, rows, left.step, right, pixels, sums);
        }
    }
}

/* The rows of x that a line of dy sees. Their left and right ends stay zero. */
static void pad_rows(const struct conv_attrs *conv, const struct narrow *n, const float *x,
                     int64_t line, float *to)
{
    const struct window *w = &conv->window;
    const int64_t length = (int64_t)w->in[1] * conv->in_channels;
    to += (int64_t)w->pad[1] * conv->in_channels;
    for (int64_t i = 0; i < w->kernel[0]; i++, to += n->padded_length) {
        const int64_t row = window_source(w, 0, line % w->out[0], i);
        if (row < 0)
            clear_run(to, length);
        else
            copy_run(to, x + (line / w->out[0] * w->in[0] + row) * length, length);
    }
}

static void add_run(const struct kernel *kernel, const struct operands *operands, int64_t run,
                    float *sums)
{
    const struct conv_attrs *conv = ATTRS(conv_attrs, kernel->call);
    const struct narrow *n = kernel->state;
    const struct window *w = &conv->window;
    const int64_t first = run * n->run_pixels,
                  pixels = MIN(n->run_pixels, shape_rows(&kernel->call->in[1]) - first),
                  chunks = divide_up(pixels, n->chunk_pixels),
                  tiles = chunks * tiled_size(n->rows, n->columns) / TILE_ROWS / TILE_COLUMNS;
    const int64_t x_step = (int64_t)w->stride[1] * conv->in_channels;
    const float *x = operands->in[0],
                *dy = (const float *)operands->in[1] + first * conv->out_channels;
    struct fetch ahead[2] = {
        {dy + pixels * conv->out_channels, divide_up(pixels * conv->out_channels, tiles)}};
    if (n->is_pointwise) {
        x += first * x_step;
        ahead[1] = (struct fetch){x + pixels * x_step, divide_up(pixels * x_step, tiles)};
    } else {
        float *padded = sums + tiled_size(n->rows, n->columns);
        pad_rows(conv, n, x, run, padded);
        x = padded;
    }
    for (int64_t chunk = 0; chunk < chunks; chunk++) {
        const struct span part = span_part(pixels, 1, chunk, chunks);
        const struct strip of_x = {x + part.first * x_step, x_step,
                                   (int64_t)w->kernel[1] * conv->in_channels, n->padded_length},
                           of_dy = {dy + part.first * conv->out_channels, conv->out_channels,
                                    conv->out_channels};
        multiply_chunk(n, n->has_filter_rows ? of_dy : of_x, n->has_filter_rows ? of_x : of_dy,
                       part.end - part.first, sums, ahead);
    }
}

static void run_narrow(const struct kernel *kernel, const struct operands *operands)
{
    const struct narrow *n = kernel->state;
    float *all_sums = operands->workspace, *out = operands->out[0];
#pragma omp parallel
    {
        float *sums = memset(all_sums + omp_get_thread_num() * n->thread_floats, 0,
                             (size_t)n->thread_floats * sizeof(float));
        const struct span runs = my_share(n->runs, 1), rows = my_share(n->rows, 1);
        const int64_t threads = omp_get_num_threads();
        for (int64_t run = runs.first; run < runs.end; run++)
            add_run(kernel, operands, run, sums);
#pragma omp barrier
        for (int64_t row = rows.first; row < rows.end; row++) {
            FOR_VECTORS(column, lanes, 0, n->columns, {
                vec total = {0};
                for (int64_t thread = 0; thread < threads; thread++)
                    total +=
                        load(all_sums + thread * n->thread_floats + row * n->column_step + column);
                for (int64_t lane = 0; lane < lanes; lane++)
                    out[n->has_filter_rows ? row * n->columns + column + lane
                                           : (column + lane) * n->rows + row] = total[lane];
            });
        }
    }
}

VECTOR_KERNEL(conv_narrow_grad_weight, op_conv_grad_weight, "narrow", .prepare = prepare_narrow,
              .run = run_narrow);
