/* Each case runs in a fresh process, so that a crash, a hang or an out-of-memory kill ends as a
 * record. For several ranks that process is their launcher. */
#pragma once

#include "bench/progress.h"
#include "record/record.h"

#include <sys/types.h>

/* Without --timeout, a worker that says nothing for this long counts as hung. */
extern const double SILENCE_LIMIT;

struct supervision {
    char *const *arguments; /* for this same program, or a launcher's whole command */
    double timeout;         /* seconds; NaN for no limit but that on silence */
    struct progress *progress;
    char *const *launcher_environment; /* NULL for a lone worker */
    double tidying_seconds; /* what a worker that is ended may leave running has this long to end */
    pid_t worker;           /* set by supervise: the worker, or rank 0 if it ran on this host */
    bool launcher_succeeded; /* set by supervise: it exited with 0, whatever its ranks said */
};

/* Returns the worker's own status, or what ended it. No process is left either way. `*record` is
 * what the worker sent, or NULL. */
enum status supervise(struct supervision *, json_t **record, struct error *);

/* ST_CRASHED, for a process that ended with no word of its own. */
enum status explain_death(const char *who, int wait_status, const char *phase, struct error *);
