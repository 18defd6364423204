#include "ops/detection.h"

/* A GPU's kernel passes indices between its threads as floats. */
enum { MOST_CONTESTANTS = 1 << 24 };

tensor pick_best(tensor scores, tensor boxes, int64_t samples, int64_t room,
                 struct pick_attrs attrs)
{
    const struct shape all = shape_of(scores);
    if (shape_elements(&all) / samples > MOST_CONTESTANTS)
        return graph_fail(scores.graph, "an image has at most %d boxes", MOST_CONTESTANTS);
    attrs.groups = boxes.id ? (attrs.groups ? attrs.groups : 1) : 0;
    return graph_add(scores.graph,
                     &(struct node_spec){&op_pick_best, WITH_ATTRS(&attrs), .in = {scores, boxes},
                                         .out = {SHAPE(DT_I64, samples, room, 1)}});
}

static tensor pick_by_lot(tensor matches, tensor lots, tensor winners, int64_t room)
{
    const tensor entered =
        graph_add(lots.graph, &(struct node_spec){&op_sampling_lots, .in = {matches, lots, winners},
                                                  .out = {shape_of(lots)}});
    return pick_best(entered, NO_TENSOR, dim(matches, 0), room, (struct pick_attrs){NO_LOT});
}

tensor sample_matches(tensor matches, tensor lots, int64_t room, int64_t most_objects)
{
    return pick_by_lot(matches, lots, pick_by_lot(matches, lots, NO_TENSOR, most_objects), room);
}

tensor gather_rows(tensor rows, tensor picks, struct shape shape)
{
    return graph_add(rows.graph,
                     &(struct node_spec){&op_gather_rows, .in = {rows, picks}, .out = {shape}});
}

static void gather_rows_gradient(const struct gradient_rule *rule)
{
    rule->d_in[0] =
        graph_add(rule->in->graph,
                  &(struct node_spec){&op_gather_rows_grad, .in = {rule->d_out[0], rule->in[1]},
                                      .out = {rule->call->in[0]}});
}

static void restrict_matches(const struct call *call, struct range *by_slot)
{
    by_slot[0] = (struct range){MATCHES_NOTHING - 1, 2};
    by_slot[2] = (struct range){-2, (double)call->in[0].dim[1]};
}

static struct range picks_among(const struct shape *rows, const struct shape *picked,
                                const struct shape *picks)
{
    const int64_t count = shape_elements(rows) / picks->dim[0] / shape_columns(picked);
    return (struct range){-2, (double)count};
}

static void restrict_gathered(const struct call *call, struct range *by_slot)
{
    by_slot[1] = picks_among(&call->in[0], &call->out[0], &call->in[1]);
}

static void restrict_scattered(const struct call *call, struct range *by_slot)
{
    by_slot[1] = picks_among(&call->out[0], &call->in[0], &call->in[1]);
}

/* Most of the gradient is zeros. */
static int64_t picked_element(const struct call *call, void *const *in, int64_t index)
{
    const int64_t room = call->in[1].dim[1], columns = shape_columns(&call->in[0]);
    const int64_t each = shape_elements(&call->out[0]) / call->in[1].dim[0];
    const int64_t sample = each ? index / each : 0;
    const int64_t pick = (int64_t)INPUT(1, sample * room + index % room);
    return pick < 0 ? index : sample * each + pick * columns + index % columns;
}

const struct op_def op_pick_best = {
    .name = "pick_best",
    PLAIN(pick_best_plain),
    .direction = onwards,
};

const struct op_def op_sampling_lots = {
    .name = "sampling_lots",
    PLAIN(sampling_lots_plain),
    .restrict_inputs = restrict_matches,
};

const struct op_def op_gather_rows = {
    .name = "gather_rows",
    PLAIN(gather_rows_plain),
    .gradient = gather_rows_gradient,
    .elements_read = as_many_as_output,
    .restrict_inputs = restrict_gathered,
};

const struct op_def op_gather_rows_grad = {
    .name = "gather_rows_grad",
    PLAIN(gather_rows_grad_plain),
    .restrict_inputs = restrict_scattered,
    .rare_element = picked_element,
};
