#include "ops/ops.h"

tensor attend(struct attention_args args)
{
    struct graph *graph = args.queries.graph;
    const int64_t batch = dim(args.queries, 0), queries = dim(args.queries, 1);
    const int64_t width = dim(args.queries, 2) / (args.memory.id ? 1 : 3);
    struct attention_attrs attrs = {args.heads, args.causal};
    if (shape_of(args.queries).rank != 3 || width % args.heads != 0 ||
        (args.memory.id ? dim(args.memory, 2) != 2 * width : dim(args.queries, 2) != 3 * width))
        return graph_fail(graph, "the queries, keys and values do not divide into %d heads",
                          args.heads);
    if (args.dropout > 0)
        attrs.dropout = next_dropout(graph, &op_attention, args.dropout);
    const struct node_spec spec = {
        &op_attention,
        WITH_ATTRS(&attrs),
        .in = {args.queries, args.memory, args.key_lengths, args.seed, args.step, args.part},
        .out = {SHAPE(DT_F32, batch, queries, width), SHAPE(DT_F32, batch, args.heads, queries)},
    };
    return graph_add(graph, &spec);
}

static void attention_gradient(const struct gradient_rule *rule)
{
    struct node_spec spec = {
        &op_attention_grad, WITH_ATTRS(ATTRS(attention_attrs, rule->call)),
        .in = {[ATTENTION_RESULT] = rule->out[0], rule->out[1], rule->d_out[0]},
        .out = {rule->call->in[ATTENTION_QUERIES], rule->call->in[ATTENTION_MEMORY]}};
    for (int slot = 0; slot < ATTENTION_RESULT; slot++)
        spec.in[slot] = rule->in[slot];
    rule->d_in[ATTENTION_QUERIES] = graph_add(rule->in[0].graph, &spec);
    rule->d_in[ATTENTION_MEMORY] = sibling_output(rule->d_in[ATTENTION_QUERIES], 1);
}

/* Every query meets every key, even where a mask hides it. */
static double attention_flops(const struct call *call)
{
    return 4.0 * (double)shape_rows(&call->in[ATTENTION_QUERIES]) * (double)attention_keys(call) *
           (double)attention_width(call);
}

static double attention_grad_flops(const struct call *call)
{
    return 2 * attention_flops(call);
}

/* Larger scores would leave each query with one key that matters. */
static void restrict_attention(const struct call *call, struct range *by_slot)
{
    by_slot[ATTENTION_QUERIES] = by_slot[ATTENTION_MEMORY] = (struct range){-1.5, 1.5};
    by_slot[ATTENTION_RESULT] = (struct range){-1, 1};
    by_slot[ATTENTION_LENGTHS] = ragged_lengths(attention_keys(call));
    by_slot[ATTENTION_LOG_SUMS] = (struct range){2, 3};
}

const struct op_def op_attention = {
    .name = "attention",
    PLAIN_OF_OUTPUT(0, attention_plain),
    PLAIN_OF_OUTPUT(1, attention_log_sums_plain),
    .gradient = attention_gradient,
    .flops = attention_flops,
    .restrict_inputs = restrict_attention,
    .narrow_inputs = 1U << ATTENTION_QUERIES | 1U << ATTENTION_MEMORY,
    .narrow_outputs = 1U << 0,
};

const struct op_def op_attention_grad = {
    .name = "attention_grad",
    PLAIN_OF_OUTPUT(0, attention_grad_queries_plain),
    PLAIN_OF_OUTPUT(1, attention_grad_memory_plain),
    .flops = attention_grad_flops,
    .restrict_inputs = restrict_attention,
    .narrow_inputs = 1U << ATTENTION_QUERIES | 1U << ATTENTION_MEMORY | 1U << ATTENTION_RESULT |
                     1U << ATTENTION_D_RESULT,
    .narrow_outputs = 1U << 0 | 1U << 1,
};
