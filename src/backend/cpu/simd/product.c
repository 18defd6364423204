/*
 * Both operands are packed. A chunk of the depth is taken at a time: a block of the right operand's
 * columns stays in the L2 cache while the left operand's rows pass through L1, a tile at a time.
 */
#include "backend/cpu/simd/product.h"

/* The depth is in terms. */
enum { CHUNK_DEPTH = 768, BLOCK_COLUMNS = 64, BLOCK_ROWS = 128 * TILE_ROWS };
/* Longer than a chunk, so that a tile's rows fall into different sets of the cache. */
enum { LEFT_STEP = CHUNK_DEPTH + LINE };

/* In rows times depth. With too many tasks in its queue, libgomp would share none. */
enum { WORTH_A_TASK = 64 * 1024, MOST_TASKS = 48 };

/* How far ahead to prefetch: elements along a row, and short rows. */
enum { LEAD_ALONG = 4 * LINE_ELEMENTS, LEAD_ROWS = 12 };

typedef float quad __attribute__((vector_size(16), aligned(2), may_alias));

INLINE void transpose_quads(term *to, int64_t to_step, const element *from, int64_t from_step)
{
    const quad a = *(const quad *)from, b = *(const quad *)(from + from_step);
    const quad c = *(const quad *)(from + 2 * from_step), d = *(const quad *)(from + 3 * from_step);
    const quad low_ab = {a[0], b[0], a[1], b[1]}, high_ab = {a[2], b[2], a[3], b[3]};
    const quad low_cd = {c[0], d[0], c[1], d[1]}, high_cd = {c[2], d[2], c[3], d[3]};
    *(quad *)to = (quad){low_ab[0], low_ab[1], low_cd[0], low_cd[1]};
    *(quad *)(to + to_step) = (quad){low_ab[2], low_ab[3], low_cd[2], low_cd[3]};
    *(quad *)(to + 2 * to_step) = (quad){high_ab[0], high_ab[1], high_cd[0], high_cd[1]};
    *(quad *)(to + 3 * to_step) = (quad){high_ab[2], high_ab[3], high_cd[2], high_cd[3]};
}

/* Each of the source's lines is used up at once, since all may lie in one set of the cache. */
INLINE void transpose_square(term *to, int64_t to_step, const element *from, int64_t from_step)
{
    for (int64_t i = 0; i < LINE; i += 4) {
        UNROLLED_FOR (int64_t k = 0; k < 4; k++)
            __builtin_prefetch(from + (i + k) * from_step + LEAD_ALONG);
        UNROLLED_FOR (int64_t j = 0; j < LINE; j += 4)
            transpose_quads(to + j * to_step + i, to_step, from + i * from_step + j * PER_TERM,
                            from_step);
    }
}

/* to[j][i] = from[i][j], for `runs` stretches of the source that are each `length` elements long. j
 * counts terms. */
INLINE void transpose(term *to, int64_t to_step, const element *from, int64_t from_step,
                      int64_t runs, int64_t length)
{
    const int64_t whole_runs = runs / LINE * LINE, whole_length = length / PER_TERM / LINE * LINE;
    for (int64_t i = 0; i < whole_runs; i += LINE)
        for (int64_t j = 0; j < whole_length; j += LINE)
            transpose_square(to + j * to_step + i, to_step, from + i * from_step + j * PER_TERM,
                             from_step);
    for (int64_t i = 0; i < runs; i++)
        for (int64_t j = i < whole_runs ? whole_length : 0; j < terms_in(length); j++)
            to[j * to_step + i] =
                term_at(from + i * from_step + j * PER_TERM, length - j * PER_TERM);
}

/* The same where the sums run down the source's columns, so that its rows must first be paired. */
INLINE void pair_and_transpose(term *to, struct matrix from, int64_t depth, int64_t rows)
{
    enum { WIDTH = LINE_ELEMENTS };
    term paired[LINE][WIDTH];
    for (int64_t k = 0; k < depth; k += WIDTH) {
        const int64_t terms = MIN(terms_in(depth - k), LINE);
        for (int64_t row = 0; row < rows; row += WIDTH) {
            const int64_t width = MIN(rows - row, WIDTH);
            for (int64_t i = 0, at = k; i < terms; i++, at += PER_TERM) {
                const element *line = from.data + at * from.step + row;
                __builtin_prefetch(line + LEAD_ALONG);
                __builtin_prefetch(line + from.step + LEAD_ALONG);
                FOR_VECTORS(
                    c, n, 0, width,
                    store(paired[i] + c, load_terms_down(line + c, from.step, depth - at, n)););
            }
            transpose(to + row * LEFT_STEP + k / PER_TERM, LEFT_STEP, (const element *)paired,
                      (int64_t)WIDTH * PER_TERM, terms, width * PER_TERM);
        }
    }
}

