/* Peak multiply-adds, matrix products by size, and the soak. */
#include "base/clock.h"
#include "base/memory.h"
#include "base/random.h"
#include "bench/ceilings.h"
#include "engine/engine.h"
#include "ops/ops.h"
#include "probes/probe.h"

#include <stdlib.h>
#include <string.h>

enum { SMALLEST_SIDE = 64, SIZES = 9, SOAK_WINDOWS = 60 };
static const double PEAK_SHARE = 0.4; /* of the probe's time */
static const double SOAK_STEP_SECONDS = 0.02, DROP_WARNING = 0.05;

/* A square product on random data, through the engine and so with its checks. */
struct product {
    struct engine engine;
    struct plan *plan;
    size_t bytes; /* of one matrix */
    double flops;
    float *host;
};

static enum status product_init(struct product *product, struct device *device, int64_t side,
                                struct error *error)
{
    const struct shape square = SHAPE(DT_F32, side, side);
    *product = (struct product){.bytes = shape_bytes(&square)};
    engine_init(&product->engine, device->backend);
    struct plan *plan = product->plan = engine_begin_plan(&product->engine, false);
    const tensor a = graph_input(&plan->graph, "a", square);
    graph_output(matmul(a, false, graph_input(&plan->graph, "b", square), false, NO_TENSOR), "c");
    TRY(engine_finish_plan(plan, error));
    product->flops = graph_flops(&plan->graph, PASS_FORWARD);
    engine_attach(&product->engine, device);
    TRY(engine_start(&product->engine, 0, 0, error));

    product->host = xcalloc(product->bytes, 1);
    for (uint64_t operand = 0; operand < 2; operand++) {
        random_fill_uniform(product->host, operand, 0, side * side, -1, 1);
        TRY(device_copy_now(device, plan_address(plan, operand ? "b" : "a"), product->host,
                            product->bytes, error));
    }
    return ST_OK;
}

static void product_release(struct product *product)
{
    free(product->host);
    engine_release(&product->engine);
}

static enum status multiply(void *context, struct error *error)
{
    const struct product *product = context;
    plan_run(product->plan);
    return product->engine.backend->sync(product->engine.device, error);
}

static enum status time_product(const struct probe *probe, int64_t side, double seconds,
                                struct rate *rate, struct error *error)
{
    struct product product;
    const struct timing_policy policy = {.warmup = 1, .duration = seconds};
    const struct timed_work work = {&product, multiply, .clock = clock_seconds};
    enum status status = product_init(&product, probe->device, side, error);
    if (status == ST_OK)
        status = timing_run(&rate->timing, &policy, &work, error);
    if (status == ST_OK)
        status = engine_recheck(&product.engine, error);
    rate->amount = product.flops;
    product_release(&product);
    return status;
}

/* Sides double, up to the last whose product takes under `seconds` at this rate and fits. */
static int size_count(const struct probe *probe, double flop_rate, double seconds)
{
    const double room = (double)probe->device->backend->available_bytes(probe->device);
    int count = 1;
    for (double side = 2.0 * SMALLEST_SIDE; count < SIZES; count++, side *= 2)
        if (2 * pow(side, 3) / flop_rate > seconds || 64 * side * side > room)
            break;
    return count;
}

static enum status sweep_products(const struct probe *probe, double peak, struct error *error)
{
    const double seconds = (1 - PEAK_SHARE) * probe->seconds;
    /* The largest runs at least five times, with its checks. */
    const int count = size_count(probe, peak, seconds / 12);
    double sides[SIZES], rates[SIZES], best = 0;
    enum status status = ST_OK;
    for (int i = 0; i < count && status == ST_OK; i++) {
        struct rate rate = {0};
        sides[i] = SMALLEST_SIDE << i;
        probe->progress->report(probe->progress, "multiplying matrices",
                                PEAK_SHARE + (1 - PEAK_SHARE) * i / count, "");
        status = time_product(probe, (int64_t)sides[i], seconds / count, &rate, error);
        if (status == ST_OK)
            status = raise_peak_flop_rate(probe->device, &peak, error);
        rates[i] = rate_mean(&rate);
        if (status == ST_OK && rates[i] > best) {
            best = rates[i];
            timing_record_rate(&rate.timing, probe->record, "matmul_flop_rate", rate.amount,
                               "FLOP/s");
        }
        timing_release(&rate.timing);
    }
    TRY(status);
    /* A product is multiply-adds too, so the peak cannot be below it. */
    record_metric(probe->record, "peak_flop_rate", fmax(peak, best), "FLOP/s");
    record_series(probe->record, "matmul_size", sides, (size_t)count);
    record_series(probe->record, "matmul_flop_rate", rates, (size_t)count);
    return ST_OK;
}

