#include "workloads/serving/search.h"

#include "base/statistics.h"
#include "workloads/latency.h"

#include <math.h>

static const double PRECISION = 1.05;
/* Below this utilisation hardly any request waits, so a lower rate would not help. */
static const double LEAST_UTILISATION = 0.03;
/* A queue that takes this share of the trial to empty was still growing. */
static const double BACKLOG_SHARE = 0.05;

struct search {
    struct load_trial best; /* that met the limit; its rate is 0 while there is none */
    double failing;         /* the lowest rate that did not */
    bool failed_by_lag;
};

static bool meets_limit(const struct load_trial *trial, double unloaded)
{
    return !trial->gave_up && 100 * trial->late <= trial->offered &&
           trial_seconds(trial) <= (1 + BACKLOG_SHARE) * trial_arrival_seconds(trial) + unloaded;
}

static void note_trial(const struct load_trial *trial, bool is_met, json_t *record)
{
    const size_t count = (size_t)trial->served;
    double *latencies = trial_latencies(trial);
    sort_rising(latencies, count);
    record_append(record, "trial_rate", trial->load.rate);
    record_append(record, "trial_met", is_met);
    record_append(record, "trial_p50", count ? quantile_of(latencies, count, 0.5) : NAN);
    record_append(record, "trial_p99",
                  count >= SAMPLES_FOR_P99 && !trial->gave_up ? quantile_of(latencies, count, 0.99)
                                                              : NAN);
    free(latencies);
}

static enum status try_rate(struct target *target, struct load_trial trial, double unloaded,
                            struct search *search, json_t *record, struct error *error)
{
    const enum status status = target->bear(target, &trial, error);
    const bool is_met = status == ST_OK && meets_limit(&trial, unloaded);
    if (status == ST_OK)
        note_trial(&trial, is_met, record);
    if (is_met) {
        trial_release(&search->best);
        search->best = trial;
        return ST_OK;
    }
    search->failing = trial.load.rate;
    search->failed_by_lag = status == ST_OK && trial_lagged(&trial);
    trial_release(&trial);
    return status;
}

static enum status conclude(const struct search *search, struct load load, double unloaded,
                            json_t *record, struct error *error)
{
    if (search->best.load.rate == 0)
        return FAIL(
            error, ST_MISSED_TARGET, "no rate meets a p99 of %s%s: one request alone takes %s",
            format_seconds(load.limit).text,
            isinf(search->failing)
                ? ""
                : format_phrase(", down to %s a second", format_number(search->failing).text).text,
            format_seconds(unloaded).text);
    record_metric(record, "max_rate", search->best.load.rate, "samples/s");
    record_metric(record, "failing_rate", search->failing, "samples/s");
    if (search->failed_by_lag || isinf(search->failing))
        record_warn(record, "The load generator could not keep up with a higher rate, so the true "
                            "limit may be higher.");
    return trial_record(&search->best, record, error);
}

enum status search_rate(struct target *target, struct load load, double unloaded, json_t *record,
                        struct progress *progress, struct error *error)
{
    struct search search = {.failing = INFINITY};
    enum status status = ST_OK;
    /* With room for the few that may fail. */
    load.least = SAMPLES_FOR_P99 + SAMPLES_FOR_P99 / 50;
    load.most = MOST_REQUESTS;
    load.gives_up = true;
    load.rate = 0.5 / unloaded;
    while (status == ST_OK && unloaded <= load.limit && load.rate * unloaded >= LEAST_UTILISATION &&
           search.failing > PRECISION * search.best.load.rate &&
           search.best.offered < MOST_REQUESTS) {
        status =
            try_rate(target, (struct load_trial){load, progress, "searching for the highest rate"},
                     unloaded, &search, record, error);
        const double met = search.best.load.rate;
        load.rate = isinf(search.failing) ? 2 * met
                    : met == 0            ? search.failing / 2
                                          : sqrt(met * search.failing);
    }
    if (status == ST_OK)
        status = conclude(&search, load, unloaded, record, error);
    trial_release(&search.best);
    return status;
}
