/* A training job: its length, its recipe and its graphs. */
#pragma once

#include "bench/timing.h"
#include "engine/exchange.h"
#include "workloads/train/train_config.h"

enum { BUCKET_BYTES_AUTO = -1 };

struct train_job {
    struct job base;
    const struct train_config *config;
    int64_t steps_per_epoch;
    bool counts_epochs;
    enum quality goal; /* the target's, or else the task's own */
    double target;     /* NaN for none */
    struct timing_policy policy;
    struct exchange_settings exchange;
};

/* As job_open and job_check together. Release it with job_release. */
enum status train_job_init(struct train_job *, const struct train_config *, struct team *,
                           json_t *record, struct progress *, struct error *);

/* Samples of all ranks in one step. */
int64_t train_job_global_batch(const struct train_job *);
