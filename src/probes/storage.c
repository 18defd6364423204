/* The storage probe. docs/storage.md has its method, and the fio jobs that do the same. */
#include "probes/probe.h"

#include "base/clock.h"
#include "base/file.h"
#include "base/random.h"
#include "base/scratch.h"
#include "bench/stream.h"
#include "data/prefetcher.h"
#include "system/page_cache.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <unistd.h>

enum {
    WRITE_BYTES = 8 << 20,
    CHECKPOINTS = 8,
    SMALL_FILE_BYTES = 16 << 10,
    MOST_SMALL_FILES = 4096
};
static const int64_t BLOCK_SIZES[] = {4 << 10, 128 << 10, 1 << 20}, PARALLELISMS[] = {1, 4, 16};

enum pattern { PATTERN_SEQUENTIAL, PATTERN_RANDOM, PATTERN_SMALL_FILES };
static const char *const pattern_phases[] = {"reading in order", "reading at random",
                                             "reading small files"};

struct reader {
    uint64_t *buffer;
    struct read_tally tally;
    struct error error;
    char apart[128]; /* from the next reader's counters */
};

struct storage {
    const struct probe *probe;
    const struct probe_config *config;
    char *folder;
    uint64_t *content; /* of one write */
    uint64_t key;
    int writing, reading; /* the large file */
    bool is_direct;
    int64_t written, small_files;
    struct read_tally tally;

    /* Of the current job. */
    enum pattern pattern;
    int64_t block, parallelism, jobs;
    struct reader *readers;
    struct prefetcher threads;
    _Atomic(struct reader *) failed;
};

/* Each page starts with a word that follows from its place, which a read checks. That also keeps
 * the storage from folding equal blocks into one. */
static void stamp(struct storage *storage, int64_t at, int64_t bytes)
{
    for (int64_t page = 0; page < bytes; page += STORAGE_PAGE)
        storage->content[page / (int64_t)sizeof(uint64_t)] =
            random_bits(storage->key, (uint64_t)(at + page));
}

static enum status write_stamped(struct storage *storage, int descriptor, int64_t at, int64_t bytes,
                                 struct error *error)
{
    stamp(storage, at, bytes);
    for (int64_t done = 0; done < bytes;) {
        const ssize_t put =
            write(descriptor, (char *)storage->content + done, (size_t)(bytes - done));
        if (put < 0)
            return FAIL(error, ST_IO, "cannot write in %s: %s", storage->config->path,
                        strerror(errno));
        done += put;
    }
    return ST_OK;
}

static int64_t checkpoint_bytes(const struct storage *storage)
{
    return round_up(storage->config->file_bytes / CHECKPOINTS, STORAGE_PAGE);
}

static enum status write_checkpoint(void *context, struct error *error)
{
    struct storage *storage = context;
    for (int64_t left = checkpoint_bytes(storage), bytes; left > 0; left -= bytes) {
        bytes = MIN(left, WRITE_BYTES);
        storage->probe->progress->report(storage->probe->progress, "writing checkpoints", 0, "");
        TRY(write_stamped(storage, storage->writing, storage->written, bytes, error));
        storage->written += bytes;
    }
    if (fsync(storage->writing) != 0)
        return FAIL(error, ST_IO, "cannot write in %s: %s", storage->config->path, strerror(errno));
    return ST_OK;
}

static enum status write_large_file(struct storage *storage, struct error *error)
{
    char *path = xformat("%s/large", storage->folder);
    storage->writing = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    const int cause = errno;
    storage->reading = open(path, O_RDONLY | O_CLOEXEC | O_DIRECT);
    storage->is_direct = storage->reading >= 0;
    if (!storage->is_direct)
        storage->reading = open(path, O_RDONLY | O_CLOEXEC);
    /* With no name, it goes with the process however that ends. */
    unlink(path);
    free(path);
    if (storage->writing < 0 || storage->reading < 0)
        return FAIL(error, ST_IO, "cannot write in %s: %s", storage->config->path, strerror(cause));
    posix_fadvise(storage->reading, 0, 0, POSIX_FADV_RANDOM);

