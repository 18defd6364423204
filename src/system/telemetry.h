/* What the machine does while work is timed: CPU use, ours and others', and energy. */
#pragma once

#include "base/text.h"
#include "record/record.h"

#include <hwloc.h>

/* The processor packages' RAPL counters, which wrap around every few minutes. */
struct energy_meter {
    struct energy_counter {
        struct phrase path;
        double last, range;
    } * counters;
    int count;
    double joules;
    const char *obstacle; /* why there is no reading, or NULL */
};

/* `root` is put before /sys: "" outside tests. */
void energy_meter_init(struct energy_meter *, const char *root);
void energy_meter_read(struct energy_meter *);
void energy_meter_release(struct energy_meter *);

/* Seconds since some start. `busy` and `stolen` are summed over the usable CPUs. */
struct cpu_times {
    double wall, own, busy, stolen;
};

struct telemetry {
    hwloc_bitmap_t usable;
    struct cpu_times start;
    struct energy_meter energy;
    double last_poll;
    pid_t child;
    bool has_neighbours; /* other ranks share these cores, and would pass for other work */
};

void telemetry_init(struct telemetry *);
/* At the start: what that process and its descendants use is ours too. */
void telemetry_count_child(struct telemetry *, pid_t);
/* Between steps. It costs nothing unless a second has passed. */
void telemetry_poll(struct telemetry *);
/* Records what happened since telemetry_init, and releases. */
void telemetry_finish(struct telemetry *, int threads, json_t *record);

/* Above this much contention, a run counts as disturbed. */
#define CONTENTION_LIMIT 0.1
bool is_contended(const json_t *record);
/* How the warning of such a record starts. */
#define CONTENTION_WARNING "Other work took "

/* The share of the threads' CPU time that other processes, or the hypervisor, took instead. */
double contention_of(struct cpu_times spent, int usable_cpus, int threads);
