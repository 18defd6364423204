#include "bench/gpu_watch.h"

#include "backend/cuda/cuda_backend.h"
#include "base/memory.h"
#include "system/gpu_sampler.h"

/* A sample counts if timed steps fill this much of the time that it speaks for. */
static const double FILLED_SHARE = 0.9;
/* NVML's own means look back this far at most, and an instant is judged by the time just before. */
static const double MEAN_SECONDS = 1, INSTANT_SECONDS = 0.05;
/* The energy counter moves in steps of up to 0.1 s. */
static const double SHORTEST_FOR_ENERGY = 1;
/* Brushing the power cap is how a busy GPU finds its clock. */
static const double CAPPED_SHARE_WARNING = 0.1;
enum { MOST_POINTS = 120 };

static const char TOO_SHORT[] = "the timed steps did not run long enough without a pause";
static const char *const slowdown_names[SLOWDOWNS] = {"its power cap", "heat",
                                                      "a protective slowdown"};

struct gpu_watch {
    const struct gpu_facts *gpu;
    struct monitor *monitor; /* NULL if there is an obstacle */
    struct error obstacle;
    struct gpu_sampler sampler;
    double corrected, uncorrected, processes; /* at the start */
    int own_processes;

    struct span *steps;
    double *filled; /* seconds in the steps before each, and then in all */
    size_t step_count;
    double timed_seconds, seconds_per_sample;
};

struct gpu_watch *gpu_watch_start(const struct device *device)
{
    return gpu_watch_start_on(cuda_facts(device));
}

static struct gpu_watch *start_watch(const struct gpu_facts *gpu, int processes, bool claims_card)
{
    if (!gpu)
        return NULL;
    struct gpu_watch *watch = xcalloc(1, sizeof *watch);
    watch->gpu = gpu;
    watch->own_processes = processes;
    if (monitor_open(watch->gpu->uuid, watch->gpu->bus_id, &watch->monitor, &watch->obstacle) !=
        ST_OK)
        return watch;
    if (claims_card)
        monitor_claim_card(watch->monitor);
    watch->corrected = monitor_read(watch->monitor, GAUGE_CORRECTED_ERRORS);
    watch->uncorrected = monitor_read(watch->monitor, GAUGE_UNCORRECTED_ERRORS);
    watch->processes = monitor_read(watch->monitor, GAUGE_PROCESSES);
    if (gpu_sampler_start(&watch->sampler, watch->monitor, &watch->obstacle) != ST_OK) {
        monitor_close(watch->monitor);
        watch->monitor = NULL;
    }
    return watch;
}

struct gpu_watch *gpu_watch_start_on(const struct gpu_facts *gpu)
{
    return start_watch(gpu, 1, false);
}

struct gpu_watch *gpu_watch_start_shared(const struct gpu_facts *gpu, int processes)
{
    return start_watch(gpu, processes, true);
}

void gpu_watch_cover_span(struct gpu_watch *watch, struct span span, double samples)
{
    gpu_watch_cover(watch,
                    &(struct timing){.spans = &span, .steps = 1, .step = {span.end - span.start}},
                    samples);
}

void gpu_watch_cover(struct gpu_watch *watch, const struct timing *timing, double samples)
{
    if (!watch)
        return;
    /* A loop that failed never settled which of its steps were timed. */
    const size_t count = timing->step.mean > 0 ? timing->steps - timing->warmup : 0;
    watch->steps = xrealloc(watch->steps, count + 1, sizeof *watch->steps);
    watch->filled = xrealloc(watch->filled, count + 1, sizeof *watch->filled);
    watch->filled[0] = 0;
    for (size_t i = 0; i < count; i++) {
        watch->steps[i] = timing->spans[timing->warmup + i];
        watch->filled[i + 1] = watch->filled[i] + watch->steps[i].end - watch->steps[i].start;
    }
    watch->step_count = count;
    watch->timed_seconds = watch->filled[count];
    watch->seconds_per_sample = timing->step.mean / samples;
}

static double filled_until(const struct gpu_watch *watch, double moment)
{
    size_t begun = 0;
    for (size_t end = watch->step_count; begun < end;) {
        const size_t middle = (begun + end) / 2;
        if (watch->steps[middle].start <= moment)
            begun = middle + 1;
        else
            end = middle;
    }
    return begun ? watch->filled[begun] - fmax(watch->steps[begun - 1].end - moment, 0) : 0;
}

