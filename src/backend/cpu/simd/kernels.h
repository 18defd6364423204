/* What the files of this folder export to each other. */
#pragma once

#include "backend/cpu/cpu.h"
#include "backend/cpu/simd/element.h"
#include "ops/ops.h"

extern const struct kernel_def ISA(conv_direct), ISA(conv_direct_grad_input);
extern const struct kernel_def ISA(conv_direct_grad_weight), ISA(conv_narrow_grad_weight);
extern const struct kernel_def ISA(conv_winograd4), ISA(conv_winograd2),
    ISA(conv_winograd4_grad_input), ISA(conv_winograd2_grad_input), ISA(conv_winograd4_grad_weight),
    ISA(conv_winograd2_grad_weight);
extern const struct kernel_def ISA(depthwise), ISA(depthwise_grad_input);
extern const struct kernel_def ISA(depthwise_grad_weight), ISA(depthwise_3x3);
extern const struct kernel_def ISA(depthwise_3x3_grad_input), ISA(depthwise_3x3_grad_weight);
extern const struct kernel_def ISA(batch_stats), ISA(batch_norm);
extern const struct kernel_def ISA(batch_norm_grad_affine), ISA(batch_norm_grad_input);
extern const struct kernel_def ISA(max_pool), ISA(max_pool_grad), ISA(avg_pool), ISA(avg_pool_grad);
extern const struct kernel_def ISA(pointwise), ISA(dropout), ISA(standardize), ISA(cast);
extern const struct kernel_def ISA(reshape), ISA(concat), ISA(slice), ISA(sum_rows);
extern const struct kernel_def ISA(cross_entropy), ISA(cross_entropy_grad);
extern const struct kernel_def ISA(matmul), ISA(attention), ISA(attention_grad);
extern const struct kernel_def ISA(recurrent), ISA(recurrent_grad), ISA(smooth), ISA(smooth_grad);
extern const struct kernel_def ISA(layer_norm), ISA(layer_norm_grad_affine),
    ISA(layer_norm_grad_input);
extern const struct kernel_def ISA(embedding), ISA(embedding_grad), ISA(sinusoids);
extern const struct kernel_def ISA(repeat_row), ISA(mask_steps);
extern const struct kernel_def ISA(log_softmax), ISA(ctc_paths), ISA(ctc_grad);
extern const struct kernel_def ISA(blend), ISA(sample_sums), ISA(pick_best), ISA(gather_rows_grad);
extern const struct kernel_def ISA(anchors), ISA(move_boxes), ISA(box_loss_grad),
    ISA(sampling_lots);
extern const struct kernel_def ISA(roi_align), ISA(roi_align_grad);
extern const struct kernel_def ISA(sum_squares), ISA(sgd), ISA(adam), ISA(rmsprop);

extern const struct cpu_loads ISA(loads);

void ISA(finish_in_place)(const struct call *, const struct operands *, const void *bias);

/* What dropout multiplies elements first .. first + count - 1 of a stream by. */
#define draw_factors ISA(draw_factors)
void draw_factors(float *, int64_t count, double probability, uint64_t key, uint64_t first);

#define VECTOR_KERNEL(symbol, operator, label, ...)                                                \
    const struct kernel_def ISA(symbol) = {.op = &(operator),                                      \
                                           .name = ISA_LABEL(label),                               \
                                           .activations = NARROW ? DT_BF16 : DT_F32,               \
                                           __VA_ARGS__}
