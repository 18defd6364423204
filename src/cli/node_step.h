/* A suite's cases for every node. One launcher starts the same command on each, where it runs only
 * those, each under its own supervisor, and saves their records in the shared --out. */
#pragma once

#include "cli/runner.h"
#include "cli/suite.h"

/* In the allocation, or named by the flags. 0 if there is only this one. */
enum status count_nodes(const struct settings *flags, int *nodes, struct error *);

/* In a process that the step started: makes it forget its launcher, and join the invocation. */
bool node_step_enter(struct session *);

/* Adds the nodes' records to the runner's. Nodes that gave none are its `node_failure`. */
enum status node_step_run(struct runner *, const struct suite *, struct error *);
