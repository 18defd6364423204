/* The GPU's kernels. Each family ends with a def that has no operator. */
#pragma once

#include "backend/backend.h"

extern const struct kernel_def cuda_conv_kernels[], cuda_conv_product_kernels[],
    cuda_matmul_kernels[], cuda_fused_attention_kernels[], cuda_attention_kernels[],
    cuda_recurrent_kernels[], cuda_elementwise_kernels[], cuda_reduction_kernels[],
    cuda_sample_kernels[];
extern const struct kernel_def cuda_plain_kernel;

/* To be freed. */
const struct kernel_def *const *cuda_list_candidates(void);

/* cuBLASLt's algorithm at that place, from 0, in its heuristic's list. */
const struct kernel_def *cuda_ranked_product(int rank);
