#include "ops/ops.h"

static tensor emit_cross_entropy(tensor logits, tensor target, struct cross_entropy_attrs attrs)
{
    struct graph *graph = logits.graph;
    const struct shape scores = shape_of(logits), targets = shape_of(target);
    const struct shape rows = SHAPE(DT_F32, shape_rows(&scores));
    if (targets.dtype != DT_I64 || shape_elements(&targets) != rows.dim[0])
        return graph_fail(graph, "the loss needs one int64 target for each row of logits");

    const tensor count = graph_add(
        graph, &(struct node_spec){&op_count_targets, .in = {target}, .out = {SCALAR(DT_F32)}});
    const tensor shares =
        graph_add(graph, &(struct node_spec){&op_cross_entropy, WITH_ATTRS(&attrs),
                                             .in = {logits, target, count}, .out = {rows, rows}});
    return sum_rows(shares, SCALAR(DT_F32));
}

tensor cross_entropy(tensor logits, tensor target, double smoothing)
{
    return emit_cross_entropy(logits, target, (struct cross_entropy_attrs){smoothing});
}

tensor padded_cross_entropy(tensor logits, tensor target, double smoothing, int64_t multiple)
{
    const tensor padded = pad_product(logits, multiple);
    const struct shape before = shape_of(logits), after = shape_of(padded);
    const int64_t padding = shape_columns(&after) - shape_columns(&before);
    return emit_cross_entropy(padded, target, (struct cross_entropy_attrs){smoothing, padding});
}

static void cross_entropy_gradient(const struct gradient_rule *rule)
{
    const tensor *in = rule->in;
    const struct node_spec spec = {
        &op_cross_entropy_grad,
        WITH_ATTRS(ATTRS(cross_entropy_attrs, rule->call)),
        .in = {in[CE_LOGITS], in[CE_TARGET], in[CE_COUNT], rule->out[1], rule->d_out[0]},
        .out = {rule->call->in[CE_LOGITS]},
    };
    rule->d_in[CE_LOGITS] = graph_add(in[CE_LOGITS].graph, &spec);
}

static void restrict_loss_inputs(const struct call *call, struct range *by_slot)
{
    by_slot[CE_TARGET] = (struct range){0, (double)classes_of(call)};
    by_slot[CE_COUNT] = (struct range){1, 2};
    by_slot[CE_LOG_SUM] = (struct range){8, 9};
}

static int64_t target_of_row(const struct call *call, void *const *in, int64_t index)
{
    const int64_t columns = shape_columns(&call->in[CE_LOGITS]);
    return index - index % columns + (int64_t)INPUT(CE_TARGET, index / columns);
}

const struct op_def op_count_targets = {
    .name = "count_targets",
    PLAIN(count_targets_plain),
};

const struct op_def op_cross_entropy = {
    .name = "cross_entropy",
    PLAIN(cross_entropy_plain),
    .gradient = cross_entropy_gradient,
    .restrict_inputs = restrict_loss_inputs,
    .narrow_inputs = 1U << CE_LOGITS,
};

const struct op_def op_cross_entropy_grad = {
    .name = "cross_entropy_grad",
    PLAIN(cross_entropy_grad_plain),
    .restrict_inputs = restrict_loss_inputs,
    .rare_element = target_of_row,
    .may_overwrite = 1U << CE_LOGITS,
    .narrow_inputs = 1U << CE_LOGITS,
    .narrow_outputs = 1U << 0,
};

tensor binary_cross_entropy(tensor logits, tensor target)
{
    const struct shape scores = shape_of(logits), targets = shape_of(target);
    if (!shape_same_dims(&scores, &targets))
        return graph_fail(logits.graph, "the loss needs one target for each logit");
    const struct node_spec spec = {&op_binary_cross_entropy, .in = {logits, target},
                                   .out = {scores}};
    return sum_rows(graph_add(logits.graph, &spec), SCALAR(DT_F32));
}

static void binary_cross_entropy_gradient(const struct gradient_rule *rule)
{
    const struct node_spec spec = {&op_binary_cross_entropy_grad,
                                   .in = {rule->in[0], rule->in[1], rule->d_out[0]},
                                   .out = {rule->call->in[0]}};
    rule->d_in[0] = graph_add(rule->in[0].graph, &spec);
}

static void restrict_to_bits(const struct call *call, struct range *by_slot)
{
    (void)call;
    by_slot[1] = (struct range){0, 2};
}

const struct op_def op_binary_cross_entropy = {
    .name = "binary_cross_entropy",
    PLAIN(binary_cross_entropy_plain),
    .gradient = binary_cross_entropy_gradient,
    .restrict_inputs = restrict_to_bits,
    .narrow_inputs = 1U << 0,
};

const struct op_def op_binary_cross_entropy_grad = {
    .name = "binary_cross_entropy_grad",
    PLAIN(binary_cross_entropy_grad_plain),
    .restrict_inputs = restrict_to_bits,
    .narrow_inputs = 1U << 0,
    .narrow_outputs = 1U << 0,
};
