#include "bench/timing.h"

#include "base/memory.h"

#include <math.h>
#include <stdlib.h>

/* docs/method.md explains these. */
static const double STEADY_TOLERANCE = 0.05;
static const double STEADY_WINDOW_SECONDS = 0.1;
static const double WARMUP_SHARE = 0.25;
static const double TIGHT_MARGIN = 0.02;
static const double MIN_TIMED_SECONDS = 2;
enum { COUNTED_WARMUP = 2, MIN_TIMED_STEPS = 2, MIN_TIGHT_STEPS = 6 };

/* The mean of the shortest run of steps before `*end` that fills a window, or NaN. */
static double previous_window(const struct timing *timing, size_t *end)
{
    double sum = 0, work = 0;
    while (*end > 0 && sum < STEADY_WINDOW_SECONDS) {
        sum += timing->seconds[--*end];
        work += timing->sizes[*end];
    }
    return sum < STEADY_WINDOW_SECONDS ? NAN : sum / work;
}

static bool last_windows_agree(const struct timing *timing)
{
    size_t end = timing->steps;
    const double latest = previous_window(timing, &end);
    const double earlier = previous_window(timing, &end);
    return fabs(latest - earlier) <= STEADY_TOLERANCE * latest;
}

/* Whether the means of a few blocks of steps lie on a slope that their scatter cannot explain. */
static bool has_trend(const double *seconds, size_t count)
{
    enum { BLOCKS = 8 };
    const size_t blocks = MIN(count, BLOCKS);
    const double mean = mean_of(seconds, count);
    double xx = 0, xy = 0, yy = 0;
    for (size_t i = 0; i < blocks; i++) {
        const size_t first = count * i / blocks, end = count * (i + 1) / blocks;
        const double x = (double)i - (double)(blocks - 1) / 2;
        const double y = mean_of(seconds + first, end - first) - mean;
        xx += x * x;
        xy += x * y;
        yy += y * y;
    }
    const double explained = xy * xy / xx, degrees = (double)(blocks - 2);
    return explained > pow(student_t95(degrees), 2) * (yy - explained) / degrees;
}

static enum steadiness judge_steadiness(const double *seconds, size_t count)
{
    if (count < 4)
        return STEADINESS_UNKNOWN;
    const double first = mean_of(seconds, count / 2);
    const double second = mean_of(seconds + count / 2, count - count / 2);
    if (fabs(first - second) <= STEADY_TOLERANCE * second)
        return STEADY;
    return has_trend(seconds, count) ? DRIFTING : STEADINESS_UNKNOWN;
}

/* The times from step `first` on, for one unit of `amounts` each. Their mean is the whole time over
 * the whole amount, and their scatter is what the amounts do not explain. To be freed. */
static double *even_out(const struct timing *timing, size_t first, const double *amounts)
{
    const size_t count = timing->steps - first;
    const double amount = mean_of(amounts + first, count),
                 each = mean_of(timing->seconds + first, count) / amount;
    double *evened = xcalloc(count, sizeof *evened);
    for (size_t i = first; i < timing->steps; i++)
        evened[i - first] = timing->seconds[i] / amount + each * (1 - amounts[i] / amount);
    return evened;
}

static struct estimate estimate_unit(const struct timing *timing, size_t first,
                                     const double *amounts)
{
    double *evened = even_out(timing, first, amounts);
    const struct estimate estimate = estimate_series(evened, timing->steps - first);
    free(evened);
    return estimate;
}

static double measure_clock_cost(double (*clock)(void))
{
    enum { READS = 1000 };
    const double start = clock();
    for (int i = 1; i < READS; i++)
        clock();
    return (clock() - start) / READS;
}

struct loop {
    const struct timing_policy *policy;
    int64_t warmup; /* negative while it is still open */
    double elapsed, timed_seconds, next_look;
};

static bool is_over(struct loop *loop, const struct timing *timing)
{
    const struct timing_policy *policy = loop->policy;
    if (policy->steps && (int64_t)timing->steps >= policy->steps)
        return true;
    if (loop->warmup < 0 || (int64_t)timing->steps < loop->warmup + MIN_TIMED_STEPS)
        return false;
    if (loop->elapsed >= policy->duration)
        return true;

    /* Only as the time doubles: looking after every step would stop on a lucky streak. */
    const size_t timed = timing->steps - (size_t)loop->warmup;
    if (!policy->stops_when_tight || timed < MAX(policy->steps_wanted, MIN_TIGHT_STEPS) ||
        loop->timed_seconds < loop->next_look)
        return false;
    loop->next_look = 2 * loop->timed_seconds;
    const struct estimate step = estimate_unit(timing, (size_t)loop->warmup, timing->sizes);
    return step.margin <= TIGHT_MARGIN * step.mean;
}

