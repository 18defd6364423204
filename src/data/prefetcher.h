/* Threads that fill batches ahead of their use, a few slots at a time and in order. */
#pragma once

#include "base/error.h"

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>

struct prefetch_plan {
    int workers; /* with 0, the caller's OpenMP threads fill each batch when it is asked for */
    int64_t batch;
    int64_t chunk; /* slots that a worker takes at once */
    int64_t steps; /* 0 for no end */
    /* `worker` is below prefetch_threads. Step s may reuse what step s - depth had. */
    void (*fill)(void *context, int worker, int64_t step, int64_t slot);
    void *context;
};

int prefetch_threads(const struct prefetch_plan *);
int prefetch_depth(const struct prefetch_plan *);

/* It must not move once started. */
struct prefetcher {
    struct prefetch_plan plan;
    pthread_mutex_t lock;
    pthread_cond_t has_room, has_batch;
    pthread_t *threads;
    int started, numbered, depth;
    int64_t asked, claimed_step, claimed_slot, *filled;
    bool stops;
    /* Of the workers, once stopped. */
    double cpu_seconds;
    int64_t slots_filled;
};

/* No batch is filled before the first is asked for, so none is ready ahead of the clock. Stop the
 * prefetcher even if this fails. */
enum status prefetcher_start(struct prefetcher *, const struct prefetch_plan *, struct error *);

/* Gives up the previous batch, waits for the next and returns its step. */
int64_t prefetcher_next(struct prefetcher *);

/* Does nothing for one that is zeroed or stopped. */
void prefetcher_stop(struct prefetcher *);
