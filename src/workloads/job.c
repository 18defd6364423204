#include "workloads/job.h"

#include "base/clock.h"
#include "data/checkpoint.h"

#include <inttypes.h>

const char *const framework_names[] = {"native", "pytorch", "horovod", "tensorflow", "jax", NULL};
const char *const size_names[] = {"full", "tiny", NULL};

static void record_request(const struct job *job, json_t *record)
{
    const struct job_config *config = job->config;
    record_unknown(record, "throughput", "samples/s", "the run has not finished");
    record_set_config(record, "model", json_string(job->model->name));
    record_set_config(record, "workload_version", json_integer(job->model->version));
    record_set_config(record, "framework", json_string(framework_names[config->framework]));
    record_set_config(record, "size", json_string("full"));
    record_set_config(record, "ranks", json_integer(job->ranks));
    record_set_config(record, "batch", json_integer(job->batch));
    record_set_config(record, "data", json_text(config->feed.name));
    record_set_config(record, "seed", json_integer(config->seed));
    if (config->weights)
        record_set_config(record, "weights", json_text(config->weights));
    warn_unused(record, config->size != 0, "size", "the model has one size");
    warn_unused(record, config->sequence != UNSET, "seq", "the model takes images");
    warn_unused(record, config->python && config->framework == 0, "python",
                "the native engine needs none");
}

/* 0 if the file does not say, which checkpoint_match then explains. */
static int64_t checkpoint_classes(const struct job *job)
{
    const struct stored_tensor *classifier =
        job->config->weights ? safetensors_find(&job->checkpoint, job->model->classifier) : NULL;
    return classifier && classifier->shape.dim[0] <= INT32_MAX ? classifier->shape.dim[0] : 0;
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
    if (job->trains && data->is_unlabelled)
        record_warn(
            record,
            "The images have no labels, so all count as class 0 and the loss means nothing.");
    job->settings.classes = classes;
    record_set_config(record, "classes", json_integer(classes));
    if (data->attributes)
        record_set_config(record, "loss", json_string("multi-label"));
    return ST_OK;
}

enum status job_open(struct job *job, json_t *record, struct progress *progress,
                     struct error *error)
{
    const struct job_config *config = job->config;
    job->opened_at = clock_seconds();
    TRY(model_find(config->model, &job->model, error));
    const struct model *model = job->model;
    job->batch = job->batch ? job->batch : config->batch != UNSET ? config->batch : model->batch;
    record_request(job, record);
    if (device_choose(&config->device, job->team ? job->team->seating.on_machine : 1, &job->device,
                      record, &job->lack) == ST_INVALID) {
        *error = job->lack;
        return ST_INVALID;
    }
    if (config->weights)
        TRY(safetensors_open(&job->checkpoint, config->weights, error));

    const int side = config->image_size != UNSET ? (int)config->image_size : model->image_size;
    const struct dataset_request synthetic = {
        .size = {model->channels, side, side},
        .classes = fixed_classes(job) ? fixed_classes(job) : model->defaults.classes,
        .seed = (uint64_t)config->seed,
    };
    const struct feed_request request = {synthetic, job->asked_split,
                                         job->trains ? SPLIT_TRAIN : SPLIT_TEST};
    TRY(feed_open(&job->feed, &config->feed, request, record, progress, error));
    job->feed.shard =
        (struct shard){synthetic.seed, team_rank(job->team), job->ranks, job->batches};
    if (!job->feed.dataset)
        return ST_OK;
    TRY(resolve_classes(job, record, error));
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

/* Building the graphs costs little, and finds images that are too small and the wrong checkpoint.
 */
static enum status try_building(const struct job *job, json_t *record, struct error *error)
{
    struct engine engine;
    enum status status = job_build(job, job->batch, &engine, error);
    if (status == ST_OK && job->config->weights)
        status =
            checkpoint_match(&job->checkpoint, &engine.store, job->model->unused_weights, error);
    if (status == ST_OK) {
        record_count(record, "parameters", (double)store_parameter_count(&engine.store), "1");
        record_count(record, "forward_flops",
                     graph_flops(&engine.plans[0]->graph, PASS_FORWARD) / (double)job->batch,
                     "FLOP");
    }
    engine_release(&engine);
    return status;
}

enum status job_check(const struct job *job, json_t *record, struct error *error)
{
    const struct job_config *config = job->config;
    if (job->feed.dataset)
        TRY(try_building(job, record, error));
    if (job->lack.status != ST_OK) {
        *error = job->lack;
        return error->status;
    }
    if (config->framework != 0)
        return FAIL(error, ST_UNSUPPORTED, "--framework %s: this version runs only its own engine",
                    framework_names[config->framework]);
    return ST_OK;
}

void job_release(struct job *job)
{
    feed_release(&job->feed);
    safetensors_release(&job->checkpoint);
}
