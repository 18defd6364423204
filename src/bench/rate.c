#include "bench/rate.h"

#include "base/clock.h"
#include "base/memory.h"
#include "base/statistics.h"

/* A launch takes a GPU some microseconds, and its events count in halves of one. */
static const double SHORTEST_BURST = 2e-3;
enum { MOST_REPEATS = 1 << 14 };
enum { EVENT_START, EVENT_END };

double rate_mean(const struct rate *rate)
{
    return rate->amount / rate->timing.step.mean;
}

double rate_median(const struct rate *rate)
{
    if (rate->timing.steps <= rate->timing.warmup)
        return NAN;
    const size_t count = rate->timing.steps - rate->timing.warmup;
    double *seconds = xcalloc(count, sizeof *seconds);
    memcpy(seconds, rate->timing.seconds + rate->timing.warmup, count * sizeof *seconds);
    const double median = median_of(seconds, count);
    free(seconds);
    return rate->amount / median;
}

double rate_peak(const struct rate *rate)
{
    double fastest = INFINITY;
    for (size_t i = rate->timing.warmup; i < rate->timing.steps; i++)
        fastest = fmin(fastest, rate->timing.seconds[i]);
    return rate->amount / fastest;
}

struct bursts {
    const struct burst *burst;
    int64_t repeats;
    double seconds; /* of the last */
};

static enum status run_burst(void *context, struct error *error)
{
    struct bursts *bursts = context;
    struct device *device = bursts->burst->device;
    device->backend->record(device, STREAM_COMPUTE, EVENT_START);
    bursts->burst->enqueue(bursts->burst->context, bursts->repeats);
    device->backend->record(device, STREAM_COMPUTE, EVENT_END);
    TRY(device->backend->sync(device, error));
    bursts->seconds = device->backend->seconds(device, EVENT_START, EVENT_END);
    return isnan(bursts->seconds) ? device->backend->sync(device, error) : ST_OK;
}

static enum status pass_on(void *context, double fraction, bool *stop, struct error *error)
{
    const struct burst *burst = ((struct bursts *)context)->burst;
    return burst->after_step ? burst->after_step(burst->context, fraction, stop, error) : ST_OK;
}

/* A length counts only once it is seen twice, since a first run may also compile and load. */
static enum status find_repeats(struct bursts *bursts, struct error *error)
{
    const struct burst *burst = bursts->burst;
    for (bursts->repeats = 1;; bursts->repeats *= 2) {
        if (burst->prepare)
            burst->prepare(burst->context, bursts->repeats);
        TRY(run_burst(bursts, error));
        if (bursts->seconds >= SHORTEST_BURST)
            TRY(run_burst(bursts, error));
        if (bursts->seconds >= SHORTEST_BURST || bursts->repeats == MOST_REPEATS)
            return ST_OK;
    }
}

enum status measure_bursts(const struct burst *burst, double seconds, struct rate *rate,
                           struct error *error)
{
    struct bursts bursts = {burst, .repeats = 1};
    const struct timing_policy policy = {.warmup = 1, .duration = seconds};
    const struct timed_work work = {&bursts, run_burst, pass_on, clock_seconds,
                                    .own_seconds = &bursts.seconds};
    /* The host starts its own work at no cost. */
    if (!burst->device->backend->uses_host_memory)
        TRY(find_repeats(&bursts, error));
    rate->amount = burst->amount * (double)bursts.repeats;
    return timing_run(&rate->timing, &policy, &work, error);
}
