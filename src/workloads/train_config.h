/* The flags of `train`. What the user left out is unset, and follows from the model and data. */
#pragma once

#include "workloads/devices.h"

struct train_config {
    const char *model;
    struct device_config device;
    int64_t batch, image_size, classes, sequence, ranks, seed;
    int size, framework;
    const char *python;

    const char *data, *data_folder, *weights, *save;

    int optimizer, schedule;
    double rate, momentum, weight_decay, dropout;

    int64_t steps, warmup, epochs;
    double duration, target_accuracy, tune_seconds;
    bool profile;
};

extern const struct option_def train_options[];
extern const char *const framework_names[];
