/* The `probe` workload: the ceiling of one part of the machine. */
#pragma once

#include "bench/gpu_watch.h"
#include "workloads/devices.h"
#include "workloads/feed/feed.h"
#include "workloads/workload.h"

struct probe_config {
    int probe;
    struct device_config device;
    double duration, soak;
    const char *path;
    int64_t file_bytes, block_bytes, workers;
    struct placement_config placement;
    int64_t largest_message;
    bool tests_pairs;
};

extern const struct option_def probe_options[];
extern const struct workload probe_workload;

struct probe {
    struct device *device;
    double seconds; /* for all of its measurements together */
    json_t *record;
    struct progress *progress;
    struct gpu_watch *gpu; /* covers the main figure, or the soak */
};

enum status probe_compute(const struct probe *, struct error *);
/* Holds a matrix product for `seconds`, comparing its results with the first. */
enum status probe_soak(const struct probe *, double seconds, struct error *);
enum status probe_memory(const struct probe *, struct error *);

/* Opens its own devices. The check also fills in the record's config. */
enum status bus_check(const struct probe_config *, json_t *record, struct error *);
enum status probe_bus(const struct probe *, const struct probe_config *, struct error *);

/* Direct reads must be aligned to the device's sectors, which are no larger than this. */
enum { STORAGE_PAGE = 4096 };
enum status storage_check(const struct probe_config *, struct error *);
/* Needs no device. */
enum status probe_storage(const struct probe *, const struct probe_config *, struct error *);

/* These run on every rank: between their devices if the team is linked, and else between hosts. */
enum status probe_network(const struct probe *, const struct probe_config *, struct team *,
                          struct error *);
struct mailbox;
enum status probe_pairs(const struct probe *, const struct mailbox *, size_t bytes, struct error *);
