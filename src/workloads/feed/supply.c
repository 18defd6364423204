#include "workloads/feed/supply.h"

#include "base/clock.h"

static int64_t batches_in_step(const struct supply *supply)
{
    return MAX(supply->loader.loading.shard.batches, 1);
}

static enum status hold_batches(struct supply *supply, struct error *error)
{
    const int64_t count = batches_in_step(supply);
    const struct batch *batch;
    supply->held = xcalloc((size_t)count, sizeof *supply->held);
    for (int64_t i = 0; i < count; i++) {
        TRY(loader_next(&supply->loader, &batch, error));
        supply->held[i] = batch_copy(&supply->loader.loading, batch);
    }
    return ST_OK;
}

static bool is_on_host(const struct supply *supply)
{
    return supply->engine->backend->uses_host_memory;
}

static bool is_sent_once(const struct supply *supply)
{
    return supply->loader.loading.dataset->repeats_one_batch && !supply->held;
}

/* A request's latency includes its own copy, so inference does not. */
static bool looks_ahead(const struct supply *supply)
{
    return supply->job->trains && !is_on_host(supply) && !is_sent_once(supply) &&
           !supply->rollout.games;
}

static enum status start_uploads(struct supply *supply, json_t *record, struct error *error)
{
    const struct loader *loader = &supply->loader;
    const struct loading *loading = &loader->loading;
    for (int64_t i = 0; i < (supply->held ? batches_in_step(supply) : loader->depth); i++)
        uploads_pin_batch(&supply->uploads, loading,
                          supply->held ? &supply->held[i] : &loader->ring[i], record);
    if (!looks_ahead(supply))
        return ST_OK;
    return uploads_add_buffer(&supply->uploads,
                              batch_sizes(loading, job_bucket_count(supply->job) - 1), error);
}

static void measure_bucket(struct supply *supply, int bucket)
{
    const struct job *job = supply->job;
    const struct side_plan side = job_side_plan(job, supply->engine);
    const struct batch_flops flops = job_batch_flops(job, supply->engine, bucket);
    double *amounts = supply->by_bucket[bucket];
    amounts[AMOUNT_FORWARD_FLOPS] = flops.forward;
    amounts[AMOUNT_FLOPS] = flops.all;
    amounts[AMOUNT_EXECUTED_FLOPS] =
        plan_executed_flops(job_timed_plan(job, supply->engine, bucket));
    if (side.plan)
        amounts[AMOUNT_EXECUTED_FLOPS] +=
            side.runs / (double)job->batches * plan_executed_flops(side.plan);
    amounts[AMOUNT_PADDED_TOKENS] = job_padded_tokens(job, bucket);
}

static void measure_mix(struct supply *supply)
{
    const struct loader *loader = &supply->loader;
    double shares[MAX_BUCKETS] = {1};
    if (loader->order.members)
        length_order_shares(&loader->order, &loader->loading, shares);
    for (int bucket = 0; bucket < job_bucket_count(supply->job); bucket++) {
        measure_bucket(supply, bucket);
        for (int amount = 0; amount < AMOUNTS; amount++)
            supply->usual[amount] += shares[bucket] * supply->by_bucket[bucket][amount];
    }
}

enum status supply_start(struct supply *supply, struct job *job, const struct engine *engine,
                         struct loading loading, bool needs_all, json_t *record,
                         struct progress *progress, struct error *error)
{
    *supply =
        (struct supply){job, engine, job_timed_plan(job, engine, 0), .uploads = {engine->device}};
    if (job->model->task == TASK_PLAY) {
        supply->loader.loading = loading;
        measure_mix(supply);
        rollout_init(&supply->rollout, job, engine, job->moves, "training");
        rollout_pin(&supply->rollout, &supply->uploads, record);
        return ST_OK;
    }
    TRY(cache_prepare(&loading, job->config->feed.cache, needs_all, record, progress, error));
    TRY(loader_start(&supply->loader, &loading, &job->feed.unreadable, error));
    measure_mix(supply);
    const bool times_each_copy = (!job->trains || job->sends_every_batch) && !is_on_host(supply);
    if (loading.dataset->repeats_one_batch && (loading.shard.batches > 1 || times_each_copy))
        TRY(hold_batches(supply, error));
    if (!is_sent_once(supply))
        return start_uploads(supply, record, error);
    TRY(loader_next(&supply->loader, &supply->repeated, error));
    plan_upload(supply->plan, supply->repeated);
    return ST_OK;
}

