/*
 * Scaled dot-product attention. The weights are never stored: backward works them out again from
 * the log of each query's sum of exponentials, so memory is linear in the length.
 */
#pragma once

#include "ops/plain/pointwise.h"

/* The last three are the gradient's: the two outputs, and the gradient of the first. */
enum {
    ATTENTION_QUERIES,
    ATTENTION_MEMORY,
    ATTENTION_LENGTHS,
    ATTENTION_SEED,
    ATTENTION_STEP,
    ATTENTION_PART,
    ATTENTION_RESULT,
    ATTENTION_LOG_SUMS,
    ATTENTION_D_RESULT,
};

struct attention_attrs {
    int64_t heads, causal;
    struct dropout_attrs dropout;
};

/* One head of one sample. Each `at` is the element at which its first row starts. */
struct head {
    int64_t queries, keys, size;
    int64_t visible_keys;
    int key_slot; /* the input that has the keys and values */
    int64_t query_at, query_stride, key_at, value_at, key_stride, result_at, result_stride;
    int64_t log_sum_at;
    double scale;
    uint64_t dropout_key, dropout_first;
};

PORTABLE int64_t attention_width(const struct call *call)
{
    return call->in[ATTENTION_QUERIES].dim[2] / (has_input(call, ATTENTION_MEMORY) ? 1 : 3);
}

PORTABLE int64_t attention_keys(const struct call *call)
{
    return call->in[has_input(call, ATTENTION_MEMORY) ? ATTENTION_MEMORY : ATTENTION_QUERIES]
        .dim[1];
}

/* `number` counts through the heads of each sample in turn. */
PORTABLE struct head attention_head(const struct call *call, void *const *in, int64_t number)
{
    const struct attention_attrs *attrs = ATTRS(attention_attrs, call);
    const int64_t width = attention_width(call), sample = number / attrs->heads;
    struct head head;
    head.key_slot = has_input(call, ATTENTION_MEMORY) ? ATTENTION_MEMORY : ATTENTION_QUERIES;
    head.queries = call->in[ATTENTION_QUERIES].dim[1];
    head.keys = attention_keys(call);
    head.size = width / attrs->heads;
    head.visible_keys =
        has_input(call, ATTENTION_LENGTHS) ? (int64_t)INPUT(ATTENTION_LENGTHS, sample) : head.keys;
    head.query_stride = call->in[ATTENTION_QUERIES].dim[2];
    head.key_stride = call->in[head.key_slot].dim[2];
    head.result_stride = width;

    const int64_t column = number % attrs->heads * head.size;
    head.query_at = sample * head.queries * head.query_stride + column;
    head.value_at = (sample * head.keys + 1) * head.key_stride - width + column;
    head.key_at = head.value_at - width;
    head.result_at = sample * head.queries * width + column;
    head.log_sum_at = number * head.queries;
    head.scale = 1 / sqrt((double)head.size);
    head.dropout_key = head.dropout_first = 0;
    if (attrs->dropout.probability > 0) {
        const int64_t before =
            (int64_t)INPUT(ATTENTION_PART, 0) * call->in[0].dim[0] * attrs->heads;
        head.dropout_key = dropout_key(&attrs->dropout, call, in, ATTENTION_SEED);
        head.dropout_first = (uint64_t)(before + number) * (uint64_t)(head.queries * head.keys);
    }
    return head;
}

PORTABLE int64_t keys_seen_by(const struct call *call, const struct head *head, int64_t query)
{
    const bool is_cut = ATTRS(attention_attrs, call)->causal && query < head->visible_keys;
    return is_cut ? query + 1 : head->visible_keys;
}

PORTABLE double dot_product(const struct call *call, void *const *in, int a, int64_t a_at, int b,
                            int64_t b_at, int64_t length)
{
    double sum = 0;
    for (int64_t i = 0; i < length; i++)
        sum += INPUT(a, a_at + i) * INPUT(b, b_at + i);
    return sum;
}

PORTABLE double attention_score(const struct call *call, void *const *in, const struct head *head,
                                int64_t query, int64_t key)
{
    return head->scale * dot_product(call, in, ATTENTION_QUERIES,
                                     head->query_at + query * head->query_stride, head->key_slot,
                                     head->key_at + key * head->key_stride, head->size);
}

