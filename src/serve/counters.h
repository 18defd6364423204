/* What a server has done, for Prometheus, for Triton's clients and for the record. */
#pragma once

#include "workloads/serving/batcher.h"
#include "workloads/serving/http.h"

enum outcome { OUTCOME_SERVED, OUTCOME_INVALID, OUTCOME_REFUSED, OUTCOME_FAILED, OUTCOMES };
enum { LATENCY_BUCKETS = 14 };

struct counters {
    int64_t requests[OUTCOMES], samples, batches;
    double seconds, queue_seconds, service_seconds; /* of the served requests */
    int64_t within[LATENCY_BUCKETS];
};

void counters_add_served(struct counters *, const struct ticket *, double now);

void counters_write_prometheus(const struct counters *, const char *model, int64_t waiting,
                               struct evbuffer *);
json_t *counters_describe(const struct counters *, const char *model);
void counters_record(const struct counters *, json_t *record);
