/* The `infer` workload, closed loop: one pass for quality, then batch after batch under the clock.
 * Several ranks each take their own batches, and keep in step. */
#include "base/clock.h"
#include "engine/freeze.h"
#include "workloads/frameworks/frameworks.h"
#include "workloads/infer/infer_pass.h"
#include "workloads/latency.h"
#include "workloads/serving/requests.h"
#include "workloads/timed_steps.h"
#include "workloads/workload.h"

struct inference {
    struct infer_job *job;
    struct team *others;
    struct timed_steps timed;
    struct supply supply;
    float *logits;
    struct step_times times;
    double latency, *latencies; /* the slowest rank's in the last step, and each step's */
    size_t steps;
};

/* From a GPU, one row of logits for each sample. A row for each token is gigabytes, which no server
 * sends on, and which would make this a test of the bus. */
static size_t fetched_bytes(const struct job *job, const struct plan *plan)
{
    const struct shape *shape = plan_shape(plan, "output");
    return plan->engine->backend->uses_host_memory || !task_takes_sequences(job->model->task)
               ? shape_bytes(shape)
               : (size_t)(shape->dim[0] * shape_columns(shape)) * sizeof(float);
}

static enum status infer_batch(struct inference *run, struct error *error)
{
    TRY(supply_next(&run->supply, error));
    plan_run(run->supply.plan);
    return supply_finish_batch(&run->supply, "output", run->logits,
                               fetched_bytes(&run->job->base, run->supply.plan), error);
}

static enum status infer_step(void *context, struct error *error)
{
    enum { VOTE_SECONDS, VOTE_LATENCY, VOTE_DEVICE_SECONDS };
    struct inference *run = context;
    const double start = clock_seconds();
    const enum status status = infer_batch(run, error);
    const double own = clock_seconds() - start;
    const struct ballot mine = {status,
                                {own, own - run->supply.of_step[AMOUNT_WAIT], run->supply.seconds}},
                        *all;
    TRY(team_vote(run->others, &mine, &all, error));
    run->times = (struct step_times){own, clock_seconds() - start - own, .was_slowest = true};
    run->latency = 0;
    for (int rank = 0; rank < team_size(run->others); rank++) {
        run->times.was_slowest &= own >= all[rank].values[VOTE_SECONDS];
        run->latency = fmax(run->latency, all[rank].values[VOTE_LATENCY]);
        run->supply.seconds = fmax(run->supply.seconds, all[rank].values[VOTE_DEVICE_SECONDS]);
    }
    return ST_OK;
}

static enum status after_step(void *context, double fraction, bool *stop, struct error *error)
{
    struct inference *run = context;
    const size_t count = fetched_bytes(&run->job->base, run->supply.plan) / sizeof(float);
    const struct span span = run->timed.timing.spans[run->steps];
    timed_steps_note(&run->timed, &run->supply, run->times);
    const double own = span.end - span.start - run->supply.of_step[AMOUNT_WAIT];
    APPEND(run->latencies, run->steps, run->others ? run->latency : own);
    run->timed.progress->report(run->timed.progress, "inferring", fraction, "");
    const enum status status =
        all_finite(run->logits, count)
            ? ST_OK
            : FAIL(error, ST_WRONG_RESULT, "the model's outputs are not finite");
    return team_follow(run->others, status, stop, error);
}

static enum status time_batches(struct inference *run, const struct engine *engine, json_t *record,
                                struct error *error)
{
    struct job *job = &run->job->base;
    struct loading loading = feed_pass(&job->feed, job->feed.split, job->batch);
    loading.is_one_pass = false;
    const size_t bytes = fetched_bytes(job, job_timed_plan(job, engine, job_bucket_count(job) - 1));
    run->logits = xcalloc_pages(bytes);
    TRY(supply_start(&run->supply, job, engine, loading, false, record, run->timed.progress,
                     error));
    uploads_pin(&run->supply.uploads, run->logits, bytes, record);
    return timed_steps_run(&run->timed, &run->supply, &run->job->policy,
                           (struct timed_work){run, infer_step, after_step}, record, error);
}

