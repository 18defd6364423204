/* A GPU's ceilings, timed by its events and with their results verified. The timings must be
 * released, also on failure. */
#pragma once

#include "bench/ceilings.h"

/* Multiply-adds in fp32, which leave the tensor cores idle. */
enum status measure_gpu_arithmetic(struct device *, double seconds, struct rate *, struct error *);

/* The side of a product that is large enough to show what the GPU can do, at this rate. */
bool gpu_product_is_large(int64_t side, double flop_rate);
/* The best rate of products that double until they are large. ST_UNSUPPORTED if none can be. */
enum status peak_gpu_product(struct device *, double seconds, double *peak, struct error *);

/* Working sets are multiples of the first. The second is as memory_bench_bytes. */
size_t gpu_smallest_set(const struct device *);
size_t gpu_plateau_bytes(struct device *, bool *is_past_caches);
/* As measure_traffic. */
enum status measure_gpu_traffic(struct device *, enum traffic, size_t bytes, double seconds,
                                struct rate *, struct error *);
