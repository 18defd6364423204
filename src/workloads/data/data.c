/* The `data` workload: its flags, and what all of its actions share. */
#include "base/file.h"
#include "base/scratch.h"
#include "data/formats/formats.h"
#include "data/formats/listing.h"
#include "system/cpus.h"
#include "workloads/data/actions.h"
#include "workloads/data/look_alike.h"
#include "workloads/data/pack.h"
#include "workloads/workload.h"

#include <errno.h>
#include <omp.h>
#include <unistd.h>

enum { DATA_VERSION = 1, USUAL_SIDE = 224 };
static const char *const action_names[] = {"scan", "speed", "dump", "pack", "generate", NULL};

#define S struct data_config

const struct option_def data_options[] = {
    {"action", CHOICE_AT(S, action), .choices = action_names, .flags = OPTION_POSITIONAL},
    {"path", TEXT_AT(S, feed.name), .flags = OPTION_POSITIONAL | OPTION_SWEEP},
    {"to", "PATH", TEXT_AT(S, to),
     .help = "the file that dump writes, or the new folder of pack and generate"},
    {"split", "NAME", CHOICE_AT(S, split), .choices = split_names,
     .help = "which part (default: all for scan and pack, else train)"},
    {"limit", "N", INT_AT(S, limit), .min = 1, .max = 1e12,
     .help = "use only this many samples of a split"},
    {"image-size", "N", INT_AT(S, image_size), .min = 1, .max = 1 << 14, .flags = OPTION_SWEEP,
     .help = "dump: scale the shorter side to N and crop the centre. speed: the model's input "
             "(default: that of small images, else 224)"},
    {"samples", "N", INT_AT(S, samples), .min = 1, .max = 1e9,
     .help = "generate: how many to train on; a test split comes on top"},
    {"shard-size", "BYTES", "256MiB", INT_AT(S, shard_bytes), .min = 1, .max = 0x1p42,
     .flags = OPTION_BYTES, .help = "pack: the most in one shard"},
    {"shuffle", SWITCH_AT(S, shuffles),
     .help = "pack: mix the samples, for readers that go through shards in order"},
    {"seed", "N", "0", INT_AT(S, seed), .max = 0x1p52,
     .help = "of shuffling, augmentation and look-alikes"},
    {"batch", "N", "32", INT_AT(S, batch), .min = 1, .max = 1 << 20, .flags = OPTION_SWEEP,
     .help = "speed: samples of one accelerator in a step"},
    {"step-time", "SECONDS", REAL_AT(S, step_time), .min = 1e-6, .max = 1e6,
     .flags = OPTION_SWEEP | OPTION_SECONDS,
     .help =
         "speed: say how many accelerators with this step stay 90% busy, and the CPUs for each"},
    {"duration", "SECONDS", "10", REAL_AT(S, duration), .min = 1e-3, .max = 1e7,
     .help = "speed: time to spend on measuring"},
    FEED_OPTIONS(S, feed),
    {0},
};

static bool writes_folder(const struct data_config *config)
{
    return config->action == DATA_PACK || config->action == DATA_GENERATE;
}

static enum status check_flags(const struct data_config *config, json_t *record,
                               struct error *error)
{
    const int action = config->action;
    const bool writes = writes_folder(config) || action == DATA_DUMP, times = action == DATA_SPEED;
    if (!config->feed.name)
        return FAIL(error, ST_INVALID, "data %s needs %s", action_names[action],
                    action == DATA_GENERATE ? "a kind: cifar, tiny-images, celeba or imagenet"
                                            : "the path of a dataset");
    if (writes && !config->to)
        return FAIL(error, ST_INVALID, "data %s needs --to %s", action_names[action],
                    action == DATA_DUMP ? "FILE" : "DIR");
    if (action != DATA_GENERATE && strcmp(config->feed.name, "synthetic") == 0)
        return FAIL(error, ST_INVALID,
                    "synthetic data has no files. 'trainmark data generate' makes some");
    const struct {
        bool is_unused;
        const char *flag;
    } flags[] = {
        {config->to && !writes, "to"},
        {config->samples != UNSET && action != DATA_GENERATE, "samples"},
        {config->limit != UNSET && action == DATA_GENERATE, "limit"},
        {config->image_size != UNSET && !times && action != DATA_DUMP, "image-size"},
        {config->shuffles && action != DATA_PACK, "shuffle"},
        {!isnan(config->step_time) && !times, "step-time"},
        {config->feed.cache != UNSET && !times, "cache"},
        {config->feed.transfer != UNSET && !times, "transfer"},
        {config->feed.augmentation != UNSET && !times, "augment"},
    };
    for (size_t i = 0; i < COUNT_OF(flags); i++)
        warn_unused(record, flags[i].is_unused, flags[i].flag,
                    format_phrase("%s has no need of it", action_names[action]).text);
    return ST_OK;
}

