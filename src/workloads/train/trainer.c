#include "workloads/train/trainer.h"

#include "base/clock.h"
#include "comm/link.h"
#include "nn/control.h"

#include <inttypes.h>
#include <zlib.h>

/* docs/ranks.md explains these. */
static const double ALONE_SHARE = 0.3, ALONE_LEAST_SECONDS = 0.2, ALONE_MOST_SECONDS = 10;

static const double SKIPPED_SHARE_WARNING = 0.1;

enum {
    VOTE_COMPUTE,
    VOTE_COMMUNICATION,
    VOTE_EXPOSED,
    VOTE_SECONDS,
    VOTE_LOSS,
    VOTE_CLOSING_LOSS,
    VOTE_LOSS_PARTS
};
_Static_assert(VOTE_LOSS_PARTS + MAX_LOSS_PARTS <= BALLOT_VALUES, "a ballot holds all losses");

/* From that byte on. */
static void share_weights(const struct trainer *trainer, size_t first)
{
    const struct store *store = &trainer->engine->store;
    if (team_size(trainer->team) > 1)
        link_run(trainer->team,
                 &(struct operation){BROADCAST, (char *)store->base[REGION_WEIGHTS] + first,
                                     store->bytes[REGION_WEIGHTS] - first});
}

static enum status start_exchange(struct trainer *trainer, struct exchange_settings settings,
                                  json_t *record, struct error *error)
{
    const struct store *store = &trainer->engine->store;
    const bool has_others = team_size(trainer->team) > 1;
    if (has_others && settings.bucket_bytes == BUCKET_BYTES_AUTO)
        settings.bucket_bytes = choose_bucket_bytes(trainer->team, store);
    const struct plan *side = job_side_plan(trainer->supply.job, trainer->engine).plan;
    if (has_others || trainer->supply.job->batches > 1)
        TRY(exchange_init(&trainer->exchange, trainer->supply.plan, &settings, error));
    if (side && side->closes_step)
        TRY(exchange_init(&trainer->closing, side, &settings, error));
    if (has_others) {
        record_count(record, "bucket_size", (double)settings.bucket_bytes, "B");
        record_count(record, "buckets", trainer->exchange.bucket_count, "1");
    }
    return ST_OK;
}

enum status trainer_init(struct trainer *trainer, struct train_job *job, struct engine *engine,
                         json_t *record, struct progress *progress, struct error *error)
{
    *trainer = (struct trainer){engine->device, engine, job->base.team};
    TRY(supply_start(&trainer->supply, &job->base, engine,
                     feed_epochs(&job->base.feed, job->base.batch), job->counts_epochs, record,
                     progress, error));
    TRY(team_agree(trainer->team, ST_OK, error));
    team_note_phase(trainer->team, "sharing the weights");
    share_weights(trainer, 0);
    TRY(start_exchange(trainer, job->exchange, record, error));
    return engine_pack_weights(engine, error);
}

void trainer_release(struct trainer *trainer)
{
    exchange_release(&trainer->exchange);
    exchange_release(&trainer->closing);
    supply_release(&trainer->supply);
    *trainer = (struct trainer){0};
}

/* Adds that share of the batch's losses to the ballot. */
static enum status read_losses(struct trainer *trainer, double share, struct ballot *ballot,
                               struct error *error)
{
    const struct plan *plan = trainer->supply.plan;
    const char *const *parts = trainer->supply.job->model->loss_parts;
    float loss = 0;
    TRY(supply_finish_batch(&trainer->supply, "loss", &loss, sizeof loss, error));
    ballot->values[plan->closes_step ? VOTE_CLOSING_LOSS : VOTE_LOSS] += share * loss;
    for (int i = 0; i < MAX_LOSS_PARTS && parts[i] && !plan->closes_step; i++) {
        TRY(device_copy_now(trainer->device, &loss, plan_address(plan, parts[i]), sizeof loss,
                            error));
        ballot->values[VOTE_LOSS_PARTS + i] += share * loss;
    }
    return ST_OK;
}

static void average_losses(struct trainer *trainer, const struct ballot *all, int ranks)
{
    double means[BALLOT_VALUES] = {0};
    for (int rank = 0; rank < ranks; rank++)
        for (int i = VOTE_LOSS; i < BALLOT_VALUES; i++)
            means[i] += all[rank].values[i] / ranks;
    trainer->loss = (float)means[VOTE_LOSS];
    trainer->closing_loss = (float)means[VOTE_CLOSING_LOSS];
    for (int i = 0; i < MAX_LOSS_PARTS; i++)
        trainer->loss_parts[i] = (float)means[VOTE_LOSS_PARTS + i];
}

