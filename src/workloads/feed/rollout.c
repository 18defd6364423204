#include "workloads/feed/rollout.h"

#include "base/clock.h"
#include "base/random.h"
#include "base/statistics.h"
#include "workloads/quality/decoding.h"
#include "workloads/quality/evaluate.h"

enum { HEAD_FLOATS = GAME_ACTIONS + 1, RANDOM_GAMES = 1000 };

static size_t frame_bytes(int64_t games, int64_t length)
{
    return (size_t)(games * (length + 1)) * STACK_PIXELS * sizeof(uint32_t);
}

size_t rollout_bytes(const struct job *job, int64_t games)
{
    return frame_bytes(games, job->settings.rollout) + frame_bytes(games, 1);
}

static uint32_t *frames_at(const struct rollout *rollout, int64_t move, int64_t game)
{
    return rollout->frames + (move * rollout->games + game) * STACK_PIXELS;
}

/* Games are numbered through all ranks, so they do not depend on how they are split. */
void rollout_init(struct rollout *rollout, const struct job *job, const struct engine *engine,
                  int64_t length, const char *name)
{
    const uint64_t key = random_key(job->feed.shard.seed, name);
    const int64_t games = job->batch, first = games * team_rank(job->team);
    const size_t moves = (size_t)(games * length);
    *rollout = (struct rollout){job_plan(job, engine, PLAN_SCORING, 0),
                                games,
                                length,
                                xcalloc((size_t)games, sizeof *rollout->all),
                                random_key(key, "actions"),
                                (uint64_t)first,
                                (uint64_t)(games * job->ranks),
                                xcalloc_pages(frame_bytes(games, length)),
                                xcalloc_pages((size_t)games * HEAD_FLOATS * sizeof(float)),
                                xcalloc(moves, sizeof *rollout->outcomes)};
    rollout->batch = (struct batch){rollout->frames, xcalloc(moves, sizeof(int64_t)),
                                    .real_targets = xcalloc(moves, sizeof(float))};
    for (int64_t i = 0; i < games; i++) {
        game_start(&rollout->all[i], random_bits(key, (uint64_t)(first + i)));
        game_stack_frame(&rollout->all[i], NULL, frames_at(rollout, length, i));
    }
}

void rollout_pin(const struct rollout *rollout, struct uploads *uploads, json_t *record)
{
    uploads_pin(uploads, rollout->frames, frame_bytes(rollout->games, rollout->length), record);
    uploads_pin(uploads, rollout->heads, (size_t)rollout->games * HEAD_FLOATS * sizeof(float),
                record);
}

void rollout_release(struct rollout *rollout)
{
    batch_release(&rollout->batch);
    free(rollout->all);
    free(rollout->heads);
    free(rollout->outcomes);
    *rollout = (struct rollout){0};
}

static enum status ask_network(struct rollout *rollout, int64_t move, struct error *error)
{
    const struct plan *plan = rollout->policy;
    const size_t floats = (size_t)rollout->games * HEAD_FLOATS;
    plan_upload(plan, &(struct batch){frames_at(rollout, move, 0)});
    plan_run(plan);
    TRY(device_copy_now(plan->engine->device, rollout->heads, plan_address(plan, "output"),
                        floats * sizeof(float), error));
    if (!all_finite(rollout->heads, floats))
        return FAIL(error, ST_WRONG_RESULT,
                    "the agent's outputs are not finite. Too high an --lr does that");
    return ST_OK;
}

static int choose_action(const float *logits, double draw)
{
    const float largest = logits[best_of(logits, GAME_ACTIONS)];
    double up_to[GAME_ACTIONS], sum = 0;
    for (int i = 0; i < GAME_ACTIONS; i++)
        up_to[i] = sum += exp((double)logits[i] - largest);
    int action = 0;
    while (action + 1 < GAME_ACTIONS && draw * sum >= up_to[action])
        action++;
    return action;
}

static void move_all(struct rollout *rollout, int64_t move)
{
    const double start = clock_seconds();
#pragma omp parallel for
    for (int64_t i = 0; i < rollout->games; i++) {
        const int64_t at = move * rollout->games + i;
        const int action =
            choose_action(rollout->heads + i * HEAD_FLOATS,
                          random_unit(rollout->key, rollout->next_draw + (uint64_t)i));
        rollout->batch.targets[at] = action;
        rollout->outcomes[at] = game_move(&rollout->all[i], action);
        game_stack_frame(&rollout->all[i], frames_at(rollout, move, i),
                         frames_at(rollout, move + 1, i));
    }
    rollout->next_draw += rollout->draws;
    rollout->environment_seconds += clock_seconds() - start;
}

