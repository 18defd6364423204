/*
 * Sums down the columns of a matrix, as batch norm and biases need them.
 *
 * Each thread adds its own rows in float, and moves the sums into doubles after every block of a
 * few hundred, so the error does not grow with the batch. The last block comes first: the pass
 * before has left it in the cache, and the pass after starts where this one ends.
 */
#pragma once

#include "backend/cpu/simd/kernels.h"

enum { ROW_GROUP = 4, ROWS_PER_FLUSH = 256 };

/* For terms to read with: the hardware's prefetchers lose track of interleaved rows. */
INLINE vec load_streaming(const element *from, int64_t n)
{
    enum { LEAD = 2048 };
    __builtin_prefetch(from + LEAD);
    return load_n(from, n);
}

struct term_pair {
    vec first, second;
};

/* The terms of n elements that start at `at`, which is in column `column`. */
typedef struct term_pair term_function(const void *context, int64_t at, int64_t column, int64_t n);

struct column_sums {
    int64_t columns, stride;
    char *memory;
};

INLINE size_t column_sums_thread_bytes(int64_t columns)
{
    return align_bytes((size_t)round_up(columns, LANES) * 2 * (sizeof(double) + sizeof(float)));
}

INLINE size_t column_sums_bytes(const struct kernel *kernel, int64_t columns)
{
    return (size_t)kernel->device->threads * column_sums_thread_bytes(columns);
}

INLINE struct column_sums column_sums_in(void *memory, int64_t columns)
{
    return (struct column_sums){columns, round_up(columns, LANES), memory};
}

INLINE double *thread_totals(struct column_sums sums, int thread)
{
    return (double *)(sums.memory + (size_t)thread * column_sums_thread_bytes(sums.columns));
}

INLINE void add_row_group(struct column_sums sums, float *partial, int64_t row, int rows,
                          term_function *terms, const void *context)
{
    FOR_VECTORS(column, n, 0, sums.columns, {
        struct term_pair sum = terms(context, row * sums.columns + column, column, n);
        UNROLLED_FOR (int i = 1; i < rows; i++) {
            const struct term_pair next =
                terms(context, (row + i) * sums.columns + column, column, n);
            sum.first += next.first;
            sum.second += next.second;
        }
        store(partial + column, load(partial + column) + sum.first);
        store(partial + sums.stride + column, load(partial + sums.stride + column) + sum.second);
    });
}

/* Every thread of a parallel region calls this. It ends with a barrier. */
INLINE void column_sums_gather(struct column_sums sums, int64_t rows, term_function *terms,
                               const void *context)
{
    const struct span mine = my_share(rows, ROW_GROUP);
    double *totals = thread_totals(sums, omp_get_thread_num());
    float *partial = (float *)(totals + 2 * sums.stride);
    memset(totals, 0, column_sums_thread_bytes(sums.columns));
    for (int64_t block = divide_up(mine.end - mine.first, ROWS_PER_FLUSH) - 1; block >= 0;
         block--) {
        int64_t row = mine.first + block * ROWS_PER_FLUSH;
        const int64_t end = MIN(row + ROWS_PER_FLUSH, mine.end);
        for (; row + ROW_GROUP <= end; row += ROW_GROUP)
            add_row_group(sums, partial, row, ROW_GROUP, terms, context);
        for (; row < end; row++)
            add_row_group(sums, partial, row, 1, terms, context);
        for (int64_t i = 0; i < 2 * sums.stride; i++) {
            totals[i] += partial[i];
            partial[i] = 0;
        }
    }
#pragma omp barrier
}

/* Still inside the region: the total of the first (0) or second (1) terms of a column. */
INLINE double column_total(struct column_sums sums, int which, int64_t column)
{
    double total = 0;
    for (int thread = 0, threads = omp_get_num_threads(); thread < threads; thread++)
        total += thread_totals(sums, thread)[which * sums.stride + column];
    return total;
}
