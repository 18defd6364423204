/* Cold and warm reads. docs/data.md says what each claim rests on. */
#include "workloads/feed/feed.h"

#include "system/host_memory.h"
#include "system/page_cache.h"

#include <inttypes.h>

/* Far more than any processor's caches, and quick to read. */
static const double WARM_PART_BYTES = 0x1p30;

/* Returns how many of the samples it read before the budget was spent. */
static int64_t read_through(const struct loading *loading, double budget, struct progress *progress)
{
    /* A small record keeps the pages on both sides of it in memory too. */
    enum { PAGE_OVERHEAD = 4096, BLOCK = 256 };
    const struct dataset *dataset = loading->dataset;
    struct loading part = *loading;
    double bytes = 0;
    int64_t done = 0;
    /* In the order of a subset, so that stopping anywhere leaves exactly that subset warm. */
    part.samples = 0;
    for (; done < loading->samples && bytes < budget; done = MIN(done + BLOCK, loading->samples)) {
        progress->report(progress, "reading the data into memory", NAN, "");
#pragma omp parallel reduction(+ : bytes)
        {
            struct reading reading = {0};
#pragma omp for schedule(dynamic)
            for (int64_t i = done; i < MIN(done + BLOCK, loading->samples); i++) {
                struct sample sample;
                struct error ignored;
                dataset->format->read(dataset, loading->split, loading_member(&part, i), &reading,
                                      &sample, &ignored);
                bytes += PAGE_OVERHEAD;
            }
            bytes += (double)reading.tally.bytes;
            buffer_release(&reading.buffer);
        }
    }
    return done;
}

enum status cache_prepare(struct loading *loading, int state, bool needs_all, json_t *record,
                          struct progress *progress, struct error *error)
{
    const struct dataset *dataset = loading->dataset;
    if (state == UNSET || !dataset->is_on_storage)
        return ST_OK;
    if (state == CACHE_COLD) {
        progress->report(progress, "evicting the data from memory", NAN, "");
        dataset->format->evict(dataset);
        loading->evicts = true;
        return ST_OK;
    }
    const double room = (double)host_memory_available() / 2;
    const int64_t warm =
        read_through(loading, needs_all ? room : fmin(room, WARM_PART_BYTES), progress);
    if (warm < loading->samples && needs_all)
        return FAIL(error, ST_NO_MEMORY,
                    "--cache warm: only %" PRId64 " of the %" PRId64
                    " samples fit in half of the free memory, and an epoch needs all",
                    warm, loading->samples);
    loading->samples = warm;
    record_count(record, "warm_samples", (double)warm, "1");
    return ST_OK;
}

void cache_verify(int state, struct read_tally tally, json_t *record)
{
    if (tally.watched_bytes == 0)
        return;
    const double share = (double)tally.storage_bytes / (double)tally.watched_bytes;
    record_metric(record, "storage_share", share, "1");
    if (state == UNSET || (state == CACHE_COLD ? share : 1 - share) >= CACHE_PROOF)
        return;
    record_set_config(record, "cache", json_string("unverified"));
    record_warn(
        record,
        "The reads are not called %s: the kernel fetched %.0f%% of their bytes from storage. %s",
        cache_names[state], 100 * share,
        state == CACHE_COLD ? "The files may stay in memory, as on tmpfs or in ZFS's own cache; "
                              "this file system may not count its reads; or the files are so few "
                              "that workers read the same one at once."
                            : "Memory may be too short to hold them.");
}
