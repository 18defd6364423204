/* The one timing loop. It decides warm-up, stopping and statistics for everything that is timed. */
#pragma once

#include "base/error.h"
#include "base/statistics.h"
#include "record/record.h"

#include <stdint.h>

struct timing_policy {
    int64_t steps;         /* stop after this many, warm-up included; 0 for no such limit */
    int64_t warmup;        /* negative: two if the steps are counted, else until times are steady */
    double duration;       /* stop once this many seconds are spent; may be infinite */
    bool stops_when_tight; /* stop as soon as the interval is narrow enough */
    size_t steps_wanted;   /* but not before this many are timed */
    size_t compiling_steps; /* the first so many do not count towards the duration */
};

struct timed_work {
    void *context;
    /* Timed. Returns once the device has finished the step. */
    enum status (*step)(void *context, struct error *);
    /* Optional and untimed, after each step. `fraction` of the run is over, and `*stop` says
     * whether that step was the last; the callee may set it. */
    enum status (*after_step)(void *context, double fraction, bool *stop, struct error *);
    /* clock_seconds, outside tests. */
    double (*clock)(void);
    /* Optional, for steps that differ: after each, its work over that of the usual step. */
    const double *size;
    /* Optional, for steps that a device times by its events: after each, how long it took. */
    const double *own_seconds;
};

enum steadiness { STEADINESS_UNKNOWN, STEADY, DRIFTING };

/* On the work's clock. */
struct span {
    double start, end;
};

struct timing {
    double *seconds, *sizes; /* every step's; the first `warmup` do not count */
    struct span *spans;      /* likewise */
    size_t steps, warmup;
    enum steadiness steadiness;
    struct estimate step; /* of the usual size, by the timed ones */
    double mean_seconds;  /* of the timed steps as they were */
    double clock_cost;    /* what reading the clock adds to each step's time */
};

/* `timing` holds the steps so far even on failure, and must be released. */
enum status timing_run(struct timing *, const struct timing_policy *, const struct timed_work *,
                       struct error *);
void timing_release(struct timing *);

/* The metric `amount` per second, with its interval. */
void timing_record_rate(const struct timing *, json_t *record, const char *name, double amount,
                        const char *unit);
/* The same, of `factor` times an amount that differs from step to step, warm-up included. */
void timing_record_varying_rate(const struct timing *, json_t *record, const char *name,
                                const double *amounts, double factor, const char *unit);
/* The raw samples, and warnings about what they cannot show. */
void timing_record_samples(const struct timing *, json_t *record);
