/* The first layers of an image model make more than a cache holds. So a stretch of nodes that do
 * not mix samples takes a few at a time, and the tensors between them need room for only those. */
#pragma once

#include "graph/graph.h"

/* For a finished graph. Groups are as large as keeps each node's activations in `cache_bytes`. */
void group_samples(struct graph *, size_t cache_bytes);
