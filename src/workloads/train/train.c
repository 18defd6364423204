/* The `train` workload: check, train under the timing loop, check again, save. */
#include "workloads/train/train.h"

#include "base/clock.h"
#include "base/memory.h"
#include "bench/ceilings.h"
#include "comm/link.h"
#include "record/mllog.h"
#include "workloads/frameworks/frameworks.h"
#include "workloads/quality/evaluate.h"
#include "workloads/quality/generated.h"
#include "workloads/timed_steps.h"
#include "workloads/train/profile.h"
#include "workloads/workload.h"

#include <inttypes.h>
#include <stdlib.h>

enum { SHORT_TEST_STEPS = 100 };
/* Some ten seconds of a laptop. */
static const double SHORT_TEST_FLOPS = 1e12;

struct series {
    double *values;
    size_t count;
};

struct training {
    struct train_job *job;
    struct trainer trainer;
    struct timed_steps timed;
    struct team *others;
    struct ceiling ceiling;
    struct series loss, quality[QUALITIES], tested_at_step, tested_at_seconds;
    struct series loss_parts[MAX_LOSS_PARTS], closing_loss;
    struct tally last_test;
};

static void note(struct series *series, double value)
{
    APPEND(series->values, series->count, value);
}

static double latest(const struct series *series)
{
    return series->count ? series->values[series->count - 1] : NAN;
}

static double first_step_at(const struct training *run)
{
    return run->timed.timing.spans[0].start;
}

static enum status take_step(void *context, struct error *error)
{
    return trainer_step(&((struct training *)context)->trainer, error);
}

/* ImageNet's whole test would take far longer than a run that asked only for speed, and so would a
 * large model's on text. */
static bool is_too_long(const struct training *run, int64_t samples)
{
    const struct job *job = &run->job->base;
    const struct supply *supply = &run->trainer.supply;
    const double steps = (double)samples / (double)train_job_global_batch(run->job);
    if (run->job->counts_epochs || job->model->task == TASK_PLAY)
        return false;
    if (job->model->task == TASK_IMAGES)
        return job->feed.dataset->holds_files &&
               steps > (double)MAX(run->trainer.steps, SHORT_TEST_STEPS);
    const double forward = supply->usual[AMOUNT_FORWARD_FLOPS] * (double)job->batches;
    return steps > (double)run->trainer.steps && steps * forward > SHORT_TEST_FLOPS;
}

static enum status test_model(struct training *run, struct error *error)
{
    struct job *job = &run->job->base;
    struct evaluation test = {
        feed_pass(&job->feed, dataset_split(job->feed.dataset, SPLIT_TEST), job->batch)};
    if (is_too_long(run, test.loading.samples))
        return ST_OK;
    trainer_share_statistics(&run->trainer);
    TRY(evaluate(job, run->trainer.engine, &test, run->timed.progress, error));
    for (enum quality quality = 0; quality < QUALITIES; quality++)
        if (task_has_quality(job->model->task, quality))
            note(&run->quality[quality], tally_quality(&test.tally, job->model->task, quality));
    run->last_test = test.tally;
    note(&run->tested_at_step, (double)run->trainer.steps);
    note(&run->tested_at_seconds, clock_seconds() - first_step_at(run));
    return ST_OK;
}

static bool reached_target(const struct training *run)
{
    return quality_meets(run->job->goal, latest(&run->quality[run->job->goal]), run->job->target);
}

static void report_step(const struct training *run, double fraction)
{
    const struct train_job *job = run->job;
    const int64_t steps = run->trainer.steps;
    const struct phrase quality = quality_phrase(job->goal, latest(&run->quality[job->goal]));
    struct phrase state = format_phrase("step %" PRId64 ", loss %.3f", steps, run->trainer.loss);
    if (run->tested_at_step.count)
        text_append(state.text, sizeof state.text, ", %s %s", qualities[job->goal].words,
                    quality.text);
    /* A target is most likely met as the schedule ends, long before the time limit. */
    if (!isnan(job->target) && job->base.model->recipe->epochs && steps <= job->base.schedule_steps)
        fraction = fmax(fraction, (double)steps / (double)job->base.schedule_steps);
    run->timed.progress->report(run->timed.progress, "training", fraction, state.text);
}

