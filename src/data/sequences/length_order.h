/*
 * The order of samples in data with several buckets. An epoch lines the samples up by bucket,
 * shuffles within each, cuts that line into optimiser steps, and shuffles the steps.
 */
#pragma once

#include "data/sequences/sequences.h"

struct loading;

/* A sample, and the bucket of the batch that it goes into. */
struct pick {
    int64_t index;
    int bucket;
};

struct length_order {
    /* For shuffled epochs: the samples in use, by bucket, and where each bucket starts. */
    int64_t *members;
    int64_t starts[MAX_BUCKETS + 1];
    /* For one pass: the bucket of each of this rank's batches. */
    uint8_t *pass_buckets;
};

void length_order_init(struct length_order *, const struct loading *);
void length_order_release(struct length_order *);

/* The rest need `members`. */

/* Of the steps, on average over epochs. */
void length_order_shares(const struct length_order *, const struct loading *,
                         double by_bucket[MAX_BUCKETS]);
/* Positions are those of loading_sample. */
struct pick length_order_pick(const struct length_order *, const struct loading *,
                              int64_t position);
/* A sample that the bucket holds, chosen by random bits. */
int64_t length_order_stand_in(const struct length_order *, int bucket, uint64_t bits);
