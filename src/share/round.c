/* One measurement of some tenants from a common start, with what the device did meanwhile. */
#include "backend/cuda/cuda_backend.h"
#include "base/clock.h"
#include "bench/gpu_watch.h"
#include "share/house.h"

#include <unistd.h>

/* For every tenant to have its order before the start. */
static const double NOTICE_SECONDS = 0.05, REPORT_SECONDS = 0.25;

static const char *const of_one_slice[] = {"gpu_sm_activity",   "gpu_tensor_activity",
                                           "gpu_fp32_activity", "gpu_dram_activity",
                                           "gpu_memory_used",   "gpu_processes"};

struct gauges {
    struct telemetry telemetry;
    struct gpu_facts facts[MOST_TENANTS];
    struct gpu_watch *card, *slices[MOST_TENANTS];
};

static void start_gauges(struct gauges *gauges, const struct house *house, struct share_round round)
{
    const bool is_sliced = house->mode == MODE_MIG;
    for (int i = 0; house->is_on_gpu && i < (is_sliced ? round.count : 1); i++) {
        const json_t *gpu = json_at(house->residents[round.first + i].entry, "gpu");
        struct gpu_facts *facts = &gauges->facts[i];
        text_append(facts->name, sizeof facts->name, "%s", text_at(gpu, "name"));
        text_append(facts->uuid, sizeof facts->uuid, "%s", text_at(gpu, "uuid"));
        text_append(facts->bus_id, sizeof facts->bus_id, "%s", text_at(gpu, "bus_id"));
        gauges->slices[i] = is_sliced ? gpu_watch_start_on(facts) : NULL;
    }
    /* The server of MPS is a process too. */
    if (house->is_on_gpu)
        gauges->card =
            gpu_watch_start_shared(gauges->facts, house->count + (house->mode == MODE_MPS));
    telemetry_init(&gauges->telemetry);
    telemetry_count_child(&gauges->telemetry, getpid());
}

/* Of the tenants' figures. An interval's ends add up, which is on the safe side. */
static void add_up(json_t *whole, const char *name, json_t *const *results, int count)
{
    double sums[3] = {0};
    bool is_known = false;
    for (int i = 0; i < count; i++) {
        const json_t *metric = json_object_get(json_at(results[i], "metrics"), name);
        is_known |= metric != NULL;
        sums[0] += metric ? number_at(metric, "value") : 0;
        sums[1] += number_at(metric, "low");
        sums[2] += number_at(metric, "high");
    }
    if (is_known && ends_with(name, "requests"))
        record_count(whole, name, sums[0], "1");
    else if (is_known)
        record_interval(whole, name, sums[0], sums[1], sums[2], "samples/s");
}

static enum status finish_slice(struct gpu_watch *watch, struct span span, enum status status,
                                json_t *result, json_t *whole, struct error *error)
{
    json_t *figures = record_new("");
    gpu_watch_cover_span(watch, span, NAN);
    status = gpu_watch_finish(watch, status, figures, error);
    for (size_t i = 0; i < COUNT_OF(of_one_slice); i++) {
        json_object_set(json_at(result, "metrics"), of_one_slice[i],
                        json_object_get(json_at(figures, "metrics"), of_one_slice[i]));
        json_object_del(json_at(whole, "metrics"), of_one_slice[i]);
    }
    json_decref(figures);
    return status;
}

static enum status finish_gauges(struct gauges *gauges, const struct house *house,
                                 struct share_round round, struct span span, enum status status,
                                 json_t **results, json_t *whole, struct error *error)
{
    static const char *const sums[] = {"throughput", "goodput", "offered_rate", "failed_requests"};
    double threads = 0;
    for (int i = 0; i < round.count; i++)
        threads += house->is_on_gpu
                       ? 1
                       : number_at(house->residents[round.first + i].entry, "config.threads");
    telemetry_finish(&gauges->telemetry, (int)threads, whole);
    for (size_t i = 0; i < COUNT_OF(sums) && status == ST_OK; i++)
        add_up(whole, sums[i], results, round.count);
    gpu_watch_cover_span(gauges->card, span, NAN);
    status = gpu_watch_finish(gauges->card, status, whole, error);
    for (int i = 0; house->mode == MODE_MIG && i < round.count; i++)
        status = finish_slice(gauges->slices[i], span, status, results[i], whole, error);
    const json_t *power = json_at(whole, house->is_on_gpu ? "metrics.gpu_power" : "metrics.power");
    if (number_at(power, "value") > 0 && status == ST_OK)
        record_metric(whole, "energy_per_sample",
                      number_at(power, "value") / record_value(whole, "throughput"), "J");
    else
        record_unknown(whole, "energy_per_sample", "J",
                       *text_at(power, "reason") ? text_at(power, "reason")
                                                 : "the run did not finish");
    return status;
}

static enum status await_results(struct house *house, struct share_round round, struct span span,
                                 struct telemetry *telemetry, struct error *error)
{
    for (bool is_done = false; !is_done;) {
        /* After the end it is silent, so that a tenant that hangs is timed out. */
        const double share = (clock_seconds() - span.start) / (span.end - span.start);
        if (share < 1)
            house->progress->report(
                house->progress, round.phase, round.from + fmax(share, 0) * (round.to - round.from),
                round.count == 1 ? house->residents[round.first].tenant->name.text : "");
        telemetry_poll(telemetry);
        TRY(house_listen(house, REPORT_SECONDS, round.phase, &is_done, error));
    }
    return ST_OK;
}

enum status measure_round(struct house *house, struct share_round round, json_t **results,
                          json_t *whole, struct error *error)
{
    struct gauges gauges = {0};
    TRY(house_ask(house, round.first, round.count, ORDER_WARM, "warming up", error));
    start_gauges(&gauges, house, round);
    const double start = clock_seconds() + NOTICE_SECONDS;
    const struct span span = {start, start + house->config->duration};
    house_order(house, round.first, round.count,
                json_pack("{s:i, s:f, s:f}", "do", ORDER_MEASURE, "start", start, "duration",
                          house->config->duration));
    const enum status status = await_results(house, round, span, &gauges.telemetry, error);
    for (int i = 0; i < round.count && status == ST_OK; i++)
        results[i] = json_incref(house->residents[round.first + i].reply);
    TRY(finish_gauges(&gauges, house, round, span, status, results, whole, error));
    return house_ask(house, round.first, round.count, ORDER_REST, round.phase, error);
}
