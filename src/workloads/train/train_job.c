#include "workloads/train/train_job.h"

#include "workloads/frameworks/frameworks.h"
#include "workloads/quality/evaluate.h"

#include <inttypes.h>

static const double DEFAULT_DURATION = 20, DEFAULT_TARGET_DURATION = 600;

/* The length of a schedule when nothing else gives one. */
enum { DEFAULT_SCHEDULE_STEPS = 1000 };
enum { DEFAULT_NOAM_WARMUP = 4000 };
enum { DEFAULT_BUCKET_BYTES = 8 << 20 };

static double or_else(double value, double otherwise)
{
    return isnan(value) ? otherwise : value;
}

int64_t train_job_global_batch(const struct train_job *job)
{
    return job_step_samples(&job->base) * job->base.ranks;
}

/* A critic is updated after each of its batches, and an agent after each that it has played. */
static enum status resolve_batches(struct train_job *job, json_t *record, struct error *error)
{
    TRY(job_find_model(&job->base, error));
    const enum task task = job->base.model->task;
    const bool can_sum = task != TASK_GENERATE && task != TASK_PLAY;
    warn_unused(record, !can_sum && job->config->accumulation > 1, "accumulate",
                "the model is updated after every batch");
    job->base.batches = can_sum                 ? job->config->accumulation
                        : task == TASK_GENERATE ? CRITIC_STEPS
                                                : 1;
    return ST_OK;
}

static enum status resolve_global_batch(struct train_job *job, struct error *error)
{
    const struct train_config *config = job->config;
    if (config->global_batch == UNSET)
        return ST_OK;
    const int64_t parts = job->base.ranks * job_summed_batches(&job->base);
    if (config->job.batch != UNSET)
        return FAIL(error, ST_INVALID, "--batch and --global-batch both set the batch: give one");
    if (config->global_batch % parts != 0 || config->global_batch / parts > 1 << 30)
        return FAIL(error, ST_INVALID,
                    "--global-batch %" PRId64 " does not divide into %" PRId64
                    " equal batches of at most 2^30, for --ranks %d and --accumulate %" PRId64,
                    config->global_batch, parts, job->base.ranks, job_summed_batches(&job->base));
    job->base.batch = config->global_batch / parts;
    return ST_OK;
}

static enum status resolve_exchange(struct train_job *job, json_t *record, struct error *error)
{
    static const struct option_def size = {"bucket-size",
                                           INT_AT(struct exchange_settings, bucket_bytes),
                                           .max = 0x1p50, .flags = OPTION_BYTES};
    const struct train_config *config = job->config;
    struct exchange_settings *exchange = &job->exchange;
    *exchange = (struct exchange_settings){
        job->base.team, job_summed_batches(&job->base), DEFAULT_BUCKET_BYTES,
        (enum compression)MAX(config->compression, COMPRESS_NONE), config->overlap != OVERLAP_NO};
    const bool is_auto = config->bucket_size && strcmp(config->bucket_size, "auto") == 0;
    if (is_auto)
        exchange->bucket_bytes = BUCKET_BYTES_AUTO;
    else if (config->bucket_size)
        TRY(option_parse(&size, config->bucket_size, exchange, error));
    if (exchange->batches > 1)
        record_set_config(record, "accumulate", json_integer(exchange->batches));
    if (config->global_batch != UNSET)
        record_set_config(record, "global_batch", json_integer(config->global_batch));
    if (job->base.ranks == 1)
        return ST_OK;
    job->base.compresses = exchange->compression != COMPRESS_NONE;
    record_set_config(record, "bucket_size",
                      is_auto ? json_string("auto") : json_integer(exchange->bucket_bytes));
    record_set_config(record, "overlap", json_boolean(exchange->overlaps));
    record_set_config(record, "compress", json_string(compression_names[exchange->compression]));
    return ST_OK;
}

static enum status resolve_epoch(struct train_job *job, struct error *error)
{
    const struct dataset *dataset = job->base.feed.dataset;
    const int64_t global_batch = train_job_global_batch(job);
    job->steps_per_epoch = dataset_steps_per_epoch(dataset, global_batch);
    if (job->steps_per_epoch == 0)
        return FAIL(
            error, ST_INVALID, "--batch %" PRId64 ": %s has only %" PRId64 " training samples%s",
            job->base.batch, job->config->job.feed.name, dataset->samples[job->base.feed.split],
            global_batch > job->base.batch
                ? format_phrase(", and a step takes %" PRId64, global_batch).text
                : "");
    return ST_OK;
}

