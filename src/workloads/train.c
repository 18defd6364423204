/* The `train` workload: check, train under the timing loop, check again, save. */
#include "workloads/train.h"

#include "base/clock.h"
#include "base/memory.h"
#include "bench/ceilings.h"
#include "data/checkpoint.h"
#include "system/host_memory.h"
#include "workloads/evaluate.h"
#include "workloads/profile.h"
#include "workloads/scaling.h"
#include "workloads/workload.h"

#include <inttypes.h>
#include <stdlib.h>

enum { SHORT_TEST_STEPS = 100 };

struct series {
    double *values;
    size_t count;
};

struct training {
    struct train_job *job;
    struct trainer trainer;
    struct progress *progress;
    struct timing timing;
    struct team *others; /* NULL for one rank, even one that a launcher started */
    struct scaling scaling;
    double first_step_at, ceiling;
    struct series loss, accuracy, tested_at_step, tested_at_seconds;
};

static void note(struct series *series, double value)
{
    APPEND(series->values, series->count, value);
}

static double latest(const struct series *series)
{
    return series->count ? series->values[series->count - 1] : NAN;
}

static enum status take_step(void *context, struct error *error)
{
    return trainer_step(&((struct training *)context)->trainer, error);
}

static enum status test_model(struct training *run, struct error *error)
{
    struct job *job = &run->job->base;
    struct evaluation test = {
        feed_pass(&job->feed, dataset_split(job->feed.dataset, SPLIT_TEST), job->batch)};
    /* ImageNet's whole test would take far longer than a run that asked only for speed. */
    if (!run->job->counts_epochs && job->feed.dataset->holds_files &&
        test.loading.samples >
            train_job_global_batch(run->job) * MAX(run->trainer.steps, SHORT_TEST_STEPS))
        return ST_OK;
    trainer_share_statistics(&run->trainer);
    TRY(evaluate(job, run->trainer.plan->engine->plans[PLAN_TESTING], &test, run->progress, error));
    note(&run->accuracy, test.right / (double)test.samples);
    note(&run->tested_at_step, (double)run->trainer.steps);
    note(&run->tested_at_seconds, clock_seconds() - run->first_step_at);
    return ST_OK;
}

static bool reached_target(const struct training *run)
{
    return latest(&run->accuracy) >= run->job->config->target_accuracy;
}

static void report_step(const struct training *run, double fraction)
{
    const struct train_job *job = run->job;
    const int64_t steps = run->trainer.steps;
    struct phrase state = format_phrase("step %" PRId64 ", loss %.3f", steps, run->trainer.loss);
    if (run->accuracy.count)
        text_append(state.text, sizeof state.text, ", %.1f%% right", 100 * latest(&run->accuracy));
    /* A target is most likely met as the schedule ends, long before the time limit. */
    if (!isnan(job->config->target_accuracy) && steps <= job->schedule_steps)
        fraction = fmax(fraction, (double)steps / (double)job->schedule_steps);
    run->progress->report(run->progress, "training", fraction, state.text);
}

static enum status after_step(void *context, double fraction, bool *stop, struct error *error)
{
    struct training *run = context;
    const struct train_job *job = run->job;
    const struct trainer *trainer = &run->trainer;
    note(&run->loss, trainer->loss);
    supply_note_wait(&run->trainer.supply);
    if (run->others)
        scaling_note_step(&run->scaling, trainer);
    TRY(team_follow(run->others, ST_OK, stop, error));
    if (!isfinite(trainer->loss))
        return FAIL(
            error, ST_WRONG_RESULT,
            "the loss became %s at step %" PRId64 ". Too high an --lr does that, and so do "
            "data or weights that are not finite, and a batch whose targets are all ignored",
            isnan(trainer->loss) ? "NaN" : "infinite", trainer->steps);
    report_step(run, fraction);

    const bool ends_epoch = job->counts_epochs && trainer->steps % job->steps_per_epoch == 0;
    if (dataset_has_test_split(job->base.feed.dataset) && (*stop || ends_epoch))
        TRY(test_model(run, error));
    /* --steps means exactly that many, whatever else was asked. */
    *stop |= reached_target(run) && job->config->steps == UNSET;
    return ST_OK;
}