static enum status after_step(void *context, double fraction, bool *stop, struct error *error)
{
    struct training *run = context;
    const struct train_job *job = run->job;
    const struct trainer *trainer = &run->trainer;
    note(&run->loss, trainer->loss);
    for (int i = 0; i < MAX_LOSS_PARTS && job->base.model->loss_parts[i]; i++)
        note(&run->loss_parts[i], trainer->loss_parts[i]);
    if (trainer->closing.plan)
        note(&run->closing_loss, trainer->closing_loss);
    timed_steps_note(&run->timed, &run->trainer.supply, trainer->times);
    TRY(team_follow(run->others, ST_OK, stop, error));
    if (!isfinite(trainer->loss))
        return FAIL(
            error, ST_WRONG_RESULT,
            "the loss became %s at step %" PRId64 ". Too high an --lr does that, and so do "
            "data or weights that are not finite, and a batch whose targets are all ignored",
            isnan(trainer->loss) ? "NaN" : "infinite", trainer->steps);
    report_step(run, fraction);

    const bool ends_epoch = job->counts_epochs && trainer->steps % job->steps_per_epoch == 0;
    if (job_can_test(&job->base) && (*stop || ends_epoch))
        TRY(test_model(run, error));
    /* --steps means exactly that many, whatever else was asked. */
    *stop |= reached_target(run) && job->config->steps == UNSET;
    return ST_OK;
}

static void record_learning(const struct training *run, json_t *record)
{
    record_series(record, "loss", run->loss.values, run->loss.count);
    for (int i = 0; i < MAX_LOSS_PARTS && run->loss_parts[i].count; i++)
        record_series(record, run->job->base.model->loss_parts[i], run->loss_parts[i].values,
                      run->loss_parts[i].count);
    if (run->closing_loss.count)
        record_series(record, "loss_generator", run->closing_loss.values, run->closing_loss.count);
    if (run->tested_at_step.count)
        record_beside_quality(record, run->job->base.model->task, &run->last_test);
    for (enum quality quality = 0; quality < QUALITIES; quality++) {
        const struct series *tests = &run->quality[quality];
        const char *name = qualities[quality].metric;
        if (!tests->count)
            continue;
        record_tested(record, run->job->base.model->task, name, latest(tests));
        record_series(record, name, tests->values, tests->count);
        record_series(record, format_phrase("%s_step", name).text, run->tested_at_step.values,
                      tests->count);
        record_series(record, format_phrase("%s_seconds", name).text, run->tested_at_seconds.values,
                      tests->count);
    }
}

static enum status record_target(const struct training *run, json_t *record, struct error *error)
{
    const enum quality goal = run->job->goal;
    const struct series *tests = &run->quality[goal];
    const double target = run->job->target, scale = qualities[goal].is_share ? 100 : 1;
    const char *unit = qualities[goal].is_share ? "%" : "";
    if (isnan(target))
        return ST_OK;
    for (size_t i = 0; i < tests->count; i++) {
        if (quality_meets(goal, tests->values[i], target)) {
            record_metric(record, "time_to_target", run->tested_at_seconds.values[i], "s");
            return ST_OK;
        }
    }
    record_unknown(record, "time_to_target", "s", "the target was not reached");
    const char *obstacle = quality_obstacle(run->job->base.model->task, latest(tests));
    if (obstacle)
        return FAIL(error, ST_MISSED_TARGET, "--%s cannot be reached: %s", qualities[goal].flag,
                    obstacle);
    return FAIL(error, ST_MISSED_TARGET,
                "the %s is %.2f%s after %" PRId64 " steps and %s, short of the target of %g%s",
                qualities[goal].words, scale * latest(tests), unit, run->trainer.steps,
                format_seconds(latest(&run->tested_at_seconds)).text, scale * target, unit);
}

