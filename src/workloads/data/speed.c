/* `data speed`: each stage of the training pipeline alone, and then the whole, by worker count. */
#include "base/clock.h"
#include "bench/stream.h"
#include "system/host_memory.h"
#include "workloads/data/actions.h"

#include <time.h>

/* MLPerf Storage counts an accelerator as fed when it is this busy. */
static const double BUSY_SHARE = 0.9;

/* The later stages work on samples that are held in memory, many times any cache. */
enum { HELD_SAMPLES = 512, HELD_BYTES = 256 << 20 };

enum stage { STAGE_READ, STAGE_DECODE, STAGE_AUGMENT, STAGE_WHOLE, STAGES };
static const char *const stage_metrics[] = {"read_throughput", "decode_throughput",
                                            "augment_throughput", "throughput"};
static const char *const stage_phases[] = {"timing reading", "timing decoding", "timing augmenting",
                                           "timing the whole pipeline"};
/* Of the time. The whole is the headline, and needs the narrowest interval. */
static const double stage_shares[] = {0.2, 0.15, 0.15, 0.5};

struct held_sample {
    struct buffer bytes, pixels;
    struct stored_image stored;
    struct image image;
};

struct stage_thread {
    struct reading reading;
    struct buffer pixels, result;
    struct resizer resizer;
};

struct speed {
    struct data_job *job;
    struct loading loading;
    struct held_sample held[HELD_SAMPLES];
    int held_count;
    enum stage stage;
    struct stage_thread *threads;
    int64_t stage_batch;
    struct read_tally tally;
};

static enum status hold_samples(struct speed *speed, struct error *error)
{
    const struct loading *loading = &speed->loading;
    const struct dataset *dataset = loading->dataset;
    enum status status = ST_OK;
    size_t bytes = 0;
    for (int64_t i = 0; i < MIN(HELD_SAMPLES, loading->samples) && bytes < HELD_BYTES; i++) {
        struct held_sample *held = &speed->held[speed->held_count];
        struct reading reading = {held->bytes};
        struct sample sample;
        const int64_t index = loading_sample(loading, i);
        speed->job->progress->report(speed->job->progress, "preparing samples", NAN, "");
        status = dataset->format->read(dataset, loading->split, index, &reading, &sample, error);
        held->bytes = reading.buffer;
        if (status == ST_OK)
            status = image_decode(&sample.image, &(struct decoding){0}, &held->pixels, &held->image,
                                  error);
        if (status != ST_OK) {
            dataset_blame(dataset, loading->split, index, error);
            continue;
        }
        held->stored = sample.image;
        bytes += held->bytes.capacity + held->pixels.capacity;
        speed->held_count++;
    }
    return speed->held_count ? ST_OK : error_prefix(error, "no image can be read");
}

/* A read that fails or finds nothing is quick, and must not count: the next takes its place. */
static void read_one(const struct loading *loading, int64_t position, struct reading *reading)
{
    const struct dataset *dataset = loading->dataset;
    struct error ignored;
    struct sample sample;
    for (int64_t i = 0; i < 2 * loading->samples; i++)
        if (dataset->format->read(dataset, loading->split, loading_sample(loading, position + i),
                                  reading, &sample, &ignored) == ST_OK &&
            sample.image.size)
            return;
}

/* The whole pipeline counts what is unreadable, so here it only must not stop the work. */
static void run_stage(void *context, int worker, int64_t step, int64_t slot)
{
    const struct speed *speed = context;
    const struct loading *loading = &speed->loading;
    const struct transform *transform = &loading->transform;
    const int64_t position = step * speed->stage_batch + slot;
    const struct held_sample *held = &speed->held[position % speed->held_count];
    const uint64_t key = loading_key(loading, position);
    struct stage_thread *thread = &speed->threads[worker];
    struct error ignored;
    struct image part;
    if (speed->stage == STAGE_READ) {
        read_one(loading, position, &thread->reading);
    } else if (speed->stage == STAGE_DECODE) {
        transform_decode(transform, key, &held->stored, &thread->pixels, &part, &ignored);
    } else {
        part = image_part(held->image,
                          transform_source(transform, key, held->image.width, held->image.height));
        transform_apply(transform, key, part, &thread->resizer,
                        buffer_reserve(&thread->result, transform_bytes(transform)));
    }
}

