#include "workloads/train_job.h"
#include "ops/ops.h"

#include <inttypes.h>

static const double DEFAULT_DURATION = 20, DEFAULT_TARGET_DURATION = 600;

/* The length of a schedule when nothing else gives one. */
enum { DEFAULT_SCHEDULE_STEPS = 1000 };

static double or_else(double value, double otherwise)
{
    return isnan(value) ? otherwise : value;
}

static enum status resolve_epoch(struct train_job *job, struct error *error)
{
    const struct dataset *dataset = job->base.feed.dataset;
    job->steps_per_epoch = dataset_steps_per_epoch(dataset, job->base.batch);
    if (job->steps_per_epoch == 0)
        return FAIL(
            error, ST_INVALID, "--batch %" PRId64 ": %s has only %" PRId64 " training samples",
            job->base.batch, job->config->job.feed.name, dataset->samples[job->base.feed.split]);
    return ST_OK;
}

static enum status resolve_length(struct train_job *job, json_t *record, struct error *error)
{
    const struct train_config *config = job->config;
    const bool has_target = !isnan(config->target_accuracy);
    if (config->steps != UNSET && config->epochs != UNSET)
        return FAIL(error, ST_INVALID, "--steps and --epochs both set the run's length: give one");
    if (config->epochs != UNSET && job->base.feed.dataset->repeats_one_batch)
        return FAIL(error, ST_INVALID, "--epochs: synthetic data has none. Give --steps or --data");
    if (has_target && !dataset_has_test_split(job->base.feed.dataset))
        return FAIL(error, ST_INVALID,
                    "--target-accuracy: %s has no test split. Try --data fashion-mnist",
                    config->job.feed.name);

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
    struct recipe *recipe = &job->recipe;
    *recipe = config->optimizer != UNSET ? default_recipe((enum optimizer)config->optimizer)
                                         : *job->base.model->recipe;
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
    if (!job->schedule_steps && job->base.feed.dataset->shuffles)
        job->schedule_steps = job->base.model->recipe->epochs * job->steps_per_epoch;
    if (!job->schedule_steps)
        job->schedule_steps = DEFAULT_SCHEDULE_STEPS;

    const double own_dropout = job->base.model->defaults.dropout;
    job->base.settings.dropout = own_dropout > 0 ? or_else(config->dropout, own_dropout) : 0;
    warn_unused(record, own_dropout == 0 && config->dropout > 0, "dropout", "the model has none");
}

static void record_job(const struct train_job *job, json_t *record)
{
    const struct train_config *config = job->config;
    const struct recipe *recipe = &job->recipe;
    json_t *settings = json_pack("{s:s, s:f, s:f, s:b, s:f, s:s, s:f}", "optimizer",
                                 optimizer_names[recipe->optimizer], "lr", recipe->rate, "momentum",
                                 recipe->momentum, "nesterov", recipe->nesterov, "weight_decay",
                                 recipe->weight_decay, "schedule", schedule_names[recipe->schedule],
                                 "dropout", job->base.settings.dropout);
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
    const struct feed *feed = &job->base.feed;
    if (feed->split != SPLIT_TRAIN) {
        feed_record_split(feed, record);
        record_warn(record, "%s has no training split, so its %s split is trained on.",
                    feed->config->name, split_names[feed->split]);
    }
}

static enum status add_plans(const struct job *base, int64_t batch, struct engine *engine,
                             struct error *error)
{
    const struct train_job *job = (const struct train_job *)base;
    const int attributes = base->feed.dataset->attributes;
    struct plan *plan = engine_begin_plan(engine, true);
    const tensor logits = job_forward(base, batch, plan);
    const tensor target =
        graph_input(&plan->graph, "target",
                    attributes ? SHAPE(DT_I64, batch, attributes) : SHAPE(DT_I64, batch));
    scope_push(logits, "loss");
    const tensor loss =
        attributes ? binary_cross_entropy(logits, target) : cross_entropy(logits, target);
    scope_pop(logits);
    graph_output(loss, "loss");
    plan_fuse(plan);
    add_training_step(loss, &job->recipe, job->schedule_steps);
    TRY(engine_finish_plan(plan, error));
    if (!dataset_has_test_split(base->feed.dataset))
        return ST_OK;

    plan = engine_begin_plan(engine, false);
    graph_output(job_forward(base, batch, plan), "output");
    return engine_finish_plan(plan, error);
}

enum status train_job_init(struct train_job *job, const struct train_config *config, json_t *record,
                           struct progress *progress, struct error *error)
{
    *job = (struct train_job){{&config->job, add_plans, UNSET, .trains = true}, config};
    TRY(job_open(&job->base, record, progress, error));
    TRY(feed_check_output(&job->base.feed, "save", config->save, error));
    if (job->base.feed.dataset) {
        TRY(resolve_epoch(job, error));
        TRY(resolve_length(job, record, error));
        resolve_recipe(job, record);
        record_job(job, record);
    }
    return job_check(&job->base, record, error);
}
