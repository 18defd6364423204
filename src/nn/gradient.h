/* Reverse-mode differentiation as a builder call: gradients are ordinary nodes. */
#pragma once

#include "graph/graph.h"

/* Sets gradients[i] to d(sum of y)/d(xs[i]), or to an absent tensor if y does not depend on it.
 * The results can be differentiated again. */
void gradient(tensor y, int count, const tensor *xs, tensor *gradients);
/* The same, of y times `weight`. With a `scale`, y is a scalar and is multiplied by that too. */
void weighted_gradient(tensor y, double weight, tensor scale, int count, const tensor *xs,
                       tensor *gradients);
