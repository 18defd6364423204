#include "workloads/supply.h"

#include "base/clock.h"

static enum status hold_batches(struct supply *supply, struct error *error)
{
    const int64_t count = supply->loader.loading.shard.batches;
    const size_t images = shape_bytes(plan_shape(supply->plan, "input")),
                 targets = shape_bytes(plan_shape(supply->plan, "target"));
    supply->held = xcalloc((size_t)count, sizeof *supply->held);
    for (int64_t i = 0; i < count; i++) {
        TRY(loader_next(&supply->loader, &supply->batch, error));
        supply->held[i] =
            (struct batch){memcpy(xcalloc(images, 1), supply->batch->input, images),
                           memcpy(xcalloc(targets, 1), supply->batch->targets, targets)};
    }
    return ST_OK;
}

enum status supply_start(struct supply *supply, struct job *job, const struct plan *plan,
                         struct loading loading, bool needs_all, json_t *record,
                         struct progress *progress, struct error *error)
{
    *supply = (struct supply){job, plan};
    TRY(cache_prepare(&loading, job->config->feed.cache, needs_all, record, progress, error));
    TRY(loader_start(&supply->loader, &loading, &job->feed.unreadable, error));
    if (loading.dataset->repeats_one_batch && loading.shard.batches > 1)
        return hold_batches(supply, error);
    if (loading.dataset->repeats_one_batch) {
        TRY(loader_next(&supply->loader, &supply->batch, error));
        plan_upload(plan, supply->batch);
    }
    return ST_OK;
}

void supply_release(struct supply *supply)
{
    for (int64_t i = 0; supply->held && i < supply->loader.loading.shard.batches; i++) {
        free(supply->held[i].input);
        free(supply->held[i].targets);
    }
    free(supply->held);
    loader_release(&supply->loader);
    free(supply->waits);
}

enum status supply_next(struct supply *supply, struct error *error)
{
    const struct loading *loading = &supply->loader.loading;
    const int64_t place = supply->taken++ % MAX(loading->shard.batches, 1);
    if (loading->dataset->repeats_one_batch && !supply->held)
        return ST_OK;
    if (place == 0)
        supply->waited = supply->spent = 0;
    const double start = clock_seconds();
    if (supply->held) {
        supply->batch = &supply->held[place];
    } else {
        TRY(loader_next(&supply->loader, &supply->batch, error));
        supply->waited += clock_seconds() - start;
    }
    plan_upload(supply->plan, supply->batch);
    supply->spent += clock_seconds() - start;
    return ST_OK;
}

void supply_note_wait(struct supply *supply)
{
    APPEND(supply->waits, supply->wait_count, supply->waited);
}

void supply_record(struct supply *supply, const struct timing *timing, json_t *record)
{
    struct loader *loader = &supply->loader;
    const struct loading *loading = &loader->loading;
    const double wait = mean_of(supply->waits + timing->warmup, timing->steps - timing->warmup);
    loader_stop(loader);
    record_metric(record, "data_wait", wait, "s");
    if (loading->dataset->repeats_one_batch)
        return;
    record_metric(record, "data_wait_share", wait / timing->step.mean, "1");
    record_count(record, "transfer_bytes", (double)transform_bytes(&loading->transform), "B");
    if (loading->workers)
        record_metric(record, "data_cpu",
                      loader->prefetcher.cpu_seconds / (double)loader->prefetcher.slots_filled *
                          (double)(loading->batch * MAX(loading->shard.batches, 1)),
                      "s");
    if (loading->dataset->is_on_storage)
        cache_verify(supply->job->config->feed.cache, loader->tally, record);
}
