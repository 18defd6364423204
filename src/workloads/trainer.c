#include "workloads/trainer.h"

#include "base/clock.h"
#include "base/memory.h"

#include <stdlib.h>

enum { EVENT_INPUT_READY };

/* Enqueues the host's batch so that the plan's next run sees it. */
static void upload(struct trainer *trainer, const struct plan *plan)
{
    struct device *device = trainer->device;
    const struct backend *backend = device->backend;
    backend->copy(device, STREAM_COPY, plan_address(plan, "input"), trainer->batch.images,
                  shape_bytes(plan_shape(plan, "input")));
    if (plan == trainer->plans.training)
        backend->copy(device, STREAM_COPY, plan_address(plan, "target"), trainer->batch.targets,
                      shape_bytes(plan_shape(plan, "target")));
    backend->record(device, STREAM_COPY, EVENT_INPUT_READY);
    backend->wait(device, STREAM_COMPUTE, EVENT_INPUT_READY);
}

static void load_training_batch(struct trainer *trainer)
{
    const struct shard shard = {.seed = (uint64_t)trainer->job->config->seed, .ranks = 1};
    dataset_fill_training(trainer->job->dataset, shard, trainer->steps, &trainer->batch);
    upload(trainer, trainer->plans.training);
}

void trainer_init(struct trainer *trainer, const struct train_job *job, struct train_plans plans)
{
    *trainer =
        (struct trainer){.job = job, .device = plans.training->engine->device, .plans = plans};
    trainer->batch = (struct batch){
        .images = xcalloc(shape_bytes(plan_shape(plans.training, "input")), 1),
        .targets = xcalloc((size_t)job->batch, sizeof(int64_t)),
        .samples = job->batch,
        .channels = job->input.channels,
    };
    if (plans.testing)
        trainer->logits = xcalloc(shape_bytes(plan_shape(plans.testing, "output")), 1);
    if (job->dataset->repeats_one_batch)
        load_training_batch(trainer);
}

void trainer_release(struct trainer *trainer)
{
    free(trainer->batch.images);
    free(trainer->batch.targets);
    free(trainer->logits);
    *trainer = (struct trainer){0};
}

enum status trainer_step(struct trainer *trainer, struct error *error)
{
    const struct plan *plan = trainer->plans.training;
    if (!trainer->job->dataset->repeats_one_batch) {
        const double start = clock_seconds();
        load_training_batch(trainer);
        trainer->data_seconds = clock_seconds() - start;
    }
    plan_run(plan);
    trainer->steps++;
    return device_copy_now(trainer->device, &trainer->loss, plan_address(plan, "loss"),
                           sizeof trainer->loss, error);
}

static int64_t largest_at(const float *values, int64_t count)
{
    int64_t best = 0;
    for (int64_t i = 1; i < count; i++)
        best = values[i] > values[best] ? i : best;
    return best;
}

enum status trainer_test(struct trainer *trainer, double *accuracy, struct error *error)
{
    const struct plan *plan = trainer->plans.testing;
    const struct dataset *dataset = trainer->job->dataset;
    const int64_t classes = trainer->job->settings.classes;
    int64_t right = 0;
    for (int64_t first = 0; first < dataset->samples[SPLIT_TEST]; first += trainer->batch.samples) {
        const int64_t real = dataset_fill_test(dataset, first, &trainer->batch);
        upload(trainer, plan);
        plan_run(plan);
        TRY(device_copy_now(trainer->device, trainer->logits, plan_address(plan, "output"),
                            shape_bytes(plan_shape(plan, "output")), error));
        if (!all_finite(trainer->logits, (size_t)(real * classes)))
            return FAIL(error, ST_WRONG_RESULT,
                        "the model's outputs on the test split are not finite");
        for (int64_t i = 0; i < real; i++)
            right +=
                largest_at(trainer->logits + i * classes, classes) == trainer->batch.targets[i];
    }
    *accuracy = (double)right / (double)dataset->samples[SPLIT_TEST];
    return ST_OK;
}