    struct timing timing;
    const struct timing_policy policy = {.steps = CHECKPOINTS, .warmup = 1, .duration = INFINITY};
    const enum status status =
        timing_run(&timing, &policy,
                   &(struct timed_work){storage, write_checkpoint, .clock = clock_seconds}, error);
    if (status == ST_OK) {
        timing_record_rate(&timing, storage->probe->record, "checkpoint_bandwidth",
                           (double)checkpoint_bytes(storage), "B/s");
        record_count(storage->probe->record, "checkpoint_bytes", (double)checkpoint_bytes(storage),
                     "B");
    }
    timing_release(&timing);
    page_cache_evict(storage->writing, 0, 0);
    return status;
}

static int open_small_file(const struct storage *storage, int64_t index, int flags)
{
    char *path = xformat("%s/%" PRId64, storage->folder, index);
    const int descriptor = open(path, flags | O_CLOEXEC, 0600), cause = errno;
    free(path);
    errno = cause;
    return descriptor;
}

static enum status write_small_files(struct storage *storage, struct error *error)
{
    for (int64_t i = 0; i < storage->small_files; i++) {
        const int descriptor = open_small_file(storage, i, O_WRONLY | O_CREAT | O_TRUNC);
        if (descriptor < 0)
            return FAIL(error, ST_IO, "cannot write in %s: %s", storage->config->path,
                        strerror(errno));
        storage->probe->progress->report(storage->probe->progress, "writing small files", NAN, "");
        const enum status status =
            write_stamped(storage, descriptor, i * SMALL_FILE_BYTES, SMALL_FILE_BYTES, error);
        close(descriptor);
        TRY(status);
    }
    page_cache_flush(storage->folder);
    return ST_OK;
}

/* `place` is what the bytes were stamped with, and `at` where they lie in this file. */
static enum status read_checked(const struct storage *storage, struct reader *reader,
                                int descriptor, int64_t at, int64_t place, bool evicts)
{
    if (evicts)
        page_cache_evict(descriptor, at, storage->block);
    if (tallied_read(&reader->tally, true, descriptor, reader->buffer, (size_t)storage->block, at,
                     &reader->error) != ST_OK)
        return error_prefix(&reader->error, "cannot read in %s", storage->config->path);
    for (int64_t page = 0; page < storage->block; page += STORAGE_PAGE)
        if (reader->buffer[page / (int64_t)sizeof(uint64_t)] !=
            random_bits(storage->key, (uint64_t)(place + page)))
            return FAIL(&reader->error, ST_WRONG_RESULT,
                        "the storage gave back other data than was written, at byte %" PRId64,
                        at + page);
    return ST_OK;
}

static enum status read_one(const struct storage *storage, struct reader *reader, int worker,
                            int64_t number)
{
    const bool is_small = storage->pattern == PATTERN_SMALL_FILES;
    const int64_t count = is_small ? storage->small_files : storage->written / storage->block;
    const uint64_t order = random_bits(storage->key, (uint64_t)storage->jobs);
    /* Each sequential reader has a stretch of its own. Like fio, random reads repeat no block
     * before all are read. */
    const int64_t index = storage->pattern == PATTERN_SEQUENTIAL
                              ? ((int64_t)(order >> 2) % count +
                                 count * worker / storage->parallelism + reader->tally.reads) %
                                    count
                              : random_permute(order, number % count, count);
    if (!is_small)
        return read_checked(storage, reader, storage->reading, index * storage->block,
                            index * storage->block, !storage->is_direct);
    const int descriptor = open_small_file(storage, index, O_RDONLY);
    if (descriptor < 0)
        return FAIL(&reader->error, ST_IO, "cannot read in %s: %s", storage->config->path,
                    strerror(errno));
    const enum status status =
        read_checked(storage, reader, descriptor, 0, index * storage->block, true);
    close(descriptor);
    return status;
}

