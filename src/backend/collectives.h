/* What a back end with memory of its own needs to sum gradients over batches and over ranks. */
#pragma once

#include "backend/backend.h"

/* Made by one rank and carried to all, which find each other by it. */
struct invitation {
    char bytes[128];
};

struct collectives {
    /* These enqueue. `count` floats are rounded up to a whole 32 bytes, on which all buffers start.
     * Only `prepare` compiles, for gradients that travel as that type. */
    void (*prepare)(struct device *, enum dtype wire);
    void (*add)(struct device *, enum stream, float *to, const float *addend, size_t count);
    void (*narrow)(struct device *, enum stream, void *wire, const float *from, size_t count);
    void (*widen)(struct device *, enum stream, float *to, const void *wire, size_t count);

    /* ST_UNSUPPORTED, with the reason, if the library behind the rest is missing. */
    enum status (*load)(struct error *);
    enum status (*invite)(struct invitation *, struct error *);
    /* Waits for all ranks. Errors surface at sync. */
    void (*join)(struct device *, const struct invitation *, int rank, int ranks);
    /* If `is_orderly`, all ranks must call it so. */
    void (*leave)(struct device *, bool is_orderly);
    /* From any thread. An error here means that what is enqueued may never end. */
    enum status (*check)(struct device *, struct error *);

    /* These enqueue on STREAM_COMMUNICATION. `to` and `from` may be the same. The buffers of the
     * second and third hold a block of `count` floats for each rank. */
    void (*all_reduce)(struct device *, void *to, const void *from, size_t count, enum dtype);
    void (*reduce_scatter)(struct device *, float *to, const float *from, size_t count);
    void (*all_gather)(struct device *, float *to, const float *from, size_t count);
    void (*broadcast)(struct device *, void *to, const void *from, size_t bytes, int root);
    void (*send)(struct device *, const void *from, size_t bytes, int peer);
    void (*receive)(struct device *, void *to, size_t bytes, int peer);
};
