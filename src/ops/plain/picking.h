/* Choices that depend on the data. Picks are samples x room x 1 indices, with -1 after the last. */
#pragma once

#include "ops/plain/boxes.h"

enum { PICK_SCORES, PICK_BOXES };

struct pick_attrs {
    float least_score; /* which is itself too low */
    /* With boxes. One suppresses another only if their indices are the same modulo `groups`. */
    float least_side, most_overlap;
    int groups;
};

/* One sample's. */
struct contest {
    struct pick_attrs rules;
    const float *scores, *boxes; /* the latter may be NULL */
    int count;
};

PORTABLE struct contest contest_of(const struct pick_attrs *rules, void *const *in, int64_t count,
                                   int64_t sample)
{
    const float *boxes = (const float *)in[PICK_BOXES];
    const struct contest contest = {*rules, (const float *)in[PICK_SCORES] + sample * count,
                                    rules->groups ? boxes + sample * count * BOX_FLOATS : 0,
                                    (int)count};
    return contest;
}

PORTABLE bool may_be_picked(const struct contest *contest, int64_t i)
{
    if (!(contest->scores[i] > contest->rules.least_score))
        return false;
    if (!contest->boxes)
        return true;
    const struct corners box = corners_at(contest->boxes, i * BOX_FLOATS);
    return box.right - box.left >= contest->rules.least_side &&
           box.bottom - box.top >= contest->rules.least_side;
}

PORTABLE bool suppresses(const struct contest *contest, int64_t picked, int64_t i)
{
    const int groups = contest->rules.groups;
    return contest->boxes && (groups == 1 || (int)picked % groups == (int)i % groups) &&
           overlap_of(corners_at(contest->boxes, picked * BOX_FLOATS),
                      corners_at(contest->boxes, i * BOX_FLOATS)) > contest->rules.most_overlap;
}

/* Ties go to the lower index. */
PORTABLE bool ranks_before(const struct contest *contest, int64_t a, int64_t b)
{
    return contest->scores[a] > contest->scores[b] ||
           (contest->scores[a] == contest->scores[b] && a < b);
}

/* Greedy non-maximum suppression, as a recurrence: the best that ranks after the last pick, and
 * that no earlier pick suppresses. Without boxes, it gives the highest scores in order. */
PLAIN_KERNEL(pick_best_plain)
{
    const int64_t step = index % call->out[0].dim[1], samples = call->out[0].dim[0];
    const struct contest contest =
        contest_of(ATTRS(pick_attrs, call), in, shape_elements(&call->in[PICK_SCORES]) / samples,
                   index / call->out[0].dim[1]);
    const int64_t *picks = (const int64_t *)in[MAX_INPUTS] + index - step;
    int64_t best = -1;
    bool has_ended = false;
    for (int64_t earlier = 0; earlier < step; earlier++)
        has_ended |= picks[earlier] < 0 || picks[earlier] >= contest.count;
    for (int64_t i = 0; !has_ended && i < contest.count; i++) {
        bool wins = (best < 0 || ranks_before(&contest, i, best)) &&
                    (step == 0 || ranks_before(&contest, picks[step - 1], i)) &&
                    may_be_picked(&contest, i);
        for (int64_t earlier = 0; wins && earlier < step; earlier++)
            wins = !suppresses(&contest, picks[earlier], i);
        best = wins ? i : best;
    }
    out[0] = (double)best;
}

/* Lots lie in [0, 1]. */
enum { NO_LOT = -1, WINNING_LOT = 2 };

/* (matches, random lots) -> the lots of the boxes that have an object. Given the picks among those
 * as well, it has them win again, ahead of the background's boxes. */
PLAIN_KERNEL(sampling_lots_plain)
{
    const int64_t match = (int64_t)INPUT(0, index), count = call->in[0].dim[1];
    const int64_t room = call->in[2].dim[1], first = index / count * room;
    const bool takes_part = has_input(call, 2) ? match == MATCHES_BACKGROUND : match >= 0;
    out[0] = takes_part ? INPUT(1, index) : (double)NO_LOT;
    for (int64_t at = first; match >= 0 && at < first + room; at++)
        out[0] = (int64_t)INPUT(2, at) == index % count ? (double)WINNING_LOT : out[0];
}

/* (rows, picks) -> the picked rows of each sample, and zeros after the last */
PLAIN_KERNEL(gather_rows_plain)
{
    const int64_t columns = shape_columns(&call->out[0]), row = index / columns;
    const int64_t each = shape_elements(&call->in[0]) / call->in[1].dim[0];
    const int64_t pick = (int64_t)INPUT(1, row);
    out[0] =
        pick < 0 ? 0 : INPUT(0, row / call->in[1].dim[1] * each + pick * columns + index % columns);
}

/* (dy, picks) -> d rows */
PLAIN_KERNEL(gather_rows_grad_plain)
{
    const int64_t columns = shape_columns(&call->in[0]), room = call->in[1].dim[1];
    const int64_t each = shape_elements(&call->out[0]) / call->in[1].dim[0];
    const int64_t *picks = (const int64_t *)in[1], first = index / each * room;
    out[0] = 0;
    for (int64_t row = first; row < first + room; row++)
        out[0] +=
            picks[row] == index % each / columns ? INPUT(0, row * columns + index % columns) : 0;
}
