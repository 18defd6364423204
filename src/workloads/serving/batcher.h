/* A bounded queue of requests, and the rule for when they leave as a batch. It has no lock. */
#pragma once

#include "base/options.h"
#include "record/record.h"

struct batching {
    int64_t max_batch, max_queue;
    double max_wait;
};

/* For a config whose member `batching` is the above. */
/* clang-format off */
#define MAX_BATCH_OPTION(S)                                                                        \
    {"max-batch", "N", INT_AT(S, batching.max_batch), .min = 1, .max = 1 << 16, .flags = OPTION_SWEEP, \
     .help = "the most waiting samples that are computed together (default: --batch, or 8)"}

#define QUEUE_OPTIONS(S)                                                                           \
    {"max-wait", "TIME", REAL_AT(S, batching.max_wait), .max = 60,                                 \
     .flags = OPTION_SWEEP | OPTION_SECONDS | OPTION_BRIEF,                                        \
     .help = "how long a request may wait for its batch to fill, as in 5ms (default 0)"},          \
    {"max-queue", "N", INT_AT(S, batching.max_queue), .min = 1, .max = 1 << 24, .flags = OPTION_SWEEP, \
     .help = "the most requests that may wait; further ones are refused (default 256)"}
/* clang-format on */

/* With the defaults for what is unset. `batch` is --batch. */
struct batching batching_resolve(struct batching, int64_t batch);
bool batching_is_given(const struct batching *);
void batching_record(const struct batching *, json_t *record);

struct ticket {
    int64_t samples;
    const void *input;      /* as the model's plans take it: images have their channels last */
    const int64_t *lengths; /* of sequences; NULL if they are whole */
    float **output;         /* receives logits to be freed; NULL if nobody reads them */
    double arrived, started, ended;
    struct ticket *next;
};

struct batcher {
    struct batching limits;
    struct ticket *first, *last;
    int64_t requests, samples;
};

bool batcher_is_full(const struct batcher *);
void batcher_add(struct batcher *, struct ticket *);
/* When the next batch should start: infinite while nothing waits. */
double batcher_due(const struct batcher *);
/* The list of the first request, and of those after it that fit in `samples`. */
struct ticket *batcher_take(struct batcher *, int64_t samples);
