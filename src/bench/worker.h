/* A worker's side of supervision. It sends one JSON object a line: progress, and at last its
 * record. */
#pragma once

#include "bench/progress.h"
#include "record/record.h"

/* A lone worker writes here. Ranks write to standard output, which their launcher carries home. */
enum { WORKER_CHANNEL = 3 };

struct worker {
    struct progress progress;
    int channel;
    double last_report;
    const char *last_phase;
};

enum status worker_init(struct worker *, struct error *);
void worker_init_as_rank(struct worker *);

/* From rank 0, so that the parent can clear away what it leaves. */
void worker_introduce(const struct worker *);
void worker_finish(const struct worker *, enum status, const struct error *, json_t *record);
/* From a rank that ends without a record. Of several, the parent believes the lowest rank. */
void worker_tell_fault(const struct worker *, int rank, const struct error *);
