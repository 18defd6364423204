#include "workloads/frameworks/handover.h"

#include "base/scratch.h"
#include "data/formats/catalog.h"
#include "engine/freeze.h"
#include "workloads/feed/rollout.h"
#include "workloads/quality/generated.h"

#include <inttypes.h>

/* Batch norm over fewer values makes the gradients too touchy to compare. */
enum { TRIAL_IMAGES = 4, TRIAL_SAMPLES = 2 };

struct named_array {
    const char *name;
    const void *bytes;
};

static enum status open_in(const char *folder, const char *name, struct atomic_file *file,
                           struct error *error)
{
    char *path = xformat("%s/%s", folder, name);
    const enum status status = atomic_file_open(file, path, error);
    free(path);
    return status;
}

/* Those that the plan has, in its shapes. As in the engine, images have their channels last. */
static enum status write_arrays(const char *folder, const char *name, const struct plan *plan,
                                const struct named_array *arrays, int count, struct error *error)
{
    struct atomic_file file;
    TRY(open_in(folder, name, &file, error));
    json_t *header = json_object();
    size_t offset = 0;
    for (int i = 0; i < count; i++)
        if (arrays[i].bytes && graph_find(&plan->graph, arrays[i].name))
            safetensors_describe(header, arrays[i].name, plan_shape(plan, arrays[i].name), &offset);
    safetensors_write_header(header, 0, file.stream);
    for (int i = 0; i < count; i++)
        if (json_object_get(header, arrays[i].name))
            fwrite(arrays[i].bytes, 1, shape_bytes(plan_shape(plan, arrays[i].name)), file.stream);
    json_decref(header);
    return atomic_file_commit(&file, error);
}

static enum status write_trial(const char *folder, const struct plan *plan, struct error *error)
{
    struct named_array arrays[BATCH_ARRAYS + 2] = {{"noise"}, {"output"}};
    for (int i = 0; i < BATCH_ARRAYS; i++)
        arrays[i + 2].name = batch_input_names[i];
    for (size_t i = 0; i < COUNT_OF(arrays); i++)
        if (graph_find(&plan->graph, arrays[i].name))
            arrays[i].bytes = plan_address(plan, arrays[i].name);
    return write_arrays(folder, "trial", plan, arrays, COUNT_OF(arrays), error);
}

/* Inference takes one sample, which has no padding: what lies under that is anybody's choice. */
static struct job trial_of(const struct job *job)
{
    const enum task task = job->model->task;
    struct job trial = *job;
    trial.team = NULL;
    trial.ranks = 1;
    trial.batches = 1;
    trial.batch = !job->trains || task == TASK_DETECT ? 1
                  : task_takes_sequences(task)        ? TRIAL_SAMPLES
                                                      : TRIAL_IMAGES;
    trial.batch = MIN(trial.batch, job->feed.dataset->samples[job->feed.split]);
    trial.device = (struct device_choice){&cpu_backend, {job->device.settings.threads}};
    trial.feed.shard = (struct shard){job->feed.shard.seed, .ranks = 1};
    trial.feed.workers = 0;
    trial.settings.dropout = 0;
    trial.recipe = default_recipe(OPTIMIZER_SGD);
    trial.plan_kinds = job->trains ? 1U << PLAN_TRAINING : 0;
    trial.plan_kinds |= !job->trains || task == TASK_PLAY ? 1U << PLAN_SCORING : 0;
    return trial;
}

static enum status upload_play(const struct job *trial, const struct plan *plan,
                               struct error *error)
{
    struct rollout rollout;
    enum status status = ST_OK;
    rollout_init(&rollout, trial, plan->engine, trial->moves, "training");
    if (trial->trains)
        status = rollout_collect(&rollout, plan, error);
    else
        rollout_wander(&rollout);
    plan_upload(plan, &rollout.batch);
    rollout_release(&rollout);
    return status;
}

static enum status upload_first_batch(const struct job *trial, const struct plan *plan,
                                      struct error *error)
{
    if (trial->model->task == TASK_PLAY)
        return upload_play(trial, plan, error);
    if (graph_find(&plan->graph, "noise"))
        return send_noise(trial, plan, 0, error);
    const struct loading loading = feed_epochs(&trial->feed, trial->batch);
    struct unreadable unreadable = {0};
    struct loader loader;
    const struct batch *batch;
    enum status status = loader_start(&loader, &loading, &unreadable, error);
    if (status == ST_OK)
        status = loader_next(&loader, &batch, error);
    if (status == ST_OK)
        plan_upload(plan, batch);
    loader_release(&loader);
    unreadable_release(&unreadable);
    return status;
}

static double gradient_norm(const struct store *store)
{
    const float *gradients = store->base[REGION_GRADIENTS];
    double squares = 0;
    for (size_t i = 0; i < store->bytes[REGION_GRADIENTS] / sizeof *gradients; i++)
        squares += (double)gradients[i] * gradients[i];
    return sqrt(squares);
}

