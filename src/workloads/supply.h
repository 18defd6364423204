/* The batches of a timed plan, and what a record says about waiting for them. */
#pragma once

#include "bench/timing.h"
#include "workloads/job.h"

/* It must not move. */
struct supply {
    struct job *job;
    const struct plan *plan;
    struct loader loader;
    const struct batch *batch;
    struct batch *held; /* synthetic data, if a step has several batches of it */
    int64_t taken;
    double waited, spent; /* for the batches of this step, and on enqueuing them too */
    double *waits;
    size_t wait_count;
};

/* Honours --cache. Release the supply even if this fails. */
enum status supply_start(struct supply *, struct job *, const struct plan *, struct loading,
                         bool needs_all, json_t *record, struct progress *, struct error *);
void supply_release(struct supply *);

/* Waits for the next batch and enqueues it. Synthetic data is sent only once, at the start. */
enum status supply_next(struct supply *, struct error *);
/* Between steps, since it allocates. */
void supply_note_wait(struct supply *);

/* Stops the loading. */
void supply_record(struct supply *, const struct timing *, json_t *record);
