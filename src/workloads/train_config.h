/* The flags of `train`. */
#pragma once

#include "workloads/job.h"

struct train_config {
    struct job_config job;
    const char *save;

    int optimizer, schedule;
    double rate, momentum, weight_decay, dropout;

    int64_t steps, warmup, epochs;
    double duration, target_accuracy;
    bool profile;
};

extern const struct option_def train_options[];
