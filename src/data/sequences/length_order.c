#include "data/sequences/length_order.h"

#include "base/random.h"
#include "data/loader.h"
#include "data/sequences/buckets.h"

static void plan_pass(struct length_order *order, const struct loading *loading)
{
    const int64_t stride = loading->batch * loading->shard.ranks;
    const int64_t steps = divide_up(loading->samples, stride);
    order->pass_buckets = xcalloc((size_t)steps, 1);
    for (int64_t step = 0; step < steps; step++) {
        const int64_t first = step * stride + loading->shard.rank * loading->batch;
        for (int64_t i = first; i < MIN(first + loading->batch, loading->samples); i++) {
            const int bucket = bucket_of(corpus_of(loading->dataset), loading->split, i);
            order->pass_buckets[step] = (uint8_t)MAX(order->pass_buckets[step], bucket);
        }
    }
}

static void sort_members(struct length_order *order, const struct loading *loading)
{
    const struct corpus *corpus = corpus_of(loading->dataset);
    int64_t filled[MAX_BUCKETS] = {0};
    for (int64_t i = 0; i < loading->samples; i++)
        order->starts[bucket_of(corpus, loading->split, loading_member(loading, i)) + 1]++;
    for (int bucket = 0; bucket < MAX_BUCKETS; bucket++)
        order->starts[bucket + 1] += order->starts[bucket];
    order->members = xcalloc((size_t)loading->samples, sizeof *order->members);
    for (int64_t i = 0; i < loading->samples; i++) {
        const int64_t index = loading_member(loading, i);
        const int bucket = bucket_of(corpus, loading->split, index);
        order->members[order->starts[bucket] + filled[bucket]++] = index;
    }
}

void length_order_init(struct length_order *order, const struct loading *loading)
{
    *order = (struct length_order){0};
    if (loading->is_one_pass)
        plan_pass(order, loading);
    else if (loading->dataset->shuffles)
        sort_members(order, loading);
}

void length_order_release(struct length_order *order)
{
    free(order->members);
    free(order->pass_buckets);
    *order = (struct length_order){0};
}

static int bucket_at(const struct length_order *order, int64_t place)
{
    int bucket = 0;
    while (place >= order->starts[bucket + 1])
        bucket++;
    return bucket;
}

void length_order_shares(const struct length_order *order, const struct loading *loading,
                         double by_bucket[MAX_BUCKETS])
{
    const int64_t stretch = MIN(loading_global_batch(loading), loading->samples),
                  steps = loading->samples / stretch;
    memset(by_bucket, 0, MAX_BUCKETS * sizeof *by_bucket);
    for (int64_t step = 0; step < steps; step++) {
        const double after_gap = (double)(step + 1) / (double)(steps + 1);
        const int64_t last = (step + 1) * stretch - 1;
        by_bucket[bucket_at(order, last)] += (1 - after_gap) / (double)steps;
        by_bucket[bucket_at(order, last + loading->samples % stretch)] += after_gap / (double)steps;
    }
}

struct pick length_order_pick(const struct length_order *order, const struct loading *loading,
                              int64_t position)
{
    enum { STEP_STREAM = MAX_BUCKETS, GAP_STREAM };
    /* With fewer samples than a step takes, each step is an epoch that wraps around. */
    const int64_t samples = loading->samples, global_batch = loading_global_batch(loading);
    const int64_t stretch = MIN(global_batch, samples), steps = samples / stretch;
    const int64_t step = position / global_batch;
    const uint64_t key =
        random_bits(random_key(loading->shard.seed, "shuffle"), (uint64_t)(step / steps));

    /* The samples that fill no step lie in a gap, so that they are not always the longest. */
    const int64_t chosen = random_permute(random_bits(key, STEP_STREAM), step % steps, steps);
    const int64_t gap = (int64_t)(random_bits(key, GAP_STREAM) % (uint64_t)(steps + 1));
    const int64_t first = chosen * stretch + (chosen >= gap ? samples % stretch : 0);

    const int64_t place = first + position % global_batch % stretch;
    const int own = bucket_at(order, place);
    const int64_t start = order->starts[own], size = order->starts[own + 1] - start;
    return (struct pick){order->members[start + random_permute(random_bits(key, (uint64_t)own),
                                                               place - start, size)],
                         bucket_at(order, first + stretch - 1)};
}

int64_t length_order_stand_in(const struct length_order *order, int bucket, uint64_t bits)
{
    return order->members[bits % (uint64_t)order->starts[bucket + 1]];
}
