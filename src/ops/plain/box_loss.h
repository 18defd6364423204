/* What picked boxes should have been called and how they should have moved, and the loss of that.
 */
#pragma once

#include "ops/plain/boxes.h"
#include "ops/plain/loss.h"

enum { TARGET_PICKS, TARGET_MATCHES, TARGET_OBJECTS, TARGET_BOXES };

/* Where a pick's box and its object lie, or -1 for what it does not have. */
struct pairing {
    int64_t box, object;
};

PORTABLE struct pairing pairing_of(const struct call *call, void *const *in, int64_t row)
{
    const int64_t sample = row / call->in[TARGET_PICKS].dim[1],
                  pick = (int64_t)INPUT(TARGET_PICKS, row);
    struct pairing pairing = {pick < 0 ? -1 : sample * call->in[TARGET_MATCHES].dim[1] + pick, -1};
    if (pick >= 0 && INPUT(TARGET_MATCHES, pairing.box) >= 0)
        pairing.object =
            sample * call->in[TARGET_OBJECTS].dim[1] + (int64_t)INPUT(TARGET_MATCHES, pairing.box);
    return pairing;
}

struct label_attrs {
    int64_t largest; /* with 1, an object's class does not matter */
};

/* -> each pick's class, or 0 for the background */
PLAIN_KERNEL(box_labels_plain)
{
    const struct pairing pairing = pairing_of(call, in, index);
    out[0] = pairing.box < 0 ? (double)IGNORED_TARGET : 0;
    if (pairing.object >= 0)
        out[0] = floor(fmin(INPUT(TARGET_OBJECTS, pairing.object * OBJECT_FLOATS + OBJECT_CLASS),
                            (double)ATTRS(label_attrs, call)->largest));
}

/* -> the move that takes each pick to its object, or zeros */
PLAIN_KERNEL(box_targets_plain)
{
    const struct move_attrs *attrs = ATTRS(move_attrs, call);
    const struct pairing pairing = pairing_of(call, in, index / BOX_FLOATS);
    const int64_t from = pairing.box * BOX_FLOATS + index % 2,
                  to = pairing.object * OBJECT_FLOATS + index % 2;
    out[0] = 0;
    if (pairing.object < 0)
        return;
    const double side = INPUT(TARGET_BOXES, from + 2) - INPUT(TARGET_BOXES, from),
                 wanted = INPUT(TARGET_OBJECTS, to + 2) - INPUT(TARGET_OBJECTS, to);
    const double shift =
        INPUT(TARGET_OBJECTS, to) - INPUT(TARGET_BOXES, from) + (wanted - side) / 2;
    if (side > 0 && wanted > 0)
        out[0] = index % BOX_FLOATS < 2 ? attrs->shift_weight * shift / side
                                        : attrs->growth_weight * log(wanted / side);
}

/* A row of moves has one for each class, or one for all. */
enum { BOX_MOVES, BOX_TARGETS, BOX_LABELS, BOX_DY };
/* The loss is quadratic for errors below one over this. */
enum { BOX_LOSS_SHARPNESS = 9 };

PORTABLE double labelled_rows(const struct call *call, void *const *in)
{
    double count = 0;
    for (int64_t row = 0; row < shape_elements(&call->in[BOX_LABELS]); row++)
        count += INPUT(BOX_LABELS, row) >= 0;
    return fmax(count, 1.0);
}

/* Where the move that is judged starts, or -1 for a row without an object. */
PORTABLE int64_t judged_move_of(const struct call *call, void *const *in, int64_t row)
{
    const int64_t columns = shape_columns(&call->in[BOX_MOVES]),
                  label = (int64_t)INPUT(BOX_LABELS, row);
    return label <= 0 ? -1 : row * columns + (columns == BOX_FLOATS ? 0 : label * BOX_FLOATS);
}

/* -> the sum of smooth L1 errors, over the number of labelled rows */
PLAIN_KERNEL(box_loss_plain)
{
    (void)index;
    double sum = 0;
    for (int64_t row = 0; row < shape_elements(&call->in[BOX_LABELS]); row++) {
        const int64_t first = judged_move_of(call, in, row);
        for (int part = 0; first >= 0 && part < BOX_FLOATS; part++) {
            const double error =
                (double)BOX_LOSS_SHARPNESS *
                fabs(INPUT(BOX_MOVES, first + part) - INPUT(BOX_TARGETS, row * BOX_FLOATS + part));
            sum += (error < 1 ? error * error / 2 : error - 0.5) / (double)BOX_LOSS_SHARPNESS;
        }
    }
    out[0] = sum / labelled_rows(call, in);
}

PORTABLE double box_loss_slope(double error)
{
    return fmin(fmax((double)BOX_LOSS_SHARPNESS * error, -1.0), 1.0);
}

/* -> d moves */
PLAIN_KERNEL(box_loss_grad_plain)
{
    const int64_t row = index / shape_columns(&call->in[BOX_MOVES]), part = index % BOX_FLOATS;
    out[0] = 0;
    if (judged_move_of(call, in, row) != index - part)
        return;
    const double error = INPUT(BOX_MOVES, index) - INPUT(BOX_TARGETS, row * BOX_FLOATS + part);
    out[0] = box_loss_slope(error) * INPUT(BOX_DY, 0) / labelled_rows(call, in);
}
