/* Trades a little time for memory: some activations are computed again for the backward pass. */
#pragma once

#include "graph/graph.h"

/* An output is not kept if its operator `repeats`, if all that it is made from is kept anyway, and
 * if the backward pass spends at least `flops_per_byte` on it for each byte that repeating moves.
 */
void recompute_activations(struct graph *, double flops_per_byte);