static enum status next_of_stage(void *prefetcher, struct error *error)
{
    (void)error;
    prefetcher_next(prefetcher);
    return ST_OK;
}

static enum status time_stage(struct speed *speed, double seconds, struct rate *rate,
                              struct error *error)
{
    struct prefetch_plan plan = loading_plan(&speed->loading);
    struct prefetcher prefetcher;
    plan.fill = run_stage;
    plan.context = speed;
    /* A stage alone can be so quick that handing over each batch would be what is timed. */
    plan.batch = MAX(plan.batch, 64 * plan.chunk);
    speed->threads = xcalloc((size_t)plan.workers, sizeof *speed->threads);
    for (int i = 0; i < plan.workers; i++)
        speed->threads[i].reading.evicts = speed->loading.evicts;
    speed->stage_batch = plan.batch;
    enum status status = prefetcher_start(&prefetcher, &plan, error);
    if (status == ST_OK)
        status = measure_stream(
            &(struct stream_work){&prefetcher, next_of_stage, (double)plan.batch, prefetcher.depth},
            seconds, speed->job->progress, stage_phases[speed->stage], rate, error);
    prefetcher_stop(&prefetcher);
    for (int i = 0; i < plan.workers; i++) {
        struct stage_thread *thread = &speed->threads[i];
        read_tally_add(&speed->tally, thread->reading.tally);
        buffer_release(&thread->reading.buffer);
        buffer_release(&thread->pixels);
        buffer_release(&thread->result);
        resizer_release(&thread->resizer);
    }
    free(speed->threads);
    return status;
}

static enum status next_of_loader(void *loader, struct error *error)
{
    const struct batch *batch;
    return loader_next(loader, &batch, error);
}

static enum status time_whole(struct speed *speed, double seconds, struct rate *rate,
                              struct error *error)
{
    struct loader loader;
    const double start = clock_seconds();
    const clock_t spent = clock();
    enum status status =
        loader_start(&loader, &speed->loading, &speed->job->feed.unreadable, error);
    if (status == ST_OK)
        status =
            measure_stream(&(struct stream_work){&loader, next_of_loader,
                                                 (double)speed->loading.batch, loader.depth},
                           seconds, speed->job->progress, stage_phases[STAGE_WHOLE], rate, error);
    record_metric(speed->job->record, "busy_cpus",
                  (double)(clock() - spent) / CLOCKS_PER_SEC / (clock_seconds() - start), "1");
    loader_stop(&loader);
    read_tally_add(&speed->tally, loader.tally);
    loader_release(&loader);
    return status;
}

/* The last count, which is the largest, leaves its figures as the metrics. */
static enum status time_workers(struct speed *speed, double seconds, bool is_last,
                                struct error *error)
{
    json_t *record = speed->job->record;
    record_append(record, "workers", speed->loading.workers);
    for (speed->stage = 0; speed->stage < STAGES; speed->stage++) {
        struct rate rate = {0};
        const enum status status = (speed->stage == STAGE_WHOLE ? time_whole : time_stage)(
            speed, seconds * stage_shares[speed->stage], &rate, error);
        if (status == ST_OK) {
            record_append(record, stage_metrics[speed->stage], rate_mean(&rate));
            timing_record_rate(&rate.timing, record, stage_metrics[speed->stage], rate.amount,
                               "samples/s");
        }
        if (status == ST_OK && is_last && speed->stage == STAGE_WHOLE)
            timing_record_samples(&rate.timing, record);
        timing_release(&rate.timing);
        TRY(status);
    }
    return ST_OK;
}

