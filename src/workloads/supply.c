#include "workloads/supply.h"

#include "base/clock.h"

enum status supply_start(struct supply *supply, struct job *job, const struct plan *plan,
                         struct loading loading, bool needs_all, json_t *record,
                         struct progress *progress, struct error *error)
{
    *supply = (struct supply){job, plan};
    TRY(cache_prepare(&loading, job->config->feed.cache, needs_all, record, progress, error));
    TRY(loader_start(&supply->loader, &loading, &job->feed.unreadable, error));
    if (loading.dataset->repeats_one_batch) {
        TRY(loader_next(&supply->loader, &supply->batch, error));
        plan_upload(plan, supply->batch);
    }
    return ST_OK;
}

void supply_release(struct supply *supply)
{
    loader_release(&supply->loader);
    free(supply->waits);
}

enum status supply_next(struct supply *supply, struct error *error)
{
    if (supply->loader.loading.dataset->repeats_one_batch)
        return ST_OK;
    const double start = clock_seconds();
    TRY(loader_next(&supply->loader, &supply->batch, error));
    supply->waited = clock_seconds() - start;
    plan_upload(supply->plan, supply->batch);
    supply->spent = clock_seconds() - start;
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
                          (double)loading->batch,
                      "s");
    if (loading->dataset->is_on_storage)
        cache_verify(supply->job->config->feed.cache, loader->tally, record);
}
