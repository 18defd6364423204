/*
 * What lies between attention's products. For a group of heads the workspace holds, one after
 * another: the scores as floats, the weights, and for backward the same two for their gradients.
 * A row is one query of one head.
 */
#include "backend/cuda/kernels/dropout.h"
#include "ops/plain/attention.h"

struct query {
    int64_t number; /* among those of all heads of the batch */
    int64_t sample, head, place;
    int keys_seen;
    struct dropping dropping;
    uint64_t first_draw;
};

PORTABLE struct query query_of(const struct node_arguments *a, int64_t row)
{
    const struct attention_attrs *attrs = ATTRS(attention_attrs, a);
    const struct head_group *group = &a->group;
    const int64_t head = group->first_head + row / group->queries * group->head_step;
    struct query query;
    query.place = row % group->queries;
    query.number = head * group->queries + query.place;
    query.sample = head / attrs->heads;
    query.head = head % attrs->heads;
    const int64_t visible = a->in[ATTENTION_LENGTHS]
                                ? load_number(a->in[ATTENTION_LENGTHS], query.sample)
                                : group->keys;
    query.keys_seen = (int)(attrs->causal && query.place < visible ? query.place + 1 : visible);
    query.dropping =
        dropping_of(&attrs->dropout, a->drop_below, a->in[ATTENTION_SEED], a->in[ATTENTION_STEP]);
    const int64_t part = a->drop_below ? load_number(a->in[ATTENTION_PART], 0) : 0;
    query.first_draw =
        (uint64_t)(part * group->batch * attrs->heads * group->queries + query.number) *
        (uint64_t)group->keys;
    return query;
}

PORTABLE float kept(const struct query *query, int key)
{
    return is_dropped(&query->dropping, query->first_draw + (uint64_t)key) ? 0
                                                                           : query->dropping.scale;
}

PORTABLE const float *scores_of(const struct node_arguments *a, int pair, int64_t row)
{
    const int64_t count = a->rows * a->group.key_room;
    return (const float *)((char *)a->workspace +
                           pair * count * (int64_t)(sizeof(float) + sizeof(real))) +
           row * a->group.key_room;
}

PORTABLE real *weights_of(const struct node_arguments *a, int pair, int64_t row)
{
    return (real *)scores_of(a, pair, a->rows) + row * a->group.key_room;
}

NODE_KERNEL(attention_weights)
{
    FOR_ROWS (row, a.rows) {
        const struct query query = query_of(&a, row);
        const float *scores = scores_of(&a, 0, row);
        float largest = -3e38F, sum = 0;
        FOR_LANES (key, query.keys_seen)
            largest = fmaxf(largest, scores[key]);
        largest = warp_max(largest);
        FOR_LANES (key, query.keys_seen)
            sum += __expf(scores[key] - largest);
        const float log_sum = largest + logf(warp_sum(sum));
        FOR_LANES (key, a.group.keys)
            store_one(weights_of(&a, 0, row), key,
                      key < query.keys_seen ? __expf(scores[key] - log_sum) * kept(&query, key)
                                            : 0);
        if (threadIdx.x % WARP == 0)
            store_float(a.out[1], query.number, log_sum);
    }
}

NODE_KERNEL(attention_weights_grad)
{
    const int64_t heads = ATTRS(attention_attrs, &a)->heads;
    FOR_ROWS (row, a.rows) {
        const struct query query = query_of(&a, row);
        const int64_t result =
            ((query.sample * a.group.queries + query.place) * heads + query.head) * a.group.size;
        float mean = 0;
        FOR_LANES (i, a.group.size)
            mean = fmaf(load_one(a.in[ATTENTION_D_RESULT], result + i),
                        load_one(a.in[ATTENTION_RESULT], result + i), mean);
        mean = warp_sum(mean);
        const float log_sum = load_float(a.in[ATTENTION_LOG_SUMS], query.number);
        const float *scores = scores_of(&a, 0, row), *d_weights = scores_of(&a, 1, row);
        FOR_LANES (key, a.group.keys) {
            const bool is_seen = key < query.keys_seen;
            const float weight = is_seen ? __expf(scores[key] - log_sum) : 0,
                        factor = is_seen ? kept(&query, key) : 0;
            store_one(weights_of(&a, 0, row), key, weight * factor);
            store_one(weights_of(&a, 1, row), key,
                      is_seen ? weight * (d_weights[key] * factor - mean) : 0);
        }
    }
}

/* The rest serve cuDNN's fused attention. This gives it each sample's queries, and then its keys.
 */
NODE_KERNEL(list_lengths)
{
    FOR_ITEMS (sample, a.group.batch) {
        ((int32_t *)a.workspace)[sample] = (int32_t)a.group.queries;
        ((int32_t *)a.workspace)[a.columns + sample] =
            (int32_t)load_number(a.in[ATTENTION_LENGTHS], sample);
    }
}

/* It leaves the gradients of padding's keys and values unwritten. A row is a key. */
NODE_KERNEL(clear_padding)
{
    const int64_t width = ATTRS(attention_attrs, &a)->heads * a.group.size,
                  packs = a.columns / WIDTH;
    FOR_ROWS (row, a.rows) {
        if (row % a.group.keys >= load_number(a.in[ATTENTION_LENGTHS], row / a.group.keys))
            FOR_LANES (i, 2 * width / WIDTH)
                store(a.out[0], (row + 1) * packs - 1 - i, pack_of(0));
    }
}

/* Its own random numbers are not ours, so it is given the mask. */
NODE_KERNEL(draw_mask)
{
    FOR_ROWS (row, a.rows) {
        const struct query query = query_of(&a, row);
        const int packs = (int)(a.group.key_room / WIDTH);
        FOR_LANES (i, packs) {
            struct pack mask = pack_of(0);
            if (i * WIDTH < query.keys_seen)
                EACH (k)
                    mask.at[k] = kept(&query, i * WIDTH + k) != 0;
            store(a.workspace, row * packs + i, mask);
        }
    }
}