static enum status check_new_folder(const struct data_job *job, struct error *error)
{
    const char *to = job->config->to;
    if (territory_contains(job->feed.territory, to))
        return FAIL(error, ST_INVALID, "--to %s lies in the dataset, which is never written to",
                    to);
    if (access(to, F_OK) != 0)
        return ST_OK;
    struct listing listing;
    enum status status = listing_read(&listing, to, error);
    if (status == ST_OK && listing.count)
        status = FAIL(error, ST_INVALID, "%s is not empty. Name a new folder", to);
    listing_release(&listing);
    return status == ST_OK ? ST_OK : error_prefix(error, "--to");
}

static enum status settle_speed(struct data_job *job, struct error *error)
{
    const struct data_config *config = job->config;
    record_unknown(job->record, "throughput", "samples/s", "the run has not finished");
    record_set_config(job->record, "batch", json_integer(config->batch));
    record_set_config(job->record, "duration", json_real(config->duration));
    if (!isnan(config->step_time))
        record_set_config(job->record, "step_time", json_real(config->step_time));
    if (config->feed.workers == 0)
        return FAIL(error, ST_INVALID, "--workers: speed needs at least one");
    if (!job->feed.dataset)
        return ST_OK;
    TRY(feed_settle(
        &job->feed,
        (struct feed_shape){config->image_size, USUAL_SIDE, .threads = job->cpus, .trains = true},
        job->record, error));
    job->feed.workers = config->feed.workers == UNSET ? job->cpus : (int)config->feed.workers;
    record_set_config(job->record, "workers", json_integer(job->feed.workers));
    if (job->feed.dataset->is_on_storage && config->feed.cache == UNSET)
        record_set_config(job->record, "cache", json_string(cache_names[CACHE_WARM]));
    return ST_OK;
}

static enum status open_source(struct data_job *job, struct error *error)
{
    const struct data_config *config = job->config;
    struct feed_request request = {{.seed = (uint64_t)config->seed}, config->split, SPLIT_TRAIN};
    /* The other actions have no place for boxes. */
    if (config->action == DATA_SCAN && looks_like_voc(config->feed.name))
        request.synthetic.sequences.task = TASK_DETECT;
    TRY(feed_open(&job->feed, &config->feed, request, job->record, job->progress, error));
    const struct dataset *dataset = job->feed.dataset;
    job->feed.workers = config->feed.workers == UNSET ? job->cpus : (int)config->feed.workers;
    if (dataset &&
        (config->split != UNSET || config->action == DATA_SPEED || config->action == DATA_DUMP)) {
        job->split = job->feed.split;
        feed_record_split(&job->feed, job->record);
    }
    if (dataset && dataset->holds_floats && config->action != DATA_SCAN)
        return FAIL(error, ST_INVALID, "%s holds floats that are ready for a model, and not images",
                    config->feed.name);
    if (config->limit != UNSET)
        record_set_config(job->record, "limit", json_integer(config->limit));
    return ST_OK;
}

static enum status data_job_init(struct data_job *job, const struct data_config *config,
                                 json_t *record, struct progress *progress, struct error *error)
{
    struct cpus cpus;
    cpus_detect(&cpus);
    /* Decoding, unlike arithmetic, gains from a core's second thread. */
    *job = (struct data_job){config, .split = SPLITS,
                             .cpus = (int)fmax(fmin(cpus.usable, floor(cpus.quota)), 1), record,
                             progress};
    record_set_config(record, "action", json_string(action_names[config->action]));
    record_set_config(record, "workload_version", json_integer(DATA_VERSION));
    TRY(check_flags(config, record, error));
    if (config->action == DATA_GENERATE) {
        record_set_config(record, "data", json_text(config->feed.name));
        if (!look_alike_find(config->feed.name))
            return FAIL(error, ST_INVALID,
                        "data generate: '%s' is not one of cifar, tiny-images, celeba or imagenet",
                        config->feed.name);
    } else {
        TRY(open_source(job, error));
    }
    if (config->action == DATA_SPEED)
        return settle_speed(job, error);
    if (config->action == DATA_SCAN)
        return ST_OK;
    record_set_config(record, "to", json_text(config->to));
    return writes_folder(config) ? check_new_folder(job, error)
                                 : feed_check_output(&job->feed, "to", config->to, error);
}

void record_classes(const struct dataset *dataset, json_t *record)
{
    record_count(record, "classes",
                 dataset->attributes ? dataset->attributes : (double)dataset->largest_label + 1,
                 "1");
}

