#include "workloads/train_job.h"

#include "base/clock.h"
#include "base/memory.h"
#include "data/checkpoint.h"

#include <inttypes.h>

static const double DEFAULT_DURATION = 20, DEFAULT_TARGET_DURATION = 600;

/* The length of a schedule when nothing else gives one. */
enum { DEFAULT_SCHEDULE_STEPS = 1000 };

static double or_else(double value, double otherwise)
{
    return isnan(value) ? otherwise : value;
}

static void warn_unused(json_t *record, bool unused, const char *flag, const char *reason)
{
    if (unused)
        record_warn(record, "--%s was not used: %s.", flag, reason);
}

/* 0 if the file does not say, which checkpoint_match then explains. */
static int64_t checkpoint_classes(const struct train_job *job)
{
    const struct stored_tensor *classifier =
        job->config->weights ? safetensors_find(&job->checkpoint, job->model->classifier) : NULL;
    return classifier && classifier->shape.dim[0] <= INT32_MAX ? classifier->shape.dim[0] : 0;
}

static enum status open_data(struct train_job *job, struct error *error)
{
    const struct train_config *config = job->config;
    const struct model *model = job->model;
    const int64_t stored = checkpoint_classes(job);
    const int64_t fixed = config->classes != UNSET ? config->classes : stored;
    const int side = config->image_size != UNSET ? (int)config->image_size : model->image_size;
    const struct dataset_request request = {
        .name = config->data,
        .folder = config->data_folder,
        .size = {model->channels, side, side},
        .classes = fixed ? (int)fixed : model->defaults.classes,
        .seed = (uint64_t)config->seed,
    };
    TRY(dataset_open(&request, &job->dataset, error));

    const struct dataset *data = job->dataset;
    job->settings.classes =
        !fixed && data->labels_name_classes ? (int)data->largest_label + 1 : request.classes;
    if (data->largest_label >= job->settings.classes)
        return FAIL(error, ST_INVALID,
                    "%s holds the label %" PRId64 ", but the model has %d classes (%s)",
                    data->label_place.text, data->largest_label, job->settings.classes,
                    stored ? "set by the checkpoint" : "see --classes");
    return ST_OK;
}

static enum status resolve_input(struct train_job *job, struct error *error)
{
    const struct train_config *config = job->config;
    const struct image_size size = job->input = job->dataset->size;
    if (config->image_size != UNSET &&
        (size.height != config->image_size || size.width != config->image_size))
        return FAIL(error, ST_INVALID,
                    "--image-size %" PRId64 ": the images of %s are %dx%d and are fed as they are",
                    config->image_size, config->data, size.height, size.width);
    if (!job->model->any_channels)
        job->input.channels = job->model->channels;
    if (size.channels != job->input.channels && size.channels != 1)
        return FAIL(error, ST_INVALID,
                    "%s: tensor 'input' has %d channels, but %s takes %d. Its axes must be samples "
                    "x channels x height x width",
                    config->data, size.channels, job->model->name, job->input.channels);

    job->batch = config->batch != UNSET ? config->batch : job->model->batch;
    job->steps_per_epoch = dataset_steps_per_epoch(job->dataset, job->batch);
    if (job->steps_per_epoch == 0)
        return FAIL(error, ST_INVALID,
                    "--batch %" PRId64 ": %s has only %" PRId64 " training samples", job->batch,
                    config->data, job->dataset->samples[SPLIT_TRAIN]);
    return ST_OK;
}

static enum status resolve_length(struct train_job *job, json_t *record, struct error *error)
{
    const struct train_config *config = job->config;
    const bool has_target = !isnan(config->target_accuracy);
    if (config->steps != UNSET && config->epochs != UNSET)
        return FAIL(error, ST_INVALID, "--steps and --epochs both set the run's length: give one");
    if (config->epochs != UNSET && job->dataset->repeats_one_batch)
        return FAIL(error, ST_INVALID, "--epochs: synthetic data has none. Give --steps or --data");
    if (has_target && !job->dataset->samples[SPLIT_TEST])
        return FAIL(error, ST_INVALID,
                    "--target-accuracy: %s has no test split. Try --data fashion-mnist",
                    config->data);