static void record_learning(const struct training *run, json_t *record)
{
    record_series(record, "loss", run->loss.values, run->loss.count);
    if (!run->accuracy.count)
        return;
    record_metric(record, "accuracy", latest(&run->accuracy), "1");
    record_series(record, "accuracy", run->accuracy.values, run->accuracy.count);
    record_series(record, "accuracy_step", run->tested_at_step.values, run->accuracy.count);
    record_series(record, "accuracy_seconds", run->tested_at_seconds.values, run->accuracy.count);
}

/* Of one batch. */
static double training_flops(const struct training *run)
{
    const struct graph *graph = &run->trainer.plan->graph;
    return graph_flops(graph, PASS_FORWARD) + graph_flops(graph, PASS_BACKWARD);
}

static double step_flops(const struct training *run)
{
    return training_flops(run) * (double)run->job->recipe.parts;
}

static void record_speed(const struct training *run, json_t *record)
{
    const struct timing *timing = &run->timing;
    timing_record_rate(timing, record, "throughput", (double)train_job_global_batch(run->job),
                       "samples/s");
    timing_record_rate(timing, record, "flop_rate", step_flops(run), "FLOP/s");
    timing_record_samples(timing, record);
    record_count(record, "training_flops", training_flops(run) / (double)run->job->base.batch,
                 "FLOP");
    record_count(record, "peak_memory", host_memory_peak(), "B");
}

static enum status record_target(const struct training *run, json_t *record, struct error *error)
{
    const double target = run->job->config->target_accuracy;
    if (isnan(target))
        return ST_OK;
    for (size_t i = 0; i < run->accuracy.count; i++) {
        if (run->accuracy.values[i] >= target) {
            record_metric(record, "time_to_target", run->tested_at_seconds.values[i], "s");
            return ST_OK;
        }
    }
    record_unknown(record, "time_to_target", "s", "the target was not reached");
    return FAIL(error, ST_MISSED_TARGET,
                "the accuracy is %.2f%% after %" PRId64
                " steps and %s, short of the target of %g%%",
                100 * latest(&run->accuracy), run->trainer.steps,
                format_seconds(latest(&run->tested_at_seconds)).text, 100 * target);
}

static enum status time_steps(struct training *run, json_t *record, struct error *error)
{
    const struct timed_work work = {run, take_step, after_step, clock_seconds};
    struct watched_progress watched;
    TRY(team_agree(run->others, ST_OK, error));
    if (run->others)
        traffic_begin(&run->scaling.traffic, run->others);
    run->progress = watched_progress_init(&watched, run->progress);
    run->progress->report(run->progress, "training", 0, "");
    run->first_step_at = clock_seconds();
    record_metric(record, "startup", run->first_step_at - run->job->base.opened_at, "s");
    const enum status status = timing_run(&run->timing, &run->job->policy, &work, error);
    watched.telemetry.has_neighbours = run->others && run->others->seating.sharers > 1;
    telemetry_finish(&watched.telemetry, run->trainer.device->threads, record);
    if (run->others)
        traffic_end(&run->scaling.traffic, run->others);
    run->progress = watched.next;
    record_learning(run, record);
    return status;
}

/* Every kernel computes the direct algorithm, so the FLOPs executed are the model's. */
static enum status record_ceiling(const struct training *run, json_t *record, struct error *error)
{
    const struct ballot mine = {ST_OK,
                                {run->others && run->others->seating.sharers > 1 ? NAN
                                                                                 : run->ceiling}},
                        *all;
    double ceiling = 0;
    TRY(team_vote(run->others, &mine, &all, error));
    for (int rank = 0; rank < team_size(run->others); rank++)
        ceiling += all[rank].values[0];
    if (isnan(ceiling)) {
        record_unknown(record, "ceiling_share", "1", "ranks share a core");
        return ST_OK;
    }
    record_metric(record, "ceiling_flop_rate", ceiling, "FLOP/s");
    timing_record_rate(&run->timing, record, "ceiling_share", step_flops(run) / ceiling, "1");
    record_set(json_at(record, "metrics.ceiling_share"), "denominator",
               json_string("ceiling_flop_rate"));
    if (record_value(record, "ceiling_share") > 1)
        record_warn(record, "The ceiling was measured too low, because other work disturbed it.");
    return ST_OK;
}

static enum status time_and_verify(struct training *run, json_t *record, struct error *error)
{
    struct engine *engine = run->trainer.plan->engine;
    TRY(raise_peak_flop_rate(engine->device, &run->ceiling, error));
    TRY(time_steps(run, record, error));
    TRY(raise_peak_flop_rate(engine->device, &run->ceiling, error));

