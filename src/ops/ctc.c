#include "ops/ops.h"

/* `spec` has the inputs up to the label lengths. */
static tensor paths(struct node_spec spec, bool reverse)
{
    const struct ctc_attrs attrs = {reverse};
    const tensor scores = spec.in[CTC_SCORES];
    spec.op = &op_ctc_paths;
    spec.attrs = &attrs;
    spec.attrs_size = sizeof attrs;
    spec.out[0] =
        SHAPE(DT_F32, dim(scores, 0), dim(scores, 1), 2 * dim(spec.in[CTC_LABELS], 1) + 1);
    return graph_add(scores.graph, &spec);
}

tensor ctc_loss(tensor logits, tensor lengths, tensor labels, tensor label_lengths)
{
    const tensor scores =
        graph_add(logits.graph,
                  &(struct node_spec){&op_log_softmax, .in = {logits}, .out = {shape_of(logits)}});
    struct node_spec spec = {&op_ctc_loss, .in = {scores, lengths, labels, label_lengths},
                             .out = {SHAPE(DT_F32, dim(logits, 0))}};
    spec.in[CTC_FORWARD] = paths(spec, false);
    spec.in[CTC_LOGITS] = logits;
    return sum_rows(graph_add(logits.graph, &spec), SCALAR(DT_F32));
}

static void ctc_gradient(const struct gradient_rule *rule)
{
    struct node_spec spec = {&op_ctc_grad, .out = {rule->call->in[CTC_LOGITS]}};
    for (int slot = 0; slot < CTC_FORWARD; slot++)
        spec.in[slot] = rule->in[slot];
    spec.in[CTC_BACKWARD] = paths(spec, true);
    spec.in[CTC_FORWARD] = rule->in[CTC_FORWARD];
    spec.in[CTC_D_LOSS] = rule->d_out[0];
    rule->d_in[CTC_LOGITS] = graph_add(rule->in[0].graph, &spec);
}

static void restrict_ctc(const struct call *call, struct range *by_slot)
{
    by_slot[CTC_SCORES] = (struct range){-2, 0};
    by_slot[CTC_LENGTHS] = ragged_lengths(call->in[CTC_SCORES].dim[1]);
    by_slot[CTC_LABELS] = (struct range){1, (double)call->in[CTC_SCORES].dim[2]};
    by_slot[CTC_LABEL_LENGTHS] = ragged_lengths(call->in[CTC_LABELS].dim[1]);
}

const struct op_def op_log_softmax = {
    .name = "log_softmax",
    PLAIN(log_softmax_plain),
};

const struct op_def op_ctc_paths = {
    .name = "ctc_paths",
    PLAIN(ctc_paths_plain),
    .direction = onwards,
    .restrict_inputs = restrict_ctc,
};

const struct op_def op_ctc_loss = {
    .name = "ctc_loss",
    PLAIN(ctc_loss_plain),
    .gradient = ctc_gradient,
    .restrict_inputs = restrict_ctc,
};

const struct op_def op_ctc_grad = {
    .name = "ctc_grad",
    PLAIN(ctc_grad_plain),
    .restrict_inputs = restrict_ctc,
};
