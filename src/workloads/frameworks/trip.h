/* One case's dealings with its adapter, on one rank. */
#pragma once

#include "bench/ceilings.h"
#include "workloads/frameworks/adapter.h"
#include "workloads/frameworks/handover.h"

struct trip {
    const struct job *job;
    const struct timing_policy *policy;
    const char *network;
    json_t *record;
    struct progress *progress;

    struct team *others; /* NULL for one rank */
    struct adapter adapter;
    char *folder;
    struct batch_work work;
    struct ceiling ceiling;
    struct phrase transport;
};

/* As adapter_ask, on all ranks. It agrees on the rank that failed first, since the others then fail
 * for want of it. */
enum status trip_ask(struct trip *, json_t *request, const char *phase, double patience,
                     struct error *);

/* Only ever raises it. A GPU is measured once, before the framework takes its memory. */
enum status trip_measure_ceiling(struct trip *, struct error *);

/* Runs the timing loop, and records what it found. */
enum status trip_time(struct trip *, struct error *);