static void fill(void *context, int worker, int64_t step, int64_t slot)
{
    struct storage *storage = context;
    struct reader *reader = &storage->readers[worker];
    if (!storage->failed &&
        read_one(storage, reader, worker, step * storage->threads.plan.batch + slot) != ST_OK)
        storage->failed = reader;
}

static enum status next_reads(void *context, struct error *error)
{
    struct storage *storage = context;
    prefetcher_next(&storage->threads);
    const struct reader *failed = storage->failed;
    if (failed)
        *error = failed->error;
    return failed ? error->status : ST_OK;
}

static enum status time_job(struct storage *storage, double seconds, struct rate *rate,
                            struct error *error)
{
    /* Enough in a batch that waking the timing thread costs little beside the reads. */
    const int64_t each = MIN(MAX((1 << 20) / storage->block, 2), 32);
    const struct prefetch_plan plan = {
        (int)storage->parallelism, each * storage->parallelism, 1, 0, fill, storage};
    storage->readers = xcalloc((size_t)plan.workers, sizeof *storage->readers);
    enum status status = ST_OK;
    for (int i = 0; i < plan.workers && status == ST_OK; i++)
        if (!(storage->readers[i].buffer = aligned_alloc(STORAGE_PAGE, (size_t)storage->block)))
            status = FAIL(error, ST_NO_MEMORY, "no memory for %d blocks of %s", plan.workers,
                          format_bytes((double)storage->block).text);
    if (status == ST_OK)
        status = prefetcher_start(&storage->threads, &plan, error);
    const double amount =
        (double)plan.batch * (storage->pattern == PATTERN_SMALL_FILES ? 1 : (double)storage->block);
    if (status == ST_OK)
        status = measure_stream(
            &(struct stream_work){storage, next_reads, amount, storage->threads.depth}, seconds,
            storage->probe->progress, pattern_phases[storage->pattern], rate, error);
    prefetcher_stop(&storage->threads);
    for (int i = 0; i < plan.workers; i++) {
        read_tally_add(&storage->tally, storage->readers[i].tally);
        free(storage->readers[i].buffer);
    }
    free(storage->readers);
    storage->jobs++;
    return status;
}

static void keep_best(json_t *record, const char *name, const struct rate *rate, double amount,
                      const char *unit)
{
    if (!(record_value(record, name) > amount / rate->timing.step.mean))
        timing_record_rate(&rate->timing, record, name, amount, unit);
}

static enum status run_job(struct storage *storage, enum pattern pattern, int64_t block,
                           double jobs, struct error *error)
{
    static const char *const series[] = {"sequential_bandwidth", "random_bandwidth",
                                         "small_file_rate"};
    static const char *const metrics[] = {"bandwidth", "random_bandwidth", "small_file_rate"};
    const struct probe *probe = storage->probe;
    struct rate rate = {0};
    storage->pattern = pattern;
    storage->block = block;
    probe->progress->report(probe->progress, pattern_phases[pattern], (double)storage->jobs / jobs,
                            "");
    const enum status status = time_job(storage, probe->seconds / jobs, &rate, error);
    if (status == ST_OK) {
        record_append(probe->record, series[pattern], rate_mean(&rate));
        keep_best(probe->record, metrics[pattern], &rate, rate.amount,
                  pattern == PATTERN_SMALL_FILES ? "samples/s" : "B/s");
    }
    if (status == ST_OK && pattern == PATTERN_RANDOM)
        keep_best(probe->record, "random_read_rate", &rate, rate.amount / (double)block,
                  "samples/s");
    timing_release(&rate.timing);
    return status;
}

