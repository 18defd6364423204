/* For an engine that only infers. It rewrites the store, which can then not be trained or saved. */
#pragma once

#include "engine/engine.h"

/* Once the outputs are named, and before the plan is finished: takes each batch norm into the
 * convolution before it, and marks all filters as fixed. */
void plan_freeze(struct plan *);

/* Once the weights are loaded: folds the batch norms into them, and has the kernels pack them. */
enum status plan_freeze_weights(const struct plan *, struct error *);
