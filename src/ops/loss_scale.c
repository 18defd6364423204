#include "ops/ops.h"

tensor scaled_seed(tensor scale, double weight)
{
    const struct fill_attrs attrs = {weight};
    return graph_add(scale.graph, &(struct node_spec){&op_scale_seed, WITH_ATTRS(&attrs),
                                                      .in = {scale}, .out = {SCALAR(DT_F32)}});
}

tensor unscaling_factor(tensor squares, tensor scale, double largest_norm)
{
    const struct clip_attrs attrs = {largest_norm};
    return graph_add(scale.graph,
                     &(struct node_spec){&op_unscale, WITH_ATTRS(&attrs), .in = {squares, scale},
                                         .out = {SCALAR(DT_F32)}});
}

void adjust_scale(tensor scale, tensor clean_steps, tensor updates, tensor factor)
{
    graph_add(scale.graph,
              &(struct node_spec){&op_adjust_scale, .in = {scale, clean_steps, updates, factor}});
}

static void restrict_to_positive(const struct call *call, struct range *by_slot)
{
    (void)call;
    by_slot[0] = by_slot[1] = (struct range){1, 4};
}

const struct op_def op_scale_seed = {
    .name = "scale_seed",
    PLAIN(scale_seed_plain),
};

const struct op_def op_unscale = {
    .name = "unscale",
    PLAIN(unscale_plain),
    .restrict_inputs = restrict_to_positive,
};

const struct op_def op_adjust_scale = {
    .name = "adjust_scale",
    PLAIN(adjust_scale_plain),
    .updates = true,
};
