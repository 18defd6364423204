/* Every operator, and the calls that add one to a graph. Layers that own parameters are in nn/. */
#pragma once

#include "graph/graph.h"
#include "ops/plain/all.h"

#define NO_TENSOR ((tensor){0})

/* For an op_def's `elements_read`, and for its `direction`. */
int64_t as_many_as_output(const struct call *);
int onwards(const struct call *);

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
/* An operand of rank 3 has its first two axes for rows, and the product keeps those of `a`. */
tensor matmul(tensor a, bool transpose_a, tensor b, bool transpose_b, tensor bias);
/* A product anew, with columns of zeros up to a multiple. Any other tensor is returned as it is. */
tensor pad_product(tensor product, int64_t multiple);

extern const struct op_def op_max_pool, op_max_pool_grad, op_avg_pool, op_avg_pool_grad;
tensor pool_max(tensor x, struct window_args);
tensor pool_average(tensor x, struct window_args);
tensor adaptive_avg_pool(tensor x, int size);
/* Each pixel becomes 2x2. */
tensor upsample(tensor x);

extern const struct op_def op_batch_stats, op_running_stats, op_batch_norm;
extern const struct op_def op_batch_norm_grad_affine, op_batch_norm_grad_input;
/* Normalises x by its own statistics, and moves the running ones towards them. */
tensor normalize_by_batch(tensor x, tensor gamma, tensor beta, tensor running_mean,
                          tensor running_variance, double epsilon, double momentum);
tensor normalize_by(tensor x, tensor gamma, tensor beta, tensor mean, tensor variance,
                    double epsilon);
extern const struct op_def op_fold_norm;
/* The same as a factor for each channel, with the offset as its sibling. It has no gradient. */
tensor norm_as_factors(tensor gamma, tensor beta, tensor mean, tensor variance, double epsilon);

extern const struct op_def op_pointwise, op_cast, op_fill, op_increment, op_dropout, op_standardize;
tensor copy_of(tensor x);
tensor add(tensor a, tensor b);
tensor relu(tensor x);
tensor relu6(tensor x);
/* x where the activation that gave `activated` has slope 1, and 0 elsewhere. */
tensor gate_by(tensor x, tensor activated, enum activation);
tensor constant(struct graph *, struct shape, double value);
void increment(tensor counter);
struct dropout_attrs next_dropout(const struct graph *, const struct op_def *, double probability);
tensor drop_elements(tensor x, double probability, tensor seed, tensor step, tensor part);
tensor standardize(tensor bytes, const struct standardize_attrs *);
/* For bytes of one channel, which may then be taken as any shape, in storage order. */
tensor standardize_as(tensor bytes, const struct standardize_attrs *, struct shape);

extern const struct op_def op_draw;
tensor draw_randoms(struct shape, struct draw_attrs, tensor seed, tensor step, tensor part);

extern const struct op_def op_blend, op_sample_sums, op_power;
/* ops/plain/blend.h defines these. Factors need an x, and have the shape of any offsets. */
tensor blend(struct shape, struct blend_attrs, tensor x, tensor factors, tensor offsets);
tensor sample_sums(struct shape, struct blend_attrs, tensor a, tensor b);
tensor power(tensor x, struct power_attrs);
tensor scaled(tensor x, double scale);
tensor multiply_each(tensor a, tensor b, double scale);
tensor mean_of_all(tensor x, double scale);

extern const struct op_def op_reshape, op_concat, op_slice, op_sum_rows, op_repeat_row;
tensor reshape(tensor x, struct shape);
tensor flatten(tensor x);
/* Along the axis that is contiguous in storage: channels, for images. */
tensor concat(int count, const tensor *parts);
/* In storage order, with both tensors taken as `rows` rows: the columns from that one on, and zeros
 * where there are none. So it also pads, shifts and renames axes. */
tensor slice(tensor x, int64_t rows, int64_t first_column, struct shape);
tensor repeat(tensor row, struct shape);
/* Adds up the stretches of x that are as long as `row`. */
tensor sum_rows(tensor x, struct shape row);
/* The gradient of a bias, which may be absent. */
tensor bias_gradient(tensor dy, tensor bias);

