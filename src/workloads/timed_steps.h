/* The native engine's steps under the timing loop, with all that is watched meanwhile: the host,
 * the GPU and the other ranks. Training and inference both take them. */
#pragma once

#include "workloads/feed/supply.h"
#include "workloads/ranks/scaling.h"

struct timed_steps {
    struct job *job;
    struct progress *progress; /* between steps, it also polls the host */

    struct timing timing;
    struct scaling scaling;
};

/* On all ranks. Fill in the first group of members, and of `work` its context and its two calls. */
enum status timed_steps_run(struct timed_steps *, const struct supply *,
                            const struct timing_policy *, struct timed_work work, json_t *record,
                            struct error *);
/* From `after_step`. */
void timed_steps_note(struct timed_steps *, struct supply *, struct step_times);
/* Last, whether or not any were run. Completes the record with what all ranks saw, and releases. */
void timed_steps_finish(struct timed_steps *, enum status, json_t *record);