/* [row][LEFT_STEP]. The last row is repeated to fill its tile, as struct tile_place asks. */
static void pack_left(struct matrix left, int64_t rows, int64_t depth, term *to)
{
    if (left.is_transposed && NARROW)
        pair_and_transpose(to, left, depth, rows);
    else if (left.is_transposed)
        transpose(to, LEFT_STEP, left.data, left.step, depth, rows);
    for (int64_t row = 0; !left.is_transposed && row < rows; row++)
        FOR_VECTORS(k, n, 0, depth,
                    copy_vector((element *)(to + row * LEFT_STEP) + k,
                                left.data + row * left.step + k, n););
    for (int64_t row = rows; row % TILE_ROWS; row++)
        memcpy(to + row * LEFT_STEP, to + (rows - 1) * LEFT_STEP,
               (size_t)terms_in(depth) * sizeof *to);
}

/* [panel][term][TILE_COLUMNS] */
static void pack_block(struct matrix right, int64_t depth, int64_t columns, term *to)
{
    const int64_t terms = terms_in(depth);
    if (columns % TILE_COLUMNS)
        memset(to + columns / TILE_COLUMNS * TILE_COLUMNS * terms, 0,
               (size_t)terms * TILE_COLUMNS * sizeof *to);
    for (int64_t first = 0; right.is_transposed && first < columns; first += TILE_COLUMNS)
        transpose(to + first * terms, TILE_COLUMNS, right.data + first * right.step, right.step,
                  MIN(TILE_COLUMNS, columns - first), depth);
    for (int64_t k = 0; !right.is_transposed && k < depth; k += PER_TERM)
        FOR_VECTORS(c, n, 0, columns, {
            const int64_t within = c % TILE_COLUMNS;
            UNROLLED_FOR (int i = 0; i < PER_TERM; i++)
                __builtin_prefetch(right.data + (k + i + LEAD_ROWS) * right.step + c);
            store(to + (c - within) * terms + k / PER_TERM * TILE_COLUMNS + within,
                  load_terms_down(right.data + k * right.step + c, right.step, depth - k, n));
        });
}

static int64_t chunk_count(int64_t depth)
{
    return divide_up(terms_in(depth), CHUNK_DEPTH);
}

bool product_has_chunks(int64_t depth)
{
    return chunk_count(depth) > 1;
}

/* In elements. */
static struct span chunk_of(int64_t depth, int64_t index)
{
    return span_part(depth, LINE_ELEMENTS, index, chunk_count(depth));
}

void pack_right(struct matrix right, int64_t depth, int64_t columns, term *packed)
{
    for (int64_t index = 0; index < chunk_count(depth); index++) {
        const struct span chunk = chunk_of(depth, index);
        pack_block(matrix_from(right, chunk.first, 0), chunk.end - chunk.first, columns,
                   packed + chunk.first / PER_TERM * round_up(columns, TILE_COLUMNS));
    }
}

/* One chunk of the depth, for a block of rows. */
struct sweep_of_chunk {
    const struct product *product;
    const term *left;
    struct span rows;
    int64_t depth;
    bool adds_to_out, is_last;
};

INLINE void multiply_tile(const struct sweep_of_chunk *sweep, const term *left, const term *right,
                          int vectors, struct tile_place place)
{
    const struct product *product = sweep->product;
    const bool rounds = NARROW && product->rounded && sweep->is_last;
    if (rounds)
        tile_prefetch(product->rounded, place);
    if (!rounds || sweep->adds_to_out)
        tile_prefetch(product->out, place);
    if (sweep->is_last && product->epilogue.addend)
        tile_prefetch(product->epilogue.addend, place);
    if (sweep->is_last && product->epilogue.gate)
        tile_prefetch(product->epilogue.gate, place);

    struct tile tile;
    tile_clear(&tile, vectors);
#pragma GCC unroll 4
    for (const term *end = left + terms_in(sweep->depth); left < end;
         left++, right += TILE_COLUMNS) {
        const element *rows[TILE_ROWS];
        UNROLLED_FOR (int64_t row = 0; row < TILE_ROWS; row++)
            rows[row] = (const element *)(left + row * LEFT_STEP);
        tile_step(&tile, vectors, rows, 0, right);
    }
    if (sweep->adds_to_out)
        tile_add(&tile, vectors, product->out, place);
    if (sweep->is_last)
        tile_finish(&tile, vectors, product->bias, &product->epilogue, place);
    if (rounds)
        tile_store(&tile, vectors, product->rounded, place);
    else
        tile_store(&tile, vectors, product->out, place);
}