    struct timing_policy *policy = &job->policy;
    policy->steps =
        config->epochs != UNSET ? config->epochs * job->steps_per_epoch : MAX(config->steps, 0);
    policy->warmup = config->warmup;
    policy->stops_when_tight = !policy->steps && !has_target;
    policy->duration = or_else(config->duration, policy->steps ? INFINITY
                                                 : has_target  ? DEFAULT_TARGET_DURATION
                                                               : DEFAULT_DURATION);
    if (config->steps != UNSET) {
        warn_unused(record, !isnan(config->duration), "duration", "--steps sets the length");
        policy->duration = INFINITY;
    }
    if (policy->steps && policy->warmup >= policy->steps)
        return FAIL(error, ST_INVALID,
                    "--warmup %" PRId64 " leaves none of the %" PRId64 " steps to time",
                    policy->warmup, policy->steps);
    return ST_OK;
}

static void resolve_recipe(struct train_job *job, json_t *record)
{
    const struct train_config *config = job->config;
    struct recipe *recipe = &job->recipe;
    *recipe = config->optimizer != UNSET ? default_recipe((enum optimizer)config->optimizer)
                                         : *job->model->recipe;
    recipe->rate = or_else(config->rate, recipe->rate);
    recipe->weight_decay = or_else(config->weight_decay, recipe->weight_decay);
    if (optimizer_has_momentum(recipe->optimizer))
        recipe->momentum = or_else(config->momentum, recipe->momentum);
    else
        warn_unused(record, !isnan(config->momentum), "momentum", "Adam has betas instead");
    recipe->nesterov &= recipe->momentum > 0;
    if (config->schedule != UNSET)
        recipe->schedule = (enum schedule)config->schedule;

    job->schedule_steps = job->policy.steps;
    if (!job->schedule_steps && job->dataset->shuffles)
        job->schedule_steps = job->model->recipe->epochs * job->steps_per_epoch;
    if (!job->schedule_steps)
        job->schedule_steps = DEFAULT_SCHEDULE_STEPS;

    const double own_dropout = job->model->defaults.dropout;
    job->settings.dropout = own_dropout > 0 ? or_else(config->dropout, own_dropout) : 0;
    warn_unused(record, own_dropout == 0 && config->dropout > 0, "dropout", "the model has none");
}

static void record_job(const struct train_job *job, json_t *record)
{
    const struct train_config *config = job->config;
    const struct recipe *recipe = &job->recipe;
    const struct image_size input = job->input;
    json_t *settings = json_pack(
        "{s:I, s:o, s:i, s:i, s:o, s:s, s:s, s:I, s:s, s:f, s:f, s:b, s:f, s:s, s:f}", "batch",
        (json_int_t)job->batch, "image_size",
        input.height == input.width ? json_integer(input.height)
                                    : json_sprintf("%dx%d", input.height, input.width),
        "channels", input.channels, "classes", job->settings.classes, "data",
        json_text(config->data), "data_format", job->dataset->format->name, "data_fingerprint",
        job->dataset->fingerprint.text, "seed", (json_int_t)config->seed, "optimizer",
        optimizer_names[recipe->optimizer], "lr", recipe->rate, "momentum", recipe->momentum,
        "nesterov", recipe->nesterov, "weight_decay", recipe->weight_decay, "schedule",
        schedule_names[recipe->schedule], "dropout", job->settings.dropout);
    json_object_update(json_object_get(record, "config"), settings);
    json_decref(settings);
    if (recipe->schedule != SCHEDULE_CONSTANT)
        record_set_config(record, "schedule_steps", json_integer(job->schedule_steps));
    if (config->steps != UNSET)
        record_set_config(record, "steps", json_integer(config->steps));
    if (config->epochs != UNSET)
        record_set_config(record, "epochs", json_integer(config->epochs));
    if (isfinite(job->policy.duration))
        record_set_config(record, "duration", json_real(job->policy.duration));
    if (!isnan(config->target_accuracy))
        record_set_config(record, "target_accuracy", json_real(config->target_accuracy));
    if (config->profile)
        record_set_config(record, "profile", json_true());
    if (config->weights)
        record_set_config(record, "weights", json_text(config->weights));
}

