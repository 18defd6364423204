#pragma once

#include "workloads/serving/trial.h"

/* Finds the highest rate at which 99% of the requests are served within the load's limit, and
 * records the trial at that rate. */
enum status search_rate(struct target *, struct load, json_t *record, struct progress *,
                        struct error *);
