/*
 * Ren et al., "Faster R-CNN". A ResNet's first three stages see the image, and its last sees each
 * region. The rules for boxes and their numbers are those of torchvision's detectors.
 */
#include "models/models.h"
#include "models/resnet.h"
#include "nn/nn.h"
#include "ops/detection.h"

enum { FEATURE_STRIDE = 16, SAMPLED_ANCHORS = 256, MOST_DETECTIONS = 100 };

static const struct move_attrs ANCHOR_MOVES = {1, 1}, REGION_MOVES = {10, 5};
static const struct match_attrs ANCHOR_MATCHING = {0.3F, 0.7F}, REGION_MATCHING = {0.5F, 0.5F};

/* For each box, the logits of its classes and its moves. */
struct opinions {
    tensor boxes, logits, moves;
};

static struct resnet_style style_of(const struct model_settings *settings)
{
    return (struct resnet_style){settings->width, .has_bottlenecks = settings->layers > 1,
                                 .has_fixed_norms = true};
}

static tensor find_features(tensor x, const struct model_settings *settings)
{
    const int depths[] = {settings->layers > 1 ? 3 : 1, settings->layers > 1 ? 4 : 1,
                          settings->layers};
    scope_push(x, "backbone");
    x = resnet_stem(x, style_of(settings));
    for (int stage = 0; stage < 3; stage++)
        x = resnet_stage(x, stage, depths[stage], style_of(settings));
    scope_pop(x);
    return x;
}

#define SMALL_INIT(deviation) .weight_init = NORMAL(deviation), .bias_init = CONSTANT(0)

static struct opinions judge_anchors(tensor features, const struct model_settings *settings)
{
    struct opinions anchors;
    scope_push(features, "rpn.head");
    const tensor x = relu(conv2d(features, "conv", .out = settings->inner, .kernel = {3},
                                 .pad = {1}, .bias = true, SMALL_INIT(0.01)));
    anchors.logits = conv2d(x, "cls_logits", .out = ANCHORS_IN_CELL, .kernel = {1}, .bias = true,
                            SMALL_INIT(0.01));
    anchors.moves = conv2d(x, "bbox_pred", .out = ANCHORS_IN_CELL * BOX_FLOATS, .kernel = {1},
                           .bias = true, SMALL_INIT(0.01));
    anchors.boxes = anchor_boxes(features, FEATURE_STRIDE, settings->smallest_anchor);
    scope_pop(features);
    return anchors;
}

static tensor picked_boxes(tensor boxes, tensor picks)
{
    return gather_rows(boxes, picks, SHAPE(DT_F32, dim(picks, 0), dim(picks, 1), BOX_FLOATS));
}

static tensor propose(struct opinions anchors, tensor sizes, const struct model_settings *settings)
{
    scope_push(sizes, "rpn.proposals");
    const tensor boxes = move_boxes(anchors.boxes, anchors.moves, sizes, ANCHOR_MOVES);
    const tensor picks = pick_best(anchors.logits, boxes, dim(sizes, 0), settings->proposals,
                                   (struct pick_attrs){-INFINITY, 1e-3F, 0.7F});
    const tensor proposals = picked_boxes(boxes, picks);
    scope_pop(sizes);
    return proposals;
}

static struct opinions judge_regions(tensor features, tensor boxes,
                                     const struct model_settings *settings)
{
    const int classes = settings->classes + 1;
    scope_push(features, "roi_heads");
    tensor x = roi_align(features, boxes, settings->region_side, FEATURE_STRIDE);
    scope_pop(x);
    scope_push(x, "backbone");
    x = pool_and_flatten(resnet_stage(x, 3, settings->layers > 1 ? 3 : 1, style_of(settings)), 1);
    scope_pop(x);
    struct opinions regions = {boxes};
    scope_push(x, "roi_heads.box_predictor");
    regions.logits = linear(x, "cls_score", .out = classes, SMALL_INIT(0.01));
    regions.moves = linear(x, "bbox_pred", .out = classes * BOX_FLOATS, SMALL_INIT(0.001));
    scope_pop(x);
    return regions;
}

static tensor detect(struct opinions regions, tensor sizes)
{
    scope_push(sizes, "detections");
    const tensor boxes = move_boxes(regions.boxes, regions.moves, sizes, REGION_MOVES);
    const tensor scores = object_scores(regions.logits);
    const tensor picks = pick_best(scores, boxes, dim(sizes, 0), MOST_DETECTIONS,
                                   (struct pick_attrs){0.05F, 1e-2F, 0.5F, (int)dim(scores, 1)});
    const tensor detections = list_detections(picks, boxes, scores);
    scope_pop(sizes);
    return detections;
}

