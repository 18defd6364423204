/* Takes training steps, on an engine that has been started. */
#pragma once

#include "workloads/supply.h"
#include "workloads/train_job.h"

struct trainer {
    struct device *device;
    struct plan *plan;
    struct supply supply;
    int64_t steps; /* taken so far */
    float loss;    /* of the last step, before its update */
};

/* Release the trainer even if this fails. */
enum status trainer_init(struct trainer *, struct train_job *, struct engine *, json_t *record,
                         struct progress *, struct error *);
void trainer_release(struct trainer *);

/* Returns when the device has finished. Only image files make it allocate. */
enum status trainer_step(struct trainer *, struct error *);