static void carry_frames_over(struct rollout *rollout)
{
    const double start = clock_seconds();
#pragma omp parallel for
    for (int64_t i = 0; i < rollout->games; i++)
        memcpy(frames_at(rollout, 0, i), frames_at(rollout, rollout->length, i),
               STACK_PIXELS * sizeof(uint32_t));
    rollout->environment_seconds = clock_seconds() - start;
}

static void remember_layers(const struct plan *policy, const struct plan *training, int64_t move)
{
    struct device *device = policy->engine->device;
    for (int i = 0; i < REMEMBERED_LAYERS; i++) {
        const char *name = remembered_names[i];
        const size_t bytes = shape_bytes(plan_shape(policy, name));
        device->backend->copy(device, STREAM_COMPUTE,
                              (char *)plan_address(training, name) + (size_t)move * bytes,
                              plan_address(policy, name), bytes);
    }
}

/* A test has no `training`. */
static enum status play(struct rollout *rollout, const struct plan *training, struct error *error)
{
    carry_frames_over(rollout);
    for (int64_t move = 0; move < rollout->length; move++) {
        TRY(ask_network(rollout, move, error));
        if (training)
            remember_layers(rollout->policy, training, move);
        move_all(rollout, move);
    }
    return ST_OK;
}

/* What follows the last move is taken to be worth what the network says. */
enum status rollout_collect(struct rollout *rollout, const struct plan *training,
                            struct error *error)
{
    TRY(play(rollout, training, error));
    TRY(ask_network(rollout, rollout->length, error));
    for (int64_t i = 0; i < rollout->games; i++) {
        double later = rollout->heads[i * HEAD_FLOATS + GAME_ACTIONS];
        for (int64_t at = (rollout->length - 1) * rollout->games + i; at >= 0;
             at -= rollout->games) {
            const struct outcome *outcome = &rollout->outcomes[at];
            later = outcome->reward + (outcome->ends_return ? 0 : REWARD_DISCOUNT * later);
            rollout->batch.real_targets[at] = (float)later;
        }
    }
    return ST_OK;
}

/* The heads are still zeros, which makes every action as likely. */
void rollout_wander(struct rollout *rollout)
{
    carry_frames_over(rollout);
    move_all(rollout, 0);
}

static double score_of_random_play(uint64_t seed)
{
    const uint64_t key = random_key(seed, "random play");
    struct game game;
    double points = 0;
    game_start(&game, key);
    for (uint64_t move = 0, games = 0; games < RANDOM_GAMES; move++) {
        const int ended =
            game_move(&game, (int)(random_bits(~key, move) % GAME_ACTIONS)).final_points;
        games += ended >= 0;
        points += MAX(ended, 0);
    }
    return points / RANDOM_GAMES;
}

/* Only each game's first round counts. Stopping at a number of rounds would favour the short. */
enum status evaluate_play(struct job *job, const struct engine *engine,
                          struct evaluation *evaluation, struct progress *progress,
                          struct error *error)
{
    struct tally *tally = &evaluation->tally;
    struct rollout rollout;
    bool *has_ended = xcalloc((size_t)job->batch, sizeof *has_ended);
    enum status status = ST_OK;
    rollout_init(&rollout, job, engine, 1, "test");
    while (status == ST_OK && tally->samples < (double)job->batch) {
        progress->report(progress, "testing", NAN,
                         format_phrase("%.0f games played", tally->samples).text);
        status = play(&rollout, NULL, error);
        for (int64_t i = 0; i < job->batch; i++) {
            if (has_ended[i] || rollout.outcomes[i].final_points < 0)
                continue;
            has_ended[i] = true;
            tally->points += rollout.outcomes[i].final_points;
            tally->samples++;
        }
    }
    if (team_rank(job->team) == 0)
        tally->random_score = score_of_random_play(job->feed.shard.seed);
    rollout_release(&rollout);
    free(has_ended);
    return status;
}
