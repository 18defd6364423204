/* The arithmetic of the doubles of cuBLASLt and cuDNN. It shares no code with the program. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum format { FORMAT_F32, FORMAT_TF32, FORMAT_BF16, FORMAT_F16, FORMAT_I32, FORMAT_BOOL };

size_t format_bytes(enum format);
/* The stride counts elements in `memory`. The floats are packed. */
void numbers_load(enum format, const void *memory, int64_t stride, float *values, int64_t count);
void numbers_store(enum format, void *memory, int64_t stride, const float *values, int64_t count);
void numbers_round(enum format, float *values, int64_t count);
/* Zeroed. */
float *numbers_allocate(int64_t count);

struct matrix {
    float *at;
    int64_t row_stride, column_stride;
};

/* sum (m x n) += left (m x k) * right (k x n) */
void add_product(struct matrix sum, struct matrix left, struct matrix right, int64_t m, int64_t n,
                 int64_t k);

struct span {
    const void *start;
    size_t bytes;
};

static inline bool spans_overlap(struct span a, struct span b)
{
    return a.bytes && b.bytes && (uintptr_t)a.start < (uintptr_t)b.start + b.bytes &&
           (uintptr_t)b.start < (uintptr_t)a.start + a.bytes;
}