static enum status time_steps(struct training *run, json_t *record, struct error *error)
{
    run->timed.progress->report(run->timed.progress, "training", 0, "");
    const enum status status =
        timed_steps_run(&run->timed, &run->trainer.supply, &run->job->policy,
                        (struct timed_work){run, take_step, after_step}, record, error);
    if (run->timed.timing.steps)
        record_metric(record, "startup", first_step_at(run) - run->job->base.opened_at, "s");
    record_learning(run, record);
    return status;
}

static enum status record_ceiling(const struct training *run, json_t *record, struct error *error)
{
    double ceiling;
    TRY(job_record_ceiling(&run->job->base, &run->ceiling, &ceiling, record, error));
    if (isnan(ceiling))
        return ST_OK;
    timing_record_varying_rate(&run->timed.timing, record, "ceiling_share",
                               run->trainer.supply.by_step[AMOUNT_EXECUTED_FLOPS],
                               run->job->base.ranks / ceiling, "1");
    finish_ceiling_share(record);
    return ST_OK;
}

static enum status time_and_verify(struct training *run, json_t *record, struct error *error)
{
    struct engine *engine = run->trainer.engine;
    TRY(raise_peak_flop_rate(engine->device, &run->ceiling, error));
    TRY(time_steps(run, record, error));
    TRY(raise_peak_flop_rate(engine->device, &run->ceiling, error));

    TRY(job_recheck_kernels(engine, record, run->timed.progress, error));
    TRY(engine_check_finite(engine, error));
    TRY(raise_peak_flop_rate(engine->device, &run->ceiling, error));
    if (run->others)
        TRY(trainer_prove_equal(&run->trainer, record, error));
    TRY(supply_record_rates(&run->trainer.supply, &run->timed.timing, record, error));
    timing_record_samples(&run->timed.timing, record);
    job_record_peak_memory(engine->device, record);
    TRY(trainer_record_loss_scale(&run->trainer, record, error));
    if (!run->tested_at_step.count)
        record_untested(&run->job->base, record);
    TRY(record_ceiling(run, record, error));
    const enum status status = record_target(run, record, error);
    if (run->job->config->mllog && team_rank(run->others) == 0)
        TRY(mllog_write(run->job->config->mllog,
                        &(struct logged_run){record, run->job->goal,
                                             clock_seconds() - first_step_at(run),
                                             (double)train_job_global_batch(run->job),
                                             (double)run->job->steps_per_epoch},
                        error));
    return status;
}

static enum status conclude(struct training *run, json_t *record, struct error *error)
{
    const struct train_config *config = run->job->config;
    struct engine *engine = run->trainer.engine;
    if (run->trainer.steps < run->job->policy.steps && !reached_target(run))
        record_warn(record, "--duration ended the run after %.2f of its %" PRId64 " epochs.",
                    (double)run->trainer.steps / (double)run->job->steps_per_epoch, config->epochs);
    if (run->job->base.model->task == TASK_GENERATE)
        TRY(record_generated(&run->job->base, engine, record, error));
    if (config->save && team_rank(run->others) == 0) {
        run->timed.progress->report(run->timed.progress, "saving", 1, "");
        TRY(checkpoint_save(config->save, &engine->store, job_checkpoint_notes(&run->job->base),
                            engine->device, error));
    }
    if (config->profile) {
        run->timed.progress->report(run->timed.progress, "profiling", 1, "");
        TRY(profile_training(&run->trainer, run->ceiling.flop_rate, record, error));
    }
    if (run->others) {
        TRY(trainer_measure_efficiency(&run->trainer, &run->timed.timing, record,
                                       run->timed.progress, error));
        TRY(scaling_merge_unreadable(run->others, &run->job->base.feed, error));
    }
    supply_record(&run->trainer.supply, &run->timed.timing, record);
    return ST_OK;
}

