/* An inference job: its flags, its length, and the pass that scores the model. */
#pragma once

#include "bench/timing.h"
#include "workloads/job/job.h"
#include "workloads/serving/batcher.h"
#include "workloads/serving/trial.h"

struct infer_config {
    struct job_config job;
    const char *outputs, *decoded;
    int split;
    int64_t limit, steps, warmup;
    double duration;
    struct placement_config placement;

    struct load_config load;
    struct batching batching;
    const char *url;
    int64_t concurrency;
    int tensors;
    double patience;
};

struct infer_job {
    struct job base;
    const struct infer_config *config;
    struct timing_policy policy;
};

/* As job_open and job_check together. Release it with job_release. */
enum status infer_job_init(struct infer_job *, const struct infer_config *, struct team *,
                           json_t *record, struct progress *, struct error *);

/* Why there is no quality to give, or NULL. */
const char *infer_job_obstacle(const struct infer_job *);
