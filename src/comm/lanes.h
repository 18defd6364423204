/*
 * Carries out operations, in the order in which they were added. Each of a few lanes takes every
 * so-manyth piece, so that the link stays full while one of them adds or waits. Not thread-safe.
 */
#pragma once

#include "comm/mpi/module.h"
#include "comm/schedule.h"

enum { LANES_IN_FLIGHT = 8 }; /* each uses its number as MPI's tag */

struct lane {
    struct operation *operation; /* NULL when it has nothing to do */
    int64_t piece;
    int round_number;
    struct round round;
    struct request send, receive;
    bool is_sending, is_receiving;
    void *outbox, *inbox;
};

struct lanes {
    const struct mpi_module *mpi;
    struct lane all[LANES_IN_FLIGHT];
    struct operation *last; /* NULL when all have finished */
    double bytes_sent;
    int broken_peer; /* one for which MPI reported an error, or -1 */
};

void lanes_init(struct lanes *, const struct mpi_module *);
void lanes_release(struct lanes *);

/* The operation and its data must stay until `lanes_left` is 0. */
void lanes_add(struct lanes *, struct operation *);
/* Never waits. Returns whether any round ended. */
bool lanes_advance(struct lanes *);
/* A rank that a lane is waiting for, or -1. */
int lanes_awaited(const struct lanes *);
