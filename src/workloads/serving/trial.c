#include "workloads/serving/trial.h"

#include "base/clock.h"
#include "base/memory.h"
#include "base/random.h"
#include "base/statistics.h"
#include "workloads/latency.h"

#include <inttypes.h>
#include <math.h>

const char *const arrival_names[] = {"poisson", "constant", NULL};

/* A lag matters if it is longer than this, and more than that share of the latency. */
static const double HARMLESS_LAG = 2e-3, HARMLESS_LAG_SHARE = 0.1;

enum status load_describe(const struct load_config *config, double duration, json_t *record,
                          struct error *error)
{
    if (!isnan(config->rate))
        record_set_config(record, "rate", json_real(config->rate));
    if (!isnan(config->limit))
        record_set_config(record, "p99", json_real(config->limit));
    if (!isnan(config->rate) || config->arrivals != UNSET)
        record_set_config(record, "arrivals", json_string(arrival_names[MAX(config->arrivals, 0)]));
    if (isfinite(duration) && config->rate * duration > MOST_REQUESTS)
        return FAIL(error, ST_INVALID,
                    "a rate of %g for %g s makes over %d requests, which is the most", config->rate,
                    duration, MOST_REQUESTS);
    return ST_OK;
}

double arrival_gap(const struct load *load, int64_t number)
{
    const double draw = random_unit(random_bits(load->seed, 0), (uint64_t)number);
    return (load->arrivals == ARRIVALS_CONSTANT ? 1 : -log1p(-draw)) / load->rate;
}

static bool is_closed(const struct load_trial *trial)
{
    return isnan(trial->load.rate);
}

void trial_begin(struct load_trial *trial)
{
    clock_sleep_until(trial->load.start);
    trial->started = trial->load.start > 0 ? trial->load.start : clock_seconds();
    trial->next_due = trial->last_end = trial->started;
}

void trial_release(struct load_trial *trial)
{
    free(trial->attempts);
    trial->attempts = NULL;
}

double trial_due(const struct load_trial *trial, double now)
{
    const struct load *load = &trial->load;
    const double due = is_closed(trial) ? now : trial->next_due;
    /* Sums of gaps are a little off, which must not add a request at the very end. */
    const bool is_in_time = due - trial->started < load->duration - 1e-6;
    const bool has_room = trial->offered < (load->most ? load->most : 2L * MOST_REQUESTS);
    return has_room && !trial->gave_up && (is_in_time || trial->offered < load->least) ? due
                                                                                       : INFINITY;
}

int64_t trial_offer(struct load_trial *trial, double due, double lag)
{
    const struct load *load = &trial->load;
    if (!is_closed(trial))
        trial->next_due += arrival_gap(load, trial->offered);
    APPEND(trial->attempts, trial->offered, (struct attempt){due, lag, NAN});
    if (trial->progress)
        trial->progress->report(
            trial->progress, trial->phase,
            load->gives_up ? NAN : fmin((due - trial->started) / load->duration, 1), "");
    return trial->offered - 1;
}

static void count_late(struct load_trial *trial)
{
    const struct load *load = &trial->load;
    const double expected = fmax(load->rate * load->duration, (double)load->least);
    trial->late++;
    /* With room for the chance that more arrive than expected. */
    trial->gave_up |= load->gives_up && 100 * (double)trial->late > expected + 4 * sqrt(expected);
}

void trial_serve(struct load_trial *trial, int64_t number, double ended)
{
    struct attempt *attempt = &trial->attempts[number];
    attempt->latency = ended - attempt->due;
    trial->last_end = fmax(trial->last_end, ended);
    trial->served++;
    if (trial->load.skips_idle && trial->served + trial->failed == trial->offered)
        trial->next_due = fmin(trial->next_due, ended);
    if (attempt->latency > trial->load.limit)
        count_late(trial);
}

void trial_fail(struct load_trial *trial, const char *format, ...)
{
    if (trial->failed++ == 0)
        FORMAT_INTO(trial->first_failure.text, format);
    count_late(trial);
}

double trial_arrival_seconds(const struct load_trial *trial)
{
    const struct load *load = &trial->load;
    const double last = trial->attempts[trial->offered - 1].due - trial->started;
    if (is_closed(trial))
        return last;
    return trial->gave_up || trial->offered == load->most || last >= load->duration
               ? trial->next_due - trial->started
               : load->duration;
}

