/* The batches of a job's timed plans, and what a record says about them and the wait for them. */
#pragma once

#include "bench/timing.h"
#include "workloads/job.h"

/* Of one rank's batches in a step. */
enum amount {
    AMOUNT_WAIT,
    AMOUNT_FORWARD_FLOPS,
    AMOUNT_FLOPS,
    AMOUNT_EXECUTED_FLOPS,
    AMOUNT_TOKENS, /* or frames */
    AMOUNT_PADDED_TOKENS,
    AMOUNTS
};

/* It must not move. */
struct supply {
    struct job *job;
    const struct engine *engine;
    struct plan *plan; /* the one that has the present batch */
    struct loader loader;
    const struct batch *batch;
    struct batch *held; /* synthetic data, if a step has several batches of it */
    int64_t taken;
    double spent; /* on waiting for the batches of this step, and on enqueuing them */
    double by_bucket[MAX_BUCKETS][AMOUNTS], of_step[AMOUNTS];
    double usual[AMOUNTS]; /* of a batch, in an epoch's mix of buckets */
    double size;           /* the present batch's FLOPs over those */
    double *by_step[AMOUNTS];
    size_t steps;
};

/* Honours --cache. Release the supply even if this fails. */
enum status supply_start(struct supply *, struct job *, const struct engine *, struct loading,
                         bool needs_all, json_t *record, struct progress *, struct error *);
void supply_release(struct supply *);

/* Waits for the next batch and enqueues it. Synthetic data is sent only once, at the start. */
enum status supply_next(struct supply *, struct error *);
/* Between steps, since it allocates. */
void supply_note_step(struct supply *);

/* On all ranks: the rates of samples, FLOPs, and tokens or audio. */
enum status supply_record_rates(const struct supply *, const struct timing *, json_t *record,
                                struct error *);
/* Stops the loading. */
void supply_record(struct supply *, const struct timing *, json_t *record);
