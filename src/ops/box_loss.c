#include "ops/detection.h"

tensor box_labels(tensor picks, tensor matches, tensor objects, int64_t largest)
{
    const struct label_attrs attrs = {largest};
    return graph_add(picks.graph,
                     &(struct node_spec){&op_box_labels, WITH_ATTRS(&attrs),
                                         .in = {picks, matches, objects},
                                         .out = {SHAPE(DT_I64, dim(picks, 0) * dim(picks, 1))}});
}

tensor box_targets(tensor picks, tensor matches, tensor objects, tensor boxes,
                   struct move_attrs attrs)
{
    const struct shape shape = SHAPE(DT_F32, dim(picks, 0) * dim(picks, 1), BOX_FLOATS);
    return graph_add(picks.graph,
                     &(struct node_spec){&op_box_targets, WITH_ATTRS(&attrs),
                                         .in = {picks, matches, objects, boxes}, .out = {shape}});
}

tensor box_loss(tensor moves, tensor targets, tensor labels)
{
    return graph_add(moves.graph, &(struct node_spec){&op_box_loss, .in = {moves, targets, labels},
                                                      .out = {SCALAR(DT_F32)}});
}

static void box_loss_gradient(const struct gradient_rule *rule)
{
    const tensor *in = rule->in;
    rule->d_in[BOX_MOVES] = graph_add(
        in->graph,
        &(struct node_spec){&op_box_loss_grad,
                            .in = {in[BOX_MOVES], in[BOX_TARGETS], in[BOX_LABELS], rule->d_out[0]},
                            .out = {rule->call->in[BOX_MOVES]}});
}

static void restrict_pairs(const struct call *call, struct range *by_slot)
{
    by_slot[TARGET_PICKS] = (struct range){-2, (double)call->in[TARGET_MATCHES].dim[1]};
    by_slot[TARGET_MATCHES] = (struct range){-2, (double)call->in[TARGET_OBJECTS].dim[1]};
}

static void restrict_labels(const struct call *call, struct range *by_slot)
{
    const int64_t classes = shape_columns(&call->in[BOX_MOVES]) / BOX_FLOATS;
    by_slot[BOX_LABELS] = (struct range){-2, classes == 1 ? 2 : (double)classes};
}

const struct op_def op_box_labels = {
    .name = "box_labels",
    PLAIN(box_labels_plain),
    .restrict_inputs = restrict_pairs,
};

const struct op_def op_box_targets = {
    .name = "box_targets",
    PLAIN(box_targets_plain),
    .restrict_inputs = restrict_pairs,
};

const struct op_def op_box_loss = {
    .name = "box_loss",
    PLAIN(box_loss_plain),
    .gradient = box_loss_gradient,
    .restrict_inputs = restrict_labels,
};

const struct op_def op_box_loss_grad = {
    .name = "box_loss_grad",
    PLAIN(box_loss_grad_plain),
    .restrict_inputs = restrict_labels,
};
