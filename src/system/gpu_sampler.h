/* Reads a GPU's gauges a few times a second, on a thread of its own so that no step waits. */
#pragma once

#include "system/nvml.h"

#include <pthread.h>

struct gpu_sample {
    double at; /* on clock_seconds */
    double values[CHANGING_GAUGES];
};

struct gpu_sampler {
    struct monitor *monitor;
    struct gpu_sample *samples; /* to be read, and freed, once it has stopped */
    size_t count;

    pthread_t thread;
    pthread_mutex_t lock;
    pthread_cond_t wake;
    bool must_stop;
};

/* The monitor is the sampler's own until it stops. Each of these takes a sample itself. */
enum status gpu_sampler_start(struct gpu_sampler *, struct monitor *, struct error *);
void gpu_sampler_stop(struct gpu_sampler *);