    run->progress->report(run->progress, "checking the kernels again", 1, "");
    TRY(engine_recheck(engine, error));
    TRY(engine_check_finite(engine, error));
    TRY(raise_peak_flop_rate(engine->device, &run->ceiling, error));
    if (run->others)
        TRY(trainer_prove_equal(&run->trainer, record, error));
    record_count(record, "kernels_checked", engine->choices.count, "1");
    record_speed(run, record);
    if (!run->accuracy.count)
        record_untested(&run->job->base.feed, record);
    TRY(record_ceiling(run, record, error));
    return record_target(run, record, error);
}

static enum status conclude(struct training *run, json_t *record, struct error *error)
{
    const struct train_config *config = run->job->config;
    struct engine *engine = run->trainer.plan->engine;
    if (run->trainer.steps < run->job->policy.steps && !reached_target(run))
        record_warn(record, "--duration ended the run after %.2f of its %" PRId64 " epochs.",
                    (double)run->trainer.steps / (double)run->job->steps_per_epoch, config->epochs);
    if (config->save && team_rank(run->others) == 0) {
        run->progress->report(run->progress, "saving", 1, "");
        TRY(checkpoint_save(config->save, &engine->store, engine->device, error));
    }
    if (config->profile) {
        run->progress->report(run->progress, "profiling", 1, "");
        TRY(profile_training(&run->trainer, run->ceiling, record, error));
    }
    if (run->others) {
        TRY(scaling_measure_efficiency(&run->trainer, &run->timing, record, run->progress, error));
        TRY(scaling_merge_unreadable(run->others, &run->job->base.feed, error));
    }
    supply_record(&run->trainer.supply, &run->timing, record);
    return ST_OK;
}

enum status train_on(struct train_job *job, struct device *device, json_t *record,
                     struct progress *progress, struct error *error)
{
    struct engine engine;
    struct training run = {
        .job = job, .progress = progress, .others = job->base.ranks > 1 ? job->base.team : NULL};
    progress->report(progress, "checking and tuning kernels", 0, "");
    /* No rank may take its memory before all have seen how much there is. */
    enum status status = team_agree(run.others, job_fit(&job->base, device, &engine, error), error);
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
    feed_record_unreadable(&job->base.feed, record);
    if (status == ST_OK && run.others)
        scaling_record(&run.scaling, &run.trainer, &run.timing, record);
    const struct series *all[] = {&run.loss, &run.accuracy, &run.tested_at_step,
                                  &run.tested_at_seconds};
    for (size_t i = 0; i < COUNT_OF(all); i++)
        free(all[i]->values);
    scaling_release(&run.scaling);
    timing_release(&run.timing);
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

/* Data that has to be made is made by one rank of each host, and the others then find it there. */
static enum status open_job(struct train_job *job, const struct train_config *config,
                            struct team *team, json_t *record, struct progress *progress,
                            struct error *error)
{
    const bool goes_first =
        !team || team->seating.host_leader == team->rank || !feed_scratch_folder(&config->job.feed);
    enum status status =
        goes_first ? train_job_init(job, config, team, record, progress, error) : ST_OK;
    TRY(team_agree(team, status, error));
    if (!goes_first)
        status = train_job_init(job, config, team, record, progress, error);
    return check_team_settings(team, status, &config->placement, record, error);
}

static enum status train_together(const void *config, struct team *team, json_t *record,
                                  struct progress *progress, struct error *error)
{
    struct train_job job = {0};
    struct device *device = NULL;
    enum status status = open_job(&job, config, team, record, progress, error);
    if (status == ST_OK)
        status = device_open(&job.base.device, &device, record, error);
    if (status == ST_OK)
        status = train_on(&job, device, record, progress, error);
    if (device)
        device->backend->close(device);
    job_release(&job.base);
    return status;
}

static enum status train_run(const void *config, json_t *record, struct progress *progress,
                             struct error *error)
{
    return train_together(config, NULL, record, progress, error);
}

static struct ranks_wish train_wish(const void *config)
{
    return (struct ranks_wish){&((const struct train_config *)config)->placement, 1};
}

static struct footprint train_footprint(const void *untyped)
{
    const struct train_config *config = untyped;
    return (struct footprint){config->save, "save", {feed_scratch_folder(&config->job.feed)}};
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
