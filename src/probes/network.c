/* Latency, one-way bandwidth, and the collectives that training uses, by size. */
#include "base/clock.h"
#include "bench/timing.h"
#include "probes/messages.h"
#include "probes/probe.h"
#include "workloads/latency.h"
#include "workloads/ranks/team_record.h"

enum { SMALLEST = 1 << 10, GROWTH = 4, USUAL_LARGEST = 64 << 20, LEAST_LARGEST = 4 << 20 };
/* Small messages are timed in runs, so that the collective which ends a step hardly counts. */
enum { RUN_BYTES = 4 << 20, MOST_IN_RUN = 128, PINGS_IN_STEP = 100 };
/* Shares of the probe's time. */
static const double LATENCY_SHARE = 0.05, CURVE_SHARE = 0.35, PLATEAU_SHARE = 0.6;

static const struct pattern {
    enum collective kind;
    const char *prefix, *phase;
    int passes; /* over (n - 1) / n of the data, as nccl-tests counts them; 0 for all of it once */
} PATTERNS[] = {
    {TRANSFER, NULL, "timing one-way transfers"},
    {ALL_REDUCE, "", "timing all-reduce", 2},
    {ALL_GATHER, "all_gather_", "timing all-gather", 1},
    {REDUCE_SCATTER, "reduce_scatter_", "timing reduce-scatter", 1},
    {BROADCAST, "broadcast_", "timing broadcast"},
};

enum { PATTERN_COUNT = COUNT_OF(PATTERNS) };

struct sweep {
    const struct probe *probe;
    struct team *team;
    int partner; /* of rank 0 */
    struct mailbox box;
    struct messages messages;
    double *pings;
    size_t ping_count;
    struct gpu_watch *gpu; /* covers the largest all-reduce */
};

/* Links between GPUs level off later. */
static size_t usual_largest(const struct team *team)
{
    return (size_t)USUAL_LARGEST * (team->device ? GROWTH : 1);
}

/* NCCL's blocks are all equal, and slow unless they are whole vectors. */
static size_t fit_blocks(const struct team *team, enum collective kind, size_t bytes)
{
    const size_t unit = 16 * (size_t)team->size;
    if (!team->device || (kind != ALL_GATHER && kind != REDUCE_SCATTER))
        return bytes;
    return MAX(bytes / unit, 1) * unit;
}

/* A step ends when its slowest rank ends. */
static enum status send_messages(void *context, struct error *error)
{
    const struct sweep *sweep = context;
    messages_run(&sweep->messages);
    return team_agree(sweep->team, ST_OK, error);
}

static enum status check_messages(void *context, double fraction, bool *stop, struct error *error)
{
    struct sweep *sweep = context;
    (void)fraction;
    const enum status status = messages_verify(&sweep->messages, error);
    messages_fill(&sweep->messages);
    return team_follow(sweep->team, status, stop, error);
}

static enum status time_messages(struct sweep *sweep, enum collective kind, size_t bytes,
                                 struct timing_policy policy, struct timing *timing,
                                 struct error *error)
{
    bytes = fit_blocks(sweep->team, kind, bytes);
    sweep->messages = (struct messages){&sweep->box,
                                        {kind, NULL, bytes, 0, sweep->partner},
                                        (int)MIN(MAX(RUN_BYTES / bytes, 1), MOST_IN_RUN),
                                        sweep->messages.salt};
    messages_pace(&sweep->messages);
    messages_fill(&sweep->messages);
    *timing = (struct timing){0};
    TRY(team_agree(sweep->team, ST_OK, error));
    return timing_run(timing, &policy,
                      &(struct timed_work){sweep, send_messages, check_messages, clock_seconds},
                      error);
}

static void record_rate(const struct sweep *sweep, const struct timing *timing, const char *name,
                        double bytes, bool is_plateau)
{
    record_append(sweep->probe->record, name, bytes / timing->step.mean);
    if (is_plateau)
        timing_record_rate(timing, sweep->probe->record, name, bytes, "B/s");
}

static enum status measure(struct sweep *sweep, const struct pattern *pattern, size_t bytes,
                           double seconds, bool is_plateau, struct error *error)
{
    struct timing timing;
    const enum status status =
        time_messages(sweep, pattern->kind, bytes,
                      (struct timing_policy){.warmup = 1, .duration = seconds}, &timing, error);
    const struct messages *messages = &sweep->messages;
    const double ranks = sweep->team->size,
                 moved = (double)messages->shape.bytes * messages->count * messages->repeats;
    if (status == ST_OK && pattern->prefix) {
        record_rate(sweep, &timing, format_phrase("%salgbw", pattern->prefix).text, moved,
                    is_plateau);
        record_rate(sweep, &timing, format_phrase("%sbusbw", pattern->prefix).text,
                    pattern->passes ? moved * pattern->passes * (ranks - 1) / ranks : moved,
                    is_plateau);
    } else if (status == ST_OK) {
        record_rate(sweep, &timing, "bandwidth", moved, is_plateau);
        if (is_plateau)
            timing_record_samples(&timing, sweep->probe->record);
    }
    if (status == ST_OK && is_plateau && pattern->kind == ALL_REDUCE)
        gpu_watch_cover(sweep->gpu, &timing, NAN);
    timing_release(&timing);
    return status;
}

