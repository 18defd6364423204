/* How work that runs in a worker says where it is. */
#pragma once

#include "system/telemetry.h"

struct progress {
    /* `phase` is a literal that reads well after "while". `fraction` is of the whole case, or NaN
     * to leave it as it was. */
    void (*report)(struct progress *, const char *phase, double fraction, const char *note);
};

/* Passes reports on, and polls telemetry at each, since they come between steps. */
struct watched_progress {
    struct progress progress;
    struct progress *next;
    struct telemetry telemetry;
};

/* Starts the telemetry, which the caller must finish. */
struct progress *watched_progress_init(struct watched_progress *, struct progress *next);

/* For work that nobody follows. */
struct progress *silent_progress(void);