static void count_votes(struct trainer *trainer, const struct ballot *all, int ranks, int own)
{
    int slowest = 0;
    for (int rank = 0; rank < ranks; rank++) {
        trainer->supply.seconds = fmax(trainer->supply.seconds, all[rank].values[VOTE_SECONDS]);
        slowest =
            all[rank].values[VOTE_COMPUTE] > all[slowest].values[VOTE_COMPUTE] ? rank : slowest;
    }
    average_losses(trainer, all, ranks);
    trainer->times = (struct step_times){
        all[own].values[VOTE_COMPUTE], all[own].values[VOTE_EXPOSED],
        all[slowest].values[VOTE_COMMUNICATION], all[slowest].values[VOTE_EXPOSED], slowest == own};
}

/* After each update of a step that began at `start`. */
static void note_exchange(struct ballot *ballot, const struct exchange *exchange, double start)
{
    ballot->values[VOTE_COMPUTE] = exchange->computed - start - ballot->values[VOTE_EXPOSED];
    ballot->values[VOTE_COMMUNICATION] += exchange_busy_seconds(exchange);
    ballot->values[VOTE_EXPOSED] += exchange->summed - exchange->computed;
}

/* The others wait for this rank's gradients, so even one that has no batch goes through with it. */
static enum status step_in_parts(struct trainer *trainer, struct error *error)
{
    struct exchange *exchange = &trainer->exchange;
    struct team *team = exchange->is_alone ? NULL : trainer->team;
    struct ballot mine = {ST_OK};
    const struct ballot *all;
    const double start = clock_seconds(), sent = team ? courier_bytes_sent(&team->courier) : 0;
    const int64_t batches = trainer->supply.job->batches;
    for (int64_t batch = 0; batch < batches; batch++) {
        if (mine.status == ST_OK)
            mine.status = supply_next(&trainer->supply, error);
        exchange_run(exchange,
                     job_timed_plan(trainer->supply.job, trainer->engine, trainer->supply.bucket),
                     batch);
        if (mine.status == ST_OK)
            mine.status = read_losses(trainer, 1 / (double)batches, &mine, error);
        if (batch + 1 >= exchange->settings.batches)
            note_exchange(&mine, exchange, start);
    }
    if (trainer->closing.plan) {
        trainer->closing.is_alone = exchange->is_alone;
        supply_close_step(&trainer->supply);
        exchange_run(&trainer->closing, trainer->supply.plan, 0);
        if (mine.status == ST_OK)
            mine.status = read_losses(trainer, 1, &mine, error);
        note_exchange(&mine, &trainer->closing, start);
    }
    mine.values[VOTE_SECONDS] = trainer->supply.seconds;
    const double bytes = team ? courier_bytes_sent(&team->courier) - sent : 0;
    TRY(team_vote(team, &mine, &all, error));
    count_votes(trainer, all, team_size(team), team_rank(team));
    trainer->times.bytes_sent = team && team->device ? NAN : bytes;
    return ST_OK;
}

enum status trainer_step(struct trainer *trainer, struct error *error)
{
    trainer->steps++;
    if (trainer->exchange.plan)
        return step_in_parts(trainer, error);
    TRY(supply_next(&trainer->supply, error));
    plan_run(trainer->supply.plan);
    struct ballot losses = {ST_OK};
    TRY(read_losses(trainer, 1, &losses, error));
    average_losses(trainer, &losses, 1);
    return ST_OK;
}

static enum status read_control(const struct trainer *trainer, const char *name, void *to,
                                size_t bytes, struct error *error)
{
    const struct store *store = &trainer->engine->store;
    const struct store_place place = {REGION_WEIGHTS, store_find(store, name)};
    return device_copy_now(trainer->device, to, store_address(store, place), bytes, error);
}

