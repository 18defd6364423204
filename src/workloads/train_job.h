/* A training job: the flags resolved against the model, the data and the checkpoint. */
#pragma once

#include "bench/timing.h"
#include "data/dataset.h"
#include "data/safetensors.h"
#include "engine/engine.h"
#include "models/models.h"
#include "workloads/train_config.h"

struct train_job {
    const struct train_config *config;
    const struct model *model;
    struct device_choice device;
    struct dataset *dataset;
    struct safetensors checkpoint; /* zeroed without --weights */
    double opened_at;              /* on clock_seconds */

    struct model_settings settings;
    struct image_size input;
    int64_t batch, steps_per_epoch;
    struct recipe recipe;
    int64_t schedule_steps;
    struct timing_policy policy;
};

/* Finds all bad input, and fills in the record's config. Release the job even if this fails. */
enum status train_job_init(struct train_job *, const struct train_config *, json_t *record,
                           struct error *);
void train_job_release(struct train_job *);

/* Inputs "input" and "target", and the output "loss"; for testing, "input" and "output". */
struct train_plans {
    struct plan *training, *testing; /* no testing without a test split */
};

/* Initialises the engine, which must be released even if this fails. */
enum status train_job_build(const struct train_job *, int64_t batch, struct engine *,
                            struct train_plans *, struct error *);

/* Builds for the job's batch and attaches the device. If that needs more memory than there is, the
 * error names the largest batch that fits. */
enum status train_job_fit(const struct train_job *, struct device *, struct engine *,
                          struct train_plans *, struct error *);
