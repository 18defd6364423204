/* The flags of `train`. */
#pragma once

#include "record/quality.h"
#include "workloads/job/job.h"

enum { OVERLAP_YES, OVERLAP_NO };
extern const char *const overlap_names[];
enum { RATE_AS_GIVEN, RATE_LINEAR };

struct train_config {
    struct job_config job;
    const char *save, *mllog;

    int optimizer, schedule;
    double rate, momentum, weight_decay, dropout, clip, label_smoothing;

    int64_t steps, warmup, epochs;
    double duration, targets[QUALITIES];
    bool profile;

    struct placement_config placement;
    int64_t global_batch, accumulation, rate_warmup;
    const char *bucket_size;
    int overlap, compression, rate_scaling;
};

extern const struct option_def train_options[];
