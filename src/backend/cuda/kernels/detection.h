#include "backend/cuda/kernels/common.h"
#include "ops/plain/picking.h"
#include "ops/plain/roi_align.h"

/* A block for each sample. The workspace has the scores that are still in the contest, and each
 * thread looks after its own. */
NODE_KERNEL(pick_best)
{
    const struct contest contest = contest_of(ATTRS(pick_attrs, &a), a.in, a.columns, blockIdx.x);
    const float gone = (float)minus_infinity();
    float *left = (float *)a.workspace + blockIdx.x * a.columns;
    int64_t *picks = (int64_t *)a.out[0] + blockIdx.x * a.sequence.steps;
    for (int i = (int)threadIdx.x; i < contest.count; i += (int)blockDim.x)
        left[i] = may_be_picked(&contest, i) ? contest.scores[i] : gone;
    for (int step = 0, picked = -1; step < a.sequence.steps; step++) {
        float best = gone;
        int own = 0;
        for (int i = (int)threadIdx.x; i < contest.count; i += (int)blockDim.x) {
            const float score = left[i];
            if (score > gone && picked >= 0 && (i == picked || suppresses(&contest, picked, i))) {
                left[i] = gone;
            } else if (score > best) {
                best = score;
                own = i;
            }
        }
        const float highest = block_max(best);
        const float first = -block_max(best == highest ? -(float)own : gone);
        picked = highest > gone ? (int)first : -1;
        if (threadIdx.x == 0)
            picks[step] = picked;
    }
}

/* A block for each object. */
NODE_KERNEL(best_overlaps)
{
    const struct corners object =
        corners_at(a.in[MATCH_OBJECTS], (int64_t)blockIdx.x * OBJECT_FLOATS);
    const int64_t first = blockIdx.x / a.other.columns * a.columns;
    float best = 0;
    for (int64_t i = threadIdx.x; !is_empty_box(object) && i < a.columns; i += blockDim.x)
        best = fmaxf(best,
                     overlap_of(object, corners_at(a.in[MATCH_BOXES], (first + i) * BOX_FLOATS)));
    best = block_max(best);
    if (threadIdx.x == 0)
        store_float(a.out[0], blockIdx.x, best);
}

NODE_KERNEL(roi_align)
{
    const struct roi_attrs *roi = ATTRS(roi_attrs, &a);
    const int packs = roi->channels / WIDTH, bins[2] = {roi->bins, roi->bins};
    FOR_ITEMS (item, a.count) {
        const struct position y = position_of(item, bins, packs);
        const struct corners box = corners_at(a.in[1], y.sample * BOX_FLOATS);
        const struct roi_taps rows = roi_taps_of(roi, box, 0, (int)y.row),
                              columns = roi_taps_of(roi, box, 1, (int)y.column);
        const int64_t sample = y.sample / roi->regions;
        struct pack sum = pack_of(0);
#pragma unroll
        for (int tap = 0; tap < ROI_TAPS * ROI_TAPS; tap++) {
            const int i = tap / ROI_TAPS, j = tap % ROI_TAPS;
            const struct pack x =
                load(a.in[0],
                     pixel_index(roi->size, sample, rows.at[i], columns.at[j]) * packs + y.channel);
            EACH (k)
                sum.at[k] = fmaf(rows.weight[i] * columns.weight[j], x.at[k], sum.at[k]);
        }
        store(a.out[0], item, sum);
    }
}

PORTABLE bool may_read(const struct roi_attrs *roi, struct corners box, int axis, int at)
{
    return at >= roi_taps_of(roi, box, axis, 0).at[0] &&
           at <= roi_taps_of(roi, box, axis, roi->bins - 1).at[ROI_TAPS - 1];
}

/* It gathers rather than scatters, so that it rounds alike in every run. */
NODE_KERNEL(roi_align_grad)
{
    const struct roi_attrs *roi = ATTRS(roi_attrs, &a);
    const int packs = roi->channels / WIDTH;
    FOR_ITEMS (item, a.count) {
        const struct position x = position_of(item, roi->size, packs);
        struct pack sum = pack_of(0);
        for (int64_t region = x.sample * roi->regions; region < (x.sample + 1) * roi->regions;
             region++) {
            const struct corners box = corners_at(a.in[1], region * BOX_FLOATS);
            if (!may_read(roi, box, 0, (int)x.row) || !may_read(roi, box, 1, (int)x.column))
                continue;
            for (int row = 0; row < roi->bins; row++) {
                const float down = roi_weight_of(roi, box, 0, row, (int)x.row);
                for (int column = 0; down != 0 && column < roi->bins; column++) {
                    const float weight = down * roi_weight_of(roi, box, 1, column, (int)x.column);
                    const int64_t bin = (region * roi->bins + row) * roi->bins + column;
                    const struct pack dy =
                        weight != 0 ? load(a.in[0], bin * packs + x.channel) : pack_of(0);
                    EACH (k)
                        sum.at[k] = fmaf(weight, dy.at[k], sum.at[k]);
                }
            }
        }
        store(a.out[0], item, sum);
    }
}
