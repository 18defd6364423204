/*
 * Boxes, as torchvision's detectors treat them. A box is four floats: left, top, right and bottom.
 * A list of them is samples x count x 4, and an empty box stands for none.
 *
 * Overlaps decide, so every kernel works them out with this one expression, in floats.
 */
#pragma once

#include "graph/plain.h"

/* An object is its box and its class, from 1. A detection has its score too. */
enum { BOX_FLOATS = 4, OBJECT_CLASS = BOX_FLOATS, OBJECT_FLOATS, DETECTION_FLOATS };
enum { DETECTION_SCORE = OBJECT_FLOATS };
/* An image's row of sizes: the part of its canvas that it fills, and what it was before. */
enum { FILLED_WIDTH, FILLED_HEIGHT, STORED_WIDTH, STORED_HEIGHT, IMAGE_SIZES };
/* A box's match, if it is not an object's number. */
enum { MATCHES_BACKGROUND = -1, MATCHES_NOTHING = -2 };
enum { ANCHOR_SIZES = 3, ANCHORS_IN_CELL = 3 * ANCHOR_SIZES };

struct corners {
    float left, top, right, bottom;
};

PORTABLE struct corners corners_at(const void *floats, int64_t first)
{
    const float *at = (const float *)floats + first;
    const struct corners corners = {at[0], at[1], at[2], at[3]};
    return corners;
}

PORTABLE bool is_empty_box(struct corners box)
{
    return !(box.right > box.left && box.bottom > box.top);
}

/* Intersection over union. */
PORTABLE float overlap_of(struct corners a, struct corners b)
{
    const float width =
        (a.right < b.right ? a.right : b.right) - (a.left > b.left ? a.left : b.left);
    const float height =
        (a.bottom < b.bottom ? a.bottom : b.bottom) - (a.top > b.top ? a.top : b.top);
    if (width <= 0 || height <= 0)
        return 0;
    const float areas =
        (a.right - a.left) * (a.bottom - a.top) + (b.right - b.left) * (b.bottom - b.top);
    return width * height / (areas - width * height);
}

struct anchor_attrs {
    int64_t columns, stride;                                    /* of the grid */
    float halves[ANCHORS_IN_CELL / ANCHOR_SIZES][ANCHOR_SIZES]; /* of widths, the widest first */
};

/* -> the anchors of each cell, row by row */
PLAIN_KERNEL(anchors_plain)
{
    (void)in;
    const struct anchor_attrs *attrs = ATTRS(anchor_attrs, call);
    const int number = (int)(index / BOX_FLOATS % call->out[0].dim[1]), axis = (int)(index % 2);
    const int cell = number / ANCHORS_IN_CELL, shape = number % ANCHORS_IN_CELL / ANCHOR_SIZES;
    const int place = axis ? cell / (int)attrs->columns : cell % (int)attrs->columns;
    const double half = attrs->halves[axis ? 2 - shape : shape][number % ANCHOR_SIZES];
    out[0] = (double)(place * attrs->stride) + (index % BOX_FLOATS < 2 ? -half : half);
}

/* A move is a shift of the centre in widths and heights, and the logarithms of their growth, each
 * times its weight. */
struct move_attrs {
    double shift_weight, growth_weight;
};

/* Of a box, along one axis. */
struct edges {
    double start, end;
};

PORTABLE struct edges moved_edges(const struct move_attrs *attrs, double start, double end,
                                  double shift, double growth, double image_end)
{
    const double side = end - start, most_growth = log(1000.0 / 16);
    const double centre = start + side * (0.5 + shift / attrs->shift_weight);
    const double half = side / 2 * exp(fmin(growth / attrs->growth_weight, most_growth));
    const struct edges moved = {fmin(fmax(centre - half, 0.0), image_end),
                                fmin(fmax(centre + half, 0.0), image_end)};
    return moved;
}

