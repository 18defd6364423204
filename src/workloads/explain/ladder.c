#include "workloads/explain/ladder.h"

#include "base/clock.h"
#include "comm/link.h"

enum { COMPUTES = 1, UPLOADS = 2, DECODES = 4, READS_COLD = 8, SUMS = 16, EVERYTHING = 31 };
static const unsigned stages_of_rungs[RUNGS] = {COMPUTES,
                                                COMPUTES | UPLOADS,
                                                COMPUTES | UPLOADS | DECODES,
                                                EVERYTHING & ~SUMS,
                                                EVERYTHING,
                                                EVERYTHING & ~UPLOADS,
                                                EVERYTHING & ~DECODES,
                                                EVERYTHING & ~READS_COLD,
                                                EVERYTHING & ~COMPUTES};

/* Short turns, so that a slow minute slows all rungs alike. */
enum {
    PLANNED_ROUNDS = 6,
    LEAST_ROUNDS = 2,
    LEAST_STEPS = 2,
    LEAST_WARM_SAMPLES = 256,
    WARM_BATCHES = 8
};

static struct team *others_of(const struct ladder *ladder)
{
    return job_others(ladder->trainer->supply.job);
}

static void plan_trials(struct ladder *ladder)
{
    const struct supply *supply = &ladder->trainer->supply;
    const bool has_bus = !supply->engine->backend->uses_host_memory && !supply->rollout.games;
    const unsigned present = COMPUTES | (has_bus ? UPLOADS : 0) |
                             (supply_has_loader(supply) ? DECODES : 0) |
                             (ladder->reads_cold ? READS_COLD : 0) | (others_of(ladder) ? SUMS : 0);
    for (int rung = 0; rung < RUNGS; rung++) {
        const unsigned stages = stages_of_rungs[rung] & present;
        int trial = 0;
        while (trial < ladder->trial_count && ladder->trials[trial].stages != stages)
            trial++;
        /* An agent's data comes from its own arithmetic. */
        const bool exists = stages && (stages & COMPUTES || !supply->rollout.games);
        ladder->trial_of[rung] = exists ? trial : -1;
        if (exists && trial == ladder->trial_count)
            ladder->trials[ladder->trial_count++].stages = stages;
    }
}

static enum status step_without_kernels(struct trainer *trainer, struct error *error)
{
    enum status status = ST_OK;
    float loss;
    for (int64_t batch = 0; batch < trainer->supply.job->batches && status == ST_OK; batch++)
        if ((status = supply_next(&trainer->supply, error)) == ST_OK)
            status = supply_finish_batch(&trainer->supply, "loss", &loss, sizeof loss, error);
    for (int i = 0; i < trainer->exchange.bucket_count && !trainer->exchange.is_alone; i++) {
        const struct operation *sum = &trainer->exchange.buckets[i].sum;
        const size_t floats =
            sum->bytes / sizeof(float) / (sum->compression == COMPRESS_NONE ? 1 : 2);
        link_run(trainer->team, &(struct operation){ALL_REDUCE, sum->data, floats * sizeof(float)});
    }
    return status;
}

static enum status begin_turn(struct ladder *ladder, unsigned stages, uint64_t turn, json_t *record,
                              struct error *error)
{
    struct trainer *trainer = ladder->trainer;
    struct job *job = trainer->supply.job;
    struct loading loading = feed_epochs(&job->feed, job->batch);
    const bool is_stored = loading.dataset->is_on_storage, is_cold = stages & READS_COLD;
    loading.effort = stages & DECODES ? LOAD_ALL : is_cold ? LOAD_BYTES_ONLY : LOAD_NOTHING;
    /* Each cold turn reads other samples. A warm one keeps to a few, which it can hold. */
    if (is_cold)
        loading.shard.seed += turn;
    if (is_stored && !is_cold) {
        loading.shard = (struct shard){loading.shard.seed, 0, 1, loading.shard.batches};
        loading.samples = MIN(loading.samples, MAX(WARM_BATCHES * loading_global_batch(&loading),
                                                   LEAST_WARM_SAMPLES));
    }
    trainer->exchange.is_alone = !(stages & SUMS);
    if (is_stored && loading.effort != LOAD_NOTHING)
        TRY(cache_prepare(&loading, is_cold ? CACHE_COLD : CACHE_WARM, false, record,
                          silent_progress(), error));
    return supply_restart(&trainer->supply, &loading,
                          !(stages & UPLOADS) && !trainer->device->backend->uses_host_memory,
                          error);
}

