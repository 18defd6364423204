/*
 * Each case runs in a fresh process, so that a crash, a hang or an out-of-memory kill ends as a
 * record. The worker sends one JSON object a line over a pipe: progress, and at last its record.
 */
#pragma once

#include "bench/progress.h"
#include "record/record.h"

#include <sys/types.h>

/* In the parent. After this, SIGINT, SIGTERM and SIGHUP only set a flag, and stop the worker. */
void interruption_watch(void);
bool interruption_requested(void);

struct supervision {
    char *const *arguments; /* for this same program */
    double timeout;         /* seconds; NaN for no limit but that on silence */
    struct progress *progress;
    pid_t worker; /* set by supervise */
};

/* Returns the worker's own status, or what ended it. No process is left either way. `*record` is
 * what the worker sent, or NULL. */
enum status supervise(struct supervision *, json_t **record, struct error *);

/* In the worker. */
struct worker {
    struct progress progress;
    double last_report;
    const char *last_phase;
};

enum status worker_init(struct worker *, struct error *);
void worker_finish(enum status, const struct error *, json_t *record);
