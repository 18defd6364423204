#include "ops/ops.h"

tensor mask_steps(tensor x, tensor lengths)
{
    return graph_add(x.graph,
                     &(struct node_spec){&op_mask_steps, .in = {x, lengths}, .out = {shape_of(x)}});
}

tensor divide_lengths(tensor lengths, int64_t divisor)
{
    const struct divide_attrs attrs = {divisor};
    return graph_add(lengths.graph,
                     &(struct node_spec){&op_divide_lengths, WITH_ATTRS(&attrs), .in = {lengths},
                                         .out = {shape_of(lengths)}});
}

struct range ragged_lengths(int64_t steps)
{
    return (struct range){ceil((double)steps / 2), (double)steps + 1};
}

static void mask_gradient(const struct gradient_rule *rule)
{
    rule->d_in[0] = mask_steps(rule->d_out[0], rule->in[1]);
}

static void restrict_lengths(const struct call *call, struct range *by_slot)
{
    by_slot[1] = ragged_lengths(shape_steps(&call->in[0]));
}

const struct op_def op_mask_steps = {
    .name = "mask_steps",
    PLAIN(mask_steps_plain),
    .gradient = mask_gradient,
    .restrict_inputs = restrict_lengths,
    .may_overwrite = 1U << 0,
    .narrow_inputs = 1U << 0,
    .narrow_outputs = 1U << 0,
};

const struct op_def op_divide_lengths = {
    .name = "divide_lengths",
    PLAIN(divide_lengths_plain),
};