static void record_accelerators(const struct data_config *config, json_t *record)
{
    const double demand = BUSY_SHARE * (double)config->batch / config->step_time;
    const json_t *supply = json_at(record, "metrics.throughput");
    if (isnan(demand))
        return;
    record_interval(record, "accelerators", floor(number_at(supply, "value") / demand),
                    floor(number_at(supply, "low") / demand),
                    floor(number_at(supply, "high") / demand), "1");
    record_set(json_at(record, "metrics.accelerators"), "origin", json_string("predicted"));
    record_metric(record, "accelerator_busy",
                  fmin(number_at(supply, "value") * BUSY_SHARE / demand, 1), "1");
    record_set(json_at(record, "metrics.accelerator_busy"), "origin", json_string("predicted"));
    /* From CPU time, since a worker that waits for storage or for a CPU needs none. */
    const double cpus = record_value(record, "busy_cpus") * demand;
    record_interval(record, "cpus_per_accelerator", cpus / number_at(supply, "value"),
                    cpus / number_at(supply, "high"), cpus / number_at(supply, "low"), "1");
    record_set(json_at(record, "metrics.cpus_per_accelerator"), "origin", json_string("predicted"));
}

static enum status time_all(struct speed *speed, struct error *error)
{
    const struct data_config *config = speed->job->config;
    json_t *record = speed->job->record;
    const int cache = config->feed.cache == UNSET ? CACHE_WARM : config->feed.cache,
              most = speed->job->feed.workers;
    if (loading_bytes(&speed->loading) > host_memory_available())
        return FAIL(error, ST_NO_MEMORY,
                    "the prefetched batches need %s, which is more memory than is available",
                    format_bytes((double)loading_bytes(&speed->loading)).text);
    TRY(hold_samples(speed, error));
    TRY(cache_prepare(&speed->loading, cache, false, record, speed->job->progress, error));
    /* Without --workers: 1, 2, 4 and so on up to all. */
    const int counts = config->feed.workers == UNSET ? (int)ceil(log2(most)) + 1 : 1;
    for (int i = 0; i < counts; i++) {
        speed->loading.workers = i + 1 == counts ? most : 1 << i;
        speed->job->progress->report(speed->job->progress, stage_phases[0], (double)i / counts, "");
        TRY(time_workers(speed, config->duration / counts, i + 1 == counts, error));
    }
    if (speed->loading.dataset->is_on_storage) {
        const double mean = (double)speed->tally.bytes / (double)speed->tally.reads;
        record_metric(record, "image_bytes_mean", mean, "B");
        record_metric(record, "bandwidth", mean * record_value(record, "read_throughput"), "B/s");
        cache_verify(cache, speed->tally, record);
    }
    record_count(record, "samples", (double)speed->loading.samples, "1");
    record_accelerators(config, record);
    return ST_OK;
}

enum status data_speed(struct data_job *job, struct error *error)
{
    struct speed *speed = xcalloc(1, sizeof *speed);
    speed->job = job;
    speed->loading = feed_epochs(&job->feed, job->config->batch);
    if (job->config->limit != UNSET)
        speed->loading.samples = MIN(speed->loading.samples, job->config->limit);
    speed->loading.workers = job->feed.workers;

    struct watched_progress watched;
    job->progress = watched_progress_init(&watched, job->progress);
    const enum status status = time_all(speed, error);
    telemetry_finish(&watched.telemetry, job->feed.workers, job->record);
    job->progress = watched.next;
    feed_record_unreadable(&job->feed, job->record);
    record_count(job->record, "peak_memory", host_memory_peak(), "B");
    for (int i = 0; i < HELD_SAMPLES; i++) {
        buffer_release(&speed->held[i].bytes);
        buffer_release(&speed->held[i].pixels);
    }
    free(speed);
    return status;
}