static enum status write_weights(const struct job *job, const struct engine *engine,
                                 const char *folder, struct error *error)
{
    if (job->config->weights)
        TRY(checkpoint_load(&job->checkpoint, &engine->store, engine->device, error));
    TRY(check_free_space(folder, (double)engine->store.bytes[REGION_WEIGHTS], error));
    char *path = xformat("%s/weights", folder);
    const enum status status =
        checkpoint_save(path, &engine->store, json_object(), engine->device, error);
    free(path);
    return status;
}

static enum status run_trial(const struct job *trial, struct device *device, struct engine *engine,
                             const char *folder, json_t *expected, struct error *error)
{
    TRY(job_fit(trial, device, engine, error));
    /* A vision transformer's head starts as zeros, and outputs of zero would agree with anything.
     */
    for (int i = 0; !trial->trains && i < engine->store.count; i++) {
        struct variable *variable = &engine->store.variables[i];
        if (variable->shape.rank > 1 && variable->initializer.kind == INIT_CONSTANT)
            variable->initializer = (struct initializer){INIT_NORMAL, 0.02};
    }
    TRY(engine_start(engine, (uint64_t)trial->config->seed, 0, error));
    TRY(write_weights(trial, engine, folder, error));
    const struct plan *plan = job_timed_plan(trial, engine, 0);
    TRY(trial->trains ? engine_pack_weights(engine, error) : plan_freeze_weights(plan, error));
    TRY(upload_first_batch(trial, plan, error));
    plan_run(plan);
    TRY(device->backend->sync(device, error));
    if (trial->trains) {
        record_set(expected, "loss", json_number(*(const float *)plan_address(plan, "loss")));
        record_set(expected, "gradient_norm", json_number(gradient_norm(&engine->store)));
    }
    return write_trial(folder, plan, error);
}

enum status hand_over_trial(const struct job *job, const char *folder, json_t *expected,
                            struct error *error)
{
    const struct job trial = trial_of(job);
    struct device *device;
    struct engine engine;
    TRY(cpu_backend.open(&trial.device.settings, &device, error));
    const enum status status = run_trial(&trial, device, &engine, folder, expected, error);
    engine_release(&engine);
    cpu_backend.close(device);
    return status == ST_OK ? ST_OK : error_prefix(error, "the native engine's side of the check");
}

static enum status write_batch(const struct job *job, const struct plan *plan, const char *folder,
                               struct batch_work *work, struct error *error)
{
    const struct loading loading = feed_epochs(&job->feed, job->batch);
    struct unreadable unreadable = {0};
    struct loader loader;
    const struct batch *batch;
    struct named_array arrays[BATCH_ARRAYS];
    enum status status = loader_start(&loader, &loading, &unreadable, error);
    if (status == ST_OK)
        status = loader_next(&loader, &batch, error);
    if (status == ST_OK) {
        for (int i = 0; i < BATCH_ARRAYS; i++)
            arrays[i] = (struct named_array){batch_input_names[i], batch_array(batch, i)};
        work->tokens = batch_tokens(batch, job->batch);
        status = write_arrays(folder, "batch", plan, arrays, BATCH_ARRAYS, error);
    }
    loader_release(&loader);
    return status;
}

/* For each image its label, a space, its path and a zero byte. */
static enum status write_image_list(const struct feed *feed, const char *folder,
                                    struct error *error)
{
    const struct catalog_entry *entries =
        ((const struct catalog *)feed->dataset)->entries[feed->split];
    struct atomic_file file;
    TRY(open_in(folder, "images", &file, error));
    for (int64_t i = 0; i < feed->dataset->samples[feed->split]; i++) {
        char *path = catalog_name_sample(feed->dataset, feed->split, i);
        fprintf(file.stream, "%" PRId64 " %s%c", entries[i].label, path, 0);
        free(path);
    }
    return atomic_file_commit(&file, error);
}

bool framework_reads_images(const struct job *job)
{
    return !job->feed.dataset->repeats_one_batch && !job_reads_no_data(job);
}

enum status hand_over_data(const struct job *job, const char *folder, struct batch_work *work,
                           struct error *error)
{
    struct engine engine;
    enum status status = job_build(job, job->batch, &engine, error);
    if (status == ST_OK) {
        *work = (struct batch_work){job_batch_flops(job, &engine, 0),
                                    .padded_tokens = job_padded_tokens(job, 0)};
        if (framework_reads_images(job))
            status = write_image_list(&job->feed, folder, error);
        else if (!job_reads_no_data(job))
            status = write_batch(job, job_timed_plan(job, &engine, 0), folder, work, error);
    }
    engine_release(&engine);
    return status;
}
