/* A server with dynamic batches, simulated. Each batch takes exactly its time, so a real tail is
 * longer. */
#pragma once

#include "workloads/serving/batcher.h"

enum { MOST_SIMULATED_BATCH = 4096 };

struct queue_model {
    struct batching batching;
    int arrivals;
    const double *seconds; /* by batch, from 1 to max_batch */
};

/* The highest rate at which 99% of the requests take no longer than the limit. It may be 0. */
double queue_capacity(const struct queue_model *, double limit);
