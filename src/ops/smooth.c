#include "ops/ops.h"

tensor smooth(tensor x, enum curve curve)
{
    const struct smooth_attrs attrs = {curve};
    return graph_add(x.graph, &(struct node_spec){&op_smooth, WITH_ATTRS(&attrs), .in = {x},
                                                  .out = {shape_of(x)}});
}

static void smooth_gradient(const struct gradient_rule *rule)
{
    const struct node_spec spec = {&op_smooth_grad, WITH_ATTRS(ATTRS(smooth_attrs, rule->call)),
                                   .in = {rule->in[0], rule->d_out[0]}, .out = {rule->call->in[0]}};
    rule->d_in[0] = graph_add(rule->in[0].graph, &spec);
}

/* Beyond this the curves are as good as straight. */
static void restrict_to_the_bend(const struct call *call, struct range *by_slot)
{
    (void)call;
    by_slot[0] = (struct range){-4, 4};
}

const struct op_def op_smooth = {
    .name = "activation",
    PLAIN(smooth_plain),
    .gradient = smooth_gradient,
    .repeats = true,
    .restrict_inputs = restrict_to_the_bend,
    .may_overwrite = 1U << 0,
    .narrow_inputs = 1U << 0,
    .narrow_outputs = 1U << 0,
};

const struct op_def op_smooth_grad = {
    .name = "activation_grad",
    PLAIN(smooth_grad_plain),
    .restrict_inputs = restrict_to_the_bend,
    .may_overwrite = 1U << 0 | 1U << 1,
    .narrow_inputs = 1U << 0 | 1U << 1,
    .narrow_outputs = 1U << 0,
};
