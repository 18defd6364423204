/* From a running job to its record. docs/watch.md defines the figures and the verdict. */
#pragma once

#include "record/record.h"
#include "watch/escort.h"

enum { STEP_PHASES = 7 };
/* As the record and adapters/watch/hooks.py name them. */
extern const char *const step_phases[STEP_PHASES];

/* Until the job ends, or for `duration` seconds. `folder` is the hooks', and may be NULL. */
void watch_job(struct watched *, const char *folder, double duration, json_t *record);

/* What the hooks have saved so far: a row for each rank, in their order. */
json_t *read_rank_steps(const char *folder);
void record_steps(json_t *record, json_t *ranks);

/* From the record's own figures: its "verdict", "finding" and "advice". */
void judge_job(json_t *record);
