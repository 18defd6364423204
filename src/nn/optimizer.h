/* Turns a graph that computes a loss into one that takes a training step. */
#pragma once

#include "ops/ops.h"

enum optimizer { OPTIMIZER_SGD, OPTIMIZER_ADAM, OPTIMIZER_ADAMW, OPTIMIZER_RMSPROP };

/* In the order of their enums, each ending with NULL. */
extern const char *const optimizer_names[];
extern const char *const schedule_names[];

struct recipe {
    enum optimizer optimizer;
    double rate, momentum, weight_decay;
    bool nesterov, scales_loss;
    double second_beta, epsilon; /* 0 for PyTorch's */
    double clip;                 /* the largest norm of all gradients together; 0 for any */
    enum schedule schedule;
    int epochs; /* the length of the schedule, when the run does not fix one */
    int64_t warmup_steps;
    double warmup_start; /* the share of the rate at the first step */
    int64_t parts; /* the gradients of this many batches are summed, to give their mean; 0 is 1 */
    bool has_no_first_beta; /* Adam's is then 0, and not 0.9 */
    const char *only;       /* if not NULL, it trains just the parameters whose names start so */
    bool is_inner;          /* it is one of several updates in a step, and does not end that */
};

/* The optimiser at PyTorch's defaults. */
struct recipe default_recipe(enum optimizer);
bool optimizer_has_momentum(enum optimizer);
struct schedule_attrs recipe_schedule(const struct recipe *, int64_t steps);

/* Appends the backward pass and the update of every trained parameter that the loss depends on.
 * The first such graph of a store fixes the order of its buckets. */
void add_training_step(tensor loss, const struct recipe *, int64_t schedule_steps);
