/* Every operator, and the calls that add one to a graph. Layers that own parameters are in nn/. */
#pragma once

#include "graph/graph.h"
#include "ops/plain/batch_norm.h"
#include "ops/plain/conv.h"
#include "ops/plain/layout.h"
#include "ops/plain/loss.h"
#include "ops/plain/matmul.h"
#include "ops/plain/optimizer.h"
#include "ops/plain/pointwise.h"
#include "ops/plain/pool.h"

#define NO_TENSOR ((tensor){0})

/* Pairs are height, then width. A stride of 0 means 1. */
struct window_args {
    int kernel[2], stride[2], pad[2];
    bool ceil_mode;
};

/* The geometry of sliding over image x. Latches an error and returns false if nothing fits. */
bool window_over(tensor x, struct window_args, struct window *);

extern const struct op_def op_conv, op_conv_grad_input, op_conv_grad_weight;
tensor convolve(tensor x, tensor filter, tensor bias, struct window_args, int groups);

extern const struct op_def op_matmul;
tensor matmul(tensor a, bool transpose_a, tensor b, bool transpose_b, tensor bias);

extern const struct op_def op_max_pool, op_max_pool_grad, op_avg_pool, op_avg_pool_grad;
tensor pool_max(tensor x, struct window_args);
tensor pool_average(tensor x, struct window_args);
tensor adaptive_avg_pool(tensor x, int size);

extern const struct op_def op_batch_stats, op_running_stats, op_batch_norm;
extern const struct op_def op_batch_norm_grad_affine, op_batch_norm_grad_input;
/* Normalises x by its own statistics, and moves the running ones towards them. */
tensor normalize_by_batch(tensor x, tensor gamma, tensor beta, tensor running_mean,
                          tensor running_variance, double epsilon, double momentum);
tensor normalize_by(tensor x, tensor gamma, tensor beta, tensor mean, tensor variance,
                    double epsilon);

extern const struct op_def op_pointwise, op_fill, op_increment, op_dropout, op_standardize;
tensor copy_of(tensor x);
tensor add(tensor a, tensor b);
tensor relu(tensor x);
tensor relu6(tensor x);
/* x where the activation that gave `activated` has slope 1, and 0 elsewhere. */
tensor gate_by(tensor x, tensor activated, enum activation);
tensor constant(struct graph *, struct shape, double value);
void increment(tensor counter);
tensor drop_elements(tensor x, double probability, tensor seed, tensor step, tensor part);
tensor standardize(tensor bytes, const struct standardize_attrs *);

extern const struct op_def op_reshape, op_concat, op_slice, op_sum_rows, op_repeat_row;
tensor reshape(tensor x, struct shape);
tensor flatten(tensor x);
/* Along the axis that is contiguous in storage: channels, for images. */
tensor concat(int count, const tensor *parts);
/* Adds up the rows of x into `row`, which is a vector as long as they are, or a scalar. */
tensor sum_rows(tensor x, struct shape row);
/* The gradient of a bias, which may be absent. */
tensor bias_gradient(tensor dy, tensor bias);

extern const struct op_def op_count_targets, op_cross_entropy, op_cross_entropy_grad;
/* The mean over the rows whose target is not IGNORED_TARGET. */
tensor cross_entropy(tensor logits, tensor target);

extern const struct op_def op_binary_cross_entropy, op_binary_cross_entropy_grad;
/* The mean over all logits, each with a target of 0 or 1. */
tensor binary_cross_entropy(tensor logits, tensor target);

extern const struct op_def op_sgd, op_adam, op_rmsprop, op_schedule;
tensor scheduled_rate(tensor step, struct schedule_attrs);
