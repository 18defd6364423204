#include "bench/progress.h"

static void poll_and_pass_on(struct progress *progress, const char *phase, double fraction,
                             const char *note)
{
    struct watched_progress *watched = (struct watched_progress *)progress;
    telemetry_poll(&watched->telemetry);
    watched->next->report(watched->next, phase, fraction, note);
}

struct progress *watched_progress_init(struct watched_progress *watched, struct progress *next)
{
    *watched = (struct watched_progress){{poll_and_pass_on}, next};
    telemetry_init(&watched->telemetry);
    return &watched->progress;
}

static void ignore(struct progress *progress, const char *phase, double fraction, const char *note)
{
    (void)progress, (void)phase, (void)fraction, (void)note;
}

struct progress *silent_progress(void)
{
    static struct progress silent = {ignore};
    return &silent;
}