/* Sample `i` of a gauge, or NaN unless it is of the timed steps. Energy is given as power. */
static double timed_value(const struct gpu_watch *watch, size_t i, enum gauge gauge)
{
    const struct gpu_sample *sample = &watch->sampler.samples[i], *previous = sample - 1;
    const bool is_of_interval = gauge == GAUGE_ENERGY || gauge >= GAUGE_SM_ACTIVITY;
    const double seconds = is_of_interval         ? sample->at - previous->at
                           : gauge <= GAUGE_POWER ? MEAN_SECONDS
                                                  : INSTANT_SECONDS;
    const double filled =
        filled_until(watch, sample->at) - filled_until(watch, sample->at - seconds);
    /* The last sample is taken once the work has ended. */
    if (filled < FILLED_SHARE * seconds || (!is_of_interval && i + 1 == watch->sampler.count))
        return NAN;
    return gauge == GAUGE_ENERGY ? (sample->values[gauge] - previous->values[gauge]) / seconds
                                 : sample->values[gauge];
}

struct summary {
    double mean, most, seconds; /* NaN, NaN and 0 without a sample */
};

/* With a `mask`, of whether any of its bits is set. */
static struct summary summarize(const struct gpu_watch *watch, enum gauge gauge, unsigned mask)
{
    struct summary summary = {.most = NAN};
    for (size_t i = 1; watch->monitor && i < watch->sampler.count; i++) {
        const double seconds = watch->sampler.samples[i].at - watch->sampler.samples[i - 1].at;
        const double value = timed_value(watch, i, gauge);
        if (isnan(value))
            continue;
        summary.mean += seconds * (mask ? ((unsigned)value & mask) != 0 : value);
        summary.most = fmax(summary.most, value);
        summary.seconds += seconds;
    }
    summary.mean = summary.seconds > 0 ? summary.mean / summary.seconds : NAN;
    return summary;
}

static struct phrase why_unknown(const struct gpu_watch *watch, enum gauge gauge)
{
    if (!watch->monitor)
        return format_phrase("%s", watch->obstacle.text);
    const struct phrase obstacle = monitor_obstacle(watch->monitor, gauge);
    return *obstacle.text
               ? obstacle
               : format_phrase("%s", watch->step_count ? TOO_SHORT : "no step was timed");
}

static void record_gauge(const struct gpu_watch *watch, json_t *record, const char *name,
                         enum gauge gauge, double value, const char *unit)
{
    if (isnan(value))
        record_unknown(record, name, unit, why_unknown(watch, gauge).text);
    else
        record_metric(record, name, value, unit);
}

static double read_now(const struct gpu_watch *watch, enum gauge gauge)
{
    return watch->monitor ? monitor_read(watch->monitor, gauge) : NAN;
}

static void record_gauges(const struct gpu_watch *watch, json_t *record)
{
    static const struct {
        const char *name, *unit;
        enum gauge gauge;
    } means[] = {{"gpu_utilization", "1", GAUGE_BUSY},
                 {"gpu_memory_utilization", "1", GAUGE_MEMORY_BUSY},
                 {"gpu_sm_activity", "1", GAUGE_SM_ACTIVITY},
                 {"gpu_tensor_activity", "1", GAUGE_TENSOR_ACTIVITY},
                 {"gpu_fp32_activity", "1", GAUGE_FP32_ACTIVITY},
                 {"gpu_dram_activity", "1", GAUGE_DRAM_ACTIVITY},
                 {"gpu_clock", "Hz", GAUGE_CLOCK},
                 {"gpu_memory_clock", "Hz", GAUGE_MEMORY_CLOCK}};
    for (size_t i = 0; i < COUNT_OF(means); i++)
        record_gauge(watch, record, means[i].name, means[i].gauge,
                     summarize(watch, means[i].gauge, 0).mean, means[i].unit);
    record_gauge(watch, record, "gpu_top_clock", GAUGE_TOP_CLOCK, read_now(watch, GAUGE_TOP_CLOCK),
                 "Hz");
    record_gauge(watch, record, "gpu_temperature", GAUGE_TEMPERATURE,
                 summarize(watch, GAUGE_TEMPERATURE, 0).most, "Cel");
    double used = NAN;
    for (size_t i = 0; i < watch->sampler.count; i++)
        used = fmax(used, watch->sampler.samples[i].values[GAUGE_MEMORY_USED]);
    record_gauge(watch, record, "gpu_memory_used", GAUGE_MEMORY_USED, used, "B");
}

static void record_energy(const struct gpu_watch *watch, json_t *record)
{
    const struct summary counted = summarize(watch, GAUGE_ENERGY, 0);
    /* GPUs before Volta have no counter, and some hypervisors offer one that stands still. */
    const double power = counted.seconds >= SHORTEST_FOR_ENERGY && counted.mean > 0
                             ? counted.mean
                             : summarize(watch, GAUGE_POWER, 0).mean;
    record_gauge(watch, record, "gpu_power", GAUGE_POWER, power, "W");
    record_gauge(watch, record, "gpu_power_limit", GAUGE_POWER_LIMIT,
                 read_now(watch, GAUGE_POWER_LIMIT), "W");
    record_gauge(watch, record, "gpu_energy", GAUGE_POWER, power * watch->timed_seconds, "J");
    if (json_at(record, "config.batch"))
        record_gauge(watch, record, "energy_per_sample", GAUGE_POWER,
                     power * watch->seconds_per_sample, "J");
}

