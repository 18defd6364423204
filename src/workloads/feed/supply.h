/* The batches of a job's timed plans, and what a record says about them and the wait for them. */
#pragma once

#include "bench/timing.h"
#include "workloads/feed/rollout.h"
#include "workloads/feed/upload.h"
#include "workloads/job/job.h"

/* Of one rank's batches in a step. */
enum amount {
    AMOUNT_WAIT, /* for data, or for an agent's games */
    AMOUNT_UPLOAD,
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
    struct rollout rollout; /* in place of the loader, which then is never started */
    struct uploads uploads;
    bool is_uploading;            /* for the present batch */
    bool skips_uploads;           /* after the first, so that the device keeps that one */
    int bucket;                   /* of the present batch */
    const struct batch *repeated; /* synthetic data, if it is sent only once */
    struct batch *held;           /* synthetic data, if a step has several batches of it */
    int64_t taken;
    double spent;   /* on waiting for the batches of this step, and on enqueuing them */
    double seconds; /* of this step so far: the wait, and the time between the device's events */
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

/* Synthetic data and an agent's games need none. */
bool supply_has_loader(const struct supply *);
/* Between steps: see loader_restart. */
enum status supply_restart(struct supply *, const struct loading *, bool skips_uploads,
                           struct error *);

/* Waits for the next batch and enqueues it. Synthetic data is sent only once, at the start.
 * Training on a GPU stays one batch ahead, so that the copy runs beside the step. */
enum status supply_next(struct supply *, struct error *);
/* In place of that, before the plan that closes the step. */
void supply_close_step(struct supply *);
/* After the plan has been enqueued: fetches the end of its output of that name, and waits. */
enum status supply_finish_batch(struct supply *, const char *output, void *to, size_t bytes,
                                struct error *);
/* For timed_work.own_seconds: NULL where the host's clock is the device's. */
const double *supply_own_seconds(const struct supply *);
/* Between steps, since it allocates. */
void supply_note_step(struct supply *);

/* On all ranks: the rates of samples, FLOPs, and tokens or audio. */
enum status supply_record_rates(const struct supply *, const struct timing *, json_t *record,
                                struct error *);
/* Stops the loading. */
void supply_record(struct supply *, const struct timing *, json_t *record);
