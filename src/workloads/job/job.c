#include "workloads/job/job.h"

#include "backend/cuda/cuda_backend.h"
#include "base/clock.h"
#include "workloads/ranks/gpu_ranks.h"
#include "workloads/ranks/team_record.h"

#include <inttypes.h>

const char *const framework_names[] = {"native", "pytorch", "horovod", "tensorflow", "jax", NULL};
const char *const framework_titles[] = {"trainmark", "PyTorch", "Horovod", "TensorFlow", "JAX"};
const char *const size_names[] = {"full", "tiny", NULL};

enum status job_place(struct job *job, const struct placement_config *config, json_t *record,
                      struct error *lack, struct error *error)
{
    struct placement placement = {.ranks = team_size(job->team)};
    const struct ranks_wish wish = {config, 1, job->config->device.name};
    if (!job->team && ranks_resolve(&placement, &wish, lack) == ST_INVALID)
        *error = *lack;
    job->ranks = placement.ranks;
    job->runs_elsewhere = ranks_run_elsewhere(&placement);
    record_placement(record, job->team, &placement, config);
    placement_release(&placement);
    return lack->status == ST_INVALID ? ST_INVALID : ST_OK;
}

struct team *job_others(const struct job *job)
{
    return job->ranks > 1 ? job->team : NULL;
}

bool job_shares_cores(const struct job *job)
{
    return job_others(job) && job->team->seating.sharers > 1;
}

bool job_goes_first(const struct job_config *config, const struct team *team)
{
    return !team || team->seating.host_leader == team->rank || !feed_scratch_folder(&config->feed);
}

static void record_framework_request(const struct job_config *config, json_t *record)
{
    const bool is_native = config->framework == FRAMEWORK_NATIVE,
               is_jax = config->framework == FRAMEWORK_JAX;
    warn_unused(record, config->is_untuned && is_native, "untuned", "it is for other frameworks");
    warn_unused(record, config->compiles && (is_native || is_jax), "compile",
                is_jax ? "JAX always compiles" : "it is for other frameworks");
    warn_unused(record, config->is_eager && !is_native, "eager", "it is for the native engine");
    if (config->is_untuned && !is_native)
        record_set_config(record, "untuned", json_true());
    if (config->compiles && !is_native && !is_jax)
        record_set_config(record, "compile", json_true());
}

static void record_request(const struct job *job, bool is_tiny, json_t *record)
{
    const bool takes_images = !task_takes_sequences(job->model->task);
    const struct job_config *config = job->config;
    record_unknown(record, "throughput", "samples/s", "the run has not finished");
    record_set_config(record, "model", json_string(job->model->name));
    record_set_config(record, "workload_version", json_integer(job->model->version));
    record_set_config(record, "framework", json_string(framework_names[config->framework]));
    record_set_config(record, "size", json_string(size_names[is_tiny]));
    record_set_config(record, "ranks", json_integer(job->ranks));
    record_set_config(record, "batch", json_integer(job->batch));
    record_set_config(record, "data", json_text(config->feed.name));
    record_set_config(record, "seed", json_integer(config->seed));
    if (config->weights)
        record_set_config(record, "weights", json_text(config->weights));
    warn_unused(record, config->size != 0 && !is_tiny, "size", "the model has one size");
    record_framework_request(config, record);
    if (job->is_users_own)
        return;
    warn_unused(record, config->sequence != UNSET && takes_images, "seq", "the model takes images");
    warn_unused(record, config->languages && takes_images, "translate", "the model takes images");
    warn_unused(record, config->image_size != UNSET && !takes_images, "image-size",
                "the model takes no images");
    warn_unused(record, config->classes != UNSET && !task_has_classes(job->model->task), "classes",
                "the model is no classifier");
}

/* 0 if the file does not say, which checkpoint_match then explains. */
static int checkpoint_classes(const struct job *job)
{
    const int outputs = job_stored_size(job, job->model->sized_by.classes);
    /* A detector has one more, for the background. */
    return job->model->task == TASK_DETECT ? MAX(outputs - 1, 0) : outputs;
}

/* 0 if the data decides. */
static int fixed_classes(const struct job *job)
{
    return (int)(job->config->classes != UNSET ? job->config->classes : checkpoint_classes(job));
}

static enum status resolve_classes(struct job *job, json_t *record, struct error *error)
{
    const struct dataset *data = job->feed.dataset;
    const char *source = checkpoint_classes(job) ? "set by the checkpoint" : "see --classes";
    const int classes = fixed_classes(job)          ? fixed_classes(job)
                        : data->attributes          ? data->attributes
                        : data->labels_name_classes ? (int)data->largest_label + 1
                                                    : job->model->defaults.classes;
    if (data->attributes && classes != data->attributes)
        return FAIL(error, ST_INVALID, "%s has %d attributes, but the model has %d outputs (%s)",
                    job->config->feed.name, data->attributes, classes, source);
    if (data->largest_label >= classes)
        return FAIL(error, ST_INVALID,
                    "%s holds the label %" PRId64 ", but the model has %d classes (%s)",
                    data->label_place.text, data->largest_label, classes, source);
    if (job->trains && classes == 1 && !data->is_unlabelled && !data->most_objects)
        record_warn(record,
                    "With one class the loss is always 0. trainmark has no loss for regression.");
    job->settings.classes = classes;
    record_set_config(record, "classes", json_integer(classes));
    if (data->attributes)
        record_set_config(record, "loss", json_string("multi-label"));
    return ST_OK;
}

