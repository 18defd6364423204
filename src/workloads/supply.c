#include "workloads/supply.h"

#include "base/clock.h"

static enum status hold_batches(struct supply *supply, struct error *error)
{
    const int64_t count = supply->loader.loading.shard.batches;
    supply->held = xcalloc((size_t)count, sizeof *supply->held);
    for (int64_t i = 0; i < count; i++) {
        TRY(loader_next(&supply->loader, &supply->batch, error));
        supply->held[i] = batch_copy(&supply->loader.loading, supply->batch);
    }
    return ST_OK;
}

static void measure_bucket(struct supply *supply, int bucket)
{
    const struct plan *plan = job_timed_plan(supply->job, supply->engine, bucket);
    const struct sequences *sequences = supply->job->feed.dataset->sequences;
    double *amounts = supply->by_bucket[bucket];
    amounts[AMOUNT_FORWARD_FLOPS] = graph_flops(&plan->graph, PASS_FORWARD);
    amounts[AMOUNT_FLOPS] =
        amounts[AMOUNT_FORWARD_FLOPS] + graph_flops(&plan->graph, PASS_BACKWARD);
    amounts[AMOUNT_EXECUTED_FLOPS] = plan_executed_flops(plan);
    if (!sequences)
        return;
    const struct bucket_shape shape = sequences->buckets[bucket];
    amounts[AMOUNT_PADDED_TOKENS] =
        (double)supply->job->batch *
        (shape.length + (sequences->task == TASK_TRANSLATE ? shape.target_length : 0));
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
    *supply = (struct supply){job, engine, job_timed_plan(job, engine, 0)};
    TRY(cache_prepare(&loading, job->config->feed.cache, needs_all, record, progress, error));
    TRY(loader_start(&supply->loader, &loading, &job->feed.unreadable, error));
    measure_mix(supply);
    if (loading.dataset->repeats_one_batch && loading.shard.batches > 1)
        return hold_batches(supply, error);
    if (loading.dataset->repeats_one_batch) {
        TRY(loader_next(&supply->loader, &supply->batch, error));
        plan_upload(supply->plan, supply->batch);
    }
    return ST_OK;
}

void supply_release(struct supply *supply)
{
    for (int64_t i = 0; supply->held && i < supply->loader.loading.shard.batches; i++)
        batch_release(&supply->held[i]);
    free(supply->held);
    loader_release(&supply->loader);
    for (int amount = 0; amount < AMOUNTS; amount++)
        free(supply->by_step[amount]);
}

/* A translation counts the tokens of both its sides. */
static void count_batch(struct supply *supply)
{
    const struct batch *batch = supply->batch;
    supply->size = supply->by_bucket[batch->bucket][AMOUNT_FLOPS] / supply->usual[AMOUNT_FLOPS];
    for (int amount = 0; amount < AMOUNTS; amount++)
        supply->of_step[amount] += supply->by_bucket[batch->bucket][amount];
    for (int64_t slot = 0; batch->lengths && slot < supply->job->batch; slot++)
        supply->of_step[AMOUNT_TOKENS] +=
            (double)(batch->lengths[slot] + (batch->prefix ? batch->target_lengths[slot] : 0));
}

enum status supply_next(struct supply *supply, struct error *error)
{
    const struct loading *loading = &supply->loader.loading;
    const int64_t place = supply->taken++ % MAX(loading->shard.batches, 1);
    if (place == 0) {
        memset(supply->of_step, 0, sizeof supply->of_step);
        supply->spent = 0;
    }
    if (loading->dataset->repeats_one_batch && !supply->held) {
        count_batch(supply);
        return ST_OK;
    }
    const double start = clock_seconds();
    if (supply->held) {
        supply->batch = &supply->held[place];
    } else {
        TRY(loader_next(&supply->loader, &supply->batch, error));
        supply->of_step[AMOUNT_WAIT] += clock_seconds() - start;
    }
    supply->plan = job_timed_plan(supply->job, supply->engine, supply->batch->bucket);
    plan_upload(supply->plan, supply->batch);
    count_batch(supply);
    supply->spent += clock_seconds() - start;
    return ST_OK;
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
    const double samples = (double)(job->batch * job->batches);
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
    record_count(record, "forward_flops",
                 rint(supply->usual[AMOUNT_FORWARD_FLOPS] / (double)job->batch), "FLOP");
    if (job->trains)
        record_count(record, "training_flops",
                     rint(supply->usual[AMOUNT_FLOPS] / (double)job->batch), "FLOP");
    if (job_bucket_count(job) > 1)
        record_metric(record, "work_drawn", timing->mean_seconds / timing->step.mean, "1");
    if (job->model->task == TASK_IMAGES)
        return ST_OK;
    const bool is_audio = job->model->task == TASK_TRANSCRIBE;
    const double of_all = all[AMOUNT_TOKENS] / timed_mean(supply, AMOUNT_TOKENS, timing);
    timing_record_varying_rate(
        timing, record, is_audio ? "audio_rate" : "token_rate", supply->by_step[AMOUNT_TOKENS],
        is_audio ? of_all / FRAMES_PER_SECOND : of_all, is_audio ? "s/s" : "tokens/s");
    record_metric(record, "padding_share", 1 - all[AMOUNT_TOKENS] / all[AMOUNT_PADDED_TOKENS], "1");
    return ST_OK;
}

void supply_record(struct supply *supply, const struct timing *timing, json_t *record)
{
    struct loader *loader = &supply->loader;
    const struct loading *loading = &loader->loading;
    const double wait = timed_mean(supply, AMOUNT_WAIT, timing);
    loader_stop(loader);
    record_metric(record, "data_wait", wait, "s");
    if (loading->dataset->repeats_one_batch)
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
