/* The `infer` workload, closed loop: one pass for accuracy, then batch after batch under the clock.
 */
#include "base/clock.h"
#include "engine/freeze.h"
#include "system/host_memory.h"
#include "workloads/evaluate.h"
#include "workloads/latency.h"
#include "workloads/supply.h"
#include "workloads/workload.h"

#include <inttypes.h>

static const double DEFAULT_DURATION = 10;

struct infer_config {
    struct job_config job;
    const char *outputs;
    int split;
    int64_t limit, steps, warmup, ranks;
    double duration;
};

#define S struct infer_config

const struct option_def infer_options[] = {
    JOB_OPTIONS(S),
    {"split", "NAME", CHOICE_AT(S, split), .choices = split_names,
     .help = "which part of the data (default: test, if there is one)"},
    {"limit", "N", INT_AT(S, limit), .min = 1, .max = 1e12,
     .help = "evaluate only the first samples"},
    {"outputs", "FILE", TEXT_AT(S, outputs),
     .help = "save the logits of one pass over the data, as the tensor 'output'"},
    {"steps", "N", INT_AT(S, steps), .min = 1, .max = 1e8, .flags = OPTION_SWEEP,
     .replaces = " duration ", .help = "time exactly this many batches, warm-up included"},
    {"duration", "SECONDS", REAL_AT(S, duration), .min = 1e-3, .max = 1e7, .replaces = " steps ",
     .help = "the longest to time for (default 10)"},
    {"warmup", "N", INT_AT(S, warmup), .max = 1e8,
     .help = "batches that go untimed (default: 2 of a counted run, else until times are steady)"},
    {"ranks", "N", "1", INT_AT(S, ranks), .min = 1, .max = MAX_RANKS, .flags = OPTION_SWEEP,
     .help = "this version infers on only one"},
    JOB_ENGINE_OPTIONS(S),
    {0},
};

struct infer_job {
    struct job base;
    const struct infer_config *config;
    struct timing_policy policy;
};

static enum status add_plan(const struct job *job, int64_t batch, struct engine *engine,
                            struct error *error)
{
    struct plan *plan = engine_begin_plan(engine, false);
    graph_output(job_forward(job, batch, plan), "output");
    plan_freeze(plan);
    return engine_finish_plan(plan, error);
}

static enum status resolve_length(struct infer_job *job, json_t *record, struct error *error)
{
    const struct infer_config *config = job->config;
    const bool is_counted = config->steps != UNSET;
    job->policy = (struct timing_policy){
        .steps = MAX(config->steps, 0),
        .warmup = config->warmup,
        .duration = is_counted                ? INFINITY
                    : isnan(config->duration) ? DEFAULT_DURATION
                                              : config->duration,
        .stops_when_tight = !is_counted,
        .steps_wanted = SAMPLES_FOR_P99,
    };
    warn_unused(record, is_counted && !isnan(config->duration), "duration",
                "--steps sets the length");
    record_set_config(record, is_counted ? "steps" : "duration",
                      is_counted ? json_integer(config->steps) : json_real(job->policy.duration));
    if (config->limit != UNSET)
        record_set_config(record, "limit", json_integer(config->limit));
    if (is_counted && config->warmup >= config->steps)
        return FAIL(error, ST_INVALID,
                    "--warmup %" PRId64 " leaves none of the %" PRId64 " steps to time",
                    config->warmup, config->steps);
    return ST_OK;
}

static enum status infer_job_init(struct infer_job *job, const struct infer_config *config,
                                  json_t *record, struct progress *progress, struct error *error)
{
    *job = (struct infer_job){
        {&config->job, add_plan, config->split, .ranks = (int)config->ranks, .batches = 1}, config};
    TRY(job_open(&job->base, record, progress, error));
    TRY(resolve_length(job, record, error));
    if (config->outputs && config->job.weights &&
        is_same_file(config->outputs, config->job.weights))
        return FAIL(error, ST_INVALID, "--outputs %s would overwrite the weights", config->outputs);
    TRY(feed_check_output(&job->base.feed, "outputs", config->outputs, error));
    if (job->base.feed.dataset)
        feed_record_split(&job->base.feed, record);
    TRY(job_check(&job->base, record, error));
    return config->ranks == 1
               ? ST_OK
               : FAIL(error, ST_UNSUPPORTED, "--ranks: this version infers on only one rank");
}