enum status trainer_record_loss_scale(const struct trainer *trainer, json_t *record,
                                      struct error *error)
{
    float scale;
    int64_t updates;
    if (store_find(&trainer->engine->store, LOSS_SCALE_NAME) < 0)
        return ST_OK;
    TRY(read_control(trainer, LOSS_SCALE_NAME, &scale, sizeof scale, error));
    TRY(read_control(trainer, UPDATES_NAME, &updates, sizeof updates, error));
    int64_t steps = trainer->steps;
    if (trainer->closing.plan) {
        float inner_scale;
        int64_t inner_updates;
        TRY(read_control(trainer, LOSS_SCALE_NAME INNER_SUFFIX, &inner_scale, sizeof scale, error));
        TRY(read_control(trainer, UPDATES_NAME INNER_SUFFIX, &inner_updates, sizeof updates,
                         error));
        scale = fminf(scale, inner_scale);
        updates += inner_updates;
        steps *= 1 + CRITIC_STEPS;
    }
    const int64_t skipped = steps - updates;
    record_count(record, "loss_scale", scale, "1");
    record_count(record, "skipped_steps", (double)skipped, "1");
    if (scale < 1)
        return FAIL(error, ST_WRONG_RESULT,
                    "the gradients overflow fp16 even without loss scaling, so %" PRId64
                    " of %" PRId64 " steps changed nothing. bf16 has a wider range",
                    skipped, steps);
    if ((double)skipped > SKIPPED_SHARE_WARNING * (double)steps)
        record_warn(record,
                    "The optimiser skipped %" PRId64 " of %" PRId64 " steps while the loss scale "
                    "settled, and such steps are a little quicker. A longer run makes up for that.",
                    skipped, steps);
    return ST_OK;
}

void trainer_share_statistics(const struct trainer *trainer)
{
    share_weights(trainer, trainer->engine->store.bytes[REGION_GRADIENTS]);
}

static enum status checksum_weights(const struct trainer *trainer, uLong *checksum,
                                    struct error *error)
{
    enum { CHUNK = 1 << 20 };
    const struct store *store = &trainer->engine->store;
    const size_t trained = store->bytes[REGION_GRADIENTS];
    Bytef *staging = xcalloc(CHUNK, 1);
    enum status status = ST_OK;
    for (size_t first = 0; first < trained && status == ST_OK; first += CHUNK) {
        const size_t bytes = MIN(CHUNK, trained - first);
        status = device_copy_now(trainer->device, staging,
                                 (char *)store->base[REGION_WEIGHTS] + first, bytes, error);
        *checksum = crc32_z(*checksum, staging, bytes);
    }
    free(staging);
    return status;
}

enum status trainer_prove_equal(const struct trainer *trainer, json_t *record, struct error *error)
{
    uLong own = 0;
    TRY(checksum_weights(trainer, &own, error));
    const struct phrase advice = format_phrase(
        ". Its memory or link may be faulty, or its %s",
        trainer->team->device ? "GPU of another kind"
                              : "processor of another kind, which --isa can make up for");
    return record_equal_weights(record, trainer->team, own, advice.text, error);
}

static enum status step_alone(void *trainer, struct error *error)
{
    return trainer_step(trainer, error);
}

static enum status time_alone(struct trainer *trainer, const struct timing *together,
                              json_t *record, struct error *error)
{
    const double spent = together->mean_seconds * (double)(together->steps - together->warmup);
    const struct timing_policy policy = {
        .duration = fmin(fmax(ALONE_SHARE * spent, ALONE_LEAST_SECONDS), ALONE_MOST_SECONDS)};
    struct timing alone;
    trainer->exchange.is_alone = true;
    const enum status status = timing_run(
        &alone, &policy,
        &(struct timed_work){trainer, step_alone, NULL, clock_seconds, &trainer->supply.size,
                             supply_own_seconds(&trainer->supply)},
        error);
    if (status == ST_OK) {
        const double efficiency = alone.step.mean / together->step.mean;
        const double factor = exp(hypot(alone.step.margin / alone.step.mean,
                                        together->step.margin / together->step.mean));
        timing_record_rate(&alone, record, "one_rank_throughput",
                           (double)job_step_samples(trainer->supply.job), "samples/s");
        record_interval(record, "scaling_efficiency", efficiency, efficiency / factor,
                        efficiency * factor, "1");
        record_set(json_at(record, "metrics.scaling_efficiency"), "denominator",
                   json_string("one_rank_throughput"));
    }
    timing_release(&alone);
    return status;
}

enum status trainer_measure_efficiency(struct trainer *trainer, const struct timing *together,
                                       json_t *record, struct progress *progress,
                                       struct error *error)
{
    TRY(team_agree(trainer->team, ST_OK, error));
    progress->report(progress, "timing one rank alone", 1, "");
    return trainer->team->rank == 0 ? time_alone(trainer, together, record, error) : ST_OK;
}
