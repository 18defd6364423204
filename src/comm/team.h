/*
 * The ranks of one job. Every call but the first few is made by all ranks of the case, in the same
 * order. A NULL team is one process without MPI, so that code need not tell the two apart.
 *
 * Errors travel with team_agree. A rank that fails goes straight to its last team_agree, which the
 * others meet with their next one. So nothing that can fail may stand between one of those and any
 * other collective.
 */
#pragma once

#include "comm/courier.h"
#include "comm/seats.h"
#include "record/record.h"

enum { BALLOT_VALUES = 10 };

struct ballot {
    int64_t status;
    double values[BALLOT_VALUES];
};

struct team {
    const struct mpi_module *mpi;
    int rank, launched;
    int size;               /* the first so many of those launched work on the current case */
    struct member *members; /* by rank */
    struct seating seating; /* of the current case */
    int gpu;                /* this rank's in that case, among those that it can see */
    struct device *device;  /* while it is linked: see link.h */
    double linked_bytes;    /* about what it has sent that way, to tell which counter saw it */
    struct ballot *ballots;
    struct error failure; /* of the current case, once it is agreed */
    struct courier courier;
};

struct team_request {
    const char *network;
    int expected; /* ranks, as the launcher says */
    bool is_one_host;
    double silence_limit, timeout;
    void (*on_fault)(void *context, const struct fault *);
    void *context;
};

/* Starts MPI, which a process can do once, and refuses ranks of another version. If `*team` is set,
 * it must be left, even after a failure. */
enum status team_join(struct team **, const struct team_request *, struct error *);
void team_leave(struct team *);

/* For the first `size` ranks. Between cases, `size` is all that were launched. */
void team_begin_case(struct team *, int size);
/* They split their cores, and keep to those that are `near` if there are enough. */
void team_take_seats(struct team *, const cpu_set_t *near);
void team_end_case(struct team *);

int team_rank(const struct team *);
int team_size(const struct team *);
/* "rank 1 on node7" */
struct phrase team_name_rank(const struct team *, int rank);
/* `phase` is a literal. Faults and errors name it. */
void team_note_phase(struct team *, const char *phase);

/* Starts an operation in the background, waits for it, or both. These need a team. */
void team_start(struct team *, struct operation *);
void team_wait(struct team *, const struct operation *);
void team_run(struct team *, struct operation *);

void team_broadcast(struct team *, void *data, size_t bytes);
/* Every rank's bytes, by rank. To be freed. It needs a team. */
void *team_gather(struct team *, const void *mine, size_t bytes);
/* Takes over rank 0's value, and drops the others'. Returns rank 0's. */
json_t *team_broadcast_json(struct team *, json_t *);
/* Takes over each rank's value. Returns an array of them all on rank 0, and NULL elsewhere. */
json_t *team_gather_json(struct team *, json_t *);

/* Fails on all ranks if it has on any, with an error that names that rank. */
enum status team_agree(struct team *, enum status, struct error *);
/* The same, and gives each rank's ballot. They last until the next such call, or with no team as
 * long as `mine`. */
enum status team_vote(struct team *, const struct ballot *mine, const struct ballot **all,
                      struct error *);
/* Agrees, and gives every rank the sums of all ranks' values. */
enum status team_add_up(struct team *, enum status, double *values, size_t count, struct error *);
/* Agrees, and gives every rank rank 0's `*decision`. */
enum status team_follow(struct team *, enum status, bool *decision, struct error *);
/* Agrees, and fails unless `settings` has rank 0's values. Keys in `free_keys`, each between
 * spaces, may differ. */
enum status team_compare(struct team *, enum status, json_t *settings, const char *free_keys,
                         struct error *);
