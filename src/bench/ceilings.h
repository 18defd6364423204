/* A CPU's ceilings, measured under the one timing loop with their results verified, and a glance
 * at those of any device. */
#pragma once

#include "backend/cpu/cpu.h"
#include "bench/rate.h"
#include "system/topology.h"

/* The timings must be released, also on failure. */
enum status measure_arithmetic(const struct device *, double seconds, struct rate *,
                               struct error *);

enum traffic { TRAFFIC_READ, TRAFFIC_COPY, TRAFFIC_TRIAD };

size_t traffic_arrays(enum traffic);
/* Fails, for data that came back wrong. */
enum status memory_changed(struct error *);

/* Random data, in one equal part for each thread. */
struct memory_bench {
    struct device *device;
    int threads;
    float *data;
    int64_t part; /* elements */
};

/* Large enough to leave every cache behind, or as large as free memory allows. */
size_t memory_bench_bytes(struct device *, const struct topology *, bool *is_past_caches);

/* Unless `node` is ANY_NODE the memory is bound to it, and otherwise lies near each thread. */
enum status memory_bench_init(struct memory_bench *, struct device *, int threads, size_t bytes,
                              const struct topology *, int node, struct error *);
void memory_bench_release(struct memory_bench *);

/* Over a working set of about `bytes`, for all threads together. Bytes are counted as STREAM
 * counts them: what the loop reads and writes, and not what the caches add. */
enum status measure_traffic(const struct memory_bench *, enum traffic, size_t bytes, double seconds,
                            struct rate *, struct error *);

/* The most FLOP/s that a device was seen to do in its precision. It starts as zeros. */
struct ceiling {
    double flop_rate;       /* NaN if there is an obstacle */
    struct phrase obstacle; /* or empty */
};

/* Short measurements, for a record to set its own figures against. The first only ever raises the
 * ceiling: a disturbance can last for seconds, so call it at several moments. A GPU is measured
 * only the first time, which should be while its memory is still free. */
enum status raise_peak_flop_rate(struct device *, struct ceiling *, struct error *);
/* NaN if too little memory is free to get past the caches. */
enum status peak_bandwidth(struct device *, double *bandwidth, struct error *);