/* Why there is no accuracy to give, or NULL. */
static const char *accuracy_obstacle(const struct infer_job *job)
{
    const struct dataset *dataset = job->base.feed.dataset;
    if (dataset->repeats_one_batch)
        return "the data is synthetic";
    if (dataset->is_unlabelled)
        return "the data has no labels";
    return job->config->job.weights ? NULL : "the weights are random: see --weights";
}

static void record_accuracy(const struct infer_job *job, const struct evaluation *pass,
                            json_t *record)
{
    const struct dataset *dataset = job->base.feed.dataset;
    const int classes = job->base.settings.classes;
    record_metric(record, "accuracy", pass->right / (double)pass->samples, "1");
    if (dataset->names_splits && job->base.feed.split == SPLIT_TRAIN && job->config->split == UNSET)
        record_warn(record, "The accuracy is that of the training split: the data has no other.");
    if (dataset->attributes)
        return;
    record_metric(record, "accuracy_top5", pass->in_top_five / (double)pass->samples, "1");
    if (dataset->labels_name_classes && dataset->largest_label + 1 < classes)
        record_warn(record,
                    "The data has %" PRId64 " classes and the model %d, so their numbers may "
                    "not mean the same. --labels numbers class folders as the model does.",
                    dataset->largest_label + 1, classes);
}

static int64_t pass_length(const struct infer_job *job)
{
    const struct dataset *dataset = job->base.feed.dataset;
    const int64_t all =
        dataset->repeats_one_batch ? job->base.batch : dataset->samples[job->base.feed.split];
    return job->config->limit == UNSET ? all : MIN(all, job->config->limit);
}

static enum status run_pass(struct infer_job *job, const struct plan *plan,
                            struct row_writer *outputs, json_t *record, struct progress *progress,
                            struct error *error)
{
    const char *obstacle = accuracy_obstacle(job);
    struct evaluation pass = {feed_pass(&job->base.feed, job->base.feed.split, job->base.batch),
                              outputs};
    if (obstacle)
        record_unknown(record, "accuracy", "1", obstacle);
    if (obstacle && !outputs)
        return ST_OK;
    pass.loading.samples = pass_length(job);
    TRY(evaluate(&job->base, plan, &pass, progress, error));
    record_count(record, "samples", (double)pass.samples, "1");
    if (!obstacle)
        record_accuracy(job, &pass, record);
    return ST_OK;
}

struct inference {
    struct supply supply;
    struct timing timing;
    struct progress *progress;
    float *logits;
};

static enum status infer_step(void *context, struct error *error)
{
    struct inference *run = context;
    const struct plan *plan = run->supply.plan;
    TRY(supply_next(&run->supply, error));
    plan_run(plan);
    return device_copy_now(plan->engine->device, run->logits, plan_address(plan, "output"),
                           shape_bytes(plan_shape(plan, "output")), error);
}

static enum status after_step(void *context, double fraction, bool *stop, struct error *error)
{
    struct inference *run = context;
    (void)stop;
    supply_note_wait(&run->supply);
    run->progress->report(run->progress, "inferring", fraction, "");
    if (!all_finite(run->logits, (size_t)shape_elements(plan_shape(run->supply.plan, "output"))))
        return FAIL(error, ST_WRONG_RESULT, "the model's outputs are not finite");
    return ST_OK;
}

static void record_speed(const struct infer_job *job, struct inference *run, json_t *record)
{
    const struct timing *timing = &run->timing;
    const size_t timed = timing->steps - timing->warmup;
    double *latencies = xcalloc(timed, sizeof *latencies);
    for (size_t i = 0; i < timed; i++)
        latencies[i] = timing->seconds[timing->warmup + i] - run->supply.waits[timing->warmup + i];
    timing_record_rate(timing, record, "throughput", (double)job->base.batch, "samples/s");
    timing_record_rate(timing, record, "flop_rate",
                       graph_flops(&run->supply.plan->graph, PASS_FORWARD), "FLOP/s");
    timing_record_samples(timing, record);
    record_latencies(record, latencies, timed);
    supply_record(&run->supply, timing, record);
    record_count(record, "peak_memory", host_memory_peak(), "B");
    free(latencies);
}

