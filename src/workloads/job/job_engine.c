/* A job's engine: whether its graphs fit in memory, and its start. */
#include "workloads/job/job.h"

#include "system/host_memory.h"
#include "workloads/feed/rollout.h"
#include "workloads/job/engine_record.h"

#include <inttypes.h>

/* Left for what is not planned: generated code, thread stacks, staging buffers and the record. */
enum { RESERVE_BYTES = 96 << 20 };

/* Its own cache and its share of the last level, on servers of recent years. */
enum { CACHE_BYTES_OF_CORE = 4 << 20 };

/* cuDNN takes long to prepare each engine that is tried. */
static const double TUNE_SECONDS = 1.5, GPU_TUNE_SECONDS = 30;

enum status job_build(const struct job *job, int64_t batch, struct engine *engine,
                      struct error *error)
{
    engine_init(engine, job->device.backend);
    engine->activations = precision_dtype(job->device.settings.precision);
    if (engine->backend == &cpu_backend)
        engine->cache_bytes = (size_t)job->device.settings.threads * CACHE_BYTES_OF_CORE;
    if (job_add_plans(job, batch, engine, error) == ST_OK)
        return ST_OK;
    if (task_takes_sequences(job->model->task))
        return error_prefix(error, "%s cannot take a batch of %" PRId64 " such sequences",
                            job->model->name, batch);
    return error_prefix(error, "%s cannot take a batch of %" PRId64 " images of %dx%d",
                        job->model->name, batch, job->feed.testing.height, job->feed.testing.width);
}

/* Attaches the device only if there is hope, since vendor libraries dislike absurd sizes. */
static size_t bytes_needed(const struct job *job, int64_t batch, struct engine *engine,
                           struct device *device, size_t available)
{
    const struct loading loading = feed_epochs(&job->feed, batch);
    /* Training and testing each have a loader. */
    const size_t loaders = job->trains && job->plan_kinds & 1U << PLAN_SCORING ? 2 : 1;
    const size_t held = loading.dataset->repeats_one_batch ? (size_t)job->batches - 1 : 0;
    const size_t batches = job->model->task == TASK_PLAY
                               ? rollout_bytes(job, batch)
                               : (loaders + held) * loading_bytes(&loading);
    const size_t gradients = engine->store.bytes[REGION_GRADIENTS];
    const size_t sums = (job_summed_batches(job) > 1 ? gradients : 0) +
                        (job->compresses && device->backend->collectives ? gradients / 2 : 0);
    const int last = job_bucket_count(job) - 1;
    const struct plan *scoring =
        job->plan_kinds & 1U << PLAN_SCORING ? job_plan(job, engine, PLAN_SCORING, last) : NULL;
    const size_t logits = scoring ? shape_bytes(plan_shape(scoring, "output")) : 0;
    const size_t unplanned =
        RESERVE_BYTES + sums +
        (device->backend->uses_host_memory ? logits + batches : batch_bytes(&loading, last));
    if (engine_memory(engine).total + unplanned <= available)
        engine_attach(engine, device);
    return engine_memory(engine).total + unplanned;
}

static int64_t largest_fitting_batch(const struct job *job, struct device *device, size_t available)
{
    int64_t fits = 0;
    for (int64_t too_large = job->batch; fits + 1 < too_large;) {
        const int64_t batch = fits + (too_large - fits) / 2;
        struct engine engine;
        struct error ignored;
        if (job_build(job, batch, &engine, &ignored) == ST_OK &&
            bytes_needed(job, batch, &engine, device, available) <= available)
            fits = batch;
        else
            too_large = batch;
        engine_release(&engine);
    }
    return fits;
}

enum status job_fit(const struct job *job, struct device *device, struct engine *engine,
                    struct error *error)
{
    TRY(job_build(job, job->batch, engine, error));
    const bool is_shared = job->team && device->backend->uses_host_memory;
    const size_t available = device->backend->available_bytes(device) /
                             (size_t)(is_shared ? job->team->seating.on_machine : 1);
    const size_t needed = bytes_needed(job, job->batch, engine, device, available);
    if (needed <= available)
        return ST_OK;

    /* Free memory wavers, and the advice must still hold on the next run. */
    const int64_t largest = largest_fitting_batch(job, device, available - available / 100);
    return FAIL(error, ST_NO_MEMORY,
                "batch %" PRId64
                " needs %s (%zu bytes) of memory, but %s (%zu bytes) is available%s. %s",
                job->batch, format_bytes((double)needed).text, needed,
                format_bytes((double)available).text, available, job->team ? " to each rank" : "",
                largest ? format_phrase("The largest batch that fits is %" PRId64, largest).text
                        : "No batch of this model fits");
}

enum status job_fit_together(const struct job *job, struct device *device, struct engine *engine,
                             struct progress *progress, struct error *error)
{
    progress->report(progress, "checking and tuning kernels", 0, "");
    return team_agree(job_others(job), job_fit(job, device, engine, error), error);
}

enum status job_start(const struct job *job, struct engine *engine, json_t *record,
                      struct error *error)
{
    const double asked = job->config->tune_seconds,
                 usual = (engine->backend->uses_host_memory ? TUNE_SECONDS : GPU_TUNE_SECONDS) *
                         (job->varies_batch ? engine->plan_count : 1);
    TRY(engine_start(engine, (uint64_t)job->config->seed, isnan(asked) ? usual : asked, error));
    record_memory(record, engine);
    record_kernels(record, job, engine);
    if (!job->config->weights)
        return ST_OK;
    return checkpoint_load(&job->checkpoint, &engine->store, engine->device, error);
}

enum status job_recheck_kernels(struct engine *engine, json_t *record, struct progress *progress,
                                struct error *error)
{
    progress->report(progress, "checking the kernels again", 1, "");
    TRY(engine_recheck(engine, error));
    record_count(record, "kernels_checked", engine->choices.count, "1");
    return ST_OK;
}

void job_record_peak_memory(const struct device *device, json_t *record)
{
    const bool is_host = device->backend->uses_host_memory;
    record_count(record, is_host ? "peak_memory" : "peak_host_memory", host_memory_peak(), "B");
    if (!is_host)
        record_count(record, "peak_memory", (double)device->most_allocated, "B");
}

enum status job_record_ceiling(const struct job *job, const struct ceiling *own, double *sum,
                               json_t *record, struct error *error)
{
    const bool is_on_cpu = job->device.backend->uses_host_memory;
    *sum = is_on_cpu && job_shares_cores(job) ? NAN : own->flop_rate;
    TRY(team_add_up(job_others(job), ST_OK, sum, 1, error));
    if (!isnan(*sum))
        record_metric(record, "ceiling_flop_rate", *sum, "FLOP/s");
    else
        record_unknown(record, "ceiling_share", "1",
                       *own->obstacle.text ? own->obstacle.text
                       : is_on_cpu         ? "ranks share a core"
                                           : "another rank's ceiling is unknown");
    return ST_OK;
}

void finish_ceiling_share(json_t *record)
{
    record_set(json_at(record, "metrics.ceiling_share"), "denominator",
               json_string("ceiling_flop_rate"));
    if (record_value(record, "ceiling_share") > 1)
        record_warn(record, "The ceiling was measured too low, because other work disturbed it.");
}
