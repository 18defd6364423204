#include "ops/detection.h"

tensor anchor_boxes(tensor features, int stride, int smallest)
{
    struct anchor_attrs attrs = {dim(features, 3), stride};
    for (int shape = 0; shape < ANCHORS_IN_CELL / ANCHOR_SIZES; shape++)
        for (int size = 0; size < ANCHOR_SIZES; size++)
            attrs.halves[shape][size] =
                (float)rint((smallest << size) * pow(M_SQRT2, 1 - shape) / 2);
    const int64_t count = dim(features, 2) * dim(features, 3) * ANCHORS_IN_CELL;
    return graph_add(features.graph, &(struct node_spec){&op_anchors, WITH_ATTRS(&attrs),
                                                         .out = {SHAPE(DT_F32, dim(features, 0),
                                                                       count, BOX_FLOATS)}});
}

tensor move_boxes(tensor boxes, tensor moves, tensor sizes, struct move_attrs attrs)
{
    const struct shape all = shape_of(moves);
    const int64_t samples = dim(boxes, 0), count = shape_elements(&all) / samples / BOX_FLOATS;
    return graph_add(boxes.graph,
                     &(struct node_spec){&op_move_boxes, WITH_ATTRS(&attrs),
                                         .in = {boxes, moves, sizes},
                                         .out = {SHAPE(DT_F32, samples, count, BOX_FLOATS)}});
}

tensor match_boxes(tensor boxes, tensor objects, struct match_attrs attrs, bool keeps_best)
{
    const struct node_spec overlaps = {&op_best_overlaps, .in = {boxes, objects},
                                       .out = {SHAPE(DT_F32, dim(objects, 0), dim(objects, 1))}};
    const tensor best = keeps_best ? graph_add(boxes.graph, &overlaps) : NO_TENSOR;
    return graph_add(boxes.graph,
                     &(struct node_spec){&op_match_boxes, WITH_ATTRS(&attrs),
                                         .in = {boxes, objects, best},
                                         .out = {SHAPE(DT_I64, dim(boxes, 0), dim(boxes, 1))}});
}

tensor object_scores(tensor logits)
{
    return graph_add(logits.graph, &(struct node_spec){&op_object_scores, .in = {logits},
                                                       .out = {shape_of(logits)}});
}

tensor list_detections(tensor picks, tensor boxes, tensor scores)
{
    const struct shape shape = SHAPE(DT_F32, dim(picks, 0), dim(picks, 1), DETECTION_FLOATS);
    return graph_add(picks.graph, &(struct node_spec){&op_detections, .in = {picks, boxes, scores},
                                                      .out = {shape}});
}

static void restrict_picks(const struct call *call, struct range *by_slot)
{
    by_slot[0] = (struct range){-2, (double)call->in[1].dim[1]};
}

const struct op_def op_anchors = {.name = "anchors", PLAIN(anchors_plain)};
const struct op_def op_move_boxes = {.name = "move_boxes", PLAIN(move_boxes_plain)};
const struct op_def op_best_overlaps = {.name = "best_overlaps", PLAIN(best_overlaps_plain)};
const struct op_def op_match_boxes = {.name = "match_boxes", PLAIN(match_boxes_plain)};
const struct op_def op_object_scores = {.name = "object_scores", PLAIN(object_scores_plain)};

const struct op_def op_detections = {
    .name = "detections",
    PLAIN(detections_plain),
    .restrict_inputs = restrict_picks,
};
