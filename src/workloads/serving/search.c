#include "workloads/serving/search.h"

#include "workloads/latency.h"

#include <math.h>

static const double PRECISION = 1.05;
/* The first rate keeps the target this busy. Below the second hardly any request waits. */
static const double FIRST_UTILISATION = 0.5, LEAST_UTILISATION = 0x1p-5;
/* A queue that takes this share of the trial to empty was still growing. */
static const double BACKLOG_SHARE = 0.05;

/* A server may compile its model in the first two, which must not be the median. */
enum { LEAST_ALONE = 5, MOST_ALONE = 20 };

struct search {
    double unloaded;        /* how long one request takes alone */
    struct load_trial best; /* that met the limit; its rate is 0 while there is none */
    double failing;         /* the lowest rate that did not */
    bool failed_by_lag;
};

static bool is_punctual(const struct load_trial *trial)
{
    return !trial->gave_up && 100 * trial->late <= trial->offered;
}

static bool meets_limit(const struct load_trial *trial, double unloaded)
{
    return is_punctual(trial) &&
           trial_seconds(trial) <= (1 + BACKLOG_SHARE) * trial_arrival_seconds(trial) + unloaded;
}

static void note_trial(const struct load_trial *trial, bool is_met, json_t *record)
{
    const bool has_p99 = trial->served >= SAMPLES_FOR_P99 && !trial->gave_up;
    record_append(record, "trial_rate", trial->load.rate);
    record_append(record, "trial_met", is_met);
    record_append(record, "trial_p50", trial_quantile(trial, 0.5));
    record_append(record, "trial_p99", has_p99 ? trial_quantile(trial, 0.99) : NAN);
}

static enum status time_alone(struct target *target, struct search *search, struct error *error)
{
    struct load_trial trial = {{NAN, .concurrency = 1, .samples = 1, .duration = 1,
                                .least = LEAST_ALONE, .most = MOST_ALONE, .limit = NAN}};
    enum status status = target->bear(target, &trial, error);
    if (status == ST_OK && !trial.served)
        status = FAIL(error, ST_IO, "no request was served: %s", trial.first_failure.text);
    search->unloaded = trial_quantile(&trial, 0.5);
    trial_release(&trial);
    return status;
}

/* A trial at the lowest rate is nearly all idle time. Without that its requests still queue alike,
 * so this soon shows whether they can meet the limit. */
static enum status check_lowest_rate(struct target *target, struct load_trial trial,
                                     struct search *search, struct error *error)
{
    struct load *load = &trial.load;
    load->rate = LEAST_UTILISATION / search->unloaded;
    load->least =
        (int64_t)fmin(fmax(load->rate * load->duration, (double)load->least), MOST_REQUESTS);
    load->duration = 0;
    load->skips_idle = true;
    const enum status status = target->bear(target, &trial, error);
    search->failing = is_punctual(&trial) ? search->failing : load->rate;
    trial_release(&trial);
    return status;
}

static enum status try_rate(struct target *target, struct load_trial trial, struct search *search,
                            json_t *record, struct error *error)
{
    const enum status status = target->bear(target, &trial, error);
    const bool is_met = status == ST_OK && meets_limit(&trial, search->unloaded);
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

static enum status conclude(const struct search *search, struct load load, json_t *record,
                            struct error *error)
{
    if (search->best.load.rate == 0)
        return FAIL(
            error, ST_MISSED_TARGET, "no rate meets a p99 of %s%s: one request alone takes %s",
            format_seconds(load.limit).text,
            isinf(search->failing)
                ? ""
                : format_phrase(", down to %s a second", format_number(search->failing).text).text,
            format_seconds(search->unloaded).text);
    record_metric(record, "max_rate", search->best.load.rate, "samples/s");
    record_metric(record, "failing_rate", search->failing, "samples/s");
    if (search->failed_by_lag || isinf(search->failing))
        record_warn(record, "The load generator could not keep up with a higher rate, so the true "
                            "limit may be higher.");
    return trial_record(&search->best, record, error);
}

enum status search_rate(struct target *target, struct load load, json_t *record,
                        struct progress *progress, struct error *error)
{
    struct search search = {.failing = INFINITY};
    TRY(time_alone(target, &search, error));
    /* With room for the few that may fail. */
    load.least = SAMPLES_FOR_P99 + SAMPLES_FOR_P99 / 50;
    load.most = MOST_REQUESTS;
    load.gives_up = true;
    load.rate = FIRST_UTILISATION / search.unloaded;
    enum status status = ST_OK;
    for (bool is_first = true;
         status == ST_OK && search.unloaded <= load.limit &&
         load.rate >= LEAST_UTILISATION / search.unloaded &&
         search.failing > PRECISION * search.best.load.rate && search.best.offered < MOST_REQUESTS;
         is_first = false) {
        const struct load_trial trial = {load, progress, "searching for the highest rate"};
        status = try_rate(target, trial, &search, record, error);
        if (status == ST_OK && is_first && isfinite(search.failing))
            status = check_lowest_rate(target, trial, &search, error);
        const double met = search.best.load.rate;
        load.rate = isinf(search.failing) ? 2 * met
                    : met == 0            ? search.failing / 2
                                          : sqrt(met * search.failing);
    }
    if (status == ST_OK)
        status = conclude(&search, load, record, error);
    trial_release(&search.best);
    return status;
}
