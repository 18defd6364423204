/* The graphs of a training job, and whether they fit in memory. */
#include "workloads/train_job.h"

#include "base/memory.h"

#include <inttypes.h>

/* Left for what is not planned: generated code, thread stacks, staging buffers and the record. */
enum { RESERVE_BYTES = 96 << 20 };

static tensor add_forward_pass(const struct train_job *job, int64_t batch, struct plan *plan)
{
    const struct image_size size = job->input;
    const tensor images = graph_input(&plan->graph, "input",
                                      SHAPE(DT_F32, batch, size.channels, size.height, size.width));
    return job->model->forward(images, &job->settings);
}

static enum status build_plans(const struct train_job *job, int64_t batch, struct engine *engine,
                               struct train_plans *plans, struct error *error)
{
    struct plan *plan = plans->training = engine_begin_plan(engine, true);
    const tensor logits = add_forward_pass(job, batch, plan);
    const tensor target = graph_input(&plan->graph, "target", SHAPE(DT_I64, batch));
    scope_push(logits, "loss");
    const tensor loss = cross_entropy(logits, target);
    scope_pop(logits);
    graph_output(loss, "loss");
    plan_fuse(plan);
    add_training_step(loss, &job->recipe, job->schedule_steps);
    TRY(engine_finish_plan(plan, error));
    if (!job->dataset->samples[SPLIT_TEST])
        return ST_OK;

    plan = plans->testing = engine_begin_plan(engine, false);
    graph_output(add_forward_pass(job, batch, plan), "output");
    return engine_finish_plan(plan, error);
}

enum status train_job_build(const struct train_job *job, int64_t batch, struct engine *engine,
                            struct train_plans *plans, struct error *error)
{
    *plans = (struct train_plans){0};
    engine_init(engine, job->device.backend);
    if (build_plans(job, batch, engine, plans, error) == ST_OK)
        return ST_OK;
    return error_prefix(error, "%s cannot take a batch of %" PRId64 " images of %dx%d",
                        job->model->name, batch, job->input.height, job->input.width);
}

/* Attaches the device only if there is hope, since vendor libraries dislike absurd sizes. */
static size_t bytes_needed(const struct train_plans *plans, struct device *device, size_t available)
{
    struct engine *engine = plans->training->engine;
    const size_t host_batch =
        device->backend->uses_host_memory ? shape_bytes(plan_shape(plans->training, "input")) : 0;
    if (engine_memory(engine).total + host_batch + RESERVE_BYTES <= available)
        engine_attach(engine, device);
    return engine_memory(engine).total + host_batch + RESERVE_BYTES;
}

static int64_t largest_fitting_batch(const struct train_job *job, struct device *device,
                                     size_t available)
{
    int64_t fits = 0;
    for (int64_t too_large = job->batch; fits + 1 < too_large;) {
        const int64_t batch = fits + (too_large - fits) / 2;
        struct engine engine;
        struct train_plans plans;
        struct error ignored;
        if (train_job_build(job, batch, &engine, &plans, &ignored) == ST_OK &&
            bytes_needed(&plans, device, available) <= available)
            fits = batch;
        else
            too_large = batch;
        engine_release(&engine);
    }
    return fits;
}

enum status train_job_fit(const struct train_job *job, struct device *device, struct engine *engine,
                          struct train_plans *plans, struct error *error)
{
    TRY(train_job_build(job, job->batch, engine, plans, error));
    const size_t available = device->backend->available_bytes(device);
    const size_t needed = bytes_needed(plans, device, available);
    if (needed <= available)
        return ST_OK;

    /* Free memory wavers, and the advice must still hold on the next run. */
    const int64_t largest = largest_fitting_batch(job, device, available - available / 100);
    return FAIL(error, ST_NO_MEMORY,
                "batch %" PRId64
                " needs %s (%zu bytes) of memory, but %s (%zu bytes) is available. %s",
                job->batch, format_bytes((double)needed).text, needed,
                format_bytes((double)available).text, available,
                largest ? format_phrase("The largest batch that fits is %" PRId64, largest).text
                        : "No batch of this model fits");
}