/* (boxes, one or more moves of each, image sizes) -> the moved boxes, cut to the image */
PLAIN_KERNEL(move_boxes_plain)
{
    const struct move_attrs *attrs = ATTRS(move_attrs, call);
    const int64_t moved = index / BOX_FLOATS, axis = index % 2, count = call->out[0].dim[1];
    const int64_t from = moved / (count / call->in[0].dim[1]) * BOX_FLOATS + axis;
    const int64_t move = moved * BOX_FLOATS + axis;
    const struct edges edges =
        moved_edges(attrs, INPUT(0, from), INPUT(0, from + 2), INPUT(1, move), INPUT(1, move + 2),
                    INPUT(2, moved / count * IMAGE_SIZES + FILLED_WIDTH + axis));
    out[0] = index % BOX_FLOATS < 2 ? edges.start : edges.end;
}

enum { MATCH_BOXES, MATCH_OBJECTS, MATCH_BEST };

/* -> samples x objects: each one's largest overlap with a box */
PLAIN_KERNEL(best_overlaps_plain)
{
    const int64_t count = call->in[MATCH_BOXES].dim[1];
    const int64_t first = index / call->in[MATCH_OBJECTS].dim[1] * count;
    const struct corners object = corners_at(in[MATCH_OBJECTS], index * OBJECT_FLOATS);
    float best = 0;
    for (int64_t i = first; !is_empty_box(object) && i < first + count; i++) {
        const float overlap = overlap_of(object, corners_at(in[MATCH_BOXES], i * BOX_FLOATS));
        best = overlap > best ? overlap : best;
    }
    out[0] = best;
}

struct match_attrs {
    float background_below, object_from;
};

/* -> each box's match. Given the best overlaps, a box that has one of them always gets an object.
 */
PLAIN_KERNEL(match_boxes_plain)
{
    const struct match_attrs *attrs = ATTRS(match_attrs, call);
    const int64_t objects = call->in[MATCH_OBJECTS].dim[1];
    const int64_t first = index / call->in[MATCH_BOXES].dim[1] * objects;
    const struct corners box = corners_at(in[MATCH_BOXES], index * BOX_FLOATS);
    int64_t nearest = 0;
    float largest = 0;
    bool is_best_of_one = false;
    for (int64_t i = first; i < first + objects; i++) {
        const float overlap = overlap_of(corners_at(in[MATCH_OBJECTS], i * OBJECT_FLOATS), box);
        is_best_of_one |= overlap > 0 && overlap == (float)INPUT(MATCH_BEST, i);
        nearest = overlap > largest ? i - first : nearest;
        largest = overlap > largest ? overlap : largest;
    }
    if (is_best_of_one || largest >= attrs->object_from)
        out[0] = (double)nearest;
    else
        out[0] = largest < attrs->background_below && !is_empty_box(box) ? MATCHES_BACKGROUND
                                                                         : MATCHES_NOTHING;
}

/* logits -> the chance of each class, and 0 for the background, which is class 0 */
PLAIN_KERNEL(object_scores_plain)
{
    const int64_t classes = shape_columns(&call->in[0]), first = index - index % classes;
    double others = 0;
    for (int64_t at = first; at < first + classes; at++)
        others += exp(INPUT(0, at) - INPUT(0, index));
    out[0] = index == first ? 0 : 1 / others;
}

/* (picks, a box for each region and class, their scores) -> samples x picks x DETECTION_FLOATS */
PLAIN_KERNEL(detections_plain)
{
    const int64_t row = index / DETECTION_FLOATS, part = index % DETECTION_FLOATS;
    const int64_t pick = (int64_t)INPUT(0, row), classes = shape_columns(&call->in[2]);
    const int64_t at = row / call->in[0].dim[1] * call->in[1].dim[1] + pick;
    out[0] = pick < 0                  ? 0
             : part == OBJECT_CLASS    ? (double)(pick % classes)
             : part == DETECTION_SCORE ? INPUT(2, at)
                                       : INPUT(1, at * BOX_FLOATS + part);
}