static enum status measure(struct inference *run, struct engine *engine, struct pass_files *files,
                           json_t *record, struct error *error)
{
    struct job *job = &run->job->base;
    /* Every bucket's plan has the same folds, and the weights are folded once. */
    const struct plan *plan = job_timed_plan(job, engine, 0);
    TRY(job_start(job, engine, record, error));
    TRY(plan_freeze_weights(plan, error));
    record_count(record, "batch_norms_folded", plan->fold_count, "1");
    record_metric(record, "startup", clock_seconds() - job->opened_at, "s");
    TRY(infer_pass(run->job, engine, files, record, run->timed.progress, error));
    TRY(time_batches(run, engine, record, error));

    TRY(supply_record_rates(&run->supply, &run->timed.timing, record, error));
    timing_record_samples(&run->timed.timing, record);
    record_latencies(record, run->latencies + run->timed.timing.warmup,
                     run->steps - run->timed.timing.warmup, "timed batches");
    supply_record(&run->supply, &run->timed.timing, record);
    job_record_peak_memory(engine->device, record);
    TRY(job_recheck_kernels(engine, record, run->timed.progress, error));
    return run->others ? scaling_merge_unreadable(run->others, &job->feed, error) : ST_OK;
}

static enum status infer_on(struct infer_job *job, struct device *device, json_t *record,
                            struct progress *progress, struct error *error)
{
    struct inference run = {job, job_others(&job->base), {&job->base, progress}};
    struct pass_files files = {0};
    struct engine engine;
    enum status status = job_fit_together(&job->base, device, &engine, progress, error);
    if (status == ST_OK)
        status = measure(&run, &engine, &files, record, error);
    timed_steps_finish(&run.timed, status, record);
    supply_release(&run.supply);
    free(run.logits);
    free(run.latencies);
    engine_release(&engine);
    return pass_files_finish(&files, status, error);
}

static enum status infer_describe(const void *config, json_t *record, struct error *error)
{
    if (infer_sends_requests(config))
        return infer_requests(config, record, NULL, error);
    struct infer_job job;
    const enum status status = infer_job_init(&job, config, NULL, record, NULL, error);
    job_release(&job.base);
    return status;
}

static enum status open_job(struct infer_job *job, const struct infer_config *config,
                            struct team *team, json_t *record, struct progress *progress,
                            struct error *error)
{
    const bool goes_first = job_goes_first(&config->job, team);
    enum status status =
        goes_first ? infer_job_init(job, config, team, record, progress, error) : ST_OK;
    TRY(team_agree(team, status, error));
    if (!goes_first)
        status = infer_job_init(job, config, team, record, progress, error);
    return check_team_settings(team, status, &config->placement, record, error);
}

static enum status infer_together(const void *config, struct team *team, json_t *record,
                                  struct progress *progress, struct error *error)
{
    struct infer_job job = {0};
    struct device *device = NULL;
    enum status status = open_job(&job, config, team, record, progress, error);
    const bool is_native = status == ST_OK && job.base.config->framework == FRAMEWORK_NATIVE;
    if (is_native)
        status = device_open(&job.base.device, &device, record, error);
    if (status == ST_OK)
        status = is_native ? infer_on(&job, device, record, progress, error)
                           : framework_infer(&job, record, progress, error);
    if (device)
        device->backend->close(device);
    job_release(&job.base);
    return status;
}

static enum status infer_run(const void *config, json_t *record, struct progress *progress,
                             struct error *error)
{
    return infer_sends_requests(config) ? infer_requests(config, record, progress, error)
                                        : infer_together(config, NULL, record, progress, error);
}

static struct ranks_wish infer_wish(const void *untyped)
{
    const struct infer_config *config = untyped;
    return (struct ranks_wish){infer_sends_requests(config) ? NULL : &config->placement, 1,
                               config->job.device.name};
}

static struct footprint infer_footprint(const void *untyped)
{
    const struct infer_config *config = untyped;
    return (struct footprint){
        config->decoded ? config->decoded : config->outputs,
        config->decoded ? "decoded" : "outputs",
        {feed_scratch_folder(&config->job.feed), framework_scratch_folder(&config->job)}};
}

const struct workload infer_workload = {
    .name = "infer",
    .options = infer_options,
    .config_size = sizeof(struct infer_config),
    .describe = infer_describe,
    .run = infer_run,
    .footprint = infer_footprint,
    .wish = infer_wish,
    .run_together = infer_together,
};
