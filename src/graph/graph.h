/*
 * A graph is a list of nodes that run in the order in which they were added.
 *
 * Building latches: the graph keeps its first error, later calls return a poisoned tensor, and
 * graph_finish is the only check that a builder needs.
 */
#pragma once

#include "graph/op.h"
#include "graph/store.h"

enum home {
    HOME_ARENA, /* lives within one run, in memory that other tensors reuse */
    HOME_INPUT, /* keeps its value from run to run */
    HOME_STORE,
};

struct value {
    struct shape shape;
    enum home home;
    struct store_place place; /* for HOME_STORE */
    struct node *producer;
    char *name;    /* inputs and outputs have one */
    int32_t whole; /* if it lies within that tensor, `part_offset` bytes in */
    size_t part_offset;
};

enum pass { PASS_FORWARD, PASS_BACKWARD, PASS_UPDATE };

struct node {
    const struct op_def *op;
    struct call call;
    int32_t in[MAX_INPUTS], out[MAX_OUTPUTS];
    enum pass pass;
    const char *layer; /* the scope that it was added in, such as "layer1.0.conv1" */
};

struct graph {
    struct store *store;
    bool training; /* batch norm and dropout read it */
    bool frozen;   /* parameters created while it is set are not trained */

    struct value *values; /* values[0] stands for the absent tensor */
    int value_count;
    struct node **nodes;
    int node_count;

    enum pass pass;
    const char *scope;
    const char **outer_scopes;
    int scope_depth;
    char **strings;
    int string_count;
    struct error error;
};

void graph_init(struct graph *, struct store *, bool training);
void graph_release(struct graph *);

/* Prunes what no output and no part of the store depends on, and returns the latched error. */
enum status graph_finish(struct graph *, struct error *);
void graph_prune(struct graph *);

/* Latches an error that names the current scope, and returns a poisoned tensor. */
tensor graph_fail(struct graph *, const char *format, ...) PRINTF_LIKE(2);
bool graph_failed(const struct graph *);

tensor graph_input(struct graph *, const char *name, struct shape);
void graph_output(tensor, const char *name);
/* The id of the input or output with that name, or 0. */
int32_t graph_find(const struct graph *, const char *name);
/* Once the gradients are built: that output will be given, so what computed it can be pruned. */
void graph_make_input(struct graph *, const char *name);

/* The store's variable of that full name, created on first use. Using it twice ties it. */
tensor graph_variable(struct graph *, const char *name, struct shape, enum variable_kind,
                      struct initializer);
/* A range of one of the store's regions, as a vector. */
tensor graph_store_range(struct graph *, enum region, size_t offset, int64_t elements);

struct node_spec {
    const struct op_def *op;
    const void *attrs;
    size_t attrs_size;
    tensor in[MAX_INPUTS];
    struct shape out[MAX_OUTPUTS]; /* left out when the operator updates its inputs */
    enum activation activation;
};
#define WITH_ATTRS(pointer) .attrs = (pointer), .attrs_size = sizeof *(pointer)

/* Appends a node and returns its output 0. */
tensor graph_add(struct graph *, const struct node_spec *);
/* Output `slot` of the node that produced `first`. */
tensor sibling_output(tensor first, int slot);

/* Absent and poisoned tensors read as having every axis 1, so that builders' sums stay safe. */
struct shape shape_of(tensor);
int64_t dim(tensor, int axis);

/* Scopes nest, joined by dots, and name both parameters and nodes. */
void scope_push(tensor, const char *format, ...) PRINTF_LIKE(2);
void scope_pop(tensor);

/* By tensor id. To be freed. */
int *graph_count_readers(const struct graph *);

double graph_flops(const struct graph *, enum pass);
