#pragma once

#include "record/record.h"

/* A percentile is given only with five samples beyond it. */
enum { SAMPLES_FOR_P95 = 100, SAMPLES_FOR_P99 = 500 };

/* By nearest rank. */
double quantile_of(const double *sorted, size_t count, double share);

/* latency_p50, latency_p95 and latency_p99, of samples in the order of time. `what` they are is
 * said where they are too few. */
void record_latencies(json_t *record, const double *seconds, size_t count, const char *what);
/* The series quantile_share and quantile_seconds. */
void record_distribution(json_t *record, const double *seconds, size_t count);