static void note_step(struct ladder *ladder, struct trial_of_rung *trial, const struct ballot *all)
{
    const int ranks = team_size(others_of(ladder));
    double *own = xcalloc((size_t)ranks, sizeof *own),
           *device = xcalloc((size_t)ranks, sizeof *device);
    for (int rank = 0; rank < ranks; rank++) {
        own[rank] = all[rank].values[0];
        device[rank] = all[rank].values[1];
        ladder->own_seconds[rank] +=
            trial == &ladder->trials[ladder->trial_of[RUNG_READ]] ? own[rank] : 0;
    }
    sort_rising(own, (size_t)ranks);
    sort_rising(device, (size_t)ranks);
    const double readings[STEP_READINGS] = {own[(ranks - 1) / 2], own[ranks - 1],
                                            device[(ranks - 1) / 2]};
    for (int i = 0; i < STEP_READINGS; i++) {
        trial->seconds[i] = array_grow(trial->seconds[i], trial->steps, sizeof(double));
        trial->seconds[i][trial->steps] = readings[i];
    }
    trial->steps++;
    free(own);
    free(device);
}

/* Ranks keep in step, with or without sums, and all see the same times. */
static enum status take_turn(struct ladder *ladder, struct trial_of_rung *trial,
                             struct error *error)
{
    struct trainer *trainer = ladder->trainer;
    const double length = ladder->duration / PLANNED_ROUNDS / ladder->trial_count;
    const int settling =
        1 +
        (supply_has_loader(&trainer->supply) ? loader_settling_steps(&trainer->supply.loader) : 0);
    double spent = 0;
    for (int step = -settling; step < LEAST_STEPS || spent < length; step++) {
        const double start = clock_seconds();
        enum status status = trial->stages & COMPUTES ? trainer_step(trainer, error)
                                                      : step_without_kernels(trainer, error);
        const double seconds = clock_seconds() - start,
                     size = trainer->supply.size > 0 ? trainer->supply.size : 1;
        if (status == ST_OK && !isfinite(trainer->loss))
            status = FAIL(error, ST_WRONG_RESULT,
                          "the loss is no longer finite. Too high an --lr does that");
        const struct ballot mine = {status, {seconds / size, trainer->supply.seconds / size}}, *all;
        TRY(team_vote(others_of(ladder), &mine, &all, error));
        if (step < 0)
            continue;
        note_step(ladder, trial, all);
        spent += trial->seconds[BY_SLOWEST_RANK][trial->steps - 1];
    }
    if (!supply_has_loader(&trainer->supply))
        return ST_OK;
    loader_stop(&trainer->supply.loader);
    read_tally_add(trial->stages & READS_COLD ? &ladder->cold : &ladder->warm,
                   trainer->supply.loader.tally);
    return ST_OK;
}

/* Every batch of the loader must be whole before any is left as it is. */
static enum status fill_batches(struct supply *supply, struct error *error)
{
    const struct batch *batch;
    for (int i = 0; supply_has_loader(supply) && i < supply->loader.depth; i++)
        TRY(loader_next(&supply->loader, &batch, error));
    if (supply_has_loader(supply))
        loader_stop(&supply->loader);
    return ST_OK;
}

enum status ladder_climb(struct ladder *ladder, json_t *record, struct error *error)
{
    struct team *others = others_of(ladder);
    ladder->own_seconds = xcalloc((size_t)team_size(others), sizeof *ladder->own_seconds);
    plan_trials(ladder);
    TRY(team_agree(others, fill_batches(&ladder->trainer->supply, error), error));
    const double start = clock_seconds();
    uint64_t turn = 0;
    bool is_over = false;
    for (int round = 1; !is_over; round++) {
        for (int i = 0; i < ladder->trial_count; i++) {
            /* There and back, so that a drift favours no rung. */
            struct trial_of_rung *trial =
                &ladder->trials[round % 2 ? i : ladder->trial_count - 1 - i];
            ladder->progress->report(ladder->progress, "timing the stages",
                                     fmin((clock_seconds() - start) / ladder->duration, 1), "");
            TRY(team_agree(others, begin_turn(ladder, trial->stages, ++turn, record, error),
                           error));
            TRY(take_turn(ladder, trial, error));
        }
        is_over = round >= LEAST_ROUNDS &&
                  (clock_seconds() - start) * (round + 0.5) / round >= ladder->duration;
        TRY(team_follow(others, ST_OK, &is_over, error));
    }
    return ST_OK;
}

void ladder_release(struct ladder *ladder)
{
    for (int trial = 0; trial < ladder->trial_count; trial++)
        for (int i = 0; i < STEP_READINGS; i++)
            free(ladder->trials[trial].seconds[i]);
    free(ladder->own_seconds);
}

struct estimate ladder_seconds(const struct ladder *ladder, enum rung rung,
                               enum reading_of_step reading)
{
    if (ladder->trial_of[rung] < 0)
        return (struct estimate){NAN, NAN};
    const struct trial_of_rung *trial = &ladder->trials[ladder->trial_of[rung]];
    return estimate_series(trial->seconds[reading], trial->steps);
}

bool ladder_is_same(const struct ladder *ladder, enum rung one, enum rung other)
{
    return ladder->trial_of[one] == ladder->trial_of[other];
}
