#include "backend/cpu/simd/kernels.h"
#include "ops/detection.h"

/* The higher key ranks before the lower. Adding 0 makes -0 the same as +0. */
static uint64_t key_of(float score, int index)
{
    const uint32_t bits = float_bits(score + 0.0F);
    return (uint64_t)(bits >> 31 ? ~bits : bits | 1U << 31) << 32 | ~(uint32_t)index;
}

static void sift_down(uint64_t *heap, int count, int at)
{
    const uint64_t key = heap[at];
    for (int child = 2 * at + 1; child < count; at = child, child = 2 * at + 1) {
        child += child + 1 < count && heap[child + 1] > heap[child];
        if (heap[child] < key)
            break;
        heap[at] = heap[child];
    }
    heap[at] = key;
}

/* A heap sorts only as far as the picks reach. */
static void pick_from(const struct contest *contest, uint64_t *heap, int64_t *picks, int64_t room)
{
    int left = 0;
    int64_t picked = 0;
    for (int i = 0; i < contest->count; i++)
        if (may_be_picked(contest, i))
            heap[left++] = key_of(contest->scores[i], i);
    for (int at = left / 2 - 1; at >= 0; at--)
        sift_down(heap, left, at);
    while (left && picked < room) {
        const int64_t best = (uint32_t)~heap[0];
        heap[0] = heap[--left];
        sift_down(heap, left, 0);
        int64_t earlier = contest->boxes ? 0 : picked;
        while (earlier < picked && !suppresses(contest, picks[earlier], best))
            earlier++;
        if (earlier == picked)
            picks[picked++] = best;
    }
    while (picked < room)
        picks[picked++] = -1;
}

static bool prepare_pick(struct kernel *kernel)
{
    kernel->workspace_bytes =
        (size_t)shape_elements(&kernel->call->in[PICK_SCORES]) * sizeof(uint64_t);
    return true;
}

static void run_pick(const struct kernel *kernel, const struct operands *operands)
{
    const struct call *call = kernel->call;
    const int64_t samples = call->out[0].dim[0], room = call->out[0].dim[1];
    const int64_t count = shape_elements(&call->in[PICK_SCORES]) / samples;
#pragma omp parallel for if (samples > 1)
    for (int64_t sample = 0; sample < samples; sample++) {
        const struct contest contest =
            contest_of(ATTRS(pick_attrs, call), operands->in, count, sample);
        pick_from(&contest, (uint64_t *)operands->workspace + sample * count,
                  (int64_t *)operands->out[0] + sample * room, room);
    }
}

/* The plain kernel searches the winners anew for each box that has an object. */
static void run_lots(const struct kernel *kernel, const struct operands *operands)
{
    const struct call *call = kernel->call;
    const bool has_winners = has_input(call, 2);
    const int64_t *matches = operands->in[0], *winners = operands->in[2];
    const float *lots = operands->in[1];
    float *out = operands->out[0];
    for (int64_t i = 0, boxes = shape_elements(&call->in[0]); i < boxes; i++) {
        const bool takes_part = has_winners ? matches[i] == MATCHES_BACKGROUND : matches[i] >= 0;
        out[i] = takes_part ? lots[i] : (float)NO_LOT;
    }
    for (int64_t i = 0; has_winners && i < shape_elements(&call->in[2]); i++) {
        const int64_t box = i / call->in[2].dim[1] * call->in[0].dim[1] + winners[i];
        if (winners[i] >= 0 && matches[box] >= 0)
            out[box] = WINNING_LOT;
    }
}

static void run_scatter(const struct kernel *kernel, const struct operands *operands)
{
    const struct call *call = kernel->call;
    const int64_t columns = shape_columns(&call->in[0]), *picks = operands->in[1];
    const int64_t each = shape_elements(&call->out[0]) / call->in[1].dim[0];
    const float *dy = operands->in[0];
    float *out = memset(operands->out[0], 0, shape_bytes(&call->out[0]));
    for (int64_t row = 0; row < shape_elements(&call->in[1]); row++)
        for (int64_t c = 0; picks[row] >= 0 && c < columns; c++)
            out[row / call->in[1].dim[1] * each + picks[row] * columns + c] +=
                dy[row * columns + c];
}

VECTOR_KERNEL(pick_best, op_pick_best, "heap", .prepare = prepare_pick, .run = run_pick);
VECTOR_KERNEL(sampling_lots, op_sampling_lots, "scatter", .run = run_lots);
VECTOR_KERNEL(gather_rows_grad, op_gather_rows_grad, "scatter", .run = run_scatter);
