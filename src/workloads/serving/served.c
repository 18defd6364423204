#include "workloads/serving/served.h"

#include "base/clock.h"
#include "base/random.h"
#include "base/statistics.h"
#include "engine/freeze.h"

#include <math.h>

bool served_takes_tokens(const struct served *served)
{
    return served->job.model->task != TASK_IMAGES;
}

enum status served_init(struct served *served, const struct served_request *request, json_t *record,
                        struct progress *progress, struct error *error)
{
    *served = (struct served){.config = *request->config};
    served->config.feed = (struct feed_config)NO_DATA_CONFIG;
    struct job *job = &served->job;
    *job = (struct job){&served->config,
                        UNSET,
                        .ranks = 1,
                        .batches = 1,
                        .batch = request->batch,
                        .varies_batch = request->varies_batch,
                        .plan_kinds = 1U << PLAN_SCORING};
    TRY(job_find_model(job, error));
    const enum task task = job->model->task;
    if (job->is_users_own ||
        (task != TASK_IMAGES && task != TASK_CLASSIFY && task != TASK_CONTINUE))
        return FAIL(
            error, ST_INVALID,
            "%s cannot answer requests. The classifiers of images and of text can, and gpt2",
            served->config.model);
    TRY(job_open(job, record, progress, error));
    return job_check(job, record, error);
}

static int64_t batch_of(const struct plan *plan)
{
    return plan_shape(plan, "input")->dim[0];
}

static struct shape one_sample_of(const struct plan *plan, const char *name)
{
    struct shape shape = *plan_shape(plan, name);
    shape.dim[0] = 1;
    return shape;
}

enum status served_open(struct served *served, json_t *record, struct error *error)
{
    TRY(device_open(&served->job.device, &served->device, record, error));
    TRY(job_fit(&served->job, served->device, &served->engine, error));
    served->input = one_sample_of(served->engine.plans[0], "input");
    served->output = one_sample_of(served->engine.plans[0], "output");
    return ST_OK;
}

void *served_invent_input(const struct served *served)
{
    const int64_t count = served->job.batch * shape_elements(&served->input);
    const uint64_t key = random_key((uint64_t)served->config.seed, "requests");
    void *input = xcalloc((size_t)count, dtype_bytes(served->input.dtype));
    if (!served_takes_tokens(served))
        random_fill_uniform(input, key, 0, count, -1, 1);
    for (int64_t i = 0; served_takes_tokens(served) && i < count; i++)
        ((int64_t *)input)[i] =
            (int64_t)(random_bits(key, (uint64_t)i) % (uint64_t)served->job.settings.vocabulary);
    return input;
}

static void *pinned(struct served *served, size_t sample_bytes, json_t *record)
{
    const size_t bytes = (size_t)served->job.batch * sample_bytes;
    void *memory = xcalloc_pages(bytes);
    uploads_pin(&served->uploads, memory, bytes, record);
    return memory;
}

static enum status time_plans(struct served *served, struct error *error)
{
    enum { RUNS = 3 };
    void *input = served_invent_input(served);
    enum status status = ST_OK;
    served->seconds = xcalloc((size_t)served->engine.plan_count, sizeof *served->seconds);
    for (int i = 0; i < served->engine.plan_count; i++) {
        served->seconds[i] = INFINITY;
        for (int run = 0; run < RUNS && status == ST_OK; run++) {
            struct ticket request = {batch_of(served->engine.plans[i]), input};
            status = served_run(served, &request, error);
            served->seconds[i] = fmin(served->seconds[i], request.ended - request.started);
        }
    }
    free(input);
    return status;
}

enum status served_start(struct served *served, json_t *record, struct error *error)
{
    TRY(job_start(&served->job, &served->engine, record, error));
    TRY(plan_freeze_weights(served->engine.plans[0], error));
    served->uploads.device = served->device;
    served->staged.input = pinned(served, shape_bytes(&served->input), record);
    served->staged.lengths = pinned(served, sizeof(int64_t), record);
    served->logits = pinned(served, shape_bytes(&served->output), record);
    TRY(time_plans(served, error));
    record_metric(record, "startup", clock_seconds() - served->job.opened_at, "s");
    return ST_OK;
}

enum status served_finish(struct served *served, json_t *record, struct error *error)
{
    job_record_peak_memory(served->device, record);
    return job_recheck_kernels(&served->engine, record, silent_progress(), error);
}

void served_release(struct served *served)
{
    uploads_release(&served->uploads);
    free(served->staged.input);
    free(served->staged.lengths);
    free(served->logits);
    free(served->seconds);
    engine_release(&served->engine);
    if (served->device)
        served->device->backend->close(served->device);
    job_release(&served->job);
}

/* The first plan is the largest, and the others rise. */
static int smallest_plan_for(const struct served *served, int64_t samples)
{
    for (int i = 1; i < served->engine.plan_count; i++)
        if (batch_of(served->engine.plans[i]) >= samples)
            return i;
    return 0;
}

struct ticket *served_take(const struct served *served, struct batcher *batcher)
{
    const int64_t waiting = MIN(batcher->samples, served->job.batch);
    const int padded = smallest_plan_for(served, waiting),
              filled = (padded ? padded : served->engine.plan_count) - 1;
    const int64_t fewer = batch_of(served->engine.plans[filled]);
    const bool splits =
        filled > 0 && waiting < batch_of(served->engine.plans[padded]) &&
        served->seconds[filled] / (double)fewer < served->seconds[padded] / (double)waiting;
    return batcher_take(batcher, splits ? fewer : waiting);
}

/* Rows past these keep what an earlier batch left there, which is harmless. */
static int64_t stage(struct served *served, const struct ticket *requests)
{
    const size_t bytes = shape_bytes(&served->input);
    int64_t row = 0;
    for (const struct ticket *request = requests; request; request = request->next) {
        memcpy((char *)served->staged.input + (size_t)row * bytes, request->input,
               (size_t)request->samples * bytes);
        for (int64_t i = 0; i < request->samples; i++)
            served->staged.lengths[row++] =
                request->lengths ? request->lengths[i] : served->input.dim[1];
    }
    return row;
}

enum status served_run(struct served *served, struct ticket *requests, struct error *error)
{
    const double started = clock_seconds();
    const int64_t samples = stage(served, requests);
    const struct plan *plan = served->engine.plans[smallest_plan_for(served, samples)];
    /* As in closed-loop inference, unread logits are fetched for one token of each sample. */
    const size_t floats = (size_t)(requests->output ? shape_elements(&served->output)
                                                    : shape_columns(&served->output));
    plan_upload(plan, &served->staged);
    plan_run(plan);
    served->device->backend->copy(served->device, STREAM_COMPUTE, served->logits,
                                  plan_address(plan, "output"),
                                  (size_t)samples * floats * sizeof(float));
    TRY(served->device->backend->sync(served->device, error));
    if (!requests->output && !all_finite(served->logits, (size_t)samples * floats))
        return FAIL(error, ST_WRONG_RESULT, "the model's outputs are not finite");
    const double ended = clock_seconds();
    const float *logits = served->logits;
    for (struct ticket *request = requests; request; request = request->next) {
        const size_t count = (size_t)request->samples * floats;
        if (request->output)
            *request->output =
                memcpy(xrealloc(NULL, count, sizeof(float)), logits, count * sizeof(float));
        logits += count;
        request->started = started;
        request->ended = ended;
    }
    return ST_OK;
}
