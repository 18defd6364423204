/*
 * A training step whose gradients are summed over ranks, or over several batches. The plan runs in
 * stretches, and after each a bucket of finished gradients sets off while backward goes on.
 */
#pragma once

#include "comm/team.h"
#include "engine/engine.h"

struct exchange_settings {
    struct team *team;
    int64_t batches;      /* of each rank in one step */
    int64_t bucket_bytes; /* a bucket closes with the tensor that brings it to this size */
    enum compression compression;
    bool overlaps;
};

struct bucket {
    struct operation sum;
    size_t offset;
    int ready_after; /* this many nodes */
};

struct exchange {
    struct exchange_settings settings;
    const struct plan *plan;
    struct bucket *buckets;
    int bucket_count, first_update, part_variable;
    float *earlier; /* the sum of the step's earlier batches */
    bool is_alone;  /* nothing is sent, to time one rank by itself */
    int64_t part;   /* of the global batch */

    /* On a device with memory of its own. */
    uint16_t *wire; /* the gradients as they travel, if they are compressed */
    int events;     /* it takes the device's last so many */

    /* Of the last batch, on clock_seconds. Such a device gives the last two only if it sent. */
    double started, computed, summed;
};

/* On an engine that has been started. Release the exchange even if this fails. */
enum status exchange_init(struct exchange *, const struct plan *, const struct exchange_settings *,
                          struct error *);
void exchange_release(struct exchange *);

/* The part of exchange_init that needs no device: from `settings` and `plan`, the buckets without
 * their addresses. */
void exchange_lay_buckets(struct exchange *);

/* Runs the step's batch of that number, and the update unless more are to be summed. The plan may
 * differ from the first in its shapes alone. */
void exchange_run(struct exchange *, const struct plan *, int64_t batch);
/* Of the last step: how long any bucket was on its way. */
double exchange_busy_seconds(const struct exchange *);

/* A bucket size for the store's gradients, from a short measurement on all ranks. Before the first
 * step. */
int64_t choose_bucket_bytes(struct team *, const struct store *);
