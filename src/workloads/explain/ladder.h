/* One training, timed in turns with some of its stages left out. */
#pragma once

#include "workloads/train/trainer.h"

/* The first five add one stage after another. Each of the others is the whole but for one. */
enum rung {
    RUNG_ON_DEVICE,
    RUNG_ON_HOST,
    RUNG_DECODED,
    RUNG_READ,
    RUNG_WHOLE,
    RUNG_NO_BUS,
    RUNG_NO_DECODING,
    RUNG_NO_STORAGE,
    RUNG_NO_COMPUTE,
    RUNGS
};

/* Each step's seconds, for the usual work: by the rank in the middle, the slowest, and the device.
 */
enum reading_of_step { BY_USUAL_RANK, BY_SLOWEST_RANK, BY_DEVICE, STEP_READINGS };

struct ladder {
    struct trainer *trainer;
    struct progress *progress;
    double duration;
    bool reads_cold;

    /* Rungs that come to the same work on this job are timed as one, whose stages are a set of
     * bits. */
    struct trial_of_rung {
        unsigned stages;
        double *seconds[STEP_READINGS];
        size_t steps;
    } trials[RUNGS];
    int trial_count, trial_of[RUNGS]; /* -1 for a rung that the job cannot have */
    double *own_seconds;              /* by rank: the sum of its steps without the network */
    struct read_tally cold, warm;
};

/* On all ranks. Fill in the first group of members, and release the ladder even if this fails. */
enum status ladder_climb(struct ladder *, json_t *record, struct error *);
void ladder_release(struct ladder *);

/* NaN for a rung that the job cannot have. */
struct estimate ladder_seconds(const struct ladder *, enum rung, enum reading_of_step);
/* Whether the two were timed as one. */
bool ladder_is_same(const struct ladder *, enum rung, enum rung);