/* On a slow link, the largest messages would take all of the time and show nothing new. */
static enum status find_largest(struct sweep *sweep, size_t *largest, struct error *error)
{
    const double affordable = PLATEAU_SHARE * sweep->probe->seconds / PATTERN_COUNT / 2;
    for (*largest = LEAST_LARGEST; *largest < usual_largest(sweep->team); *largest *= GROWTH) {
        struct timing timing;
        const enum status status = time_messages(
            sweep, ALL_REDUCE, *largest,
            (struct timing_policy){.steps = 2, .warmup = 1, .duration = INFINITY}, &timing, error);
        bool is_enough = GROWTH * timing.step.mean / sweep->messages.repeats > affordable;
        timing_release(&timing);
        TRY(team_follow(sweep->team, status, &is_enough, error));
        if (is_enough)
            break;
    }
    return ST_OK;
}

static enum status measure_sizes(struct sweep *sweep, size_t largest, struct error *error)
{
    const struct probe *probe = sweep->probe;
    const double smaller = ceil(log((double)largest / SMALLEST) / log(GROWTH));
    double done = LATENCY_SHARE;
    for (size_t bytes = SMALLEST; bytes < GROWTH * largest; bytes *= GROWTH) {
        const bool is_plateau = bytes >= largest;
        const double share = (is_plateau ? PLATEAU_SHARE : CURVE_SHARE / smaller) / PATTERN_COUNT;
        record_append(probe->record, "size", (double)MIN(bytes, largest));
        for (size_t i = 0; i < COUNT_OF(PATTERNS); i++) {
            probe->progress->report(probe->progress, PATTERNS[i].phase, fmin(done, 1),
                                    format_bytes((double)MIN(bytes, largest)).text);
            TRY(measure(sweep, &PATTERNS[i], MIN(bytes, largest), share * probe->seconds,
                        is_plateau, error));
            done += share;
        }
    }
    return ST_OK;
}

static enum status send_pings(void *context, struct error *error)
{
    struct sweep *sweep = context;
    (void)error;
    for (int i = 0;
         i < PINGS_IN_STEP && (sweep->team->rank == 0 || sweep->team->rank == sweep->partner); i++)
        APPEND(sweep->pings, sweep->ping_count, ping_pong(&sweep->box, 0, sweep->partner));
    return ST_OK;
}

static enum status follow_rank_zero(void *context, double fraction, bool *stop, struct error *error)
{
    (void)fraction;
    return team_follow(((struct sweep *)context)->team, ST_OK, stop, error);
}

static enum status measure_latency(struct sweep *sweep, struct error *error)
{
    const struct probe *probe = sweep->probe;
    const struct timing_policy policy = {.warmup = 1, .duration = LATENCY_SHARE * probe->seconds};
    struct timing timing;
    probe->progress->report(probe->progress, "timing the latency", 0, "");
    const enum status status =
        timing_run(&timing, &policy,
                   &(struct timed_work){sweep, send_pings, follow_rank_zero, clock_seconds}, error);
    if (status == ST_OK && sweep->team->rank == 0) {
        double *timed = sweep->pings + PINGS_IN_STEP;
        const size_t count = sweep->ping_count - PINGS_IN_STEP;
        const struct estimate mean = estimate_series(timed, count);
        const double factor = exp(mean.margin / mean.mean);
        record_interval(probe->record, "latency", mean.mean, mean.mean / factor, mean.mean * factor,
                        "s");
        record_latencies(probe->record, timed, count, "messages");
    }
    timing_release(&timing);
    return status;
}

/* The first rank on another host, since that is the link which matters. */
static int choose_partner(const struct team *team)
{
    for (int rank = 1; rank < team->size; rank++)
        if (!is_same_host(&team->members[0], &team->members[rank]))
            return rank;
    return 1;
}

static enum status measure_all(struct sweep *sweep, const struct probe_config *config,
                               struct rank_traffic *traffic, struct error *error)
{
    size_t largest = (size_t)config->largest_message / sizeof(float) * sizeof(float);
    TRY(measure_latency(sweep, error));
    if (config->largest_message == UNSET)
        TRY(find_largest(sweep, &largest, error));
    if (largest < LEAST_LARGEST)
        record_warn(sweep->probe->record, "Messages of %s may be too small to reach the plateau.",
                    format_bytes((double)largest).text);
    traffic_begin(traffic, sweep->team);
    TRY(measure_sizes(sweep, largest, error));
    traffic_end(traffic, sweep->team);
    if (config->tests_pairs)
        TRY(probe_pairs(sweep->probe, &sweep->box, largest, error));
    record_count(sweep->probe->record, "message_size", (double)largest, "B");
    record_set(sweep->probe->record, "partner", json_integer(sweep->partner));
    return ST_OK;
}

static enum status measure_watched(struct sweep *sweep, const struct probe_config *config,
                                   struct error *error)
{
    json_t *record = sweep->probe->record;
    struct rank_traffic traffic;
    sweep->gpu = sweep->team->device ? gpu_watch_start(sweep->team->device) : NULL;
    const enum status measured = measure_all(sweep, config, &traffic, error);
    const enum status judged = gpu_watch_finish(sweep->gpu, measured, record, error);
    TRY(measured);
    TRY(team_agree(sweep->team, judged, error));
    record_team(record, sweep->team, &traffic, json_object());
    return ST_OK;
}

enum status probe_network(const struct probe *probe, const struct probe_config *config,
                          struct team *team, struct error *error)
{
    const size_t bytes = config->largest_message == UNSET
                             ? usual_largest(team)
                             : MAX((size_t)config->largest_message, RUN_BYTES);
    struct sweep sweep = {probe, team, choose_partner(team)};
    enum status status = team_agree(team, mailbox_init(&sweep.box, team, bytes, error), error);
    if (status == ST_OK)
        status = measure_watched(&sweep, config, error);
    mailbox_release(&sweep.box);
    free(sweep.pings);
    return status;
}