static void record_throttling(const struct gpu_watch *watch, json_t *record)
{
    const double share = summarize(watch, GAUGE_SLOWDOWNS, ~0U).mean;
    struct phrase causes = {""};
    bool is_notable = share >= CAPPED_SHARE_WARNING;
    record_gauge(watch, record, "gpu_throttled", GAUGE_SLOWDOWNS, share, "1");
    for (int i = 0; i < SLOWDOWNS; i++) {
        if (!(summarize(watch, GAUGE_SLOWDOWNS, 1U << i).mean > 0))
            continue;
        is_notable |= i != SLOWED_BY_POWER_CAP;
        text_append(causes.text, sizeof causes.text, "%s%s", *causes.text ? " and " : "",
                    slowdown_names[i]);
    }
    const double clock = record_value(record, "gpu_clock"),
                 top = record_value(record, "gpu_top_clock");
    if (is_notable)
        record_warn(record, "The GPU was throttled by %s during %.0f%% of the timed steps%s.",
                    causes.text, 100 * share,
                    isnan(clock + top) ? ""
                                       : format_phrase(", and its clock averaged %.0f of %.0f MHz",
                                                       clock / 1e6, top / 1e6)
                                             .text);
}

static void record_health(const struct gpu_watch *watch, json_t *record)
{
    const double corrected = read_now(watch, GAUGE_CORRECTED_ERRORS) - watch->corrected;
    const double processes =
        watch->monitor ? fmax(watch->processes, read_now(watch, GAUGE_PROCESSES)) : NAN;
    record_gauge(watch, record, "gpu_ecc_corrected", GAUGE_CORRECTED_ERRORS, corrected, "1");
    record_gauge(watch, record, "gpu_ecc_uncorrected", GAUGE_UNCORRECTED_ERRORS,
                 read_now(watch, GAUGE_UNCORRECTED_ERRORS) - watch->uncorrected, "1");
    record_gauge(watch, record, "gpu_processes", GAUGE_PROCESSES, processes, "1");
    if (corrected > 0)
        record_warn(record, "The GPU corrected %.0f ECC errors in its memory during the run.",
                    corrected);
    if (processes > watch->own_processes)
        record_warn(record, "%.0f processes were using the GPU, so the figures may be too low.",
                    processes);
}

/* Every sample, warm-up and pauses included, thinned out for a long run. */
static void record_course(const struct gpu_sampler *sampler, json_t *record)
{
    const size_t stride = sampler->count / MOST_POINTS + 1;
    for (size_t i = 0; i < sampler->count; i += stride) {
        const struct gpu_sample *sample = &sampler->samples[i];
        record_append(record, "gpu_seconds", sample->at - sampler->samples[0].at);
        record_append(record, "gpu_power", sample->values[GAUGE_POWER]);
        record_append(record, "gpu_clock", sample->values[GAUGE_CLOCK]);
        record_append(record, "gpu_temperature", sample->values[GAUGE_TEMPERATURE]);
    }
}

static enum status judge(const struct gpu_watch *watch, const json_t *record, struct error *error)
{
    const double uncorrected = record_value(record, "gpu_ecc_uncorrected");
    if (watch->monitor ? monitor_is_lost(watch->monitor) : watch->obstacle.status == ST_DEVICE)
        return FAIL(error, ST_DEVICE,
                    "GPU %d (%s) was lost: NVML says that it has fallen off the bus. The kernel's "
                    "log may say why",
                    watch->gpu->index, watch->gpu->name);
    if (uncorrected > 0)
        return FAIL(error, ST_WRONG_RESULT,
                    "GPU %d (%s) had %.0f uncorrected ECC errors during the run. This is how "
                    "faulty hardware shows",
                    watch->gpu->index, watch->gpu->name, uncorrected);
    return ST_OK;
}

enum status gpu_watch_finish(struct gpu_watch *watch, enum status status, json_t *record,
                             struct error *error)
{
    struct error fault;
    if (!watch)
        return status;
    if (watch->monitor)
        gpu_sampler_stop(&watch->sampler);
    record_gauges(watch, record);
    record_energy(watch, record);
    record_throttling(watch, record);
    record_health(watch, record);
    record_course(&watch->sampler, record);
    const bool is_faulty = judge(watch, record, &fault) != ST_OK;
    if (is_faulty && status != ST_OK)
        record_warn(record, "%s.", fault.text);
    else if (is_faulty)
        status = (*error = fault).status;
    monitor_close(watch->monitor);
    free(watch->sampler.samples);
    free(watch->steps);
    free(watch->filled);
    free(watch);
    return status;
}
