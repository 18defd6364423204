#pragma once

#include "workloads/serving/trial.h"

/* Finds the highest rate at which 99% of the requests are served within the load's limit, and
 * records the trial at that rate. `unloaded` is how long one request takes alone. */
enum status search_rate(struct target *, struct load, double unloaded, json_t *record,
                        struct progress *, struct error *);
