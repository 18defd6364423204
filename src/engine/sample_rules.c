#include "engine/sample_rules.h"

#include "base/memory.h"
#include "ops/ops.h"

enum {
    FIRST = 1,
    FIRST_TWO = 3,
    EVERY = (1U << OWN_INPUTS) - 1,
    NORMED = 1U << BN_X | 1U << BN_DY
};

static const struct sample_rule rules[] = {
    {&op_conv, FIRST},
    {&op_conv_grad_input, FIRST},
    {&op_conv_grad_weight, FIRST_TWO, .sums = true},
    {&op_batch_stats, FIRST, .sums = true},
    {&op_batch_norm, FIRST},
    {&op_batch_norm_grad_affine, NORMED, .sums = true},
    {&op_batch_norm_grad_input, NORMED},
    {&op_sum_rows, FIRST, .sums = true},
    {&op_max_pool, FIRST},
    {&op_max_pool_grad, FIRST_TWO},
    {&op_avg_pool, FIRST},
    {&op_avg_pool_grad, FIRST},
    {&op_pointwise, FIRST},
    {&op_standardize, FIRST},
    {&op_cast, FIRST},
    {&op_concat, EVERY},
    {&op_slice, FIRST},
};

bool input_is_by_sample(const struct sample_rule *rule, const struct node *node, int slot)
{
    return node->in[slot] && (slot >= OWN_INPUTS || rule->by_sample >> slot & 1);
}

static bool is_batch_of_images(const struct value *value, int64_t batch)
{
    return value->home != HOME_STORE && value->shape.rank == 4 && value->shape.dim[0] == batch;
}

static bool has_usual_operands(const struct graph *graph, const struct node *node,
                               const struct sample_rule *rule)
{
    const struct call *call = &node->call;
    const int64_t batch = call->in[0].dim[0];
    bool has = !rule->sums || (!call_epilogues(call) && call->out[0].dtype == DT_F32);
    for (int slot = 0; slot < MAX_INPUTS; slot++)
        if (input_is_by_sample(rule, node, slot))
            has &= is_batch_of_images(&graph->values[node->in[slot]], batch);
    for (int slot = 0; !rule->sums && slot < call->outputs; slot++)
        has &= is_batch_of_images(&graph->values[node->out[slot]], batch);
    if (node->op == &op_sum_rows)
        has &= shape_elements(&call->out[0]) == shape_columns(&call->in[0]);
    if (node->op == &op_slice)
        has &= ATTRS(slice_attrs, call)->rows == shape_rows(&call->in[0]);
    return has;
}

const struct sample_rule *sample_rule_of(const struct graph *graph, const struct node *node)
{
    for (const struct sample_rule *rule = rules; rule < rules + COUNT_OF(rules); rule++)
        if (rule->op == node->op)
            return has_usual_operands(graph, node, rule) ? rule : NULL;
    return NULL;
}

void attrs_for_group(struct node *node, int64_t batch, int64_t samples)
{
    const struct op_def *op = node->op;
    void *attrs = node->call.attrs;
    const int64_t rows = shape_rows(&node->call.in[0]);
    if (op == &op_conv || op == &op_conv_grad_input || op == &op_conv_grad_weight)
        ((struct conv_attrs *)attrs)->window.batch = (int)samples;
    if (op == &op_max_pool || op == &op_max_pool_grad || op == &op_avg_pool ||
        op == &op_avg_pool_grad)
        ((struct pool_attrs *)attrs)->window.batch = (int)samples;
    if (op == &op_slice)
        ((struct slice_attrs *)attrs)->rows = rows / batch * samples;
    if (op == &op_batch_norm_grad_input)
        ((struct batch_norm_attrs *)attrs)->other_rows = rows / batch * (batch - samples);
}