enum status train_on(struct train_job *job, struct device *device, json_t *record,
                     struct progress *progress, struct error *error)
{
    struct engine engine;
    struct training run = {job, .timed = {&job->base, progress}, .others = job_others(&job->base)};
    enum status status = job_fit_together(&job->base, device, &engine, progress, error);
    if (status == ST_OK)
        status = raise_peak_flop_rate(device, &run.ceiling, error);
    if (status == ST_OK)
        status = job_start(&job->base, &engine, record, error);
    if (status == ST_OK)
        status = trainer_init(&run.trainer, job, &engine, record, progress, error);
    if (status == ST_OK)
        status = time_and_verify(&run, record, error);
    if (status == ST_OK)
        status = conclude(&run, record, error);
    timed_steps_finish(&run.timed, status, record);
    for (enum quality quality = 0; quality < QUALITIES; quality++)
        free(run.quality[quality].values);
    for (int i = 0; i < MAX_LOSS_PARTS; i++)
        free(run.loss_parts[i].values);
    free(run.closing_loss.values);
    free(run.loss.values);
    free(run.tested_at_step.values);
    free(run.tested_at_seconds.values);
    trainer_release(&run.trainer);
    engine_release(&engine);
    return status;
}

static enum status train_describe(const void *config, json_t *record, struct error *error)
{
    struct train_job job;
    const enum status status = train_job_init(&job, config, NULL, record, NULL, error);
    job_release(&job.base);
    return status;
}

enum status train_open_job(struct train_job *job, const struct train_config *config,
                           struct team *team, json_t *record, struct progress *progress,
                           struct error *error)
{
    const bool goes_first = job_goes_first(&config->job, team);
    enum status status =
        goes_first ? train_job_init(job, config, team, record, progress, error) : ST_OK;
    TRY(team_agree(team, status, error));
    if (!goes_first)
        status = train_job_init(job, config, team, record, progress, error);
    return check_team_settings(team, status, &config->placement, record, error);
}

static enum status train_natively(struct train_job *job, json_t *record, struct progress *progress,
                                  struct error *error)
{
    struct device *device = NULL;
    enum status status = device_open(&job->base.device, &device, record, error);
    status = link_open(job->base.team, status, device, error);
    if (status == ST_OK)
        status = train_on(job, device, record, progress, error);
    status = link_close(job->base.team, status, error);
    if (device)
        device->backend->close(device);
    return status;
}

static enum status train_together(const void *config, struct team *team, json_t *record,
                                  struct progress *progress, struct error *error)
{
    struct train_job job = {0};
    enum status status = train_open_job(&job, config, team, record, progress, error);
    if (status == ST_OK)
        status = job.base.config->framework == FRAMEWORK_NATIVE
                     ? train_natively(&job, record, progress, error)
                     : framework_train(&job, record, progress, error);
    job_release(&job.base);
    return status;
}

static enum status train_run(const void *config, json_t *record, struct progress *progress,
                             struct error *error)
{
    return train_together(config, NULL, record, progress, error);
}

static struct ranks_wish train_wish(const void *untyped)
{
    const struct train_config *config = untyped;
    return (struct ranks_wish){&config->placement, 1, config->job.device.name};
}

static struct footprint train_footprint(const void *untyped)
{
    const struct train_config *config = untyped;
    return (struct footprint){
        config->save ? config->save : config->mllog,
        config->save ? "save" : "mllog",
        {feed_scratch_folder(&config->job.feed), framework_scratch_folder(&config->job)}};
}

const struct workload train_workload = {
    .name = "train",
    .options = train_options,
    .config_size = sizeof(struct train_config),
    .describe = train_describe,
    .run = train_run,
    .footprint = train_footprint,
    .wish = train_wish,
    .run_together = train_together,
};
