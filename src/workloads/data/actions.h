/* The actions of `data`, on a job that has been opened and checked. */
#pragma once

#include "workloads/feed/feed.h"

enum data_action { DATA_SCAN, DATA_SPEED, DATA_DUMP, DATA_PACK, DATA_GENERATE };

struct data_config {
    int action, split;
    struct feed_config feed;
    const char *to;
    int64_t limit, image_size, batch, samples, shard_bytes, seed;
    double duration, step_time;
    bool shuffles;
};

struct data_job {
    const struct data_config *config;
    struct feed feed;
    enum split split; /* SPLITS for all */
    int cpus;
    json_t *record;
    struct progress *progress;
};

enum status data_scan(struct data_job *, struct error *);
enum status data_dump(struct data_job *, struct error *);
enum status data_speed(struct data_job *, struct error *);

/* Attributes count as classes, and data with no labels has one. */
void record_classes(const struct dataset *, json_t *record);