static enum status check_save_path(const struct train_config *config, struct error *error)
{
    if (!config->save)
        return ST_OK;
    if (is_same_file(config->save, config->data) || is_dataset_file(config->save))
        return FAIL(error, ST_INVALID, "--save %s would overwrite the data", config->save);
    if (atomic_file_probe(config->save, error) == ST_OK)
        return ST_OK;
    error->status = ST_INVALID;
    return error_prefix(error, "--save");
}

/* Building the graphs costs little, and finds images that are too small and the wrong checkpoint.
 */
static enum status try_building(const struct train_job *job, json_t *record, struct error *error)
{
    struct engine engine;
    struct train_plans plans;
    enum status status = train_job_build(job, job->batch, &engine, &plans, error);
    if (status == ST_OK && job->config->weights)
        status =
            checkpoint_match(&job->checkpoint, &engine.store, job->model->unused_weights, error);
    if (status == ST_OK) {
        record_count(record, "parameters", (double)store_parameter_count(&engine.store), "1");
        record_count(record, "forward_flops",
                     graph_flops(&plans.training->graph, PASS_FORWARD) / (double)job->batch,
                     "FLOP");
    }
    engine_release(&engine);
    return status;
}

static enum status check_supported(const struct train_config *config, struct error *error)
{
    if (config->ranks > 1)
        TRY(feature_check("mpi", error));
    if (config->framework != 0)
        return FAIL(error, ST_UNSUPPORTED, "--framework %s: this version runs only its own engine",
                    framework_names[config->framework]);
    return ST_OK;
}

static void record_request(const struct train_job *job, json_t *record)
{
    const struct train_config *config = job->config;
    record_unknown(record, "throughput", "samples/s", "the run has not finished");
    record_set_config(record, "model", json_string(job->model->name));
    record_set_config(record, "workload_version", json_integer(job->model->version));
    record_set_config(record, "framework", json_string(framework_names[config->framework]));
    record_set_config(record, "size", json_string("full"));
    record_set_config(record, "ranks", json_integer(config->ranks));
    record_set_config(record, "batch",
                      json_integer(config->batch != UNSET ? config->batch : job->model->batch));
    record_set_config(record, "data", json_text(config->data));
    warn_unused(record, config->size != 0, "size", "the model has one size");
    warn_unused(record, config->sequence != UNSET, "seq", "the model takes images");
    warn_unused(record, config->python && config->framework == 0, "python",
                "the native engine needs none");
}

enum status train_job_init(struct train_job *job, const struct train_config *config, json_t *record,
                           struct error *error)
{
    *job = (struct train_job){.config = config, .opened_at = clock_seconds()};
    TRY(model_find(config->model, &job->model, error));
    record_request(job, record);

    /* Bad input outranks what this machine lacks, so the latter is held back until the end. */
    struct error lack = {0};
    if (device_choose(&config->device, &job->device, record, &lack) == ST_INVALID) {
        *error = lack;
        return ST_INVALID;
    }
    TRY(check_save_path(config, error));
    if (config->weights)
        TRY(safetensors_open(&job->checkpoint, config->weights, error));
    TRY(open_data(job, error));
    if (job->dataset->is_impostor)
        record_warn(record, "These files are not the published %s: their content differs.",
                    config->data);
    TRY(resolve_input(job, error));
    TRY(resolve_length(job, record, error));
    resolve_recipe(job, record);
    record_job(job, record);
    TRY(try_building(job, record, error));
    if (lack.status == ST_OK)
        return check_supported(config, error);
    *error = lack;
    return lack.status;
}

void train_job_release(struct train_job *job)
{
    dataset_close(job->dataset);
    safetensors_release(&job->checkpoint);
    *job = (struct train_job){0};
}
