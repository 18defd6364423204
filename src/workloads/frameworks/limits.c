/* What only the native engine can do, or only some frameworks. docs/frameworks.md lists it. */
#include "workloads/frameworks/frameworks.h"

#include "workloads/frameworks/handover.h"
#include "workloads/frameworks/interpreter.h"

struct limit {
    bool is_passed;
    const char *what;
};

static enum status check_limits(const struct job *job, const struct limit *limits, size_t count,
                                struct error *error)
{
    for (size_t i = 0; i < count; i++)
        if (limits[i].is_passed)
            return FAIL(error, ST_UNSUPPORTED, "--framework %s does not take %s",
                        framework_names[job->config->framework], limits[i].what);
    return ST_OK;
}

static bool goes_through_keras(const struct job *job)
{
    return job->config->framework >= FRAMEWORK_TENSORFLOW;
}

static enum status check_model(const struct job *job, struct error *error)
{
    static const char in_keras[] = " resnet18 resnet34 resnet50 resnet101 resnet152 vgg16 "
                                   "mobilenet_v2 bert-base bert-large ";
    if (goes_through_keras(job) && !strstr(in_keras, format_phrase(" %s ", job->model->name).text))
        return FAIL(error, ST_UNSUPPORTED, "--framework %s has no %s. It has:%.*s",
                    framework_names[job->config->framework], job->model->name,
                    (int)strlen(in_keras) - 1, in_keras);
    return ST_OK;
}

static enum status check_job(const struct job *job, const struct placement_config *placement,
                             struct error *error)
{
    const struct job_config *config = job->config;
    const struct dataset *data = job->feed.dataset;
    const bool is_synthetic = data && !framework_reads_images(job),
               is_folder = !data || strcmp(data->format->name, "folder") == 0;
    const struct limit limits[] = {
        {job->device.backend == &reference_backend, "--device reference"},
        {config->device.isa != UNSET, "--isa"},
        {!is_synthetic && goes_through_keras(job), "--data: it runs on synthetic data"},
        {!is_synthetic && (!is_folder || job->model->task != TASK_IMAGES),
         "this --data: only synthetic data, or class folders for a model of images"},
        {config->feed.shards > 0, "--shards"},
        {!is_synthetic && config->feed.cache != UNSET, "--cache"},
        {!is_synthetic && config->feed.transfer == TRANSFER_UINT8, "--transfer uint8"},
        {job->ranks > 1 && job->trains && placement->network &&
             strcmp(placement->network, "ib") == 0 && job->device.backend != &cuda_backend,
         "--network ib on CPUs, where it sends over TCP. Try tcp:ib0"},
    };
    char *python;
    TRY(interpreter_find(config, &python, error));
    free(python);
    TRY(check_model(job, error));
    return check_limits(job, limits, COUNT_OF(limits), error);
}

/* Its own default is part of how a framework performs. */
static void record_bucket_size(const struct train_job *job, json_t *record)
{
    enum { OF_DDP = 25 << 20, OF_HOROVOD = 128 << 20 };
    const bool is_horovod = job->base.config->framework == FRAMEWORK_HOROVOD;
    if (job->base.ranks > 1 && !job->config->bucket_size)
        record_set_config(record, "bucket_size", json_integer(is_horovod ? OF_HOROVOD : OF_DDP));
}

enum status framework_can_train(const struct train_job *job, json_t *record, struct error *error)
{
    const struct train_config *config = job->config;
    const struct job *base = &job->base;
    const bool has_others = base->ranks > 1;
    bool has_target = false;
    for (enum quality quality = 0; quality < QUALITIES; quality++)
        has_target |= !isnan(config->targets[quality]);
    const struct limit limits[] = {
        {has_target, "a target: it is timed, and not tested"},
        {config->save != NULL, "--save"},
        {has_others && goes_through_keras(base), "several ranks in training"},
        {job_summed_batches(base) > 1 && goes_through_keras(base), "--accumulate"},
        {has_others && !job->exchange.overlaps, "--overlap no"},
        {has_others && job->exchange.bucket_bytes == BUCKET_BYTES_AUTO, "--bucket-size auto"},
        {has_others && job->exchange.compression == COMPRESS_BF16 &&
             (base->config->framework == FRAMEWORK_HOROVOD ||
              base->device.backend != &cuda_backend),
         "--compress bf16, which needs PyTorch on GPUs"},
    };
    record_bucket_size(job, record);
    if (goes_through_keras(base))
        json_object_del(json_at(record, "config"), "profile");
    TRY(check_job(base, &config->placement, error));
    return check_limits(base, limits, COUNT_OF(limits), error);
}

enum status framework_can_infer(const struct infer_job *job, json_t *record, struct error *error)
{
    const struct infer_config *config = job->config;
    const struct limit limits[] = {{config->outputs != NULL, "--outputs"},
                                   {config->decoded != NULL, "--decoded"}};
    warn_unused(record, config->limit != UNSET, "limit", "only the native engine tests a model");
    TRY(check_job(&job->base, &config->placement, error));
    return check_limits(&job->base, limits, COUNT_OF(limits), error);
}