static enum status time_batches(struct infer_job *job, const struct plan *plan, json_t *record,
                                struct progress *progress, struct error *error)
{
    struct inference run = {.logits = xcalloc(shape_bytes(plan_shape(plan, "output")), 1)};
    struct loading loading = feed_pass(&job->base.feed, job->base.feed.split, job->base.batch);
    loading.is_one_pass = false;
    enum status status =
        supply_start(&run.supply, &job->base, plan, loading, false, record, progress, error);
    if (status == ST_OK) {
        struct watched_progress watched;
        run.progress = watched_progress_init(&watched, progress);
        status =
            timing_run(&run.timing, &job->policy,
                       &(struct timed_work){&run, infer_step, after_step, clock_seconds}, error);
        telemetry_finish(&watched.telemetry, plan->engine->device->threads, record);
    }
    if (status == ST_OK)
        record_speed(job, &run, record);
    supply_release(&run.supply);
    timing_release(&run.timing);
    free(run.logits);
    return status;
}

static enum status measure(struct infer_job *job, struct engine *engine, struct row_writer *outputs,
                           json_t *record, struct progress *progress, struct error *error)
{
    const struct plan *plan = engine->plans[0];
    TRY(job_start(&job->base, engine, record, error));
    TRY(plan_freeze_weights(plan, error));
    record_count(record, "batch_norms_folded", plan->fold_count, "1");
    record_metric(record, "startup", clock_seconds() - job->base.opened_at, "s");
    TRY(run_pass(job, plan, outputs, record, progress, error));
    TRY(time_batches(job, plan, record, progress, error));
    progress->report(progress, "checking the kernels again", 1, "");
    TRY(engine_recheck(engine, error));
    record_count(record, "kernels_checked", engine->choices.count, "1");
    return ST_OK;
}

static enum status infer_on(struct infer_job *job, struct device *device, json_t *record,
                            struct progress *progress, struct error *error)
{
    const char *path = job->config->outputs;
    struct row_writer outputs = {"output",
                                 SHAPE(DT_F32, pass_length(job), job->base.settings.classes)};
    struct engine engine;
    if (path)
        TRY(row_writer_open(&outputs, path, error));
    progress->report(progress, "checking and tuning kernels", 0, "");
    enum status status = job_fit(&job->base, device, &engine, error);
    if (status == ST_OK)
        status = measure(job, &engine, path ? &outputs : NULL, record, progress, error);
    feed_record_unreadable(&job->base.feed, record);
    engine_release(&engine);
    return path ? row_writer_finish(&outputs, status, error) : status;
}

static enum status infer_describe(const void *config, json_t *record, struct error *error)
{
    struct infer_job job;
    const enum status status = infer_job_init(&job, config, record, NULL, error);
    job_release(&job.base);
    return status;
}

static enum status infer_run(const void *config, json_t *record, struct progress *progress,
                             struct error *error)
{
    struct infer_job job;
    struct device *device = NULL;
    enum status status = infer_job_init(&job, config, record, progress, error);
    if (status == ST_OK)
        status = device_open(&job.base.device, &device, record, error);
    if (status == ST_OK)
        status = infer_on(&job, device, record, progress, error);
    if (device)
        device->backend->close(device);
    job_release(&job.base);
    return status;
}

static struct footprint infer_footprint(const void *untyped)
{
    const struct infer_config *config = untyped;
    return (struct footprint){config->outputs, "outputs", {feed_scratch_folder(&config->job.feed)}};
}

const struct workload infer_workload = {
    .name = "infer",
    .options = infer_options,
    .config_size = sizeof(struct infer_config),
    .describe = infer_describe,
    .run = infer_run,
    .footprint = infer_footprint,
};