bool supply_has_loader(const struct supply *supply)
{
    return !supply->rollout.games && !supply->loader.loading.dataset->repeats_one_batch;
}

enum status supply_restart(struct supply *supply, const struct loading *loading, bool skips_uploads,
                           struct error *error)
{
    supply->skips_uploads = skips_uploads;
    supply->taken = 0;
    return supply_has_loader(supply) ? loader_restart(&supply->loader, loading, error) : ST_OK;
}

void supply_release(struct supply *supply)
{
    uploads_release(&supply->uploads);
    for (int64_t i = 0; supply->held && i < batches_in_step(supply); i++)
        batch_release(&supply->held[i]);
    free(supply->held);
    loader_release(&supply->loader);
    rollout_release(&supply->rollout);
    for (int amount = 0; amount < AMOUNTS; amount++)
        free(supply->by_step[amount]);
}

static void count_batch(struct supply *supply, const struct batch *batch)
{
    supply->bucket = batch->bucket;
    supply->plan = job_timed_plan(supply->job, supply->engine, batch->bucket);
    supply->size = supply->by_bucket[batch->bucket][AMOUNT_FLOPS] / supply->usual[AMOUNT_FLOPS];
    for (int amount = 0; amount < AMOUNTS; amount++)
        supply->of_step[amount] += supply->by_bucket[batch->bucket][amount];
    supply->of_step[AMOUNT_TOKENS] += batch_tokens(batch, supply->job->batch);
}

static void mark(const struct supply *supply, enum stream stream, int event)
{
    supply->engine->backend->record(supply->engine->device, stream, event);
}

/* The one that follows those taken so far. */
static const struct batch *await_batch(struct supply *supply)
{
    if (supply->held)
        return &supply->held[supply->taken % batches_in_step(supply)];
    const double start = clock_seconds();
    const struct batch *batch = loader_peek(&supply->loader);
    supply->of_step[AMOUNT_WAIT] += clock_seconds() - start;
    return batch;
}

/* The network's part in the play is no wait, and no event of the batch covers it. */
static enum status play_batch(struct supply *supply, struct error *error)
{
    struct rollout *rollout = &supply->rollout;
    const double start = clock_seconds();
    if (supply->job->trains)
        TRY(rollout_collect(rollout, supply->plan, error));
    else
        rollout_wander(rollout);
    supply->of_step[AMOUNT_WAIT] += rollout->environment_seconds;
    supply->seconds += clock_seconds() - start - rollout->environment_seconds;
    return ST_OK;
}

static enum status send_batch(struct supply *supply, struct error *error)
{
    struct device *device = supply->engine->device;
    const struct loading *loading = &supply->loader.loading;
    const struct batch *batch =
        supply->rollout.games ? &supply->rollout.batch : await_batch(supply);
    if (supply->rollout.games)
        TRY(play_batch(supply, error));
    else if (!supply->held)
        TRY(loader_next(&supply->loader, &batch, error));
    const bool is_there =
        supply->skips_uploads && supply->taken > 0 && job_bucket_count(supply->job) == 1;
    count_batch(supply, batch);
    supply->is_uploading = !is_there;
    if (is_there) {
        supply->taken++;
        mark(supply, STREAM_COMPUTE, EVENT_BATCH_STARTED);
        return ST_OK;
    }
    if (supply->taken++ == 0 && looks_ahead(supply)) {
        uploads_stage(&supply->uploads, loading, batch);
        TRY(device->backend->sync(device, error));
    }
    const struct batch *next = looks_ahead(supply) ? await_batch(supply) : NULL;

