/* A matrix product on the calling thread. Dense layers, attention and recurrences are made of it.
 */
#pragma once

#include "backend/cpu/simd/tile.h"

/* Element (i, j) is data[i * step + j], or if transposed data[j * step + i]. */
struct matrix {
    const element *data;
    int64_t step;
    bool is_transposed;
};

INLINE struct matrix matrix_from(struct matrix matrix, int64_t row, int64_t column)
{
    matrix.data += matrix.is_transposed ? column * matrix.step + row : row * matrix.step + column;
    return matrix;
}

struct product {
    int64_t rows, columns, depth;
    struct matrix left, right;
    const term *packed_right; /* optional, in place of `right` */
    float *out;
    int64_t out_step;
    bool accumulates;
    const element *bias;      /* optional */
    struct epilogue epilogue; /* its tensors are laid out as `out` is */
    /* If not 0, the scratches of the team's threads lie this far apart, and those that wait at a
     * barrier take over blocks of columns. The sums are the same whoever does them. */
    int64_t scratch_step;
    /* Optional in a NARROW build: the result goes here, laid out as `out` is. Then `out` only keeps
     * the sums between chunks of the depth, and may be NULL if product_has_chunks says no. */
    element *rounded;
};

#define product_scratch_floats ISA(product_scratch_floats)
#define product_has_chunks ISA(product_has_chunks)
#define multiply ISA(multiply)
#define pack_right ISA(pack_right)

/* Enough for any product of no more rows than that. A multiple of a cache line. */
int64_t product_scratch_floats(int64_t rows);
bool product_has_chunks(int64_t depth);
void multiply(const struct product *, float *scratch);

INLINE int64_t packed_right_floats(int64_t depth, int64_t columns)
{
    return round_up(terms_in(depth) * round_up(columns, TILE_COLUMNS), LINE);
}

/* For a right operand that many products share. */
void pack_right(struct matrix, int64_t depth, int64_t columns, term *packed);
