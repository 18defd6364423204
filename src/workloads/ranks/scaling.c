#include "workloads/ranks/scaling.h"

/* docs/ranks.md explains these. */
static const double STRAGGLER_FACTOR = 1.2, STRAGGLER_SHARE = 0.8;
enum { STRAGGLER_LEAST_STEPS = 3 };

static const char *const WORST_OF_RANKS[] = {"data_wait", "data_wait_share", "contention"};

void scaling_note_step(struct scaling *scaling, struct step_times times)
{
    APPEND(scaling->steps, scaling->count, times);
}

void scaling_release(struct scaling *scaling)
{
    free(scaling->steps);
}

enum status scaling_merge_unreadable(struct team *team, struct feed *feed, struct error *error)
{
    struct unreadable *unreadable = &feed->unreadable;
    const struct ballot mine = {ST_OK,
                                {unreadable->seen[0] != NULL, unreadable->seen[1] != NULL,
                                 unreadable->seen[2] != NULL}},
                        *all;
    TRY(team_vote(team, &mine, &all, error));
    for (enum split split = 0; split < SPLITS; split++) {
        bool any = false;
        for (int rank = 0; rank < team->size; rank++)
            any |= all[rank].values[split] != 0;
        const size_t bytes = any ? (size_t)divide_up(feed->dataset->samples[split], 8) : 0;
        uint8_t *seen = xcalloc(bytes, 1);
        const uint8_t *own = unreadable->seen[split];
        team_run(team, &(struct operation){MERGE, own ? memcpy(seen, own, bytes) : seen, bytes});
        for (size_t i = 0; i < bytes; i++)
            unreadable->count += __builtin_popcount(seen[i] & ~(own ? own[i] : 0));
        free(seen);
    }
    return ST_OK;
}

static struct estimate estimate_of(const struct step_times *steps, size_t count, size_t member)
{
    double *values = xcalloc(count, sizeof *values);
    for (size_t i = 0; i < count; i++)
        values[i] = *(const double *)((const char *)&steps[i] + member);
    const struct estimate estimate = estimate_series(values, count);
    free(values);
    return estimate;
}
#define ESTIMATE(steps, count, member)                                                             \
    estimate_of(steps, count, offsetof(struct step_times, member))

static void record_seconds(json_t *record, const char *name, struct estimate seconds)
{
    record_interval(record, name, seconds.mean,
                    fmax(seconds.mean - seconds.margin, isnan(seconds.margin) ? NAN : 0),
                    seconds.mean + seconds.margin, "s");
}

static void name_straggler(json_t *record, const struct team *team, size_t timed)
{
    const json_t *rows = json_at(record, "ranks");
    double *seconds = xcalloc((size_t)team->size, sizeof *seconds);
    int slowest = 0;
    FOR_EACH (row, rows) {
        seconds[row_index] = number_at(row, "compute_seconds");
        slowest = seconds[row_index] > seconds[slowest] ? (int)row_index : slowest;
    }
    sort_rising(seconds, (size_t)team->size);
    const double own = seconds[team->size - 1], usual = seconds[(team->size - 1) / 2];
    free(seconds);
    const bool stands_out =
        timed >= STRAGGLER_LEAST_STEPS && own >= STRAGGLER_FACTOR * usual &&
        number_at(json_array_get(rows, (size_t)slowest), "slowest_share") >= STRAGGLER_SHARE;
    record_set(record, "straggler", stands_out ? json_integer(slowest) : json_null());
    if (stands_out)
        record_warn(record,
                    "The straggler is %s: it computes for %s in a step where the others take %s, "
                    "and all wait for it.",
                    team_name_rank(team, slowest).text, format_seconds(own).text,
                    format_seconds(usual).text);
}