static tensor named_sum(tensor a, const char *first_name, tensor b, const char *second_name)
{
    graph_output(a, first_name);
    graph_output(b, second_name);
    return add(a, b);
}

static tensor anchor_losses(struct opinions anchors, tensor objects)
{
    scope_push(objects, "rpn.loss");
    const int64_t rows = dim(objects, 0) * SAMPLED_ANCHORS;
    const tensor matches = match_boxes(anchors.boxes, objects, ANCHOR_MATCHING, true);
    const tensor lots =
        random_uniform(objects.graph, "anchors", SHAPE(DT_F32, dim(matches, 0), dim(matches, 1)));
    const tensor picks = sample_matches(matches, lots, SAMPLED_ANCHORS, SAMPLED_ANCHORS / 2);
    const tensor labels = box_labels(picks, matches, objects, 1);
    /* Beside a logit of 0 for the background, the softmax of two is the logistic function. */
    const tensor logits = slice(gather_rows(anchors.logits, picks, SHAPE(DT_F32, rows, 1)), rows,
                                -1, SHAPE(DT_F32, rows, 2));
    const tensor of_classes = cross_entropy(logits, labels, 0);
    const tensor moves = gather_rows(anchors.moves, picks, SHAPE(DT_F32, rows, BOX_FLOATS));
    const tensor of_boxes =
        box_loss(moves, box_targets(picks, matches, objects, anchors.boxes, ANCHOR_MOVES), labels);
    const tensor sum = named_sum(of_classes, "loss_objectness", of_boxes, "loss_rpn_box_reg");
    scope_pop(objects);
    return sum;
}

/* The objects' own boxes are candidates too, so that even the first steps have something to learn.
 */
static tensor with_objects(tensor proposals, tensor objects)
{
    const int64_t samples = dim(objects, 0), count = dim(objects, 1), before = dim(proposals, 1);
    const struct shape all = SHAPE(DT_F32, samples, before + count, BOX_FLOATS);
    const tensor boxes =
        slice(objects, samples * count, 0, SHAPE(DT_F32, samples, count, BOX_FLOATS));
    const tensor last = slice(boxes, samples, -before * BOX_FLOATS, all);
    return add(slice(proposals, samples, 0, all), last);
}

static tensor region_losses(tensor features, tensor proposals, tensor objects,
                            const struct model_settings *settings)
{
    scope_push(objects, "roi_heads.sampling");
    const tensor boxes = with_objects(proposals, objects);
    const tensor matches = match_boxes(boxes, objects, REGION_MATCHING, false);
    const tensor lots =
        random_uniform(objects.graph, "regions", SHAPE(DT_F32, dim(matches, 0), dim(matches, 1)));
    const tensor picks = sample_matches(matches, lots, settings->regions, settings->regions / 4);
    const tensor sampled = picked_boxes(boxes, picks);
    scope_pop(objects);
    const struct opinions regions = judge_regions(features, sampled, settings);

    scope_push(objects, "roi_heads.loss");
    const tensor labels = box_labels(picks, matches, objects, settings->classes);
    const tensor of_classes = cross_entropy(regions.logits, labels, 0);
    const tensor of_boxes =
        box_loss(regions.moves, box_targets(picks, matches, objects, boxes, REGION_MOVES), labels);
    const tensor sum = named_sum(of_classes, "loss_classifier", of_boxes, "loss_box_reg");
    scope_pop(objects);
    return sum;
}

tensor faster_rcnn(struct graph *graph, int64_t batch, enum purpose purpose,
                   const struct model_settings *settings)
{
    const tensor sizes = graph_input(graph, "lengths", SHAPE(DT_I64, batch, IMAGE_SIZES));
    const tensor features = find_features(add_image_input(graph, batch, settings), settings);
    const struct opinions anchors = judge_anchors(features, settings);
    const tensor proposals = propose(anchors, sizes, settings);
    if (purpose == FOR_INFERENCE)
        return detect(judge_regions(features, proposals, settings), sizes);
    const tensor objects = graph_input(graph, "real_target",
                                       SHAPE(DT_F32, batch, settings->most_objects, OBJECT_FLOATS));
    const tensor of_anchors = anchor_losses(anchors, objects);
    return add(of_anchors, region_losses(features, proposals, objects, settings));
}
