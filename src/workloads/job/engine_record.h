/* What a record says about an engine: its memory, and the kernels that it chose and rejected. */
#pragma once

#include "workloads/job/job.h"

void record_memory(json_t *record, const struct engine *);

/* Warns of wrong candidates, and if plain kernels take much of a step. */
void record_kernels(json_t *record, const struct job *, const struct engine *);
