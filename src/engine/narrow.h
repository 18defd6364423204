/*
 * 16-bit training. A graph is built in floats and then rewritten: activations and their gradients
 * take the narrow type, and products read a narrow copy of the weights, which each update renews.
 * Weights, their gradients, statistics, losses and a graph's inputs and outputs stay floats.
 */
#pragma once

#include "engine/engine.h"

/* Of a finished graph. */
void narrow_graph(struct graph *, enum dtype);

/* After anything but a training step has changed the weights. */
enum status engine_narrow_weights(const struct engine *, struct error *);
