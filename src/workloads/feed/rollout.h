/* An agent's batch is made by playing: all games take a few moves, each chosen by the network. */
#pragma once

#include "data/game.h"
#include "workloads/feed/upload.h"
#include "workloads/job/job.h"

struct rollout {
    const struct plan *policy;
    int64_t games, length; /* of this rank; the moves of each in one batch */
    struct game *all;
    uint64_t key;              /* of the choices */
    uint64_t next_draw, draws; /* the first game's next, and those of all ranks for one move */

    uint32_t *frames; /* length + 1 stacks of each game. The last are the next batch's first */
    float *heads;
    struct outcome *outcomes;
    struct batch batch;         /* the frames, with the actions that were taken and their returns */
    double environment_seconds; /* of the last batch */
};

/* `name` keeps apart the games of training and of tests. */
void rollout_init(struct rollout *, const struct job *, const struct engine *, int64_t length,
                  const char *name);
void rollout_pin(const struct rollout *, struct uploads *, json_t *record);
void rollout_release(struct rollout *);
size_t rollout_bytes(const struct job *, int64_t games);

/* Also gives the training plan the layers that the network computed on the way. */
enum status rollout_collect(struct rollout *, const struct plan *training, struct error *);
/* For inference, which only needs frames: one move at random. */
void rollout_wander(struct rollout *);
