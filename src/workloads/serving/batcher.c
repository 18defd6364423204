#include "workloads/serving/batcher.h"

#include <math.h>

enum { USUAL_BATCH = 8, USUAL_QUEUE = 256 };

struct batching batching_resolve(struct batching given, int64_t batch)
{
    const int64_t usual = batch != UNSET ? batch : USUAL_BATCH;
    return (struct batching){given.max_batch != UNSET ? given.max_batch : usual,
                             given.max_queue != UNSET ? given.max_queue : USUAL_QUEUE,
                             isnan(given.max_wait) ? 0 : given.max_wait};
}

bool batching_is_given(const struct batching *given)
{
    return given->max_batch != UNSET || given->max_queue != UNSET || !isnan(given->max_wait);
}

void batching_record(const struct batching *batching, json_t *record)
{
    record_set_config(record, "max_batch", json_integer(batching->max_batch));
    record_set_config(record, "max_wait", json_real(batching->max_wait));
    record_set_config(record, "max_queue", json_integer(batching->max_queue));
}

bool batcher_is_full(const struct batcher *batcher)
{
    return batcher->requests >= batcher->limits.max_queue;
}

void batcher_add(struct batcher *batcher, struct ticket *request)
{
    request->next = NULL;
    *(batcher->first ? &batcher->last->next : &batcher->first) = request;
    batcher->last = request;
    batcher->requests++;
    batcher->samples += request->samples;
}

double batcher_due(const struct batcher *batcher)
{
    if (!batcher->first)
        return INFINITY;
    const bool cannot_grow =
        batcher->samples >= batcher->limits.max_batch || batcher_is_full(batcher);
    return batcher->first->arrived + (cannot_grow ? 0 : batcher->limits.max_wait);
}

struct ticket *batcher_take(struct batcher *batcher, int64_t samples)
{
    struct ticket *taken = batcher->first, *last;
    do {
        last = batcher->first;
        batcher->first = last->next;
        batcher->requests--;
        batcher->samples -= last->samples;
        samples -= last->samples;
    } while (batcher->first && batcher->first->samples <= samples);
    last->next = NULL;
    return taken;
}