static void count_step(struct loop *loop, struct timing *timing, double seconds, double size)
{
    timing->sizes = array_grow(timing->sizes, timing->steps, sizeof size);
    timing->sizes[timing->steps] = size;
    APPEND(timing->seconds, timing->steps, seconds);
    if (loop->warmup >= 0 && (int64_t)timing->steps > loop->warmup)
        loop->timed_seconds += seconds;
    if (loop->warmup < 0 && timing->steps >= loop->policy->compiling_steps &&
        (last_windows_agree(timing) || loop->elapsed >= WARMUP_SHARE * loop->policy->duration))
        loop->warmup = (int64_t)timing->steps;
}

static void summarize(const struct loop *loop, struct timing *timing)
{
    /* Work that stopped by itself during warm-up still has its last step timed. */
    const size_t last = timing->steps - 1;
    timing->warmup = loop->warmup < 0 ? last : MIN((size_t)loop->warmup, last);
    const size_t count = timing->steps - timing->warmup;
    double *evened = even_out(timing, timing->warmup, timing->sizes);
    timing->mean_seconds = mean_of(timing->seconds + timing->warmup, count);
    timing->step = estimate_series(evened, count);
    timing->steadiness = judge_steadiness(evened, count);
    free(evened);
}

enum status timing_run(struct timing *timing, const struct timing_policy *policy,
                       const struct timed_work *work, struct error *error)
{
    *timing = (struct timing){.clock_cost = measure_clock_cost(work->clock)};
    struct loop loop = {.policy = policy, .warmup = policy->warmup, .next_look = MIN_TIMED_SECONDS};
    if (loop.warmup < 0 && !policy->stops_when_tight)
        loop.warmup = policy->steps ? MIN(COUNTED_WARMUP, policy->steps - 1) : COUNTED_WARMUP;

    double start = work->clock();
    for (bool stop = false; !stop;) {
        const double before = work->clock();
        TRY(work->step(work->context, error));
        const double after = work->clock();
        start = timing->steps < policy->compiling_steps ? after : start;
        loop.elapsed = after - start;
        timing->spans = array_grow(timing->spans, timing->steps, sizeof *timing->spans);
        timing->spans[timing->steps] = (struct span){before, after};
        count_step(&loop, timing, work->own_seconds ? *work->own_seconds : after - before,
                   work->size ? *work->size : 1);
        if (loop.elapsed >= policy->duration && (int64_t)timing->steps < policy->warmup)
            return FAIL(error, ST_TIMEOUT, "--duration was spent after %zu of the --warmup steps",
                        timing->steps);
        stop = is_over(&loop, timing);
        const double counted = policy->steps ? (double)timing->steps / (double)policy->steps : 0;
        const double fraction = fmin(fmax(counted, loop.elapsed / policy->duration), 1);
        if (work->after_step)
            TRY(work->after_step(work->context, fraction, &stop, error));
    }
    summarize(&loop, timing);
    return ST_OK;
}

void timing_release(struct timing *timing)
{
    free(timing->seconds);
    free(timing->sizes);
    free(timing->spans);
    *timing = (struct timing){0};
}

void timing_record_rate(const struct timing *timing, json_t *record, const char *name,
                        double amount, const char *unit)
{
    /* On the log scale, where a time and its rate have the same interval and both stay positive. */
    const double rate = amount / timing->step.mean;
    const double factor = exp(timing->step.margin / timing->step.mean);
    record_interval(record, name, rate, rate / factor, rate * factor, unit);
}

void timing_record_varying_rate(const struct timing *timing, json_t *record, const char *name,
                                const double *amounts, double factor, const char *unit)
{
    const struct timing each = {.step = estimate_unit(timing, timing->warmup, amounts)};
    timing_record_rate(&each, record, name, factor, unit);
}

void timing_record_samples(const struct timing *timing, json_t *record)
{
    const size_t timed = timing->steps - timing->warmup;
    record_series(record, "warmup_seconds", timing->seconds, timing->warmup);
    record_series(record, "step_seconds", timing->seconds + timing->warmup, timed);
    record_count(record, "timed_steps", (double)timed, "1");
    record_metric(record, "timer_overhead", timing->clock_cost, "s");
    record_set(record, "steady",
               timing->steadiness == STEADINESS_UNKNOWN
                   ? json_null()
                   : json_boolean(timing->steadiness == STEADY));
    if (timed < 2)
        record_warn(record, "Only one step was timed, so the figures have no interval.");
    if (timing->steadiness == DRIFTING)
        record_warn(record,
                    "Step times never settled: the two halves of the run differ by over "
                    "%.0f%%. Other work or a changing clock rate can cause that.",
                    100 * STEADY_TOLERANCE);
}
