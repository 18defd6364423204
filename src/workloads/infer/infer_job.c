#include "workloads/infer/infer_job.h"

#include "workloads/frameworks/frameworks.h"
#include "workloads/latency.h"
#include "workloads/serving/remote.h"
#include "workloads/workload.h"

#include <inttypes.h>

static const double DEFAULT_DURATION = 10;

#define S struct infer_config

const struct option_def infer_options[] = {
    JOB_OPTIONS(S),
    {"split", "NAME", CHOICE_AT(S, split), .choices = split_names,
     .help = "which part of the data (default: test, if there is one)"},
    {"limit", "N", INT_AT(S, limit), .min = 1, .max = 1e12,
     .help = "evaluate only the first samples"},
    {"outputs", "FILE", TEXT_AT(S, outputs),
     .help = "save the logits of one pass over the data, as the tensor 'output'"},
    {"decoded", "FILE", TEXT_AT(S, decoded),
     .help = "or save each translation or transcript, with a tab and its reference after it"},
    {"steps", "N", INT_AT(S, steps), .min = 1, .max = 1e8, .flags = OPTION_SWEEP,
     .replaces = " duration ", .help = "time exactly this many batches, warm-up included"},
    {"duration", "SECONDS", REAL_AT(S, duration), .min = 1e-3, .max = 1e7, .replaces = " steps ",
     .help = "the longest to time for (default 10)"},
    {"warmup", "N", INT_AT(S, warmup), .max = 1e8,
     .help = "batches that go untimed (default: 2 of a counted run, else until times are steady)"},
    DEMAND_OPTIONS(S,
                   "search for the highest rate at which 99% are answered this soon, as in 50ms; "
                   "with --rate, count those that are"),
    ARRIVALS_OPTION(S),
    MAX_BATCH_OPTION(S),
    QUEUE_OPTIONS(S),
    {"url", "URL", TEXT_AT(S, url), .flags = OPTION_SWEEP,
     .help = "send the requests to this server of the Open Inference Protocol"},
    {"concurrency", "N", INT_AT(S, concurrency), .min = 1, .max = 1 << 16, .flags = OPTION_SWEEP,
     .help = "requests that are under way to it (default 1; with --rate, at most 4096)"},
    {"tensors", "FORM", CHOICE_AT(S, tensors), .choices = tensor_encoding_names,
     .flags = OPTION_SWEEP,
     .help = "how they are sent (default: binary, if the server offers that)"},
    {"request-timeout", "TIME", REAL_AT(S, patience), .min = 0.01, .max = 3600,
     .flags = OPTION_SECONDS,
     .help = "count a request as failed if the server is silent for this long (default 30)"},
    PLACEMENT_OPTIONS(S, placement),
    JOB_ENGINE_OPTIONS(S),
    {0},
};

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
    warn_unused(record, batching_is_given(&config->batching) || config->load.arrivals != UNSET,
                "max-batch, --max-wait, --max-queue or --arrivals", "there is no --rate");
    warn_unused(record,
                config->concurrency != UNSET || config->tensors != UNSET ||
                    !isnan(config->patience),
                "concurrency, --tensors or --request-timeout", "there is no --url");
    if (config->limit != UNSET)
        record_set_config(record, "limit", json_integer(config->limit));
    if (is_counted && config->warmup >= config->steps)
        return FAIL(error, ST_INVALID,
                    "--warmup %" PRId64 " leaves none of the %" PRId64 " steps to time",
                    config->warmup, config->steps);
    return ST_OK;
}

const char *infer_job_obstacle(const struct infer_job *job)
{
    const struct dataset *dataset = job->base.feed.dataset;
    if (dataset->repeats_one_batch)
        return "the data is synthetic";
    if (dataset->is_unlabelled)
        return "the data has no labels";
    if (*job->base.fresh_layers.text)
        return "the checkpoint has no trained classifier";
    return job->config->job.weights ? NULL : "the weights are random: see --weights";
}

static enum status check_output(const struct infer_job *job, struct error *error)
{
    const struct infer_config *config = job->config;
    const char *path = config->outputs ? config->outputs : config->decoded,
               *flag = config->outputs ? "outputs" : "decoded";
    if (config->outputs && config->decoded)
        return FAIL(error, ST_INVALID, "a run writes --outputs or --decoded: give one");
    const enum task task = job->base.model->task;
    if (path && (task == TASK_GENERATE || task == TASK_PLAY))
        return FAIL(error, ST_INVALID, "--%s: %s reads no data, so it has no pass to save", flag,
                    job->base.model->name);
    if (config->decoded && task != TASK_TRANSLATE && task != TASK_TRANSCRIBE)
        return FAIL(error, ST_INVALID,
                    "--decoded: %s neither translates nor transcribes. Try --outputs",
                    job->base.model->name);
    if (path && config->job.weights && is_same_file(path, config->job.weights))
        return FAIL(error, ST_INVALID, "--%s %s would overwrite the weights", flag, path);
    return team_rank(job->base.team) == 0 ? feed_check_output(&job->base.feed, flag, path, error)
                                          : ST_OK;
}

enum status infer_job_init(struct infer_job *job, const struct infer_config *config,
                           struct team *team, json_t *record, struct progress *progress,
                           struct error *error)
{
    struct error lack = {0};
    *job = (struct infer_job){{&config->job, config->split, false, team, .batches = 1}, config};
    TRY(job_place(&job->base, &config->placement, record, &lack, error));
    TRY(job_open(&job->base, record, progress, error));
    TRY(resolve_length(job, record, error));
    TRY(check_output(job, error));
    if (job->base.feed.dataset) {
        feed_record_split(&job->base.feed, record);
        job->base.plan_kinds = infer_job_obstacle(job) && !config->decoded
                                   ? 1U << PLAN_SCORING
                                   : job_testing_kinds(&job->base);
    }
    TRY(job_check(&job->base, record, error));
    if (config->job.framework != FRAMEWORK_NATIVE)
        TRY(framework_can_infer(job, record, error));
    *error = lack;
    return lack.status;
}
