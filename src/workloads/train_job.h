/* A training job: its length, its recipe and its graphs. */
#pragma once

#include "bench/timing.h"
#include "workloads/train_config.h"

struct train_job {
    struct job base;
    const struct train_config *config;
    int64_t steps_per_epoch, schedule_steps;
    bool counts_epochs;
    struct recipe recipe;
    struct timing_policy policy;
};

/* As job_open and job_check together. Release it with job_release. */
enum status train_job_init(struct train_job *, const struct train_config *, json_t *record,
                           struct progress *, struct error *);

/* The first has the inputs "input" and "target" and the output "loss". The second, with "input"
 * and "output", is there only with a test split. */
enum { PLAN_TRAINING, PLAN_TESTING };
