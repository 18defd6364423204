/* `infer` with --rate, --p99 or --url: single requests, in place of batch after batch. */
#pragma once

#include "workloads/infer/infer_job.h"

bool infer_sends_requests(const struct infer_config *);

/* As a workload's `run`, or without `progress` as its `describe`. */
enum status infer_requests(const struct infer_config *, json_t *record, struct progress *,
                           struct error *);
