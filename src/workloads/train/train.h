#pragma once

#include "bench/progress.h"
#include "workloads/train/train_job.h"

/* Plans, checks, trains and times the job on an open device, and fills in the record. */
enum status train_on(struct train_job *, struct device *, json_t *record, struct progress *,
                     struct error *);

/* train_job_init on all ranks, which must agree on their settings. */
enum status train_open_job(struct train_job *, const struct train_config *, struct team *,
                           json_t *record, struct progress *, struct error *);
