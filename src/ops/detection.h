/* The operators of detection. ops/plain/boxes.h and picking.h say how boxes and picks are kept. */
#pragma once

#include "ops/ops.h"

extern const struct op_def op_anchors, op_move_boxes, op_best_overlaps, op_match_boxes;
extern const struct op_def op_object_scores, op_detections;
/* For each pixel of `features`: sides of 1, 2 and 4 times `smallest`, as 2:1, 1:1 and 1:2. */
tensor anchor_boxes(tensor features, int stride, int smallest);
/* `moves` has one or more for each box, in storage order. Neither gets a gradient. */
tensor move_boxes(tensor boxes, tensor moves, tensor sizes, struct move_attrs);
/* With `keeps_best`, every object is matched by the boxes that overlap it most. */
tensor match_boxes(tensor boxes, tensor objects, struct match_attrs, bool keeps_best);
tensor object_scores(tensor logits);
tensor list_detections(tensor picks, tensor boxes, tensor scores);

extern const struct op_def op_pick_best, op_sampling_lots, op_gather_rows, op_gather_rows_grad;
/* `boxes` may be absent. */
tensor pick_best(tensor scores, tensor boxes, int64_t samples, int64_t room, struct pick_attrs);
/* At random by their `lots`: boxes with an object, up to `most_objects`, then the background's. */
tensor sample_matches(tensor matches, tensor lots, int64_t room, int64_t most_objects);
/* `shape` ends in the length of a row. */
tensor gather_rows(tensor rows, tensor picks, struct shape shape);

extern const struct op_def op_box_labels, op_box_targets, op_box_loss, op_box_loss_grad;
tensor box_labels(tensor picks, tensor matches, tensor objects, int64_t largest);
tensor box_targets(tensor picks, tensor matches, tensor objects, tensor boxes, struct move_attrs);
tensor box_loss(tensor moves, tensor targets, tensor labels);

extern const struct op_def op_roi_align, op_roi_align_grad;
tensor roi_align(tensor features, tensor boxes, int bins, int stride);
