/* Takes training steps, on an engine that has been started. */
#pragma once

#include "workloads/feed/supply.h"
#include "workloads/ranks/scaling.h"
#include "workloads/train/train_job.h"

struct trainer {
    struct device *device;
    struct engine *engine;
    struct team *team;
    struct supply supply;
    struct exchange exchange; /* zeroed if a step is one batch of one rank */
    struct exchange closing;  /* zeroed unless a generator is trained */
    int64_t steps;            /* taken so far */
    float loss;               /* of the last step, before its update, over all ranks */
    float loss_parts[MAX_LOSS_PARTS], closing_loss;
    struct step_times times;
};

/* Gives all ranks rank 0's weights. Release the trainer even if this fails. */
enum status trainer_init(struct trainer *, struct train_job *, struct engine *, json_t *record,
                         struct progress *, struct error *);
void trainer_release(struct trainer *);

/* Returns when the device of every rank has finished. Only image files make it allocate. */
enum status trainer_step(struct trainer *, struct error *);

/* In fp16: where the scale ended, and how many steps it made the optimiser skip. */
enum status trainer_record_loss_scale(const struct trainer *, json_t *record, struct error *);

/* Gives all ranks rank 0's batch-norm statistics, which are the ones that are saved. */
void trainer_share_statistics(const struct trainer *);
/* Fails unless every rank has the same bits in all of its trained weights. */
enum status trainer_prove_equal(const struct trainer *, json_t *record, struct error *);

/* Rank 0 takes a few steps alone, with the cores that it has, while the others rest. That changes
 * its weights, so it comes last. */
enum status trainer_measure_efficiency(struct trainer *, const struct timing *together,
                                       json_t *record, struct progress *, struct error *);
