/* What a record says about an engine: its memory, and the kernels that it chose and rejected. */
#pragma once

#include "engine/engine.h"
#include "record/record.h"

void record_memory(json_t *record, const struct engine *);

/* Warns of wrong candidates, and if plain kernels take much of `timed`. */
void record_kernels(json_t *record, const struct plan *timed);
