/*
 * Notices a rank that has died, has stopped or cannot be reached, which MPI would wait for without
 * end. Rank 0 and each other rank send each other a pulse twice a second. Not thread-safe.
 */
#pragma once

#include "base/text.h"
#include "comm/mpi/module.h"

enum pulse_kind {
    PULSE_ALIVE,
    PULSE_FAREWELL, /* a signal came, to this rank or to the one that it watches */
    PULSE_DONE,     /* the last, of a job that ends well */
    PULSE_ABORT,    /* from the rank that has reported a fault */
};

struct pulse {
    int rank, kind;
    int awaited;       /* the rank that an operation is waiting for, or -1 */
    int was_signalled; /* with a farewell */
    double stuck;      /* seconds since an operation last moved, while there is one */
    double on_device;  /* seconds for which it has waited for collectives there, if it does */
    char phase[64];
    char failure[512]; /* why it cannot go on, while the others may be waiting for its device */
};

/* A rank that this one watches. */
struct contact {
    struct pulse heard, told;
    double heard_at, told_at;
    struct request send;
    bool is_sending;
};

struct watchdog {
    const struct mpi_module *mpi;
    int rank, ranks;
    struct phrase (*name_rank)(const void *context, int rank); /* "rank 1 on node7" */
    const void *context;
    double silence_limit;
    double timeout, deadline; /* of the case; NaN without --timeout */
    int active;               /* the first so many ranks work on it */

    struct contact *contacts; /* by rank */
    int first_contact, end_contact;
    struct pulse own, incoming;
    struct request receive;
    bool is_receiving;
    double leaving_since;   /* NaN until a farewell */
    double overslept_until; /* when it last woke from a pause that others could not forgive */
    int failed_rank;        /* on rank 0, the first that told of a failure, or -1 */
    double failed_at;
};

/* Fill in the members of the first group. */
void watchdog_init(struct watchdog *);
void watchdog_release(struct watchdog *);

/* Sends `own` if it is due, and takes in what has come. */
void watchdog_exchange(struct watchdog *);
void watchdog_forgive_silence(struct watchdog *);
/* Whether both sides have said PULSE_DONE, and nothing is left in flight. */
bool watchdog_is_done(const struct watchdog *);

struct fault {
    struct error error;
    bool is_mine_to_tell; /* on rank 0, and on rank 1 if the fault is rank 0's */
    bool is_cut_off;      /* nothing is heard from rank 0 */
};
/* Whether the job must end. `broken_peer` is a rank for which MPI gave an error, or -1. */
bool watchdog_judge(const struct watchdog *, int broken_peer, struct fault *);
