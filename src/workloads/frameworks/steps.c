/* An adapter's steps under the timing loop. It takes several at a time, so that a GPU's host can
 * run ahead as it does in a real script, and the loop is then given their times one by one. */
#include "workloads/frameworks/trip.h"

#include "base/clock.h"
#include "bench/gpu_watch.h"
#include "workloads/latency.h"
#include "workloads/quality/evaluate.h"
#include "workloads/ranks/scaling.h"

static const double CHUNK_SECONDS = 0.25, PROFILE_SECONDS = 1.5;
/* Besides --stall-timeout, steps may take this many times as long as those before them. */
static const double PATIENCE = 20;
/* Frameworks trace, compile and rebuild their buckets in the first two. */
enum { COMPILING_STEPS = 2, MOST_CHUNK_STEPS = 1000, MOST_PROFILED_STEPS = 50 };

struct stepping_run {
    struct trip *trip;
    struct timing timing;
    size_t next, count;   /* of the last reply's steps */
    double usual, ended;  /* their mean time; when the last one that was given out ended */
    double seconds, loss; /* of that one */
    double *losses, *waits;
    size_t steps;
};

static const char *phase_of(const struct job *job)
{
    return job->trains ? "training" : "inferring";
}

static double reply_at(const struct stepping_run *run, const char *series, size_t index)
{
    const json_t *value = json_array_get(json_at(run->trip->adapter.reply, series), index);
    return json_is_number(value) ? json_number_value(value) : NAN;
}

/* With each step's learning rate, so that every framework follows the one schedule. */
static json_t *request_for(const struct stepping_run *run, const char *action, int64_t steps)
{
    const struct job *job = run->trip->job;
    const struct schedule_attrs schedule = recipe_schedule(&job->recipe, job->schedule_steps);
    json_t *rates = json_array();
    for (int64_t i = 0; i < steps; i++)
        json_array_append_new(
            rates, json_real(job->trains ? rate_at_step(&schedule, (int64_t)run->steps + i) : 0));
    return json_pack("{s:s, s:o}", "do", action, "rates", rates);
}

/* The same on all ranks, as `usual` is. */
static int64_t steps_within(const struct stepping_run *run, double seconds, int64_t most)
{
    return (int64_t)fmax(fmin(seconds / run->usual, (double)most), 1);
}

static enum status run_chunk(struct stepping_run *run, struct error *error)
{
    struct trip *trip = run->trip;
    const bool compiles = run->steps < COMPILING_STEPS;
    int64_t steps = compiles ? 1 : steps_within(run, CHUNK_SECONDS, MOST_CHUNK_STEPS);
    if (trip->policy->steps)
        steps = MIN(steps, trip->policy->steps - (int64_t)run->steps);
    const double patience =
        compiles ? INFINITY : trip->adapter.stall_seconds + PATIENCE * (double)steps * run->usual;
    const double start = clock_seconds();
    TRY(trip_ask(trip, request_for(run, "run", steps), phase_of(trip->job), patience, error));
    const double now = clock_seconds();
    double total = 0;
    bool is_sound = json_array_size(json_at(trip->adapter.reply, "seconds")) == (size_t)steps;
    for (size_t i = 0; i < (size_t)steps; i++) {
        total += reply_at(run, "seconds", i);
        is_sound &= reply_at(run, "seconds", i) > 0;
    }
    /* A GPU's clock may run a little fast. */
    is_sound &= total <= 1.01 * (now - start);
    TRY(team_agree(trip->others,
                   is_sound ? ST_OK
                            : FAIL(error, ST_WRONG_RESULT, "%s gave times that cannot be true",
                                   trip->adapter.name),
                   error));
    run->next = 0;
    run->count = (size_t)steps;
    run->ended = now - total;
    run->usual = total / (double)steps;
    team_broadcast(trip->others, &run->usual, sizeof run->usual);
    return ST_OK;
}

