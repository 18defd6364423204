/*
 * The engine runs the plans of one model. They share its store, its kernels and one arena.
 *
 *   engine_init, then engine_begin_plan and engine_finish_plan for each graph: needs no device
 *   engine_attach: picks kernels, after which engine_memory is exact; still allocates nothing
 *   engine_start: allocates, initialises, checks and tunes
 *   plan_run, as often as wanted, then engine_recheck
 */
#pragma once

#include "engine/choices.h"
#include "graph/graph.h"

struct plan_step {
    struct choice *choice;
    struct operands operands;
};

struct plan {
    struct engine *engine;
    struct graph graph;
    size_t *offsets; /* by tensor id: in the arena, or among the engine's inputs */
    size_t arena_bytes;
    struct plan_step *steps; /* one for each node */
    void *captured;
    struct stretch {
        int end;
        void *captured;
    } * stretches;      /* by first node; NULL until one is captured */
    struct fold *folds; /* see freeze.h */
    int fold_count;
    int first_event;     /* of its nodes, past FIRST_NODE_EVENT */
    bool closes_step;    /* it trains other parameters than the other plans do */
    bool borrows_inputs; /* they share memory with those of other such plans */
    bool times_nodes;    /* runs record an event before and after each node, and are not replayed */
};

struct engine {
    const struct backend *backend;
    struct device *device;
    enum dtype activations; /* floats, unless it is changed before the first plan */
    size_t cache_bytes;     /* if it is set by then, plans that do not train group their samples */
    bool reuses_memory;     /* on, except to test the planner */
    struct store store;
    struct plan **plans;
    int plan_count;
    struct choices choices;
    void *arena, *inputs, *packed;
    size_t arena_bytes, input_bytes, packed_bytes;
    size_t borrowed_bytes; /* of `input_bytes`, at their end */
};

void engine_init(struct engine *, const struct backend *);
/* Leaves the device open. */
void engine_release(struct engine *);

/* The engine owns the plan; the caller builds its graph. */
struct plan *engine_begin_plan(struct engine *, bool training);
/* Call between the forward pass and differentiation. */
void plan_fuse(struct plan *);
enum status engine_finish_plan(struct plan *, struct error *);

void engine_attach(struct engine *, struct device *);

enum role { ROLE_WEIGHTS, ROLE_GRADIENTS, ROLE_OPTIMIZER, ROLE_ACTIVATIONS, ROLE_WORKSPACE, ROLES };
extern const char *const role_names[ROLES];

struct memory_use {
    size_t by_role[ROLES], total;
};
/* Before engine_attach, this leaves out the workspace. */
struct memory_use engine_memory(const struct engine *);

enum status engine_start(struct engine *, uint64_t seed, double tune_seconds, struct error *);
/* Once the weights are loaded, and before the first run. */
enum status engine_pack_weights(struct engine *, struct error *);
/* Overwrites the arena, and with it the plans' outputs. */
enum status engine_recheck(struct engine *, struct error *);

/* A loss is taken before its update, so only this shows a last step that diverged. */
enum status engine_check_finite(const struct engine *, struct error *);

/* Enqueues one run on the compute stream. Outputs hold until any plan of the engine runs again. */
void plan_run(const struct plan *);
/* Part of a run, which is never replayed. */
void plan_run_nodes(const struct plan *, int first, int end);

/* Part of a run that is replayed if it was captured. No two stretches start at one node. */
void plan_capture_stretch(struct plan *, int first, int end);
void plan_run_stretch(const struct plan *, int first, int end);

/* Events below these are for work that waits for its own result. */
enum {
    EVENT_INPUT_READY = 8,
    EVENT_BATCH_STARTED,
    EVENT_UPLOAD_STARTED,
    EVENT_UPLOAD_ENDED,
    EVENT_BATCH_ENDED,
    FIRST_NODE_EVENT
};

/* Of the last run with `times_nodes`, after a sync. `start` counts from the first node's. */
struct node_time {
    double start, seconds;
};
struct node_time plan_node_time(const struct plan *, int node);

/* The device address and shape of an input or output. */
void *plan_address(const struct plan *, const char *name);
const struct shape *plan_shape(const struct plan *, const char *name);

/* What its kernels carry out, which for causal attention is less than the model's FLOPs. */
double plan_executed_flops(const struct plan *);