    mark(supply, STREAM_COMPUTE, EVENT_BATCH_STARTED);
    device->backend->wait(device, STREAM_COPY, EVENT_BATCH_STARTED);
    if (next)
        plan_take_staged(supply->plan, &supply->uploads);
    mark(supply, STREAM_COPY, EVENT_UPLOAD_STARTED);
    if (next)
        uploads_stage(&supply->uploads, loading, next);
    else
        plan_upload(supply->plan, batch);
    mark(supply, STREAM_COPY, EVENT_UPLOAD_ENDED);
    return ST_OK;
}

enum status supply_next(struct supply *supply, struct error *error)
{
    if (supply->taken % batches_in_step(supply) == 0) {
        memset(supply->of_step, 0, sizeof supply->of_step);
        supply->spent = supply->seconds = 0;
    }
    if (is_sent_once(supply)) {
        count_batch(supply, supply->repeated);
        mark(supply, STREAM_COMPUTE, EVENT_BATCH_STARTED);
        return ST_OK;
    }
    const double start = clock_seconds(), waited = supply->of_step[AMOUNT_WAIT];
    TRY(send_batch(supply, error));
    supply->spent += clock_seconds() - start;
    supply->seconds += supply->of_step[AMOUNT_WAIT] - waited;
    return ST_OK;
}

void supply_close_step(struct supply *supply)
{
    supply->plan = job_side_plan(supply->job, supply->engine).plan;
    supply->is_uploading = false;
    mark(supply, STREAM_COMPUTE, EVENT_BATCH_STARTED);
}

enum status supply_finish_batch(struct supply *supply, const char *output, void *to, size_t bytes,
                                struct error *error)
{
    struct device *device = supply->engine->device;
    const struct backend *backend = device->backend;
    const char *end =
        (char *)plan_address(supply->plan, output) + shape_bytes(plan_shape(supply->plan, output));
    backend->copy(device, STREAM_COMPUTE, to, end - bytes, bytes);
    /* A bus that is slower than the step sets the pace. */
    if (supply->is_uploading)
        backend->wait(device, STREAM_COMPUTE, EVENT_UPLOAD_ENDED);
    mark(supply, STREAM_COMPUTE, EVENT_BATCH_ENDED);
    TRY(backend->sync(device, error));
    supply->seconds += backend->seconds(device, EVENT_BATCH_STARTED, EVENT_BATCH_ENDED);
    if (supply->is_uploading)
        supply->of_step[AMOUNT_UPLOAD] +=
            backend->seconds(device, EVENT_UPLOAD_STARTED, EVENT_UPLOAD_ENDED);
    return ST_OK;
}

const double *supply_own_seconds(const struct supply *supply)
{
    return is_on_host(supply) ? NULL : &supply->seconds;
}

void supply_note_step(struct supply *supply)
{
    for (int amount = 0; amount < AMOUNTS; amount++) {
        supply->by_step[amount] =
            array_grow(supply->by_step[amount], supply->steps, sizeof(double));
        supply->by_step[amount][supply->steps] = supply->of_step[amount];
    }
    supply->steps++;
}

static double timed_mean(const struct supply *supply, enum amount amount,
                         const struct timing *timing)
{
    return mean_of(supply->by_step[amount] + timing->warmup, timing->steps - timing->warmup);
}

