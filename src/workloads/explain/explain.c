/* The `explain` workload: from the rungs' times to what each stage costs. */
#include "comm/link.h"
#include "record/stages.h"
#include "workloads/explain/ladder.h"
#include "workloads/train/train.h"
#include "workloads/workload.h"

static const double USUAL_DURATION = 30;

static struct train_config config_of(const struct train_config *given)
{
    struct train_config config = *given;
    config.save = config.mllog = NULL;
    config.profile = false;
    config.steps = config.epochs = config.warmup = UNSET;
    config.duration = isnan(config.duration) ? USUAL_DURATION : config.duration;
    config.job.feed.cache = UNSET;
    for (int i = 0; i < QUALITIES; i++)
        config.targets[i] = NAN;
    return config;
}

static enum status check_flags(const struct train_config *given, json_t *record,
                               struct error *error)
{
    bool has_length = given->steps != UNSET || given->epochs != UNSET || given->warmup != UNSET;
    for (int i = 0; i < QUALITIES; i++)
        has_length |= !isnan(given->targets[i]);
    warn_unused(record, has_length, "steps, --epochs, --warmup or a target",
                "--duration sets how long it explains");
    warn_unused(record, given->save || given->mllog || given->profile, "save, --mllog or --profile",
                "it is for train");
    return given->job.framework == FRAMEWORK_NATIVE
               ? ST_OK
               : FAIL(error, ST_INVALID,
                      "--framework: explain takes the native engine apart. 'trainmark watch' "
                      "explains a framework's job");
}

static void record_exposed(json_t *record, enum stage stage, struct estimate with,
                           struct estimate without)
{
    const double seconds = with.mean - without.mean, margin = hypot(with.margin, without.margin);
    record_interval(record, format_phrase("exposed_%s", stage_names[stage]).text, seconds,
                    isnan(margin) ? NAN : fmax(seconds - margin, 0), seconds + margin, "s");
}

/* No stage makes a step faster, so a gain below 1 is noise. */
static void record_gain(json_t *record, enum stage stage, struct estimate whole,
                        struct estimate without)
{
    const struct phrase name = format_phrase("gain_%s", stage_names[stage]);
    const double gain = fmax(whole.mean / without.mean, 1),
                 factor = exp(hypot(whole.margin / whole.mean, without.margin / without.mean));
    if (!(without.mean > 0)) {
        record_unknown(record, name.text, "1", "no other stage would be left to set the pace");
        return;
    }
    record_interval(record, name.text, gain, isnan(factor) ? NAN : fmax(gain / factor, 1),
                    gain * factor, "1");
    record_set(json_object_get(json_at(record, "metrics"), name.text), "origin",
               json_string("predicted"));
}

static void record_stages(const struct ladder *ladder, json_t *record)
{
    const bool is_on_gpu = !ladder->trainer->device->backend->uses_host_memory;
    const struct estimate whole = ladder_seconds(ladder, RUNG_WHOLE, BY_SLOWEST_RANK);
    /* The step up to and with each stage. */
    struct estimate up_to[STAGES] = {
        ladder_seconds(ladder, RUNG_ON_DEVICE, is_on_gpu ? BY_DEVICE : BY_USUAL_RANK),
        ladder_seconds(ladder, RUNG_ON_DEVICE, BY_USUAL_RANK),
        ladder_seconds(ladder, RUNG_ON_HOST, BY_USUAL_RANK),
        ladder_seconds(ladder, RUNG_DECODED, BY_USUAL_RANK),
        ladder_seconds(ladder, RUNG_READ, BY_USUAL_RANK),
        ladder_seconds(ladder, RUNG_READ, BY_SLOWEST_RANK),
        whole};
    const bool has_ranks = !ladder_is_same(ladder, RUNG_READ, RUNG_WHOLE);
    const bool is_present[STAGES] = {true,
                                     is_on_gpu,
                                     !ladder_is_same(ladder, RUNG_ON_DEVICE, RUNG_ON_HOST),
                                     !ladder_is_same(ladder, RUNG_ON_HOST, RUNG_DECODED),
                                     !ladder_is_same(ladder, RUNG_DECODED, RUNG_READ),
                                     has_ranks,
                                     has_ranks};
    static const int without[STAGES] = {RUNG_NO_COMPUTE, -1, RUNG_NO_BUS, RUNG_NO_DECODING,
                                        RUNG_NO_STORAGE, -1, RUNG_READ};
    for (int stage = STAGES - 1; stage > 0; stage--)
        up_to[stage - 1].mean = fmin(up_to[stage - 1].mean, up_to[stage].mean);
    for (enum stage stage = 0; stage < STAGES; stage++) {
        const struct estimate before = stage ? up_to[stage - 1] : (struct estimate){0};
        if (!is_present[stage])
            continue;
        record_exposed(record, stage, up_to[stage], before);
        record_gain(
            record, stage, whole,
            without[stage] < 0
                ? (struct estimate){whole.mean - up_to[stage].mean + before.mean, before.margin}
                : ladder_seconds(ladder, (enum rung)without[stage], BY_SLOWEST_RANK));
    }
    const double samples = (double)(job_step_samples(ladder->trainer->supply.job) *
                                    team_size(ladder->trainer->team)),
                 factor = exp(whole.margin / whole.mean);
    record_interval(record, "step_time", whole.mean, whole.mean / factor, whole.mean * factor, "s");
    record_interval(record, "throughput", samples / whole.mean, samples / whole.mean / factor,
                    samples / whole.mean * factor, "samples/s");
    record_count(record, "timed_steps", (double)ladder->trials[ladder->trial_of[RUNG_WHOLE]].steps,
                 "1");
}

