#pragma once

#include "graph/graph.h"

/*
 * Folds each sum, activation and gate into the node that produces its operand, where nothing else
 * reads that operand and both the operator and `accepted` allow that epilogue.
 *
 * Call it once the outputs are named: before differentiation, so that gradient rules see the fused
 * nodes, and again after. Handles to the tensors in between are no longer valid.
 */
void fuse_epilogues(struct graph *, unsigned accepted);
