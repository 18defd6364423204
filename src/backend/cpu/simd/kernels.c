#include "backend/cpu/simd/kernels.h"

static const struct kernel_def *const kernels[] = {
    &ISA(conv_winograd),
    &ISA(conv_direct),
    &ISA(conv_direct_grad_input),
    &ISA(conv_direct_grad_weight),
    &ISA(depthwise),
    &ISA(depthwise_grad_input),
    &ISA(depthwise_grad_weight),
    &ISA(batch_stats),
    &ISA(batch_norm),
    &ISA(batch_norm_grad_affine),
    &ISA(batch_norm_grad_input),
    &ISA(max_pool),
    &ISA(max_pool_grad),
    &ISA(avg_pool),
    &ISA(avg_pool_grad),
    &ISA(pointwise),
    &ISA(dropout),
    &ISA(standardize),
    &ISA(reshape),
    &ISA(concat),
    &ISA(slice),
    &ISA(sum_rows),
    &ISA(cross_entropy),
    &ISA(cross_entropy_grad),
    &ISA(sgd),
    &ISA(adam),
    &ISA(rmsprop),
    NULL,
};

const struct vector_kernels ISA(vector_kernels) = {
    .isa = ISA_QUOTE(ISA_NAME),
    .kernels = kernels,
    .finish = ISA(finish_in_place),
    .loads = &ISA(loads),
    /* With AVX-512, oneDNN's convolutions already run near the processor's peak. */
    .preferred = LANES < 16,
};