static enum status resolve_target(struct train_job *job, struct error *error)
{
    const struct model *model = job->base.model;
    job->goal = task_quality(model->task);
    job->target = NAN;
    for (enum quality quality = 0; quality < QUALITIES; quality++) {
        const char *flag = qualities[quality].flag;
        if (isnan(job->config->targets[quality]))
            continue;
        if (!isnan(job->target))
            return FAIL(error, ST_INVALID, "--%s and --%s both set the target: give one",
                        qualities[job->goal].flag, flag);
        if (!task_has_quality(model->task, job->goal))
            return FAIL(error, ST_INVALID, "--%s: %s has no measure of quality", flag, model->name);
        if (!task_has_quality(model->task, quality))
            return FAIL(error, ST_INVALID, "--%s: %s has no %s. Try --%s", flag, model->name,
                        qualities[quality].words, qualities[job->goal].flag);
        if (!dataset_has_test_split(job->base.feed.dataset))
            return FAIL(error, ST_INVALID, "--%s: %s has no test split%s", flag,
                        job->config->job.feed.name,
                        model->task == TASK_IMAGES ? ". Try --data fashion-mnist" : "");
        job->goal = quality;
        job->target = job->config->targets[quality];
    }
    return ST_OK;
}

static enum status resolve_length(struct train_job *job, json_t *record, struct error *error)
{
    const struct train_config *config = job->config;
    const bool has_target = !isnan(job->target);
    if (config->steps != UNSET && config->epochs != UNSET)
        return FAIL(error, ST_INVALID, "--steps and --epochs both set the run's length: give one");
    if (config->epochs != UNSET && job->base.feed.dataset->repeats_one_batch)
        return FAIL(error, ST_INVALID, "--epochs: synthetic data has none. Give --steps or --data");

    if (config->mllog && (!has_target || config->job.framework != FRAMEWORK_NATIVE))
        return FAIL(
            error, ST_INVALID,
            "--mllog is for the native engine's run towards a target, such as --target-accuracy");

    job->counts_epochs = config->epochs != UNSET || has_target;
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
    struct recipe *recipe = &job->base.recipe;
    *recipe = config->optimizer != UNSET ? default_recipe((enum optimizer)config->optimizer)
                                         : *job->base.model->recipe;
    recipe->rate = or_else(config->rate, recipe->rate);
    recipe->weight_decay = or_else(config->weight_decay, recipe->weight_decay);
    if (optimizer_has_momentum(recipe->optimizer))
        recipe->momentum = or_else(config->momentum, recipe->momentum);
    else
        warn_unused(record, !isnan(config->momentum), "momentum", "Adam has betas instead");
    recipe->nesterov &= recipe->momentum > 0;
    recipe->clip = or_else(config->clip, recipe->clip);
    if (config->schedule != UNSET)
        recipe->schedule = (enum schedule)config->schedule;
    /* Another schedule has no use for Noam's long warm-up, and that one cannot do without. */
    if ((recipe->schedule == SCHEDULE_NOAM) !=
        (job->base.model->recipe->schedule == SCHEDULE_NOAM && config->optimizer == UNSET))
        recipe->warmup_steps = recipe->schedule == SCHEDULE_NOAM ? DEFAULT_NOAM_WARMUP : 0;

    job->base.schedule_steps = job->policy.steps;
    if (!job->base.schedule_steps && job->base.feed.dataset->shuffles)
        job->base.schedule_steps = job->base.model->recipe->epochs * job->steps_per_epoch;
    if (!job->base.schedule_steps)
        job->base.schedule_steps = DEFAULT_SCHEDULE_STEPS;

    const double own_dropout = job->base.model->defaults.dropout;
    job->base.settings.dropout = own_dropout > 0 ? or_else(config->dropout, own_dropout) : 0;
    warn_unused(record, own_dropout == 0 && config->dropout > 0, "dropout",
                job->base.is_users_own ? "the model sets its own" : "the model has none");

    const bool can_smooth = job->base.model->task <= TASK_TRANSLATE &&
                            !job->base.feed.dataset->attributes && !job->base.is_users_own;
    double *smoothing = &job->base.settings.label_smoothing;
    *smoothing = can_smooth ? or_else(config->label_smoothing, *smoothing) : 0;
    warn_unused(record, !can_smooth && config->label_smoothing > 0, "label-smoothing",
                job->base.model->whole || job->base.is_users_own
                    ? "the model has losses of its own"
                    : "the loss is no softmax over classes");
}

/* The rule and its five epochs are those of Goyal et al., 2017. */
static void scale_rate(struct train_job *job, json_t *record)
{
    enum { WARMUP_EPOCHS = 5, WARMUP_PART = 10 };
    const struct train_config *config = job->config;
    struct recipe *recipe = &job->base.recipe;
    const bool is_asked = config->rate_scaling == RATE_LINEAR;
    recipe->parts = job->base.ranks * job_summed_batches(&job->base);
    const double factor = is_asked && config->global_batch == UNSET ? (double)recipe->parts : 1;
    warn_unused(record, is_asked && config->global_batch != UNSET, "lr-scaling",
                "--global-batch is the same for any ranks");
    recipe->rate *= factor;
    recipe->warmup_steps = config->rate_warmup != UNSET ? config->rate_warmup
                           : recipe->warmup_steps       ? recipe->warmup_steps
                           : factor > 1 ? MIN(job->base.schedule_steps / WARMUP_PART,
                                              WARMUP_EPOCHS * job->steps_per_epoch)
                                        : 0;
    recipe->warmup_start = 1 / (factor > 1 ? factor : (double)recipe->warmup_steps + 1);
    if (factor > 1)
        record_set_config(record, "lr_scaling", json_string("linear"));
    if (recipe->warmup_steps)
        record_set_config(record, "lr_warmup", json_integer(recipe->warmup_steps));
}

