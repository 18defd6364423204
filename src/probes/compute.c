/* Peak multiply-adds, matrix products by size, and the soak. */
#include "backend/cuda/cuda_backend.h"
#include "base/clock.h"
#include "base/memory.h"
#include "bench/gpu_ceilings.h"
#include "bench/product.h"
#include "probes/probe.h"

enum { SMALLEST_SIDE = 64, SIZES = 9, SOAK_WINDOWS = 60 };
static const double PEAK_SHARE = 0.4; /* of the probe's time */
static const double SOAK_STEP_SECONDS = 0.02, DROP_WARNING = 0.05;
/* Comparing takes the host longer than a GPU's product does, and the load must stay on. */
static const double GPU_COMPARING_SHARE = 0.05;

/* Whether a product of this side takes under `seconds` at this rate, and fits. */
static bool is_affordable(struct device *device, int64_t side, double flop_rate, double seconds)
{
    return 2 * pow((double)side, 3) / flop_rate <= seconds && product_fits(device, side);
}

/* A GPU's products go on until they are large, however short the probe. */
static int size_count(struct device *device, double flop_rate, double seconds)
{
    int count = 1;
    for (int64_t side = SMALLEST_SIDE; count < SIZES; count++, side *= 2) {
        const bool must_grow = cuda_facts(device) && !gpu_product_is_large(side, flop_rate);
        if (!is_affordable(device, 2 * side, flop_rate, must_grow ? INFINITY : seconds))
            break;
    }
    return count;
}

static enum status sweep_products(const struct probe *probe, struct ceiling peak,
                                  struct error *error)
{
    const double seconds = (1 - PEAK_SHARE) * probe->seconds;
    /* The largest runs at least five times, with its checks. */
    const int count = size_count(probe->device, peak.flop_rate, seconds / 12);
    double sides[SIZES], rates[SIZES], best = 0;
    enum status status = ST_OK;
    for (int i = 0; i < count && status == ST_OK; i++) {
        struct rate rate = {0};
        sides[i] = SMALLEST_SIDE << i;
        probe->progress->report(probe->progress, "multiplying matrices",
                                PEAK_SHARE + (1 - PEAK_SHARE) * i / count, "");
        status = measure_product(probe->device, (int64_t)sides[i], seconds / count, &rate, error);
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
    record_metric(probe->record, "peak_flop_rate", fmax(peak.flop_rate, best), "FLOP/s");
    record_series(probe->record, "matmul_size", sides, (size_t)count);
    record_series(probe->record, "matmul_flop_rate", rates, (size_t)count);
    return ST_OK;
}

/* Only a product reaches AMX. A short one tells how large a product the time allows. */
static enum status sustain_tiles(struct device *device, double seconds, struct rate *rate,
                                 struct error *error)
{
    enum { GLANCE_SIDE = 1024 };
    struct rate glance = {0};
    const enum status status = measure_product(device, GLANCE_SIDE, seconds / 10, &glance, error);
    const double flop_rate = rate_peak(&glance);
    timing_release(&glance.timing);
    TRY(status);
    const int64_t side = SMALLEST_SIDE << (size_count(device, flop_rate, seconds / 12) - 1);
    return measure_product(device, side, seconds, rate, error);
}

static enum status sustain(struct device *device, double seconds, struct ceiling *peak,
                           struct rate *rate, struct error *error)
{
    if (cpu_uses_tiles(device))
        return sustain_tiles(device, seconds, rate, error);
    if (!cuda_facts(device))
        return measure_arithmetic(device, seconds, rate, error);
    if (device->precision == PRECISION_FP32)
        return measure_gpu_arithmetic(device, seconds, rate, error);
    /* Only a product reaches the tensor cores. */
    TRY(raise_peak_flop_rate(device, peak, error));
    if (*peak->obstacle.text)
        return FAIL(error, ST_UNSUPPORTED, "%s", peak->obstacle.text);
    const int64_t side = SMALLEST_SIDE << (size_count(device, peak->flop_rate, 0) - 1);
    return measure_product(device, side, seconds, rate, error);
}

enum status probe_compute(const struct probe *probe, struct error *error)
{
    struct ceiling peak = {0};
    struct rate rate = {0};
    probe->progress->report(probe->progress, "measuring peak arithmetic", 0, "");
    const enum status status =
        sustain(probe->device, PEAK_SHARE * probe->seconds, &peak, &rate, error);
    peak.flop_rate = fmax(peak.flop_rate, rate_peak(&rate));
    if (status == ST_OK) {
        timing_record_rate(&rate.timing, probe->record, "flop_rate", rate.amount, "FLOP/s");
        timing_record_samples(&rate.timing, probe->record);
        gpu_watch_cover(probe->gpu, &rate.timing, NAN);
    }
    timing_release(&rate.timing);
    TRY(status);
    return sweep_products(probe, peak, error);
}

struct soak {
    struct product product; /* first, since its burst is given the same context */
    struct progress *progress;
    char *first_result, *result;
    double started, next_comparison, compared;
};

static enum status compare_with_first(void *context, double fraction, bool *stop,
                                      struct error *error)
{
    struct soak *soak = context;
    const struct product *product = &soak->product;
    struct device *device = product->choices.device;
    const double start = clock_seconds();
    soak->progress->report(soak->progress, "soaking", fraction, "");
    if (start < soak->next_comparison && !*stop)
        return ST_OK;
    TRY(device_copy_now(device, soak->result, product->operands.out[0], product->bytes, error));
    if (!soak->compared++)
        memcpy(soak->first_result, soak->result, product->bytes);
    const bool is_same = memcmp(soak->first_result, soak->result, product->bytes) == 0;
    if (cuda_facts(device))
        soak->next_comparison = start + (clock_seconds() - start) / GPU_COMPARING_SHARE;
    if (is_same)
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
    struct rate rate = {0};
    const double peak = record_value(probe->record, "peak_flop_rate");
    const int64_t side = SMALLEST_SIDE << (size_count(probe->device, peak, SOAK_STEP_SECONDS) - 1);
    probe->progress->report(probe->progress, "soaking", 0, "");
    enum status status = product_init(&soak.product, probe->device, side, error);
    if (status == ST_OK && soak.product.choice->kernel.varies)
        status = FAIL(error, ST_UNSUPPORTED,
                      "--soak: the %s kernel's last bits vary, so its results cannot be compared",
                      soak.product.choice->kernel.name);
    if (status == ST_OK) {
        struct burst burst = product_burst(&soak.product);
        burst.after_step = compare_with_first;
        soak.first_result = xcalloc(soak.product.bytes, 1);
        soak.result = xcalloc(soak.product.bytes, 1);
        status = product_measure(&soak.product, &burst, seconds, &rate, error);
    }
    if (status == ST_OK) {
        record_soak(probe->record, &rate.timing, rate.amount);
        gpu_watch_cover(probe->gpu, &rate.timing, NAN);
        record_count(probe->record, "soak_results_checked", soak.compared, "1");
    }
    timing_release(&rate.timing);
    free(soak.first_result);
    free(soak.result);
    product_release(&soak.product);
    return status;
}