enum status supply_record_rates(const struct supply *supply, const struct timing *timing,
                                json_t *record, struct error *error)
{
    const struct job *job = supply->job;
    const double samples = (double)job_step_samples(job),
                 in_batch = (double)(job->batch * job->moves);
    /* Each rank judges its own warm-up, and rank 0's record counts. */
    struct timing agreed = *timing;
    TRY(team_agree(job->team, ST_OK, error));
    team_broadcast(job->team, &agreed.warmup, sizeof agreed.warmup);
    double all[AMOUNTS];
    for (enum amount amount = 0; amount < AMOUNTS; amount++)
        all[amount] = timed_mean(supply, amount, &agreed);
    TRY(team_add_up(job->team, ST_OK, all, AMOUNTS, error));

    timing_record_rate(timing, record, "throughput", samples * job->ranks, "samples/s");
    timing_record_varying_rate(timing, record, "flop_rate", supply->by_step[AMOUNT_FLOPS],
                               job->ranks, "FLOP/s");
    record_count(record, "forward_flops", rint(supply->usual[AMOUNT_FORWARD_FLOPS] / in_batch),
                 "FLOP");
    if (job->trains)
        record_count(record, "training_flops", rint(supply->usual[AMOUNT_FLOPS] / in_batch),
                     "FLOP");
    if (job_bucket_count(job) > 1)
        record_metric(record, "work_drawn", timing->mean_seconds / timing->step.mean, "1");
    if (!task_takes_sequences(job->model->task))
        return ST_OK;
    const bool is_audio = job->model->task == TASK_TRANSCRIBE;
    const double of_all = all[AMOUNT_TOKENS] / timed_mean(supply, AMOUNT_TOKENS, timing);
    timing_record_varying_rate(
        timing, record, is_audio ? "audio_rate" : "token_rate", supply->by_step[AMOUNT_TOKENS],
        is_audio ? of_all / FRAMES_PER_SECOND : of_all, is_audio ? "s/s" : "tokens/s");
    record_metric(record, "padding_share", 1 - all[AMOUNT_TOKENS] / all[AMOUNT_PADDED_TOKENS], "1");
    return ST_OK;
}

static void record_host_overhead(const struct timing *timing, json_t *record)
{
    static const double WORTH_A_WARNING = 0.05;
    double on_host = 0;
    for (size_t i = timing->warmup; i < timing->steps; i++)
        on_host += timing->spans[i].end - timing->spans[i].start;
    const double more = on_host / (double)(timing->steps - timing->warmup) - timing->mean_seconds;
    record_metric(record, "host_overhead", more, "s");
    if (more > WORTH_A_WARNING * timing->mean_seconds)
        record_warn(
            record,
            "Steps are timed by the GPU's events. By the host's clock they take %.0f%% longer.",
            100 * more / timing->mean_seconds);
}

static void record_upload(const struct supply *supply, const struct timing *timing, json_t *record)
{
    static const double WORTH_A_WARNING = 0.8;
    const double seconds = timed_mean(supply, AMOUNT_UPLOAD, timing);
    record_metric(record, "upload_time", seconds, "s");
    if (seconds > WORTH_A_WARNING * timing->mean_seconds)
        record_warn(record, "Copying batches takes %.0f%% of a step, so the bus sets the pace.",
                    100 * seconds / timing->mean_seconds);
}

void supply_record(struct supply *supply, const struct timing *timing, json_t *record)
{
    struct loader *loader = &supply->loader;
    const struct loading *loading = &loader->loading;
    const double wait = timed_mean(supply, AMOUNT_WAIT, timing);
    loader_stop(loader);
    record_metric(record, supply->rollout.games ? "environment_time" : "data_wait", wait, "s");
    if (!is_on_host(supply))
        record_host_overhead(timing, record);
    if (!is_on_host(supply) && !is_sent_once(supply))
        record_upload(supply, timing, record);
    if (supply->rollout.games) {
        record_metric(record, "network_time", timing->mean_seconds - wait, "s");
        record_metric(record, "environment_share", wait / timing->mean_seconds, "1");
    }
    if (loading->dataset->repeats_one_batch || supply->rollout.games)
        return;
    record_metric(record, "data_wait_share", wait / timing->mean_seconds, "1");
    if (!loading->dataset->sequences)
        record_count(record, "transfer_bytes", (double)transform_bytes(&loading->transform), "B");
    if (loading->workers)
        record_metric(record, "data_cpu",
                      loader->prefetcher.cpu_seconds / (double)loader->prefetcher.slots_filled *
                          (double)(loading->batch * MAX(loading->shard.batches, 1)),
                      "s");
    if (loading->dataset->is_on_storage)
        cache_verify(supply->job->config->feed.cache, loader->tally, record);
}
