/* The memory planner: gives each tensor of the arena an offset, reusing what is no longer read. */
#pragma once

#include "graph/graph.h"

/* A buffer that is in use from node `first` to node `last`, both included. */
struct lifetime {
    size_t bytes;
    int first, last;
    size_t offset; /* the result */
};

/* Places the largest first, each in the tightest gap that holds it. Returns the bytes needed. */
size_t place_lifetimes(struct lifetime *, int count);

/* Fills offsets[id] for a finished graph's arena tensors and returns the arena's size. Without
 * `reuse` every tensor has its own memory, which must give the same results. */
size_t plan_arena(const struct graph *, bool reuse, size_t *offsets);

/* For each tensor, the last node that needs it; to be freed. Named outputs outlive all nodes. */
int *find_last_uses(const struct graph *);
