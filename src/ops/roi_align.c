#include "ops/detection.h"

#include "base/memory.h"

tensor roi_align(tensor features, tensor boxes, int bins, int stride)
{
    const struct roi_attrs roi = {(int)dim(boxes, 1),
                                  (int)dim(features, 1),
                                  bins,
                                  {(int)dim(features, 2), (int)dim(features, 3)},
                                  1 / (float)stride};
    const struct shape shape = SHAPE(DT_F32, dim(boxes, 0) * roi.regions, roi.channels, bins, bins);
    return graph_add(features.graph, &(struct node_spec){&op_roi_align, WITH_ATTRS(&roi),
                                                         .in = {features, boxes}, .out = {shape}});
}

static void roi_align_gradient(const struct gradient_rule *rule)
{
    rule->d_in[0] = graph_add(
        rule->in->graph,
        &(struct node_spec){&op_roi_align_grad, WITH_ATTRS(ATTRS(roi_attrs, rule->call)),
                            .in = {rule->d_out[0], rule->in[1]}, .out = {rule->call->in[0]}});
}

/* Some reach past the features. */
static void restrict_boxes(const struct call *call, struct range *by_slot)
{
    const struct roi_attrs *roi = ATTRS(roi_attrs, call);
    by_slot[1] =
        (struct range){-2 / roi->scale, (float)(MAX(roi->size[0], roi->size[1]) + 2) / roi->scale};
}

const struct op_def op_roi_align = {
    .name = "roi_align",
    PLAIN(roi_align_plain),
    .gradient = roi_align_gradient,
    .restrict_inputs = restrict_boxes,
    .narrow_inputs = 1U << 0,
    .narrow_outputs = 1U << 0,
};

const struct op_def op_roi_align_grad = {
    .name = "roi_align_grad",
    PLAIN(roi_align_grad_plain),
    .restrict_inputs = restrict_boxes,
    .narrow_inputs = 1U << 0,
    .narrow_outputs = 1U << 0,
};
