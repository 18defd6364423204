/* The loss of Mnih et al., 2016. A row of `heads` is the actions' logits, and then the value. */
#pragma once

#include "graph/plain.h"

enum { AC_HEADS, AC_ACTIONS, AC_RETURNS, AC_DY };
enum { AC_POLICY_TERM, AC_VALUE_TERM, AC_ENTROPY_TERM, AC_TERMS };

struct actor_critic_attrs {
    double value_weight, entropy_weight;
};

struct judged_move {
    int64_t first, actions, taken;
    double log_sum, entropy, advantage;
};

PORTABLE struct judged_move judge_move(const struct call *call, void *const *in, int64_t row)
{
    const int64_t actions = shape_columns(&call->in[AC_HEADS]) - 1, first = row * (actions + 1);
    struct judged_move move = {first, actions, (int64_t)INPUT(AC_ACTIONS, row)};
    double largest = INPUT(AC_HEADS, first), sum = 0;
    for (int64_t at = first; at < first + actions; at++)
        largest = fmax(largest, INPUT(AC_HEADS, at));
    for (int64_t at = first; at < first + actions; at++)
        sum += exp(INPUT(AC_HEADS, at) - largest);
    move.log_sum = largest + log(sum);
    for (int64_t at = first; at < first + actions; at++)
        move.entropy -=
            exp(INPUT(AC_HEADS, at) - move.log_sum) * (INPUT(AC_HEADS, at) - move.log_sum);
    move.advantage = INPUT(AC_RETURNS, row) - INPUT(AC_HEADS, first + actions);
    return move;
}

/* -> rows x AC_TERMS */
PLAIN_KERNEL(actor_critic_plain)
{
    const struct actor_critic_attrs *attrs = ATTRS(actor_critic_attrs, call);
    const struct judged_move move = judge_move(call, in, index / AC_TERMS);
    if (index % AC_TERMS == AC_POLICY_TERM)
        out[0] = move.advantage * (move.log_sum - INPUT(AC_HEADS, move.first + move.taken));
    else if (index % AC_TERMS == AC_VALUE_TERM)
        out[0] = attrs->value_weight * move.advantage * move.advantage;
    else
        out[0] = -attrs->entropy_weight * move.entropy;
}

/* -> d heads. To the policy's term, the advantage is a constant. */
PLAIN_KERNEL(actor_critic_grad_plain)
{
    const struct actor_critic_attrs *attrs = ATTRS(actor_critic_attrs, call);
    const int64_t row = index / shape_columns(&call->in[AC_HEADS]), terms = row * AC_TERMS;
    const struct judged_move move = judge_move(call, in, row);
    if (index == move.first + move.actions) {
        out[0] = -2 * attrs->value_weight * move.advantage * INPUT(AC_DY, terms + AC_VALUE_TERM);
        return;
    }
    const double logarithm = INPUT(AC_HEADS, index) - move.log_sum, chance = exp(logarithm);
    out[0] = move.advantage * (chance - (index == move.first + move.taken)) *
                 INPUT(AC_DY, terms + AC_POLICY_TERM) +
             attrs->entropy_weight * chance * (logarithm + move.entropy) *
                 INPUT(AC_DY, terms + AC_ENTROPY_TERM);
}
