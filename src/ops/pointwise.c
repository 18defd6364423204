#include "ops/ops.h"

#include "base/random.h"

static tensor emit(tensor x, tensor addend, tensor gate, enum activation activation)
{
    return graph_add(x.graph, &(struct node_spec){&op_pointwise,
                                                  .in = {x, [IN_ADDEND] = addend, [IN_GATE] = gate},
                                                  .out = {shape_of(x)}, .activation = activation});
}

tensor copy_of(tensor x)
{
    return emit(x, NO_TENSOR, NO_TENSOR, ACTIVATION_NONE);
}

tensor add(tensor a, tensor b)
{
    const struct shape first = shape_of(a), second = shape_of(b);
    if (!shape_equal(&first, &second))
        return graph_fail(a.graph, "cannot add %s to %s", shape_phrase(&second).text,
                          shape_phrase(&first).text);
    return emit(a, b, NO_TENSOR, ACTIVATION_NONE);
}

tensor relu(tensor x)
{
    return emit(x, NO_TENSOR, NO_TENSOR, ACTIVATION_RELU);
}

tensor relu6(tensor x)
{
    return emit(x, NO_TENSOR, NO_TENSOR, ACTIVATION_RELU6);
}

tensor gate_by(tensor x, tensor activated, enum activation activation)
{
    return emit(x, NO_TENSOR, activated, activation);
}

tensor constant(struct graph *graph, struct shape shape, double value)
{
    const struct fill_attrs attrs = {value};
    return graph_add(graph, &(struct node_spec){&op_fill, WITH_ATTRS(&attrs), .out = {shape}});
}

void increment(tensor counter)
{
    graph_add(counter.graph, &(struct node_spec){&op_increment, .in = {counter}});
}

static tensor emit_dropout(tensor x, tensor seed, tensor step, tensor part,
                           const struct dropout_attrs *attrs)
{
    return graph_add(x.graph,
                     &(struct node_spec){&op_dropout, WITH_ATTRS(attrs),
                                         .in = {x, seed, step, part}, .out = {shape_of(x)}});
}

/* Numbered among its kind alone, so that fusion and back ends do not change the masks. */
struct dropout_attrs next_dropout(const struct graph *graph, const struct op_def *op,
                                  double probability)
{
    uint64_t earlier = 0;
    for (int i = 0; i < graph->node_count; i++)
        earlier += graph->nodes[i]->op == op;
    return (struct dropout_attrs){probability, random_key(earlier, op->name)};
}

tensor drop_elements(tensor x, double probability, tensor seed, tensor step, tensor part)
{
    const struct dropout_attrs attrs = next_dropout(x.graph, &op_dropout, probability);
    return emit_dropout(x, seed, step, part, &attrs);
}

static void pointwise_gradient(const struct gradient_rule *rule)
{
    rule->d_in[0] = rule->d_out[0];
}

/* The same key draws the same mask again, so none is stored. */
static void dropout_gradient(const struct gradient_rule *rule)
{
    rule->d_in[0] = emit_dropout(rule->d_out[0], rule->in[1], rule->in[2], rule->in[3],
                                 ATTRS(dropout_attrs, rule->call));
}

const struct op_def op_pointwise = {
    .name = "pointwise",
    PLAIN(pointwise_plain),
    .gradient = pointwise_gradient,
    .epilogues = EPILOGUE_ALL,
    .may_overwrite = 1U << 0 | 1U << IN_ADDEND | 1U << IN_GATE,
    .narrow_inputs = 1U << 0,
    .narrow_outputs = 1U << 0,
};

const struct op_def op_cast = {
    .name = "cast",
    PLAIN(pointwise_plain),
};

const struct op_def op_fill = {
    .name = "fill",
    PLAIN(fill_plain),
};

const struct op_def op_increment = {
    .name = "increment",
    PLAIN(increment_plain),
    .updates = true,
};

const struct op_def op_dropout = {
    .name = "dropout",
    PLAIN(dropout_plain),
    .gradient = dropout_gradient,
    .epilogues = EPILOGUE_ALL,
    .may_overwrite = 1U << 0 | 1U << IN_ADDEND | 1U << IN_GATE,
    .narrow_inputs = 1U << 0,
    .narrow_outputs = 1U << 0,
};

tensor draw_randoms(struct shape shape, struct draw_attrs attrs, tensor seed, tensor step,
                    tensor part)
{
    return graph_add(seed.graph, &(struct node_spec){&op_draw, WITH_ATTRS(&attrs),
                                                     .in = {seed, step, part}, .out = {shape}});
}

const struct op_def op_draw = {
    .name = "draw",
    PLAIN(draw_plain),
};

tensor standardize_as(tensor bytes, const struct standardize_attrs *attrs, struct shape shape)
{
    shape.dtype = DT_F32;
    return graph_add(bytes.graph, &(struct node_spec){&op_standardize, WITH_ATTRS(attrs),
                                                      .in = {bytes}, .out = {shape}});
}

tensor standardize(tensor bytes, const struct standardize_attrs *attrs)
{
    return standardize_as(bytes, attrs, shape_of(bytes));
}

static void restrict_to_bytes(const struct call *call, struct range *by_slot)
{
    (void)call;
    by_slot[0] = (struct range){0, 256};
}

const struct op_def op_standardize = {
    .name = "standardize",
    PLAIN(standardize_plain),
    .restrict_inputs = restrict_to_bytes,
    .narrow_outputs = 1U << 0,
};
