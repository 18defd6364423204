/* Takes training steps and tests the model, on an engine that has been started. */
#pragma once

#include "workloads/train_job.h"

struct trainer {
    const struct train_job *job;
    struct device *device;
    struct train_plans plans;
    struct batch batch; /* on the host */
    float *logits;
    int64_t steps;       /* taken so far */
    float loss;          /* of the last step, before its update */
    double data_seconds; /* that the last step spent on its batch */
};

void trainer_init(struct trainer *, const struct train_job *, struct train_plans);
void trainer_release(struct trainer *);

/* Returns when the device has finished. Allocates nothing. */
enum status trainer_step(struct trainer *, struct error *);

/* The share of the test split whose largest logit is the label's. */
enum status trainer_test(struct trainer *, double *accuracy, struct error *);