enum status probe_compute(const struct probe *probe, struct error *error)
{
    struct rate rate = {0};
    probe->progress->report(probe->progress, "measuring peak arithmetic", 0, "");
    const enum status status =
        measure_arithmetic(probe->device, PEAK_SHARE * probe->seconds, &rate, error);
    const double peak = rate_peak(&rate);
    if (status == ST_OK) {
        timing_record_rate(&rate.timing, probe->record, "flop_rate", rate.amount, "FLOP/s");
        timing_record_samples(&rate.timing, probe->record);
    }
    timing_release(&rate.timing);
    TRY(status);
    return sweep_products(probe, peak, error);
}

struct soak {
    struct product product; /* first, since multiply() is given the same context */
    struct progress *progress;
    float *first_result;
    double started;
};

static enum status compare_with_first(void *context, double fraction, bool *stop,
                                      struct error *error)
{
    (void)stop;
    struct soak *soak = context;
    const struct product *product = &soak->product;
    soak->progress->report(soak->progress, "soaking", fraction, "");
    TRY(device_copy_now(product->engine.device, product->host, plan_address(product->plan, "c"),
                        product->bytes, error));
    if (!soak->first_result)
        soak->first_result = memcpy(xcalloc(product->bytes, 1), product->host, product->bytes);
    if (memcmp(soak->first_result, product->host, product->bytes) == 0)
        return ST_OK;
    return FAIL(error, ST_WRONG_RESULT,
                "after %s under load, the same product gave another result. This is how faulty "
                "hardware shows",
                format_seconds(clock_seconds() - soak->started).text);
}

static void record_soak(json_t *record, const struct timing *timing, double flops)
{
    const double *seconds = timing->seconds + timing->warmup;
    const size_t steps = timing->steps - timing->warmup, windows = MIN(steps, SOAK_WINDOWS);
    double ends[SOAK_WINDOWS], rates[SOAK_WINDOWS], elapsed = 0;
    for (size_t i = 0; i < windows; i++) {
        const size_t first = steps * i / windows, count = steps * (i + 1) / windows - first;
        const double mean = mean_of(seconds + first, count);
        ends[i] = elapsed += mean * (double)count;
        rates[i] = flops / mean;
    }
    record_series(record, "soak_seconds", ends, windows);
    record_series(record, "soak_flop_rate", rates, windows);
    timing_record_rate(timing, record, "soak_flop_rate", flops, "FLOP/s");
    record_count(record, "soak_results_checked", (double)timing->steps, "1");

    const size_t tenth = MAX(steps / 10, 1);
    const double drop = 1 - mean_of(seconds, tenth) / mean_of(seconds + steps - tenth, tenth);
    record_metric(record, "soak_drop", drop, "1");
    if (drop > DROP_WARNING)
        record_warn(record,
                    "The rate fell by %.0f%% from the first tenth of the soak to the last. "
                    "Heat, a power cap or other work can cause that.",
                    100 * drop);
}

enum status probe_soak(const struct probe *probe, double seconds, struct error *error)
{
    struct soak soak = {.progress = probe->progress, .started = clock_seconds()};
    struct timing timing = {0};
    const double peak = record_value(probe->record, "peak_flop_rate");
    const int64_t side = SMALLEST_SIDE << (size_count(probe, peak, SOAK_STEP_SECONDS) - 1);
    const struct timing_policy policy = {.warmup = 1, .duration = seconds};
    const struct timed_work work = {&soak, multiply, compare_with_first, clock_seconds};
    probe->progress->report(probe->progress, "soaking", 0, "");
    enum status status = product_init(&soak.product, probe->device, side, error);
    if (status == ST_OK)
        status = timing_run(&timing, &policy, &work, error);
    if (status == ST_OK)
        status = engine_recheck(&soak.product.engine, error);
    if (status == ST_OK)
        record_soak(probe->record, &timing, soak.product.flops);
    timing_release(&timing);
    free(soak.first_result);
    product_release(&soak.product);
    return status;
}