double trial_seconds(const struct load_trial *trial)
{
    return fmax(trial_arrival_seconds(trial), trial->last_end - trial->started);
}

/* Of the served requests, in the order of arrival. To be freed. */
static double *trial_latencies(const struct load_trial *trial)
{
    double *latencies = xcalloc((size_t)trial->served, sizeof *latencies), *next = latencies;
    for (int64_t i = 0; i < trial->offered; i++)
        if (!isnan(trial->attempts[i].latency))
            *next++ = trial->attempts[i].latency;
    return latencies;
}

double trial_quantile(const struct load_trial *trial, double share)
{
    double *latencies = trial_latencies(trial);
    sort_rising(latencies, (size_t)trial->served);
    const double latency =
        trial->served ? quantile_of(latencies, (size_t)trial->served, share) : NAN;
    free(latencies);
    return latency;
}

static double lag_p99(const struct load_trial *trial)
{
    double *lags = xcalloc((size_t)trial->offered, sizeof *lags);
    for (int64_t i = 0; i < trial->offered; i++)
        lags[i] = trial->attempts[i].lag;
    sort_rising(lags, (size_t)trial->offered);
    const double lag = quantile_of(lags, (size_t)trial->offered, 0.99);
    free(lags);
    return lag;
}

bool trial_lagged(const struct load_trial *trial)
{
    return lag_p99(trial) > fmax(HARMLESS_LAG, HARMLESS_LAG_SHARE * trial_quantile(trial, 0.99));
}

static void record_mean(json_t *record, const char *name, double mean, const char *unit)
{
    if (isfinite(mean))
        record_metric(record, name, mean, unit);
    else
        record_unknown(record, name, unit,
                       "the server gives no statistics that fit these requests");
}

static void record_rates(const struct load_trial *trial, struct estimate latency, json_t *record)
{
    const double each = (double)trial->load.samples / trial_seconds(trial),
                 rate = (double)trial->served * each;
    /* In a closed loop the rate is the inverse of the latency. In an open one it is given. */
    const double factor = is_closed(trial) ? exp(latency.margin / latency.mean) : NAN;
    record_interval(record, "throughput", rate, rate / factor, rate * factor, "samples/s");
    record_metric(record, "goodput", (double)(trial->offered - trial->late) * each, "samples/s");
    if (is_closed(trial))
        return;
    record_metric(record, "offered_rate", (double)trial->offered / trial_arrival_seconds(trial),
                  "samples/s");
    record_metric(record, "generator_lag", lag_p99(trial), "s");
    if (trial_lagged(trial))
        record_warn(
            record,
            "The load generator itself lagged: 1%% of the requests left %s late or more, "
            "which counts in their latency. It needs a free core, and a connection for each "
            "request under way.",
            format_seconds(lag_p99(trial)).text);
}

enum status trial_record(const struct load_trial *trial, json_t *record, struct error *error)
{
    const double served = (double)trial->served;
    record_count(record, "requests", (double)trial->offered, "1");
    record_count(record, "served_requests", served, "1");
    record_count(record, "failed_requests", (double)trial->failed, "1");
    if (!trial->served)
        return FAIL(error, ST_IO, "none of %" PRId64 " requests was served. The first: %s",
                    trial->offered, trial->first_failure.text);
    if (trial->failed)
        record_warn(record,
                    "%" PRId64 " of %" PRId64 " requests failed, and are in neither the throughput "
                    "nor the latency. The first: %s.",
                    trial->failed, trial->offered, trial->first_failure.text);
    if (!isnan(trial->load.limit))
        record_metric(record, "late_share", (double)trial->late / (double)trial->offered, "1");
    double *latencies = trial_latencies(trial);
    const struct estimate mean = estimate_series(latencies, (size_t)trial->served);
    record_rates(trial, mean, record);
    record_interval(record, "latency_mean", mean.mean, mean.mean / exp(mean.margin / mean.mean),
                    mean.mean * exp(mean.margin / mean.mean), "s");
    record_latencies(record, latencies, (size_t)trial->served, "served requests");
    record_distribution(record, latencies, (size_t)trial->served);
    free(latencies);
    record_mean(record, "queue_time", trial->queue_seconds / served, "s");
    record_mean(record, "service_time", trial->service_seconds / served, "s");
    record_mean(record, "mean_batch", served * (double)trial->load.samples / trial->batches, "1");
    return ST_OK;
}
