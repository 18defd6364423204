#include "ops/ops.h"

static tensor emit_norm(tensor x, tensor gamma, tensor beta, tensor mean, tensor variance,
                        const struct batch_norm_attrs *attrs)
{
    return graph_add(x.graph, &(struct node_spec){&op_batch_norm, WITH_ATTRS(attrs),
                                                  .in = {x, mean, variance, gamma, beta},
                                                  .out = {shape_of(x)}});
}

tensor normalize_by(tensor x, tensor gamma, tensor beta, tensor mean, tensor variance,
                    double epsilon)
{
    return emit_norm(x, gamma, beta, mean, variance,
                     &(struct batch_norm_attrs){.epsilon = epsilon});
}

tensor norm_as_factors(tensor gamma, tensor beta, tensor mean, tensor variance, double epsilon)
{
    const struct batch_norm_attrs attrs = {.epsilon = epsilon};
    return graph_add(gamma.graph,
                     &(struct node_spec){&op_fold_norm, WITH_ATTRS(&attrs),
                                         .in = {[BN_MEAN] = mean, variance, gamma, beta},
                                         .out = {shape_of(gamma), shape_of(gamma)}});
}

tensor normalize_by_batch(tensor x, tensor gamma, tensor beta, tensor running_mean,
                          tensor running_variance, double epsilon, double momentum)
{
    const struct shape shape = shape_of(x), channels = shape_of(gamma);
    const double rows = (double)shape_rows(&shape);
    if (rows < 2)
        return graph_fail(x.graph, "batch norm needs more than one value per channel to train");

    const tensor mean = graph_add(
        x.graph, &(struct node_spec){&op_batch_stats, .in = {x}, .out = {channels, channels}});
    const tensor variance = sibling_output(mean, 1);
    const struct running_stats_attrs running = {momentum, rows / (rows - 1)};
    graph_add(x.graph, &(struct node_spec){
                           &op_running_stats, WITH_ATTRS(&running),
                           .in = {running_mean, running_variance, NO_TENSOR, mean, variance}});
    return emit_norm(x, gamma, beta, mean, variance,
                     &(struct batch_norm_attrs){.epsilon = epsilon, .from_batch = true});
}

/* dx covers the paths through the mean and the variance, so those two get no gradient. */
static void batch_norm_gradient(const struct gradient_rule *rule)
{
    struct batch_norm_attrs attrs = *ATTRS(batch_norm_attrs, rule->call);
    attrs.gate = rule->activation;
    struct graph *graph = rule->in[BN_X].graph;
    const struct shape channels = rule->call->in[BN_GAMMA];

    struct node_spec spec = {&op_batch_norm_grad_affine, WITH_ATTRS(&attrs),
                             .out = {channels, channels}};
    for (int slot = BN_X; slot <= BN_BETA; slot++)
        spec.in[slot] = rule->in[slot];
    spec.in[BN_DY] = rule->d_out[0];
    rule->d_in[BN_GAMMA] = graph_add(graph, &spec);
    rule->d_in[BN_BETA] = sibling_output(rule->d_in[BN_GAMMA], 1);

    spec.op = &op_batch_norm_grad_input;
    spec.out[0] = rule->call->in[BN_X];
    spec.out[1] = (struct shape){0};
    if (attrs.from_batch) {
        spec.in[BN_D_GAMMA] = rule->d_in[BN_GAMMA];
        spec.in[BN_D_BETA] = rule->d_in[BN_BETA];
    }
    rule->d_in[BN_X] = graph_add(graph, &spec);
}

static void restrict_statistics(const struct call *call, struct range *by_slot)
{
    by_slot[BN_VARIANCE] = (struct range){8, 64};
    /* These are sums over the rows. Were they small, a check could not see their part in dx. */
    const double rows = (double)shape_rows(&call->in[BN_X]);
    by_slot[BN_D_GAMMA] = by_slot[BN_D_BETA] = (struct range){-4 * rows, 4 * rows};
}

const struct op_def op_batch_stats = {
    .name = "batch_stats",
    PLAIN(batch_stats_plain),
    .narrow_inputs = 1U << 0,
};

const struct op_def op_running_stats = {
    .name = "running_stats",
    PLAIN(running_stats_plain),
    .updates = true,
};

const struct op_def op_batch_norm = {
    .name = "batch_norm",
    PLAIN(batch_norm_plain),
    .gradient = batch_norm_gradient,
    .gradient_covers_activation = true,
    .restrict_inputs = restrict_statistics,
    .epilogues = EPILOGUE_ADDEND | EPILOGUE_ACTIVATION,
    .may_overwrite = 1U << BN_X | 1U << IN_ADDEND,
    .repeats = true,
    .narrow_inputs = 1U << BN_X,
    .narrow_outputs = 1U << 0,
};

const struct op_def op_batch_norm_grad_affine = {
    .name = "batch_norm_grad_affine",
    PLAIN(batch_norm_grad_affine_plain),
    .restrict_inputs = restrict_statistics,
    .narrow_inputs = 1U << BN_X | 1U << BN_DY,
};

const struct op_def op_batch_norm_grad_input = {
    .name = "batch_norm_grad_input",
    PLAIN(batch_norm_grad_input_plain),
    .restrict_inputs = restrict_statistics,
    .may_overwrite = 1U << BN_X | 1U << BN_DY,
    .narrow_inputs = 1U << BN_X | 1U << BN_DY,
    .narrow_outputs = 1U << 0,
};

const struct op_def op_fold_norm = {
    .name = "fold_norm",
    PLAIN(fold_norm_plain),
    .restrict_inputs = restrict_statistics,
};
