/* PyTorch's update rules. The rate and the step count are tensors, so a step needs no host. */
#pragma once

#include "graph/plain.h"

/* The first three are updated in place. The step count is that of the steps already taken. */
enum {
    UPDATE_WEIGHT,
    UPDATE_STATE_1,
    UPDATE_STATE_2,
    UPDATE_GRADIENT,
    UPDATE_RATE,
    UPDATE_STEP,
    UPDATE_CLIP, /* optional: scales the gradient */
};

/* As UPDATE_CLIP, this leaves weights and state as they are. Only loss scaling gives it. */
enum { SKIP_UPDATE = -1 };

struct update_attrs {
    double momentum; /* Adam's first beta */
    double decay;    /* of the mean square: Adam's second beta, RMSprop's alpha */
    double epsilon, weight_decay;
    int nesterov;
    int decoupled; /* weight decay shrinks the weight directly, as in AdamW */
};

PORTABLE double decayed_gradient(const struct call *call, void *const *in, int64_t index)
{
    const struct update_attrs *attrs = ATTRS(update_attrs, call);
    const double decay = attrs->decoupled ? 0 : attrs->weight_decay;
    const double clip = has_input(call, UPDATE_CLIP) ? INPUT(UPDATE_CLIP, 0) : 1;
    return clip * INPUT(UPDATE_GRADIENT, index) + decay * INPUT(UPDATE_WEIGHT, index);
}

PORTABLE void undo_if_skipped(const struct call *call, void *const *in, int64_t index, double *out)
{
    if (has_input(call, UPDATE_CLIP) && INPUT(UPDATE_CLIP, 0) == SKIP_UPDATE)
        for (int slot = 0; slot < call->outputs; slot++)
            out[slot] = INPUT(slot, index);
}

/* State: the velocity, if there is momentum. */
PLAIN_KERNEL(sgd_plain)
{
    const struct update_attrs *attrs = ATTRS(update_attrs, call);
    double change = decayed_gradient(call, in, index);
    if (has_input(call, UPDATE_STATE_1)) {
        out[1] = attrs->momentum * INPUT(UPDATE_STATE_1, index) + change;
        change = attrs->nesterov ? change + attrs->momentum * out[1] : out[1];
    }
    out[0] = INPUT(UPDATE_WEIGHT, index) - INPUT(UPDATE_RATE, 0) * change;
    undo_if_skipped(call, in, index, out);
}

/* State: the mean, and the mean square. */
PLAIN_KERNEL(adam_plain)
{
    const struct update_attrs *attrs = ATTRS(update_attrs, call);
    const double gradient = decayed_gradient(call, in, index);
    const double rate = INPUT(UPDATE_RATE, 0), step = INPUT(UPDATE_STEP, 0) + 1;
    out[1] = attrs->momentum * INPUT(UPDATE_STATE_1, index) + (1 - attrs->momentum) * gradient;
    out[2] = attrs->decay * INPUT(UPDATE_STATE_2, index) + (1 - attrs->decay) * gradient * gradient;

    const double mean = out[1] / (1 - pow(attrs->momentum, step));
    const double root = sqrt(out[2] / (1 - pow(attrs->decay, step)));
    const double shrink = attrs->decoupled ? 1 - rate * attrs->weight_decay : 1;
    out[0] = shrink * INPUT(UPDATE_WEIGHT, index) - rate * mean / (root + attrs->epsilon);
    undo_if_skipped(call, in, index, out);
}

/* State: the mean square, and the velocity if there is momentum. */
PLAIN_KERNEL(rmsprop_plain)
{
    const struct update_attrs *attrs = ATTRS(update_attrs, call);
    const double gradient = decayed_gradient(call, in, index);
    out[1] = attrs->decay * INPUT(UPDATE_STATE_1, index) + (1 - attrs->decay) * gradient * gradient;
    double change = gradient / (sqrt(out[1]) + attrs->epsilon);
    if (has_input(call, UPDATE_STATE_2))
        change = out[2] = attrs->momentum * INPUT(UPDATE_STATE_2, index) + change;
    out[0] = INPUT(UPDATE_WEIGHT, index) - INPUT(UPDATE_RATE, 0) * change;
    undo_if_skipped(call, in, index, out);
}

/* x -> the sum of its squares */
PLAIN_KERNEL(sum_squares_plain)
{
    (void)index;
    out[0] = 0;
    for (int64_t at = 0, count = shape_elements(&call->in[0]); at < count; at++)
        out[0] += INPUT(0, at) * INPUT(0, at);
}

struct clip_attrs {
    double largest_norm;
};

/* The gradients' sum of squares -> what clip_grad_norm_ scales them by. NaN passes through. */
PLAIN_KERNEL(clip_plain)
{
    const double factor = ATTRS(clip_attrs, call)->largest_norm / (sqrt(INPUT(0, index)) + 1e-6);
    out[0] = factor > 1 ? 1 : factor;
}

enum schedule {
    SCHEDULE_CONSTANT,
    SCHEDULE_LINEAR,
    SCHEDULE_COSINE,
    SCHEDULE_STEP,
    SCHEDULE_ONE_CYCLE,
    SCHEDULE_NOAM, /* after the warm-up, the inverse square root of the step; it has no end */
};

/* A run that outlasts `steps` starts the schedule again. */
struct schedule_attrs {
    double rate;
    int64_t steps;
    int64_t kind;
    /* On top, the first steps rise in a line from this share of the rate, as PyTorch's LinearLR. */
    int64_t warmup_steps;
    double warmup_start;
};

PORTABLE double cosine_between(double from, double to, double fraction)
{
    return to + (from - to) * (1 + cos(3.14159265358979323846 * fraction)) / 2;
}

/* PyTorch's OneCycleLR at its defaults, without the cycle in momentum. */
PORTABLE double one_cycle_factor(double step, double steps)
{
    const double peak = 0.3 * steps - 1, start = 1.0 / 25;
    if (step < peak)
        return cosine_between(start, 1, step / peak);
    return cosine_between(1, start / 1e4, (step - peak) / (steps - 1 - peak));
}

PORTABLE double rate_at_step(const struct schedule_attrs *schedule, int64_t taken)
{
    const int64_t step = taken % schedule->steps;
    const int64_t thirds_done = step / ((schedule->steps + 2) / 3);
    const double fraction = (double)step / (double)schedule->steps;
    double factor = 1;
    if (schedule->kind == SCHEDULE_LINEAR)
        factor = 1 - fraction;
    else if (schedule->kind == SCHEDULE_COSINE)
        factor = cosine_between(1, 0, fraction);
    else if (schedule->kind == SCHEDULE_STEP)
        factor = pow(0.1, (double)thirds_done);
    else if (schedule->kind == SCHEDULE_ONE_CYCLE)
        factor = one_cycle_factor((double)step, (double)schedule->steps);
    const double warmed = ((double)taken + 1) / fmax((double)schedule->warmup_steps, 1.0);
    if (schedule->kind == SCHEDULE_NOAM)
        factor = fmin(warmed, 1 / sqrt(warmed));
    else if ((double)taken < (double)schedule->warmup_steps)
        factor *= schedule->warmup_start +
                  (1 - schedule->warmup_start) * (double)taken / (double)schedule->warmup_steps;
    return schedule->rate * factor;
}

/* step -> rate */
PLAIN_KERNEL(schedule_plain)
{
    out[0] = rate_at_step(ATTRS(schedule_attrs, call), (int64_t)INPUT(0, index));
}
