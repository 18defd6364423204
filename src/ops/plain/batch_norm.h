#pragma once

#include "graph/plain.h"

/* Inputs of batch_norm, then the further ones of its two gradient operators. */
enum { BN_X, BN_MEAN, BN_VARIANCE, BN_GAMMA, BN_BETA, BN_DY, BN_D_GAMMA, BN_D_BETA };

struct batch_norm_attrs {
    double epsilon;
    int from_batch;       /* the mean and variance are this batch's, so they depend on x */
    enum activation gate; /* gradients: the activation that followed, worked out again from x */
};

struct running_stats_attrs {
    double momentum;
    double unbias; /* n / (n - 1): PyTorch keeps the unbiased variance */
};

/* x -> mean, biased variance */
PLAIN_KERNEL(batch_stats_plain)
{
    const int64_t channels = shape_columns(&call->in[0]), rows = shape_rows(&call->in[0]);
    const double origin = INPUT(0, index);
    double sum = 0, squares = 0;
    for (int64_t row = 0; row < rows; row++) {
        const double offset = INPUT(0, row * channels + index) - origin;
        sum += offset;
        squares += offset * offset;
    }
    sum /= (double)rows;
    out[0] = origin + sum;
    out[1] = squares / (double)rows - sum * sum;
}

/* (running mean, running variance, -, mean, variance) -> updates the first two */
PLAIN_KERNEL(running_stats_plain)
{
    const struct running_stats_attrs *attrs = ATTRS(running_stats_attrs, call);
    const double keep = 1 - attrs->momentum;
    out[0] = keep * INPUT(0, index) + attrs->momentum * INPUT(3, index);
    out[1] = keep * INPUT(1, index) + attrs->momentum * attrs->unbias * INPUT(4, index);
}

struct channel_norm {
    float mean, scale, beta;
    double inverse_deviation;
};

PORTABLE struct channel_norm channel_norm_of(const struct call *call, void *const *in,
                                             int64_t channel)
{
    const double epsilon = ATTRS(batch_norm_attrs, call)->epsilon;
    const double inverse = 1 / sqrt(INPUT(BN_VARIANCE, channel) + epsilon);
    const struct channel_norm norm = {(float)INPUT(BN_MEAN, channel),
                                      (float)(INPUT(BN_GAMMA, channel) * inverse),
                                      (float)INPUT(BN_BETA, channel), inverse};
    return norm;
}

/* Three float operations, never contracted. Every kernel must round exactly so, or forward and
 * backward would disagree about which side of the activation's corner a value fell on. */
PORTABLE float normalize(const struct channel_norm *norm, double x)
{
    return ((float)x - norm->mean) * norm->scale + norm->beta;
}

PORTABLE double gated_dy(const struct call *call, void *const *in, const struct channel_norm *norm,
                         int64_t index)
{
    const enum activation gate = ATTRS(batch_norm_attrs, call)->gate;
    return activation_passes(gate, normalize(norm, INPUT(BN_X, index))) ? INPUT(BN_DY, index) : 0;
}

/* -> y */
PLAIN_KERNEL(batch_norm_plain)
{
    const int64_t channel = index % shape_columns(&call->in[BN_X]);
    const struct channel_norm norm = channel_norm_of(call, in, channel);
    out[0] = normalize(&norm, INPUT(BN_X, index));
}

/* -> d gamma, d beta */
PLAIN_KERNEL(batch_norm_grad_affine_plain)
{
    const int64_t channels = shape_columns(&call->in[BN_X]);
    const int64_t elements = shape_elements(&call->in[BN_X]);
    const struct channel_norm norm = channel_norm_of(call, in, index);
    out[0] = out[1] = 0;
    for (int64_t at = index; at < elements; at += channels) {
        const double dy = gated_dy(call, in, &norm, at);
        out[0] += dy * (INPUT(BN_X, at) - norm.mean) * norm.inverse_deviation;
        out[1] += dy;
    }
}

/* -> dx */
PLAIN_KERNEL(batch_norm_grad_input_plain)
{
    const int64_t channel = index % shape_columns(&call->in[BN_X]);
    const struct channel_norm norm = channel_norm_of(call, in, channel);
    double dy = gated_dy(call, in, &norm, index);
    if (ATTRS(batch_norm_attrs, call)->from_batch) {
        const double standardized = (INPUT(BN_X, index) - norm.mean) * norm.inverse_deviation;
        dy -= (INPUT(BN_D_BETA, channel) + standardized * INPUT(BN_D_GAMMA, channel)) /
              (double)shape_rows(&call->in[BN_X]);
    }
    out[0] = dy * norm.scale;
}

/* Without x -> the factor and the offset that the norm comes to. */
PLAIN_KERNEL(fold_norm_plain)
{
    out[0] = INPUT(BN_GAMMA, index) /
             sqrt(INPUT(BN_VARIANCE, index) + ATTRS(batch_norm_attrs, call)->epsilon);
    out[1] = INPUT(BN_BETA, index) - INPUT(BN_MEAN, index) * out[0];
}