/* Rank 0's own figures become the job's. */
static void combine_ranks(json_t *record)
{
    double peak = 0, sent = NAN, power = 0, energy = 0;
    FOR_EACH (row, json_at(record, "ranks")) {
        for (size_t i = 0; i < COUNT_OF(WORST_OF_RANKS); i++)
            if (number_at(row, WORST_OF_RANKS[i]) > record_value(record, WORST_OF_RANKS[i]))
                record_set(json_at(json_at(record, "metrics"), WORST_OF_RANKS[i]), "value",
                           json_incref(json_at(row, WORST_OF_RANKS[i])));
        peak = fmax(peak, number_at(row, "peak_memory"));
        sent = fmax(sent, number_at(row, "bytes_sent"));
        power += number_at(row, "power");
        energy += number_at(row, "energy");
        json_object_del(row, "power");
        json_object_del(row, "energy");
    }
    record_count(record, "peak_memory", peak, "B");
    if (isnan(sent))
        record_unknown(record, "bytes_sent", "B", "NCCL does not say what it sends");
    else
        record_count(record, "bytes_sent", sent, "B");
    if (isnan(record_value(record, "energy")))
        return;
    record_unknown(record, "energy", "J", "a host has no power counter");
    record_unknown(record, "power", "W", "a host has no power counter");
    if (isnan(energy))
        return;
    record_metric(record, "energy", energy, "J");
    record_metric(record, "power", power, "W");
}

static json_t *describe_own_rank(const struct job *job, const json_t *record)
{
    const bool counts_power = job->team->seating.leads_machine;
    json_t *row =
        json_pack("{s:i, s:o, s:o, s:o}", "threads", job->device.settings.threads, "peak_memory",
                  json_number(record_value(record, "peak_memory")), "power",
                  json_number(counts_power ? record_value(record, "power") : 0), "energy",
                  json_number(counts_power ? record_value(record, "energy") : 0));
    for (size_t i = 0; i < COUNT_OF(WORST_OF_RANKS); i++)
        record_set(row, WORST_OF_RANKS[i], json_number(record_value(record, WORST_OF_RANKS[i])));
    return row;
}

void scaling_record_framework(const struct job *job, const char *transport, json_t *record)
{
    static const char reason[] = "the framework does not say";
    json_t *row = describe_own_rank(job, record);
    record_set(row, "transport", json_text(transport));
    record_team(record, job->team, &(struct rank_traffic){0}, row);
    if (job->team->rank != 0)
        return;
    combine_ranks(record);
    record_unknown(record, "bytes_sent", "B", reason);
    record_unknown(record, "scaling_efficiency", "1",
                   "it needs a run of one rank, as in --ranks 1,2");
    if (job->trains)
        record_unknown(record, "communication", "s", reason);
}

void scaling_record(const struct scaling *scaling, const struct job *job,
                    const struct timing *timing, json_t *record)
{
    struct team *team = job->team;
    uint64_t warmup = timing->warmup;
    team_broadcast(team, &warmup, sizeof warmup);
    const struct step_times *steps = scaling->steps + warmup;
    const size_t timed = scaling->count - warmup;
    double slowest = 0, all = 0;
    for (size_t i = 0; i < timed; i++) {
        slowest += steps[i].was_slowest ? timing->seconds[warmup + i] : 0;
        all += timing->seconds[warmup + i];
    }

    const double sent = steps[0].bytes_sent;
    json_t *row = describe_own_rank(job, record);
    json_object_update_new(
        row, json_pack("{s:f, s:f, s:f, s:o}", "compute_seconds",
                       ESTIMATE(steps, timed, own_compute).mean, "wait_seconds",
                       ESTIMATE(steps, timed, own_wait).mean, "slowest_share", slowest / all,
                       "bytes_sent", isnan(sent) ? json_null() : json_integer((json_int_t)sent)));
    record_team(record, team, &scaling->traffic, row);
    if (team->rank != 0)
        return;
    combine_ranks(record);
    name_straggler(record, team, timed);
    if (!job->trains)
        return;
    const struct estimate exposed = ESTIMATE(steps, timed, exposed);
    record_seconds(record, "communication", ESTIMATE(steps, timed, communication));
    record_seconds(record, "communication_exposed", exposed);
    record_metric(record, "communication_share", exposed.mean / timing->mean_seconds, "1");
}
