/* A rate of FLOPs or bytes, measured under the one timing loop. */
#pragma once

#include "backend/backend.h"
#include "bench/timing.h"

/* A timing, and the FLOPs or bytes of each of its steps. */
struct rate {
    struct timing timing;
    double amount;
};

double rate_mean(const struct rate *);
/* For a measurement so short that one stall would sink its mean. */
double rate_median(const struct rate *);
/* Of the fastest step: a disturbance can only lower a ceiling. */
double rate_peak(const struct rate *);

/* Work that is timed by its device's own events, and repeated within a step until the cost of
 * starting it is lost. */
struct burst {
    struct device *device;
    void *context;
    /* Optional and untimed, whenever the number of repeats changes. */
    void (*prepare)(void *context, int64_t repeats);
    /* On the compute stream. */
    void (*enqueue)(void *context, int64_t repeats);
    /* Optional, as in timed_work. */
    enum status (*after_step)(void *context, double fraction, bool *stop, struct error *);
    double amount; /* of one repeat */
};

/* The timing must be released, also on failure. */
enum status measure_bursts(const struct burst *, double seconds, struct rate *, struct error *);
