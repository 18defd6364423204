#include "ops/ops.h"

tensor normalize_rows(tensor x, tensor gamma, tensor beta, double epsilon)
{
    const struct layer_norm_attrs attrs = {epsilon};
    const struct shape shape = shape_of(x);
    return graph_add(x.graph,
                     &(struct node_spec){&op_layer_norm, WITH_ATTRS(&attrs), .in = {x, gamma, beta},
                                         .out = {shape, SHAPE(DT_F32, shape_rows(&shape), 2)}});
}

static void layer_norm_gradient(const struct gradient_rule *rule)
{
    struct graph *graph = rule->in[LN_X].graph;
    const struct shape row = rule->call->in[LN_GAMMA];
    struct node_spec spec = {
        &op_layer_norm_grad_affine,
        .in = {rule->in[LN_X], rule->in[LN_GAMMA], rule->d_out[0], rule->out[1]},
        .out = {row, row}};
    rule->d_in[LN_GAMMA] = graph_add(graph, &spec);
    rule->d_in[LN_BETA] = sibling_output(rule->d_in[LN_GAMMA], 1);

    spec.op = &op_layer_norm_grad_input;
    spec.out[0] = rule->call->in[LN_X];
    spec.out[1] = (struct shape){0};
    rule->d_in[LN_X] = graph_add(graph, &spec);
}

static void restrict_moments(const struct call *call, struct range *by_slot)
{
    (void)call;
    by_slot[LN_MOMENTS] = (struct range){0.2, 1};
}

const struct op_def op_layer_norm = {
    .name = "layer_norm",
    PLAIN_OF_OUTPUT(0, layer_norm_plain),
    PLAIN_OF_OUTPUT(1, layer_norm_moments_plain),
    .gradient = layer_norm_gradient,
    .repeats = true,
    .narrow_inputs = 1U << LN_X,
    .narrow_outputs = 1U << 0,
};

const struct op_def op_layer_norm_grad_affine = {
    .name = "layer_norm_grad_affine",
    PLAIN(layer_norm_grad_affine_plain),
    .restrict_inputs = restrict_moments,
    .narrow_inputs = 1U << LN_X | 1U << LN_DY,
};

const struct op_def op_layer_norm_grad_input = {
    .name = "layer_norm_grad_input",
    PLAIN(layer_norm_grad_input_plain),
    .restrict_inputs = restrict_moments,
    .epilogues = EPILOGUE_ADDEND,
    .narrow_inputs = 1U << LN_X | 1U << LN_DY,
    .narrow_outputs = 1U << 0,
};