/* Gradients keep training ranks in step. In inference the slowest counts, as it does natively. */
static enum status take_step(void *context, struct error *error)
{
    struct stepping_run *run = context;
    struct team *others = run->trip->others;
    if (run->next == run->count)
        TRY(run_chunk(run, error));
    const struct ballot mine = {
        ST_OK, {reply_at(run, "seconds", run->next), reply_at(run, "losses", run->next)}};
    const struct ballot *all;
    TRY(team_vote(others, &mine, &all, error));
    run->seconds = all[0].values[0];
    run->loss = 0;
    for (int rank = 0; rank < team_size(others); rank++) {
        if (!run->trip->job->trains)
            run->seconds = fmax(run->seconds, all[rank].values[0]);
        run->loss += all[rank].values[1] / team_size(others);
    }
    return ST_OK;
}

static enum status after_step(void *context, double fraction, bool *stop, struct error *error)
{
    struct stepping_run *run = context;
    const struct trip *trip = run->trip;
    const double started = run->ended;
    run->ended += reply_at(run, "seconds", run->next);
    run->timing.spans[run->steps] = (struct span){started, run->ended};
    run->waits = array_grow(run->waits, run->steps, sizeof *run->waits);
    run->waits[run->steps] = reply_at(run, "waits", run->next++);
    APPEND(run->losses, run->steps, run->loss);
    TRY(team_follow(trip->others, ST_OK, stop, error));
    if (trip->job->trains && !isfinite(run->loss))
        return FAIL(error, ST_WRONG_RESULT,
                    "the loss is not finite at step %zu. Too high an --lr does that", run->steps);
    trip->progress->report(
        trip->progress, phase_of(trip->job), fraction,
        trip->job->trains ? format_phrase("step %zu, loss %.3f", run->steps, run->loss).text : "");
    return ST_OK;
}

static enum status time_steps(struct stepping_run *run, struct error *error)
{
    struct trip *trip = run->trip;
    const struct job *job = trip->job;
    struct timing_policy policy = *trip->policy;
    struct watched_progress watched;
    policy.compiling_steps = COMPILING_STEPS;
    struct gpu_watch *gpu = gpu_watch_start_on(job_gpu(job));
    trip->progress = watched_progress_init(&watched, trip->progress);
    telemetry_count_child(&watched.telemetry, trip->adapter.process);
    record_metric(trip->record, "startup", clock_seconds() - job->opened_at, "s");
    const struct timed_work work = {run, take_step, after_step, clock_seconds,
                                    .own_seconds = &run->seconds};
    const enum status status = timing_run(&run->timing, &policy, &work, error);
    watched.telemetry.has_neighbours = job_shares_cores(job);
    /* What an adapter that is gone had used would pass for other work. */
    json_t *unwanted = record_new("");
    telemetry_finish(&watched.telemetry, job->device.settings.threads,
                     status == ST_OK ? trip->record : unwanted);
    json_decref(unwanted);
    trip->progress = watched.next;
    if (job->trains)
        record_series(trip->record, "loss", run->losses, run->steps);
    gpu_watch_cover(gpu, &run->timing, (double)job_step_samples(job));
    return gpu_watch_finish(gpu, status, trip->record, error);
}

static enum status record_rates(const struct stepping_run *run, struct error *error)
{
    const struct trip *trip = run->trip;
    const struct job *job = trip->job;
    const struct timing *timing = &run->timing;
    const struct batch_flops flops = trip->work.flops;
    const double batches = (double)job->batches * job->ranks,
                 in_batch = (double)(job->batch * job->moves);
    json_t *record = trip->record;
    double tokens = trip->work.tokens, ceiling;
    TRY(team_add_up(trip->others, ST_OK, &tokens, 1, error));
    TRY(job_record_ceiling(job, &trip->ceiling, &ceiling, record, error));
    timing_record_rate(timing, record, "throughput", batches * in_batch, "samples/s");
    timing_record_samples(timing, record);
    if (task_takes_sequences(job->model->task)) {
        const bool is_audio = job->model->task == TASK_TRANSCRIBE;
        timing_record_rate(timing, record, is_audio ? "audio_rate" : "token_rate",
                           (double)job->batches * tokens / (is_audio ? FRAMES_PER_SECOND : 1),
                           is_audio ? "s/s" : "tokens/s");
        record_metric(record, "padding_share", 1 - tokens / job->ranks / trip->work.padded_tokens,
                      "1");
    }
    if (!(flops.all > 0)) {
        record_unknown(record, "flop_rate", "FLOP/s", "no FLOPs could be counted");
        record_unknown(record, "ceiling_share", "1", "no FLOPs could be counted");
        return ST_OK;
    }
    record_count(record, "forward_flops", rint(flops.forward / in_batch), "FLOP");
    if (job->trains)
        record_count(record, "training_flops", rint(flops.all / in_batch), "FLOP");
    timing_record_rate(timing, record, "flop_rate", batches * flops.all, "FLOP/s");
    if (!isnan(ceiling)) {
        timing_record_rate(timing, record, "ceiling_share", batches * flops.all / ceiling, "1");
        finish_ceiling_share(record);
    }
    return ST_OK;
}

