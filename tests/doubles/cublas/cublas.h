/* What the files of cuBLASLt's double share. */
#pragma once

#include "doubles.h"
#include "numbers.h"

#include <cublasLt.h>

#define REQUIRE(condition, status)                                                                 \
    do {                                                                                           \
        if (!(condition))                                                                          \
            return VIOLATION(CUBLAS_STATUS_##status, "cuBLASLt's %s needs %s", __func__,           \
                             #condition);                                                          \
    } while (0)

#define CHECK(call)                                                                                \
    do {                                                                                           \
        const cublasStatus_t checked = (call);                                                     \
        if (checked != CUBLAS_STATUS_SUCCESS)                                                      \
            return checked;                                                                        \
    } while (0)

enum operand { A, B, C, D, OPERANDS };

struct cublasLtContext {
    int gpu;
};

/* Each attribute has the type that the header gives it. */
struct layout {
    uint32_t type;
    int32_t order;
    uint64_t rows, columns;
    int64_t leading, batch_stride;
    int32_t batches;
};

struct operation {
    int32_t compute_type, scale_type, pointer_mode, transposes[D], bias_type;
    uint32_t epilogue;
    const void *bias;
    int64_t bias_batch_stride;
};

struct preference {
    uint64_t workspace_bytes;
    uint32_t reduction_schemes, alignments[OPERANDS];
};

struct product {
    struct operation operation;
    struct layout layouts[OPERANDS];
    float alpha, beta;
    const void *inputs[D];
    void *output, *workspace;
    size_t workspace_bytes; /* what the algorithm uses */
    bool rounds_to_tf32, is_wrong;
};

static inline enum format format_of(const struct layout *layout)
{
    return layout->type == CUDA_R_32F   ? FORMAT_F32
           : layout->type == CUDA_R_16F ? FORMAT_F16
                                        : FORMAT_BF16;
}

void product_run(const void *product);
