#include "backend/cuda/candidates.h"

#include "base/memory.h"

static const struct kernel_def *const families[] = {
    cuda_conv_kernels,        cuda_conv_product_kernels,
    cuda_matmul_kernels,      cuda_fused_attention_kernels,
    cuda_attention_kernels,   cuda_recurrent_kernels,
    cuda_elementwise_kernels, cuda_reduction_kernels,
    cuda_sample_kernels};

const struct kernel_def *const *cuda_list_candidates(void)
{
    const struct kernel_def **candidates = NULL;
    int count = 0;
    for (size_t i = 0; i < COUNT_OF(families); i++)
        for (const struct kernel_def *def = families[i]; def->op; def++)
            APPEND(candidates, count, def);
    APPEND(candidates, count, NULL);
    return candidates;
}