static void record_waits(struct stepping_run *run)
{
    const struct timing *timing = &run->timing;
    const struct job *job = run->trip->job;
    const size_t timed = timing->steps - timing->warmup;
    json_t *record = run->trip->record;
    double *waits = run->waits + timing->warmup;
    record_metric(record, "data_wait", mean_of(waits, timed), "s");
    if (framework_reads_images(job))
        record_metric(record, "data_wait_share", mean_of(waits, timed) / timing->mean_seconds, "1");
    if (job->trains)
        return;
    double *latencies = xcalloc(timed, sizeof *latencies);
    for (size_t i = 0; i < timed; i++)
        latencies[i] = timing->seconds[timing->warmup + i] - waits[i];
    record_latencies(record, latencies, timed, "timed batches");
    free(latencies);
}

static enum status finish(struct stepping_run *run, struct error *error)
{
    struct trip *trip = run->trip;
    const struct adapter *adapter = &trip->adapter;
    TRY(trip_ask(trip, json_pack("{s:s}", "do", "finish"), "checking the weights", INFINITY,
                 error));
    const bool is_on_gpu = job_gpu(trip->job) != NULL;
    record_count(trip->record, is_on_gpu ? "peak_host_memory" : "peak_memory",
                 number_at(adapter->reply, "host_memory"), "B");
    if (is_on_gpu)
        record_count(trip->record, "peak_memory", number_at(adapter->reply, "gpu_memory"), "B");
    if (trip->others && trip->job->trains)
        TRY(record_equal_weights(trip->record, trip->others,
                                 (uint64_t)json_integer_value(json_at(adapter->reply, "checksum")),
                                 "", error));
    TRY(trip_measure_ceiling(trip, error));
    if (run->timing.warmup < COMPILING_STEPS)
        record_warn(trip->record,
                    "A framework sets itself up in its first %d steps, and some of those were "
                    "timed. Give more --steps or --warmup.",
                    COMPILING_STEPS);
    TRY(record_rates(run, error));
    record_waits(run);
    record_no_quality(trip->record, trip->job->model->task, "only the native engine tests a model");
    if (!json_at(trip->record, "config.profile"))
        return ST_OK;
    const int64_t steps = steps_within(run, PROFILE_SECONDS, MOST_PROFILED_STEPS);
    TRY(trip_ask(trip, request_for(run, "profile", steps), "profiling", INFINITY, error));
    record_set(json_at(trip->record, "framework"), "profile", json_deep_copy(adapter->reply));
    record_metric(trip->record, "device_busy", number_at(adapter->reply, "busy"), "1");
    return ST_OK;
}

enum status trip_time(struct trip *trip, struct error *error)
{
    struct stepping_run run = {trip};
    enum status status = team_agree(trip->others, time_steps(&run, error), error);
    if (status == ST_OK)
        status = finish(&run, error);
    if (status == ST_OK && trip->others)
        scaling_record_framework(trip->job, trip->transport.text, trip->record);
    timing_release(&run.timing);
    free(run.losses);
    free(run.waits);
    return status;
}