extern const struct op_def op_count_targets, op_cross_entropy, op_cross_entropy_grad;
/* The mean over the rows whose target is not IGNORED_TARGET. */
tensor cross_entropy(tensor logits, tensor target, double smoothing);
/* The same loss by way of pad_product, so that the logits are never copied to align their rows. */
tensor padded_cross_entropy(tensor logits, tensor target, double smoothing, int64_t multiple);

extern const struct op_def op_binary_cross_entropy, op_binary_cross_entropy_grad;
/* The mean over all logits, each with a target of 0 or 1. */
tensor binary_cross_entropy(tensor logits, tensor target);

extern const struct op_def op_actor_critic, op_actor_critic_grad;
tensor actor_critic_terms(tensor heads, tensor actions, tensor returns, struct actor_critic_attrs);

/* From here on, sequences are batch x steps x width, and `lengths` are int64, from 1 to the steps.
 */

extern const struct op_def op_smooth, op_smooth_grad;
tensor smooth(tensor x, enum curve);

extern const struct op_def op_layer_norm, op_layer_norm_grad_affine, op_layer_norm_grad_input;
tensor normalize_rows(tensor x, tensor gamma, tensor beta, double epsilon);

extern const struct op_def op_embedding, op_embedding_grad, op_sinusoids, op_count_positions;
/* A row of `table` for each of `ids`. */
tensor look_up(tensor table, tensor ids, struct embedding_attrs);
/* steps x width: the position encoding of Vaswani et al. */
tensor sinusoids(struct graph *, int64_t steps, int64_t width);
/* RoBERTa's positions: they count on from `padding`, and padding has that number itself. */
tensor count_positions(tensor ids, int64_t padding);

extern const struct op_def op_mask_steps, op_divide_lengths;
/* Zeros from each sample's length on. In images, steps are the height. */
tensor mask_steps(tensor x, tensor lengths);
/* Rounded up. */
tensor divide_lengths(tensor lengths, int64_t divisor);
/* What a check may feed as lengths. */
struct range ragged_lengths(int64_t steps);

extern const struct op_def op_attention, op_attention_grad;
/* `queries` holds the keys and values too, side by side, unless `memory` holds those. */
struct attention_args {
    tensor queries, memory, key_lengths;
    int heads;
    bool causal;
    double dropout;
    tensor seed, step, part; /* with dropout */
};
tensor attend(struct attention_args);

extern const struct op_def op_recurrent, op_recurrent_grad, op_lstm_cell;
/* `projected` is the input's share of each gate, in PyTorch's order. The state starts as zeros, and
 * the result is zeros from each sample's length on. */
tensor recur(tensor projected, tensor weight, tensor bias, tensor lengths, struct recurrent_attrs);
/* The new state, with the new memory as its sibling. It has no gradient. */
tensor lstm_cell(tensor gates, tensor memory);

extern const struct op_def op_log_softmax, op_ctc_paths, op_ctc_loss, op_ctc_grad;
/* The mean over samples of each transcript's negative log-likelihood. Class 0 is the blank. */
tensor ctc_loss(tensor logits, tensor lengths, tensor labels, tensor label_lengths);

extern const struct op_def op_sgd, op_adam, op_rmsprop, op_schedule, op_sum_squares, op_clip;
/* `sum` may be absent. */
tensor add_squares(tensor x, tensor sum);
tensor clipping_factor(tensor squares, double largest_norm);
tensor scheduled_rate(tensor step, struct schedule_attrs);

extern const struct op_def op_scale_seed, op_unscale, op_adjust_scale;
/* weight * scale: what the gradient of a scaled loss starts as. */
tensor scaled_seed(tensor scale, double weight);
/* What the updates multiply scaled gradients by, or SKIP_UPDATE. `largest_norm` may be 0 for any.
 */
tensor unscaling_factor(tensor squares, tensor scale, double largest_norm);
void adjust_scale(tensor scale, tensor clean_steps, tensor updates, tensor factor);
