/* The counters that a step reads. They are tensors, so a captured step can be replayed. */
#pragma once

#include "graph/graph.h"

/* How many optimiser steps were taken before this one. */
static inline tensor step_counter(struct graph *graph)
{
    return graph_variable(graph, "trainmark.step", SCALAR(DT_I64), VARIABLE_CONTROL,
                          (struct initializer){INIT_CONSTANT, 0});
}

static inline tensor random_seed(struct graph *graph)
{
    return graph_variable(graph, "trainmark.seed", SCALAR(DT_I64), VARIABLE_CONTROL,
                          (struct initializer){INIT_SEED, 0});
}

/* Which part of the global batch this run of the graph has: ranks and accumulation divide it. */
#define BATCH_PART_NAME "trainmark.part"
static inline tensor batch_part(struct graph *graph)
{
    return graph_variable(graph, BATCH_PART_NAME, SCALAR(DT_I64), VARIABLE_CONTROL,
                          (struct initializer){INIT_CONSTANT, 0});
}

/* With loss scaling: the scale, and the steps so far that were not skipped. */
#define LOSS_SCALE_NAME "trainmark.loss_scale"
#define UPDATES_NAME "trainmark.updates"
/* Ends those names for an inner update, which has counters of its own. */
#define INNER_SUFFIX ".inner"
