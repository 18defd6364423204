/*
 * Connectionist temporal classification (Graves et al., 2006). A transcript of n labels has 2n + 1
 * states: its labels, with a blank around each. The backward variables are the forward ones of the
 * reversed clip and transcript, and are stored that way round.
 */
#pragma once

#include "ops/plain/loss.h"

/* The logits are there only to receive the gradient, and the gradient has d loss in their place. */
enum {
    CTC_SCORES,
    CTC_LENGTHS,
    CTC_LABELS,
    CTC_LABEL_LENGTHS,
    CTC_FORWARD,
    CTC_LOGITS,
    CTC_D_LOSS = CTC_LOGITS,
    CTC_BACKWARD
};

struct ctc_attrs {
    int64_t reverse;
};

/* logits -> scores */
PLAIN_KERNEL(log_softmax_plain)
{
    const int64_t columns = shape_columns(&call->in[0]);
    out[0] = INPUT(0, index) - log_sum_of_row(call, in, 0, index - index % columns, columns);
}

PORTABLE double log_add(double a, double b)
{
    return a == minus_infinity() ? b : fmax(a, b) + log1p(exp(-fabs(a - b)));
}

PORTABLE int64_t ctc_states(const struct call *call, void *const *in, int64_t sample)
{
    return 2 * (int64_t)INPUT(CTC_LABEL_LENGTHS, sample) + 1;
}

PORTABLE int64_t ctc_label(const struct call *call, void *const *in, int64_t sample, int64_t state,
                           bool reverse)
{
    state = reverse ? ctc_states(call, in, sample) - 1 - state : state;
    return state % 2 ? (int64_t)INPUT(CTC_LABELS, sample * call->in[CTC_LABELS].dim[1] + state / 2)
                     : 0;
}

/* A path may pass over the blank between two different labels. */
PORTABLE bool ctc_may_skip(const struct call *call, void *const *in, int64_t sample, int64_t state,
                           bool reverse)
{
    return state >= 2 && ctc_label(call, in, sample, state, reverse) !=
                             ctc_label(call, in, sample, state - 2, reverse);
}

/* -> batch x steps x states: the log-probability of being in a state after a step */
PLAIN_KERNEL(ctc_paths_plain)
{
    const bool reverse = ATTRS(ctc_attrs, call)->reverse;
    const int64_t steps = call->out[0].dim[1], room = call->out[0].dim[2];
    const int64_t sample = index / room / steps, step = index / room % steps, state = index % room;
    const int64_t length = (int64_t)INPUT(CTC_LENGTHS, sample);
    out[0] = minus_infinity();
    if (step >= length || state >= ctc_states(call, in, sample))
        return;
    if (step == 0 && state < 2)
        out[0] = 0;
    const int64_t reach = ctc_may_skip(call, in, sample, state, reverse) ? 2 : state > 0;
    for (int64_t back = 0; step > 0 && back <= reach; back++)
        out[0] = log_add(out[0], EARLIER_OUTPUT(0, index - room - back));
    const int64_t row = sample * steps + (reverse ? length - 1 - step : step);
    out[0] += INPUT(CTC_SCORES, row * call->in[CTC_SCORES].dim[2] +
                                    ctc_label(call, in, sample, state, reverse));
}

/* -> each sample's share of the mean loss */
PLAIN_KERNEL(ctc_loss_plain)
{
    const struct shape *paths = &call->in[CTC_FORWARD];
    const int64_t states = ctc_states(call, in, index);
    const int64_t end =
        (index * paths->dim[1] + (int64_t)INPUT(CTC_LENGTHS, index) - 1) * paths->dim[2] + states;
    const double on_label = states > 1 ? INPUT(CTC_FORWARD, end - 2) : minus_infinity();
    out[0] = -log_add(on_label, INPUT(CTC_FORWARD, end - 1)) / (double)paths->dim[0];
}

/* -> d logits. Each step's paths are scaled by their own sum, which rounds less than the loss
 * would. */
PLAIN_KERNEL(ctc_grad_plain)
{
    const int64_t classes = call->out[0].dim[2], steps = call->out[0].dim[1],
                  room = call->in[CTC_FORWARD].dim[2];
    const int64_t row = index / classes, sample = row / steps,
                  states = ctc_states(call, in, sample);
    const int64_t steps_left = (int64_t)INPUT(CTC_LENGTHS, sample) - 1 - row % steps;
    double all = minus_infinity(), own = all;
    out[0] = 0;
    if (steps_left < 0)
        return;
    for (int64_t state = 0; state < states; state++) {
        const int64_t label = ctc_label(call, in, sample, state, false);
        const double through =
            INPUT(CTC_FORWARD, row * room + state) +
            INPUT(CTC_BACKWARD, (sample * steps + steps_left) * room + states - 1 - state) -
            INPUT(CTC_SCORES, row * classes + label);
        all = log_add(all, through);
        own = label == index % classes ? log_add(own, through) : own;
    }
    out[0] = (exp(INPUT(CTC_SCORES, index)) - exp(own - all)) * INPUT(CTC_D_LOSS, sample) /
             (double)call->out[0].dim[0];
}
