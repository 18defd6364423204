#include "ops/ops.h"

tensor recur(tensor projected, tensor weight, tensor bias, tensor lengths,
             struct recurrent_attrs attrs)
{
    const int64_t batch = dim(projected, 0), steps = dim(projected, 1), width = dim(weight, 1);
    const int64_t gates = cell_gates(attrs.cell);
    if (dim(projected, 2) != gates * width || dim(weight, 0) != gates * width)
        return graph_fail(projected.graph, "the gates of a recurrent layer do not fit its state");
    const struct node_spec spec = {
        &op_recurrent,
        WITH_ATTRS(&attrs),
        .in = {projected, weight, lengths, bias},
        .out = {SHAPE(DT_F32, batch, steps, width),
                SHAPE(DT_F32, batch, steps, (gates + 1) * width)},
    };
    return graph_add(projected.graph, &spec);
}

tensor lstm_cell(tensor gates, tensor memory)
{
    return graph_add(gates.graph, &(struct node_spec){&op_lstm_cell, .in = {gates, memory},
                                                      .out = {shape_of(memory), shape_of(memory)}});
}

static void recurrent_gradient(const struct gradient_rule *rule)
{
    const struct recurrent_attrs *attrs = ATTRS(recurrent_attrs, rule->call);
    const struct shape gates = rule->call->in[RNN_PROJECTED], hidden = rule->call->out[0];
    const bool is_gru = attrs->cell == CELL_GRU;
    const struct node_spec spec = {
        &op_recurrent_grad,
        WITH_ATTRS(attrs),
        .in = {rule->d_out[0], rule->in[RNN_WEIGHT], rule->in[RNN_LENGTHS], rule->out[0],
               rule->out[1]},
        .out = {gates, hidden, is_gru ? gates : (struct shape){0}},
    };
    const tensor d_product = graph_add(rule->in[0].graph, &spec);
    const tensor before =
        slice(rule->out[0], hidden.dim[0], attrs->reverse ? hidden.dim[2] : -hidden.dim[2], hidden);
    rule->d_in[RNN_BIAS] = bias_gradient(d_product, rule->in[RNN_BIAS]);
    rule->d_in[RNN_WEIGHT] = matmul(d_product, true, before, false, NO_TENSOR);
    rule->d_in[RNN_PROJECTED] = is_gru ? sibling_output(d_product, RNN_D_PROJECTED) : d_product;
}

static int forward_direction(const struct call *call)
{
    return ATTRS(recurrent_attrs, call)->reverse ? -1 : 1;
}

static int backward_direction(const struct call *call)
{
    return -forward_direction(call);
}

static double recurrent_flops(const struct call *call)
{
    return 2.0 * (double)shape_rows(&call->out[0]) * (double)shape_elements(&call->in[RNN_WEIGHT]);
}

/* Larger values would saturate the gates, behind which a wrong product could hide, and would make
 * the gradient grow from step to step. */
static void restrict_recurrent(const struct call *call, struct range *by_slot)
{
    const double bound = 1 / sqrt((double)call->in[RNN_WEIGHT].dim[1]);
    by_slot[RNN_PROJECTED] = (struct range){-2, 2};
    by_slot[RNN_WEIGHT] = (struct range){-bound, bound};
    by_slot[RNN_LENGTHS] = ragged_lengths(call->out[0].dim[1]);
    by_slot[RNN_BIAS] = (struct range){-1, 1};
    by_slot[RNN_TRACE] = (struct range){0.1, 0.9};
}

const struct op_def op_recurrent = {
    .name = "recurrent",
    PLAIN_OF_OUTPUT(0, recurrent_plain),
    PLAIN_OF_OUTPUT(1, recurrent_trace_plain),
    .direction = forward_direction,
    .gradient = recurrent_gradient,
    .flops = recurrent_flops,
    .restrict_inputs = restrict_recurrent,
    .narrow_inputs = 1U << RNN_PROJECTED | 1U << RNN_WEIGHT,
    .narrow_outputs = 1U << 0,
};

const struct op_def op_recurrent_grad = {
    .name = "recurrent_grad",
    PLAIN_OF_OUTPUT(0, recurrent_grad_product_plain),
    PLAIN_OF_OUTPUT(1, recurrent_grad_carried_plain),
    PLAIN_OF_OUTPUT(2, recurrent_grad_projected_plain),
    .direction = backward_direction,
    .flops = recurrent_flops,
    .restrict_inputs = restrict_recurrent,
    .narrow_inputs = 1U << RNN_D_HIDDEN | 1U << RNN_WEIGHT | 1U << RNN_HIDDEN,
    .narrow_outputs = 1U << RNN_D_PRODUCT | 1U << RNN_D_PROJECTED,
};

const struct op_def op_lstm_cell = {
    .name = "lstm_cell",
    PLAIN(lstm_cell_plain),
};
