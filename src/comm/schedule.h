/*
 * The collectives, as who sends what to whom and when. Nothing here communicates.
 *
 * They are built from MPI's sends and receives, because its own all-reduce makes no progress in the
 * background, cannot add in one precision and send in another, and over TCP reaches half the link.
 *
 * An operation is cut into pieces that do not depend on each other. Each piece goes through the
 * same number of rounds, and in a round a rank sends at most one slice and receives at most one.
 */
#pragma once

#include "comm/wire.h"

#include <stdbool.h>

enum collective {
    ALL_REDUCE,     /* sums of floats, with the same bits on every rank */
    REDUCE_SCATTER, /* the same, but only each rank's block holds them */
    ALL_GATHER,     /* each rank's block goes to all */
    BROADCAST,      /* from `root` */
    MERGE,          /* bitwise or: a quick all-gather of small things, from zeroed buffers */
    TRANSFER,       /* from `root` to `target`; only those two take part */
};

enum { SLICE_BYTES = 256 << 10 };

struct operation {
    enum collective kind;
    void *data;
    size_t bytes;
    int root, target;
    enum compression compression; /* of an all-reduce */

    /* Set as it is started and as it ends. */
    int rank, ranks;
    double started, finished;
    int lanes_left;
    struct operation *next;
};

struct slice {
    int peer;
    size_t offset, bytes; /* no bytes: nothing is sent or received */
};

struct round {
    struct slice send, receive;
    bool combines;  /* what arrives is added or merged, and does not replace what is there */
    bool publishes; /* what is sent is final: if it is compressed, the sender must keep it so too */
};

int64_t operation_pieces(const struct operation *);
int operation_rounds(const struct operation *);
struct round operation_round(const struct operation *, int64_t piece, int round);

/* Block k starts at k times this. The last ones may be short or empty. */
size_t operation_block_bytes(const struct operation *);
