/* Where a step's time and memory go. docs/profile.md describes the result. */
#pragma once

#include "record/record.h"
#include "workloads/train/trainer.h"

/* Takes further steps with an event around every kernel, so call it when nothing else needs the
 * weights. Sets the record's "profile", and its "trace" for the parent to save beside it. */
enum status profile_training(struct trainer *, double flop_ceiling, json_t *record, struct error *);

/* Adds each layer's share of every role of memory to an object of layers by name. */
void profile_memory(const struct plan *, json_t *layers);
