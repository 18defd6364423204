#pragma once

#include "record/record.h"

/* A percentile is given only with five samples beyond it. */
enum { SAMPLES_FOR_P95 = 100, SAMPLES_FOR_P99 = 500 };

/* latency_p50, latency_p95 and latency_p99. Sorts the samples. */
void record_latencies(json_t *record, double *seconds, size_t count);
