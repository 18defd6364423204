/*
 * Decoding a token at a time. A model is built twice over a prefix of one step. The first plan runs
 * once for a batch and gives what stays fixed; the second runs for each token, and carries its
 * state from an output to an input.
 */
#pragma once

#include "ops/ops.h"

struct stepping {
    bool is_start; /* the first plan */
    int64_t room;  /* the most steps */
    tensor step;   /* batch x 1: the steps before this one */
    tensor seen;   /* batch: one more */
    int fixed, carried;
};

/* The same for an output of one plan and the input that it feeds, apart from `role`. */
struct phrase stepping_name(const char *role, int number);

/* What x was in the first plan. Without stepping, x itself. */
tensor stays_fixed(struct stepping *, tensor x);

/* Zeros at the first step, and later what carry_on was given. Call the two in turn. */
tensor carried_state(struct stepping *, struct shape);
tensor carry_on(struct stepping *, tensor state);
