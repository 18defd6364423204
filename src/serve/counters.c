#include "serve/counters.h"

#include <inttypes.h>
#include <math.h>

static const char *const outcome_names[OUTCOMES] = {"served", "invalid", "refused", "failed"};
static const double bucket_ends[LATENCY_BUCKETS] = {0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05,
                                                    0.1,    0.25,  0.5,    1,     2.5,  5,     10};

void counters_add_served(struct counters *counters, const struct ticket *request, double now)
{
    counters->requests[OUTCOME_SERVED]++;
    counters->samples += request->samples;
    counters->seconds += now - request->arrived;
    counters->queue_seconds += request->started - request->arrived;
    counters->service_seconds += request->ended - request->started;
    for (int i = 0; i < LATENCY_BUCKETS; i++)
        counters->within[i] += now - request->arrived <= bucket_ends[i];
}

static void introduce(struct evbuffer *out, const char *name, const char *type, const char *help)
{
    evbuffer_add_printf(out, "# HELP trainmark_%s %s\n# TYPE trainmark_%s %s\n", name, help, name,
                        type);
}

static void write_sample(struct evbuffer *out, const char *name, const char *model,
                         const char *labels, double value)
{
    evbuffer_add_printf(out, "trainmark_%s{model=\"%s\"%s} %.15g\n", name, model, labels, value);
}

void counters_write_prometheus(const struct counters *counters, const char *model, int64_t waiting,
                               struct evbuffer *out)
{
    const double served = (double)counters->requests[OUTCOME_SERVED];
    const struct {
        const char *name, *type, *help;
        double value;
    } plain[] = {
        {"samples_total", "counter", "Samples in the served requests.", (double)counters->samples},
        {"batches_total", "counter", "Batches that were computed.", (double)counters->batches},
        {"queue_seconds_total", "counter", "What served requests waited.", counters->queue_seconds},
        {"service_seconds_total", "counter", "What their batches took.", counters->service_seconds},
        {"queue_length", "gauge", "Requests that wait.", (double)waiting},
    };
    introduce(out, "requests_total", "counter", "Inference requests, by what became of them.");
    for (int i = 0; i < OUTCOMES; i++)
        write_sample(out, "requests_total", model,
                     format_phrase(",outcome=\"%s\"", outcome_names[i]).text,
                     (double)counters->requests[i]);
    for (size_t i = 0; i < sizeof plain / sizeof *plain; i++) {
        introduce(out, plain[i].name, plain[i].type, plain[i].help);
        write_sample(out, plain[i].name, model, "", plain[i].value);
    }
    introduce(out, "request_seconds", "histogram", "From joining the queue to the answer.");
    for (int i = 0; i < LATENCY_BUCKETS; i++)
        write_sample(out, "request_seconds_bucket", model,
                     format_phrase(",le=\"%g\"", bucket_ends[i]).text, (double)counters->within[i]);
    write_sample(out, "request_seconds_bucket", model, ",le=\"+Inf\"", served);
    write_sample(out, "request_seconds_sum", model, "", counters->seconds);
    write_sample(out, "request_seconds_count", model, "", served);
}

static json_t *duration_of(int64_t count, double seconds)
{
    return json_pack("{s:I, s:I}", "count", (json_int_t)count, "ns",
                     (json_int_t)llround(1e9 * seconds));
}

static int64_t unserved(const struct counters *counters)
{
    return counters->requests[OUTCOME_INVALID] + counters->requests[OUTCOME_REFUSED] +
           counters->requests[OUTCOME_FAILED];
}

json_t *counters_describe(const struct counters *counters, const char *model)
{
    const int64_t served = counters->requests[OUTCOME_SERVED];
    json_t *times = json_pack(
        "{s:o, s:o, s:o, s:o, s:o, s:o}", "success", duration_of(served, counters->seconds), "fail",
        duration_of(unserved(counters), 0), "queue", duration_of(served, counters->queue_seconds),
        "compute_input", duration_of(served, 0), "compute_infer",
        duration_of(served, counters->service_seconds), "compute_output", duration_of(served, 0));
    return json_pack("{s:[{s:s, s:s, s:I, s:I, s:o}]}", "model_stats", "name", model, "version",
                     "1", "inference_count", (json_int_t)counters->samples, "execution_count",
                     (json_int_t)counters->batches, "inference_stats", times);
}

void counters_record(const struct counters *counters, json_t *record)
{
    const double served = (double)counters->requests[OUTCOME_SERVED];
    for (int i = 0; i < OUTCOME_FAILED; i++)
        record_count(record, format_phrase("%s_requests", outcome_names[i]).text,
                     (double)counters->requests[i], "1");
    record_count(record, "failed_requests", (double)unserved(counters), "1");
    record_count(record, "samples", (double)counters->samples, "1");
    if (served == 0)
        return;
    record_metric(record, "queue_time", counters->queue_seconds / served, "s");
    record_metric(record, "service_time", counters->service_seconds / served, "s");
    record_metric(record, "mean_batch", (double)counters->samples / (double)counters->batches, "1");
}
