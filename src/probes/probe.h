/* The `probe` workload: the ceiling of one part of the machine. */
#pragma once

#include "workloads/devices.h"
#include "workloads/workload.h"

struct probe_config {
    int probe;
    struct device_config device;
    double duration, soak;
};

extern const struct option_def probe_options[];
extern const struct workload probe_workload;

struct probe {
    struct device *device;
    double seconds; /* for all of its measurements together */
    json_t *record;
    struct progress *progress;
};

enum status probe_compute(const struct probe *, struct error *);
/* Holds a matrix product for `seconds`, comparing every result with the first. */
enum status probe_soak(const struct probe *, double seconds, struct error *);
enum status probe_memory(const struct probe *, struct error *);