static enum status settle_images(struct job *job, json_t *record, struct error *error)
{
    const struct job_config *config = job->config;
    const struct model *model = job->model;
    const int channels = job->feed.dataset->size.channels;
    if (!model->any_channels && channels != model->channels && channels != 1)
        return FAIL(error, ST_INVALID,
                    "%s: tensor 'input' has %d channels, but %s takes %d. Its axes must be samples "
                    "x channels x height x width",
                    config->feed.name, channels, model->name, model->channels);
    const struct feed_shape shape = {config->image_size, model->image_size,
                                     model->any_channels ? 0 : model->channels,
                                     job->device.settings.threads, job->trains};
    return feed_settle(&job->feed, shape, record, error);
}

static enum status choose_device(struct job *job, json_t *record, struct error *error)
{
    const int ranks_here = job->team             ? job->team->seating.on_machine
                           : job->runs_elsewhere ? RANKS_ELSEWHERE
                                                 : 1;
    struct device_config wanted = job->config->device;
    wanted.is_for_framework = job->config->framework != FRAMEWORK_NATIVE;
    if (device_choose(&wanted, ranks_here, &job->device, record, &job->lack) == ST_INVALID) {
        *error = job->lack;
        return ST_INVALID;
    }
    if (job->team)
        job->device.settings.gpu = job->team->gpu;
    job->device.settings.is_eager = job->config->is_eager;
    if (job->config->is_eager && job->device.backend == &cuda_backend && !wanted.is_for_framework)
        record_set_config(record, "eager", json_true());
    return ST_OK;
}

const struct gpu_facts *job_gpu(const struct job *job)
{
    const struct gpu_facts *gpus;
    struct error ignored;
    int count;
    return job->device.backend == &cuda_backend && cuda_list_gpus(&gpus, &count, &ignored) == ST_OK
               ? &gpus[job->device.settings.gpu]
               : NULL;
}

enum status job_open(struct job *job, json_t *record, struct progress *progress,
                     struct error *error)
{
    const struct job_config *config = job->config;
    job->opened_at = clock_seconds();
    TRY(job_find_model(job, error));
    const bool is_tiny = config->size != 0 && job->model->tiny;
    const struct model *model = job->model = is_tiny ? job->model->tiny : job->model;
    job->settings = model->defaults;
    job->moves = 1;
    job->batch = job->batch ? job->batch : config->batch != UNSET ? config->batch : model->batch;
    record_request(job, is_tiny, record);
    TRY(choose_device(job, record, error));
    if (job->is_users_own)
        return job_open_own_model(job, record, error);
    job->checkpoint.dialect = &model->dialect;
    if (config->weights)
        TRY(safetensors_open(&job->checkpoint.file, config->weights, error));

    const int side = config->image_size != UNSET ? (int)config->image_size : model->image_size;
    struct dataset_request synthetic = {
        .size = {model->channels, side, side},
        .classes = fixed_classes(job) ? fixed_classes(job) : model->defaults.classes,
        .seed = (uint64_t)config->seed,
    };
    const struct feed_config *feed = &config->feed;
    if (task_takes_sequences(model->task))
        TRY(job_request_sequences(job, &synthetic.sequences, error));
    if (model->whole)
        TRY(job_request_own_task(job, &synthetic, &feed, record, error));
    const struct feed_request request = {synthetic, job->asked_split,
                                         job->trains ? SPLIT_TRAIN : SPLIT_TEST};
    TRY(feed_open(&job->feed, feed, request, record, progress, error));
    job->feed.shard =
        (struct shard){synthetic.seed, team_rank(job->team), job->ranks, job->batches};
    if (!job->feed.dataset)
        return ST_OK;
    if (job->trains && job->feed.dataset->is_unlabelled && model->task != TASK_GENERATE)
        record_warn(record,
                    "The %s have no labels, so all count as class 0 and the loss means nothing.",
                    model->task == TASK_IMAGES ? "images" : "samples");
    if (task_has_classes(model->task))
        TRY(resolve_classes(job, record, error));
    if (model->whole)
        return job_settle_own_task(job, record, error);
    return (model->task == TASK_IMAGES ? settle_images : job_settle_sequences)(job, record, error);
}

/* Building the graphs costs little, and finds images that are too small and the wrong checkpoint.
 */
static enum status try_building(struct job *job, json_t *record, struct error *error)
{
    struct engine engine;
    enum status status = job_build(job, job->batch, &engine, error);
    if (status == ST_OK && job->config->weights)
        status = checkpoint_match(&job->checkpoint, &engine.store, &job->fresh_layers, error);
    if (status == ST_OK && *job->fresh_layers.text)
        record_warn(record, "These layers are not in %s, and start fresh: %s.",
                    job->config->weights, job->fresh_layers.text);
    if (status == ST_OK) {
        record_count(record, "parameters", (double)store_parameter_count(&engine.store), "1");
        const double flops = job_batch_flops(job, &engine, job_bucket_count(job) - 1).forward;
        record_count(record, "forward_flops", flops / (double)(job->batch * job->moves), "FLOP");
    }
    engine_release(&engine);
    return status;
}

enum status job_check(struct job *job, json_t *record, struct error *error)
{
    if (job->feed.dataset && !job->is_users_own)
        TRY(try_building(job, record, error));
    if (job->lack.status != ST_OK)
        *error = job->lack;
    return job->lack.status;
}

void job_release(struct job *job)
{
    feed_release(&job->feed);
    safetensors_release(&job->checkpoint.file);
}