static void name_slowest(const struct ladder *ladder, json_t *record)
{
    const struct team *team = ladder->trainer->team;
    int slowest = 0;
    double sum = 0;
    for (int rank = 0; rank < team_size(team); rank++) {
        slowest = ladder->own_seconds[rank] > ladder->own_seconds[slowest] ? rank : slowest;
        sum += ladder->own_seconds[rank];
    }
    if (team_size(team) > 1)
        record_set(record, "slowest",
                   json_pack("{s:i, s:o, s:f}", "rank", slowest, "host",
                             json_text(team->members[slowest].host), "factor",
                             ladder->own_seconds[slowest] * (team->size - 1) /
                                 (sum - ladder->own_seconds[slowest])));
}

static enum status take_apart(struct ladder *ladder, json_t *record, struct error *error)
{
    struct engine *engine = ladder->trainer->engine;
    struct watched_progress watched;
    ladder->progress = watched_progress_init(&watched, ladder->progress);
    const enum status status = ladder_climb(ladder, record, error);
    watched.telemetry.has_neighbours = job_shares_cores(ladder->trainer->supply.job);
    telemetry_finish(&watched.telemetry, engine->device->threads, record);
    ladder->progress = watched.next;
    TRY(status);
    TRY(job_recheck_kernels(engine, record, ladder->progress, error));
    json_object_del(json_at(record, "metrics"), "warm_samples");
    if (ladder->trainer->supply.job->feed.dataset->is_on_storage) {
        record_set_config(record, "cache",
                          json_string(cache_names[ladder->reads_cold ? CACHE_COLD : CACHE_WARM]));
        cache_verify(CACHE_WARM, ladder->warm, record);
        cache_verify(CACHE_COLD, ladder->cold, record);
    }
    record_stages(ladder, record);
    name_slowest(ladder, record);
    job_record_peak_memory(engine->device, record);
    return ST_OK;
}

static enum status explain_on(struct train_job *job, struct device *device, int cache,
                              json_t *record, struct progress *progress, struct error *error)
{
    struct engine engine;
    struct trainer trainer = {0};
    struct ladder ladder = {&trainer, progress, job->config->duration,
                            job->base.feed.dataset->is_on_storage && cache != CACHE_WARM};
    job->base.sends_every_batch = true;
    enum status status = job_fit_together(&job->base, device, &engine, progress, error);
    if (status == ST_OK)
        status = job_start(&job->base, &engine, record, error);
    if (status == ST_OK)
        status = trainer_init(&trainer, job, &engine, record, progress, error);
    if (status == ST_OK)
        status = take_apart(&ladder, record, error);
    feed_record_unreadable(&job->base.feed, record);
    ladder_release(&ladder);
    trainer_release(&trainer);
    engine_release(&engine);
    return status;
}

static enum status explain_together(const void *given, struct team *team, json_t *record,
                                    struct progress *progress, struct error *error)
{
    const struct train_config config = config_of(given);
    struct train_job job = {0};
    struct device *device = NULL;
    TRY(check_flags(given, record, error));
    enum status status = train_open_job(&job, &config, team, record, progress, error);
    if (status == ST_OK) {
        status = device_open(&job.base.device, &device, record, error);
        status = link_open(team, status, device, error);
        if (status == ST_OK)
            status = explain_on(&job, device, ((const struct train_config *)given)->job.feed.cache,
                                record, progress, error);
        status = link_close(team, status, error);
    }
    if (device)
        device->backend->close(device);
    job_release(&job.base);
    return status;
}

static enum status explain_run(const void *config, json_t *record, struct progress *progress,
                               struct error *error)
{
    return explain_together(config, NULL, record, progress, error);
}

static enum status explain_describe(const void *given, json_t *record, struct error *error)
{
    const struct train_config config = config_of(given);
    TRY(check_flags(given, record, error));
    return train_workload.describe(&config, record, error);
}

static struct footprint explain_footprint(const void *given)
{
    const struct train_config config = config_of(given);
    return train_workload.footprint(&config);
}

static struct ranks_wish explain_wish(const void *config)
{
    return train_workload.wish(config);
}

const struct workload explain_workload = {
    .name = "explain",
    .options = train_options,
    .config_size = sizeof(struct train_config),
    .describe = explain_describe,
    .run = explain_run,
    .footprint = explain_footprint,
    .wish = explain_wish,
    .run_together = explain_together,
};
