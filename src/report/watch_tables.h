/* A watched job, for both the terminal and the report. */
#pragma once

#include "record/record.h"
#include "report/table.h"
#include "watch/watch.h"

extern const char *const phase_titles[STEP_PHASES];

/* "python train.py" */
struct phrase watched_job_phrase(const json_t *record);
/* "Watched python train.py for 12.0 s: 3.10 steps/s." */
struct phrase watched_phrase(const json_t *record);

struct table watched_use_table(const json_t *record);
struct table watched_steps_table(const json_t *record);