static enum status pack_into(struct data_job *job, const char *folder, struct error *error)
{
    const struct data_config *config = job->config;
    struct packing packing = {
        job->feed.dataset,   job->split,       config->limit == UNSET ? INT64_MAX : config->limit,
        config->shard_bytes, config->shuffles, (uint64_t)config->seed,
        config->feed.strict};
    const enum status status = pack_shards(&packing, folder, job->progress, error);
    job->feed.unreadable = packing.unreadable;
    feed_record_unreadable(&job->feed, job->record);
    TRY(status);
    record_count(job->record, "samples", (double)packing.samples, "1");
    record_count(job->record, "shards", (double)packing.shards, "1");
    record_count(job->record, "file_bytes", (double)packing.bytes, "B");
    record_classes(job->feed.dataset, job->record);
    return ST_OK;
}

static enum status generate_into(struct data_job *job, const char *folder, struct error *error)
{
    const struct data_config *config = job->config;
    const struct look_alike *kind = look_alike_find(config->feed.name);
    struct dataset *made;
    TRY(look_alike_write(kind, folder,
                         config->samples == UNSET ? kind->usual_samples : config->samples,
                         (uint64_t)config->seed, job->progress, error));
    TRY(dataset_open(&(struct dataset_request){folder}, &made, error));
    record_set_config(job->record, "data_format", json_string(made->format->name));
    record_set_config(job->record, "data_fingerprint", json_string(made->fingerprint.text));
    record_count(job->record, "samples", (double)dataset_total_samples(made), "1");
    record_classes(made, job->record);
    dataset_close(made);
    return ST_OK;
}

static enum status move_contents(const char *from, const char *to, struct error *error)
{
    struct listing listing;
    enum status status = listing_read(&listing, from, error);
    for (size_t i = 0; i < listing.count && status == ST_OK; i++) {
        char *source = xformat("%s/%s", from, listing.all[i].name),
             *target = xformat("%s/%s", to, listing.all[i].name);
        const bool is_taken = access(target, F_OK) == 0;
        if (is_taken || rename(source, target) != 0)
            status = FAIL(error, ST_IO, "cannot write %s: %s", target,
                          strerror(is_taken ? EEXIST : errno));
        free(source);
        free(target);
    }
    listing_release(&listing);
    return status;
}

static enum status mark_as_look_alike(const char *folder, struct error *error)
{
    struct atomic_file file;
    char *path = xformat("%s/" LOOK_ALIKE_MARK, folder);
    const enum status status = atomic_file_open(&file, path, error);
    free(path);
    TRY(status);
    return atomic_file_commit(&file, error);
}

/* Nothing shows in the folder until all of it is there. */
static enum status write_folder(struct data_job *job, struct error *error)
{
    const char *to = job->config->to;
    char *scratch = NULL, *unfinished = NULL;
    enum status status = make_folders(to, error);
    if (status == ST_OK)
        status = scratch_open(to, &scratch, error);
    if (status == ST_OK)
        status = make_folders(unfinished = xformat("%s/new", scratch), error);
    if (status == ST_OK)
        status =
            (job->config->action == DATA_PACK ? pack_into : generate_into)(job, unfinished, error);
    if (status == ST_OK &&
        (job->config->action == DATA_GENERATE || json_at(job->record, "config.look_alike")))
        status = mark_as_look_alike(to, error);
    if (status == ST_OK)
        status = move_contents(unfinished, to, error);
    free(unfinished);
    free(scratch);
    return status;
}

static enum status data_describe(const void *config, json_t *record, struct error *error)
{
    struct data_job job;
    const enum status status = data_job_init(&job, config, record, NULL, error);
    feed_release(&job.feed);
    return status;
}

static enum status data_run(const void *config, json_t *record, struct progress *progress,
                            struct error *error)
{
    static enum status (*const actions[])(struct data_job *,
                                          struct error *) = {[DATA_SCAN] = data_scan,
                                                             [DATA_SPEED] = data_speed,
                                                             [DATA_DUMP] = data_dump,
                                                             [DATA_PACK] = write_folder,
                                                             [DATA_GENERATE] = write_folder};
    struct data_job job;
    enum status status = data_job_init(&job, config, record, progress, error);
    omp_set_num_threads(job.feed.workers ? job.feed.workers : job.cpus);
    if (status == ST_OK)
        status = actions[job.config->action](&job, error);
    feed_release(&job.feed);
    return status;
}

static struct footprint data_footprint(const void *untyped)
{
    const struct data_config *config = untyped;
    const bool writes = writes_folder(config) || config->action == DATA_DUMP;
    return (struct footprint){
        writes ? config->to : NULL,
        "to",
        {feed_scratch_folder(&config->feed), writes_folder(config) ? config->to : NULL}};
}

const struct workload data_workload = {
    .name = "data",
    .options = data_options,
    .config_size = sizeof(struct data_config),
    .describe = data_describe,
    .run = data_run,
    .footprint = data_footprint,
};
