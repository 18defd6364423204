/* The plain kernels repeat for each element what these work out once for a box or a batch. */
#include "backend/cpu/simd/kernels.h"
#include "ops/detection.h"

static void run_anchors(const struct kernel *kernel, const struct operands *operands)
{
    const struct anchor_attrs *attrs = ATTRS(anchor_attrs, kernel->call);
    const struct shape *shape = &kernel->call->out[0];
    const int64_t cells = shape->dim[1] / ANCHORS_IN_CELL;
    struct corners *out = operands->out[0];
    for (int64_t cell = 0; cell < shape->dim[0] * cells; cell++) {
        const int64_t row = cell % cells / attrs->columns, column = cell % attrs->columns;
        const float x = (float)(column * attrs->stride), y = (float)(row * attrs->stride);
        for (int i = 0; i < ANCHORS_IN_CELL; i++) {
            const float across = attrs->halves[i / ANCHOR_SIZES][i % ANCHOR_SIZES],
                        down = attrs->halves[2 - i / ANCHOR_SIZES][i % ANCHOR_SIZES];
            *out++ = (struct corners){x - across, y - down, x + across, y + down};
        }
    }
}

static void run_moves(const struct kernel *kernel, const struct operands *operands)
{
    const struct call *call = kernel->call;
    const struct move_attrs *attrs = ATTRS(move_attrs, call);
    const int64_t count = call->out[0].dim[1], each = count / call->in[0].dim[1];
    const int64_t *sizes = operands->in[2];
    const float *boxes = operands->in[0], *moves = operands->in[1];
    float *out = operands->out[0];
#pragma omp parallel for
    for (int64_t moved = 0; moved < call->out[0].dim[0] * count; moved++) {
        for (int axis = 0; axis < 2; axis++) {
            const float *box = boxes + moved / each * BOX_FLOATS + axis;
            const int64_t at = moved * BOX_FLOATS + axis, sample = moved / count;
            const struct edges edges =
                moved_edges(attrs, box[0], box[2], moves[at], moves[at + 2],
                            (double)sizes[sample * IMAGE_SIZES + FILLED_WIDTH + axis]);
            out[at] = (float)edges.start;
            out[at + 2] = (float)edges.end;
        }
    }
}

static void run_loss_gradient(const struct kernel *kernel, const struct operands *operands)
{
    const struct call *call = kernel->call;
    const float *moves = operands->in[BOX_MOVES], *targets = operands->in[BOX_TARGETS];
    const double scale = *(const float *)operands->in[BOX_DY] / labelled_rows(call, operands->in);
    float *out = memset(operands->out[0], 0, shape_bytes(&call->out[0]));
    for (int64_t row = 0; row < shape_elements(&call->in[BOX_LABELS]); row++) {
        const int64_t first = judged_move_of(call, operands->in, row);
        for (int part = 0; first >= 0 && part < BOX_FLOATS; part++)
            out[first + part] = (float)(scale * box_loss_slope((double)moves[first + part] -
                                                               targets[row * BOX_FLOATS + part]));
    }
}

VECTOR_KERNEL(anchors, op_anchors, "by box", .run = run_anchors);
VECTOR_KERNEL(move_boxes, op_move_boxes, "by box", .run = run_moves);
VECTOR_KERNEL(box_loss_grad, op_box_loss_grad, "by box", .run = run_loss_gradient);