/* Storage goes on working off writes for a while after an fsync, which would slow the first job. */
static enum status settle(struct storage *storage, struct error *error)
{
    enum { SETTLE_BLOCK = 1 << 20 };
    static const double SETTLE_SHARE = 0.25, MOST_SETTLE_SECONDS = 3;
    struct rate unused = {0};
    storage->pattern = PATTERN_SEQUENTIAL;
    storage->block = SETTLE_BLOCK;
    storage->parallelism = 1;
    const enum status status = time_job(
        storage, fmin(SETTLE_SHARE * storage->probe->seconds, MOST_SETTLE_SECONDS), &unused, error);
    timing_release(&unused.timing);
    storage->jobs = 0;
    return status;
}

static enum status run_jobs(struct storage *storage, struct error *error)
{
    const struct probe_config *config = storage->config;
    json_t *record = storage->probe->record;
    const size_t blocks = config->block_bytes == UNSET ? COUNT_OF(BLOCK_SIZES) : 1;
    const size_t depths = config->workers == UNSET ? COUNT_OF(PARALLELISMS) : 1;
    const double jobs = (double)(depths * (2 * blocks + 1));
    TRY(settle(storage, error));
    for (size_t d = 0; d < depths; d++) {
        storage->parallelism = config->workers == UNSET ? PARALLELISMS[d] : config->workers;
        for (size_t b = 0; b < blocks; b++) {
            const int64_t block =
                config->block_bytes == UNSET ? BLOCK_SIZES[b] : config->block_bytes;
            record_append(record, "parallelism", (double)storage->parallelism);
            record_append(record, "block_size", (double)block);
            TRY(run_job(storage, PATTERN_SEQUENTIAL, block, jobs, error));
            TRY(run_job(storage, PATTERN_RANDOM, block, jobs, error));
        }
        record_append(record, "small_file_parallelism", (double)storage->parallelism);
        TRY(run_job(storage, PATTERN_SMALL_FILES, SMALL_FILE_BYTES, jobs, error));
    }
    record_count(record, "small_file_bytes", SMALL_FILE_BYTES, "B");
    record_set(record, "direct_io", json_boolean(storage->is_direct));
    cache_verify(CACHE_COLD, storage->tally, record);
    return ST_OK;
}

static int64_t small_file_count(const struct probe_config *config)
{
    return MIN(config->file_bytes / SMALL_FILE_BYTES / 4, MOST_SMALL_FILES);
}

enum status storage_check(const struct probe_config *config, struct error *error)
{
    if (!config->path)
        return FAIL(error, ST_INVALID,
                    "probe storage needs a folder on the storage to measure, as in 'trainmark "
                    "probe storage /scratch'");
    if (!is_folder(config->path))
        return FAIL(error, ST_INVALID,
                    "%s is not a folder. The probe writes files of its own inside one",
                    config->path);
    if (access(config->path, W_OK | X_OK) != 0)
        return FAIL(error, ST_INVALID, "cannot write in %s: %s", config->path, strerror(errno));
    if (config->block_bytes != UNSET &&
        (config->block_bytes % STORAGE_PAGE != 0 || config->block_bytes > config->file_bytes))
        return FAIL(error, ST_INVALID,
                    "--block-size must be a multiple of 4KiB, and within --file-size");
    return check_free_space(
        config->path, (double)(config->file_bytes + small_file_count(config) * SMALL_FILE_BYTES),
        error);
}

enum status probe_storage(const struct probe *probe, const struct probe_config *config,
                          struct error *error)
{
    struct storage storage = {probe,
                              config,
                              .content = xcalloc(WRITE_BYTES, 1),
                              .key = random_key((uint64_t)getpid(), "storage"),
                              .writing = -1,
                              .reading = -1,
                              .small_files = small_file_count(config)};
    for (size_t i = 0; i < WRITE_BYTES / sizeof *storage.content; i++)
        storage.content[i] = random_bits(~storage.key, i);
    enum status status = scratch_open(config->path, &storage.folder, error);
    if (status == ST_OK)
        status = write_large_file(&storage, error);
    if (status == ST_OK)
        status = write_small_files(&storage, error);
    if (status == ST_OK)
        status = run_jobs(&storage, error);
    close(storage.writing);
    close(storage.reading);
    free(storage.content);
    free(storage.folder);
    return status;
}
