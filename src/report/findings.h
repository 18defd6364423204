/* What records show, in plain sentences. Each call appends to an array. */
#pragma once

#include "analysis/groups.h"

void add_sentence(json_t *sentences, const char *format, ...) PRINTF_LIKE(2);

/* The ceilings, and each model at its fastest. */
void find_speeds(json_t *sentences, const struct run_groups *, bool names_machines);
/* Accuracy, what limits the profiled models, and the checks. */
void find_causes(json_t *sentences, const json_t *records, const struct run_groups *,
                 bool names_machines);
/* Cases without a result, and the records' warnings, each said once. */
void find_troubles(json_t *sentences, const json_t *records);