static void record_job(const struct train_job *job, json_t *record)
{
    const struct train_config *config = job->config;
    const struct recipe *recipe = &job->base.recipe;
    json_t *settings = json_pack("{s:s, s:f, s:f, s:b, s:f, s:s, s:f}", "optimizer",
                                 optimizer_names[recipe->optimizer], "lr", recipe->rate, "momentum",
                                 recipe->momentum, "nesterov", recipe->nesterov, "weight_decay",
                                 recipe->weight_decay, "schedule", schedule_names[recipe->schedule],
                                 "dropout", job->base.settings.dropout);
    json_object_update(json_object_get(record, "config"), settings);
    json_decref(settings);
    if (job->base.is_users_own)
        json_object_del(json_at(record, "config"), "dropout");
    if (recipe->clip > 0)
        record_set_config(record, "clip", json_real(recipe->clip));
    if (recipe->has_no_first_beta)
        record_set_config(record, "beta1", json_real(0));
    if (recipe->second_beta > 0)
        record_set_config(record, "beta2", json_real(recipe->second_beta));
    if (recipe->epsilon > 0)
        record_set_config(record, "epsilon", json_real(recipe->epsilon));
    if (job->base.settings.label_smoothing > 0)
        record_set_config(record, "label_smoothing", json_real(job->base.settings.label_smoothing));
    if (recipe->schedule != SCHEDULE_CONSTANT && recipe->schedule != SCHEDULE_NOAM)
        record_set_config(record, "schedule_steps", json_integer(job->base.schedule_steps));
    if (config->steps != UNSET)
        record_set_config(record, "steps", json_integer(config->steps));
    if (config->epochs != UNSET)
        record_set_config(record, "epochs", json_integer(config->epochs));
    if (isfinite(job->policy.duration))
        record_set_config(record, "duration", json_real(job->policy.duration));
    if (!isnan(job->target))
        record_set_config(record, qualities[job->goal].setting, json_real(job->target));
    if (config->profile)
        record_set_config(record, "profile", json_true());
    const struct feed *feed = &job->base.feed;
    if (feed->split != SPLIT_TRAIN) {
        feed_record_split(feed, record);
        record_warn(record, "%s has no training split, so its %s split is trained on.",
                    feed->config->name, split_names[feed->split]);
    }
}

static enum status check_mllog(const struct train_job *job, struct error *error)
{
    const struct train_config *config = job->config;
    const char *const others[] = {config->job.weights, config->save};
    for (size_t i = 0; i < COUNT_OF(others) && config->mllog; i++)
        if (others[i] && is_same_place(config->mllog, others[i]))
            return FAIL(error, ST_INVALID, "--mllog %s is also the checkpoint", config->mllog);
    return feed_check_output(&job->base.feed, "mllog", config->mllog, error);
}

enum status train_job_init(struct train_job *job, const struct train_config *config,
                           struct team *team, json_t *record, struct progress *progress,
                           struct error *error)
{
    struct error lack = {0};
    *job = (struct train_job){{&config->job, UNSET, true, team}, config};
    TRY(job_place(&job->base, &config->placement, record, &lack, error));
    TRY(resolve_batches(job, record, error));
    TRY(resolve_global_batch(job, error));
    TRY(resolve_exchange(job, record, error));
    TRY(job_open(&job->base, record, progress, error));
    if (team_rank(team) == 0)
        TRY(feed_check_output(&job->base.feed, "save", config->save, error));
    if (team_rank(team) == 0)
        TRY(check_mllog(job, error));
    if (job->base.feed.dataset) {
        TRY(resolve_epoch(job, error));
        TRY(resolve_target(job, error));
        TRY(resolve_length(job, record, error));
        resolve_recipe(job, record);
        scale_rate(job, record);
        record_job(job, record);
        job->base.plan_kinds = 1U << PLAN_TRAINING;
        if (job_can_test(&job->base))
            job->base.plan_kinds |= job_testing_kinds(&job->base);
        if (job->base.model->task == TASK_GENERATE)
            job->base.plan_kinds |= 1U << PLAN_SCORING | 1U << PLAN_CLOSING;
    }
    TRY(job_check(&job->base, record, error));
    if (config->job.framework != FRAMEWORK_NATIVE)
        TRY(framework_can_train(job, record, error));
    *error = lack;
    return lack.status;
}
