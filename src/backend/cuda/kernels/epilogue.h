/* What finishes an operator's first output: graph/plain.h defines it. */
#pragma once

#include "backend/cuda/kernels/common.h"

PORTABLE bool passes(enum activation activation, float value)
{
    return !(activation != ACTIVATION_NONE && value <= 0) &&
           !(activation == ACTIVATION_RELU6 && value >= 6);
}

PORTABLE float activated(enum activation activation, float value)
{
    if (activation != ACTIVATION_NONE && value < 0)
        return 0;
    return activation == ACTIVATION_RELU6 && value > 6 ? 6 : value;
}

/* `y` has its addend already. */
PORTABLE void finish_sum(const struct node_arguments *a, int64_t index, struct pack y)
{
    if (a->in[IN_GATE]) {
        const struct pack gate = load(a->in[IN_GATE], index);
        EACH (k)
            y.at[k] = passes(a->activation, gate.at[k]) ? y.at[k] : 0;
    } else {
        EACH (k)
            y.at[k] = activated(a->activation, y.at[k]);
    }
    store(a->out[0], index, y);
}

PORTABLE void finish(const struct node_arguments *a, int64_t index, struct pack y)
{
    if (a->in[IN_ADDEND]) {
        const struct pack addend = load(a->in[IN_ADDEND], index);
        EACH (k)
            y.at[k] += addend.at[k];
    }
    finish_sum(a, index, y);
}
