#include "bench/stream.h"

#include "base/clock.h"
#include "base/memory.h"

#include <math.h>

enum { STEPS_WANTED = 24 };

struct stream_run {
    const struct stream_work *work;
    int64_t pieces; /* in a step */
    struct progress *progress;
    const char *phase;
};

static enum status take_pieces(void *context, struct error *error)
{
    const struct stream_run *run = context;
    for (int64_t i = 0; i < run->pieces; i++)
        TRY(run->work->next(run->work->context, error));
    return ST_OK;
}

static enum status report_step(void *context, double fraction, bool *stop, struct error *error)
{
    const struct stream_run *run = context;
    (void)fraction;
    (void)stop;
    (void)error;
    run->progress->report(run->progress, run->phase, NAN, "");
    return ST_OK;
}

enum status measure_stream(const struct stream_work *work, double seconds,
                           struct progress *progress, const char *phase, struct rate *rate,
                           struct error *error)
{
    struct stream_run run = {work, 0, progress, phase};
    const double start = clock_seconds();
    *rate = (struct rate){0};
    progress->report(progress, phase, NAN, "");
    /* A step is no shorter than the backlog, or pieces made in the warm-up could count as timed. */
    for (; run.pieces < work->ahead || clock_seconds() - start < seconds / STEPS_WANTED;
         run.pieces++)
        TRY(work->next(work->context, error));
    rate->amount = work->amount * (double)run.pieces;
    const struct timing_policy policy = {.warmup = 1,
                                         .duration = fmax(start + seconds - clock_seconds(), 1e-9)};
    return timing_run(&rate->timing, &policy,
                      &(struct timed_work){&run, take_pieces, report_step, clock_seconds}, error);
}