/* What dropout multiplies a weight by. */
PORTABLE double attention_kept(const struct call *call, const struct head *head, int64_t query,
                               int64_t key)
{
    const double probability = ATTRS(attention_attrs, call)->dropout.probability;
    const uint64_t number = head->dropout_first + (uint64_t)(query * head->keys + key);
    return random_unit(head->dropout_key, number) < probability ? 0 : 1 / (1 - probability);
}

/* One pass over a query's keys. Returns the log of the sum, and one column of the result. */
PORTABLE double attention_pass(const struct call *call, void *const *in, const struct head *head,
                               int64_t query, int64_t column, double *result)
{
    double largest = minus_infinity(), sum = 0, weighted = 0;
    for (int64_t key = 0; key < keys_seen_by(call, head, query); key++) {
        const double score = attention_score(call, in, head, query, key);
        const double next = fmax(largest, score), shrink = exp(largest - next),
                     weight = exp(score - next);
        const double value =
            INPUT(head->key_slot, head->value_at + key * head->key_stride + column);
        sum = shrink * sum + weight;
        weighted = shrink * weighted + weight * attention_kept(call, head, query, key) * value;
        largest = next;
    }
    *result = weighted / sum;
    return largest + log(sum);
}

/* -> batch x queries x width */
PLAIN_KERNEL(attention_plain)
{
    const int64_t heads = ATTRS(attention_attrs, call)->heads, width = attention_width(call);
    const int64_t row = index / width, queries = call->out[0].dim[1], size = width / heads;
    const struct head head = attention_head(call, in, row / queries * heads + index % width / size);
    attention_pass(call, in, &head, row % queries, index % size, out);
}

/* -> batch x heads x queries */
PLAIN_KERNEL(attention_log_sums_plain)
{
    const struct head head = attention_head(call, in, index / call->out[0].dim[1]);
    double unused;
    out[0] = attention_pass(call, in, &head, index % head.queries, 0, &unused);
}

PORTABLE double attention_weight(const struct call *call, void *const *in, const struct head *head,
                                 int64_t query, int64_t key)
{
    if (key >= keys_seen_by(call, head, query))
        return 0;
    return exp(attention_score(call, in, head, query, key) -
               INPUT(ATTENTION_LOG_SUMS, head->log_sum_at + query));
}

/* With respect to the product of a query and a key. */
PORTABLE double attention_d_product(const struct call *call, void *const *in,
                                    const struct head *head, int64_t query, int64_t key)
{
    const int64_t row = head->result_at + query * head->result_stride;
    const double d_weight = dot_product(call, in, ATTENTION_D_RESULT, row, head->key_slot,
                                        head->value_at + key * head->key_stride, head->size);
    const double mean =
        dot_product(call, in, ATTENTION_D_RESULT, row, ATTENTION_RESULT, row, head->size);
    return head->scale * attention_weight(call, in, head, query, key) *
           (d_weight * attention_kept(call, head, query, key) - mean);
}

/* The gradient of an element of input `slot`, which is part of a query, a key or a value. */
PORTABLE double attention_d_input(const struct call *call, void *const *in, int slot, int64_t index)
{
    const int64_t heads = ATTRS(attention_attrs, call)->heads, width = attention_width(call);
    const int64_t stride = call->in[slot].dim[2], steps = call->in[slot].dim[1];
    const int64_t part = index % stride / width + (slot == ATTENTION_MEMORY);
    const struct head head =
        attention_head(call, in, index / stride / steps * heads + index % width / (width / heads));
    const int64_t own = index / stride % steps, column = index % head.size;
    double sum = 0;
    for (int64_t key = 0; part == 0 && key < head.keys; key++)
        sum += attention_d_product(call, in, &head, own, key) *
               INPUT(head.key_slot, head.key_at + key * head.key_stride + column);
    for (int64_t query = 0; part == 1 && query < head.queries; query++)
        sum += attention_d_product(call, in, &head, query, own) *
               INPUT(ATTENTION_QUERIES, head.query_at + query * head.query_stride + column);
    for (int64_t query = 0; part == 2 && query < head.queries; query++)
        sum += attention_weight(call, in, &head, query, own) *
               attention_kept(call, &head, query, own) *
               INPUT(ATTENTION_D_RESULT, head.result_at + query * head.result_stride + column);
    return sum;
}

PLAIN_KERNEL(attention_grad_queries_plain)
{
    out[0] = attention_d_input(call, in, ATTENTION_QUERIES, index);
}

PLAIN_KERNEL(attention_grad_memory_plain)
{
    out[0] = attention_d_input(call, in, ATTENTION_MEMORY, index);
}