static __attribute__((noinline)) void multiply_block(const struct sweep_of_chunk *sweep,
                                                     const term *right, struct span columns)
{
    const term *left = sweep->left;
    for (int64_t first = sweep->rows.first; first < sweep->rows.end; first += TILE_ROWS) {
        int64_t offsets[TILE_ROWS];
        for (int row = 0; row < TILE_ROWS; row++)
            offsets[row] = MIN(first + row, sweep->rows.end - 1) * sweep->product->out_step;
        for (int64_t at = columns.first; at < columns.end; at += TILE_COLUMNS) {
            const struct tile_place place = {offsets, at, columns.end - at};
            FOR_TILE_WIDTH(multiply_tile, place, sweep, left,
                           right + (at - columns.first) * terms_in(sweep->depth));
        }
        left += (int64_t)TILE_ROWS * LEFT_STEP;
    }
}

static void multiply_columns(const struct sweep_of_chunk *sweep, int64_t chunk_start, int64_t first,
                             float *scratch)
{
    const struct product *product = sweep->product;
    const int64_t end = MIN(first + BLOCK_COLUMNS, product->columns);
    const term *block = scratch;
    if (product->packed_right)
        block = product->packed_right +
                chunk_start / PER_TERM * round_up(product->columns, TILE_COLUMNS) +
                first * terms_in(sweep->depth);
    else
        pack_block(matrix_from(product->right, chunk_start, first), sweep->depth, end - first,
                   scratch);
    multiply_block(sweep, block, (struct span){first, end});
}

/* A core that shares its units with a busy neighbour would otherwise hold up all the others. */
static void multiply_chunk(const struct sweep_of_chunk *sweep, int64_t chunk_start, float *scratch)
{
    const int64_t columns = sweep->product->columns, step = sweep->product->scratch_step;
    if (!step || (sweep->rows.end - sweep->rows.first) * sweep->depth < WORTH_A_TASK) {
        for (int64_t first = 0; first < columns; first += BLOCK_COLUMNS)
            multiply_columns(sweep, chunk_start, first, scratch);
        return;
    }
    float *of_first_thread = scratch - omp_get_thread_num() * step;
#pragma omp taskloop num_tasks(MIN(divide_up(columns, BLOCK_COLUMNS), MOST_TASKS))
    for (int64_t first = 0; first < columns; first += BLOCK_COLUMNS)
        multiply_columns(sweep, chunk_start, first, of_first_thread + omp_get_thread_num() * step);
}

int64_t product_scratch_floats(int64_t rows)
{
    return (int64_t)CHUNK_DEPTH * BLOCK_COLUMNS +
           round_up(MIN(rows, BLOCK_ROWS), TILE_ROWS) * LEFT_STEP;
}

void multiply(const struct product *product, float *scratch)
{
    float *left = scratch + (int64_t)CHUNK_DEPTH * BLOCK_COLUMNS;
    const int64_t blocks = divide_up(product->rows, BLOCK_ROWS),
                  chunks = chunk_count(product->depth);
    for (int64_t block = 0; block < blocks; block++) {
        const struct span rows = span_part(product->rows, TILE_ROWS, block, blocks);
        for (int64_t index = 0; index < chunks; index++) {
            const struct span chunk = chunk_of(product->depth, index);
            const struct sweep_of_chunk sweep = {product,
                                                 left,
                                                 rows,
                                                 chunk.end - chunk.first,
                                                 index > 0 || product->accumulates,
                                                 index + 1 == chunks};
            pack_left(matrix_from(product->left, rows.first, chunk.first), rows.end - rows.first,
                      sweep.depth, left);
            multiply_chunk(&sweep, chunk.first, scratch);
        }
    }
}
