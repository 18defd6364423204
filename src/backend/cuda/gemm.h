/* A cuBLASLt product of row-major matrices: out = relu?(scale * a b + bias? + addend?). */
#pragma once

#include "backend/cuda/gpu.h"

/* In elements. A transposed operand is stored with its two axes swapped. */
struct gemm_operand {
    int64_t row_stride, batch_stride;
    bool is_transposed;
};

struct gemm_shape {
    int64_t rows, columns, depth, batches; /* 0 batches is 1 */
    enum dtype in_type, out_type;          /* the bias and the addend have the output's */
    struct gemm_operand a, b, out;
    float scale; /* 0 is 1 */
    bool has_bias, has_addend, applies_relu;
    int64_t offsets; /* each operand starts a multiple of this many elements into its buffer */
};

struct gemm {
    struct gpu *gpu;
    cublasLtMatmulDesc_t description;
    cublasLtMatrixLayout_t a, b, out;
    cublasLtMatmulHeuristicResult_t algorithm;
    float scale, addend_scale;
};

enum { GEMM_RANKS = 4 };

/* With the algorithm of that rank among those that the heuristic proposes. Returns false if there
 * is none. Release the product in any case. */
bool gemm_prepare(struct gemm *, struct gpu *, const struct gemm_shape *, int rank);
void gemm_release(struct gemm *);

struct gemm_operands {
    const void *a, *b;
    void *out, *workspace;
    const void *bias, *addend;
};
void gemm_run(const struct gemm *, struct gemm_operands);
