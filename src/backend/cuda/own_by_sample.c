/* Launches kernels/blend.h and detection.h. Kernels have their operator's name. */
#include "backend/cuda/candidates.h"
#include "backend/cuda/launches.h"
#include "base/memory.h"
#include "ops/detection.h"

static struct launch *cover_samples(struct kernel *kernel, const char *file,
                                    const struct shape *shape, int64_t samples, int64_t divisible)
{
    const struct coverage coverage = {
        file, kernel->op->name, shape->dtype, samples, shape_elements(shape) / samples, divisible};
    return add_launch(kernel, launch_over_packs(kernel, coverage));
}

static bool prepare_blend(struct kernel *kernel)
{
    const struct blend_attrs *attrs = ATTRS(blend_attrs, kernel->call);
    const struct shape *out = &kernel->call->out[0];
    return cover_samples(kernel, "blend.h", out, attrs->samples,
                         attrs->columns > 1 ? attrs->columns
                                            : shape_elements(out) / attrs->samples);
}

/* Four packs side by side are two whole sectors of memory, and leave many blocks. */
static bool prepare_sums(struct kernel *kernel)
{
    const struct blend_attrs *attrs = ATTRS(blend_attrs, kernel->call);
    const struct shape *x = &kernel->call->in[0];
    const int64_t packs = attrs->columns / flavour_of(x->dtype, attrs->columns).width;
    const int64_t lanes = packs >= 4 ? 4 : packs >= 2 ? 2 : 1;
    const int64_t rows = shape_elements(x) / attrs->samples / attrs->columns;
    struct launch *launch = cover_samples(kernel, "blend.h", x, attrs->samples, attrs->columns);
    launch->grid =
        (struct grid){{attrs->samples * divide_up(packs, lanes)},
                      (int)MIN(round_up(lanes * divide_up(rows, 8), WARP), BLOCK_THREADS)};
    launch->arguments.sheet.lanes = (int)lanes;
    return launch->grid.blocks[0] <= INT32_MAX;
}

/* A block of this many threads may still have 128 registers in each. */
static int threads_for(int64_t boxes)
{
    enum { BOXES_OF_THREAD = 16, MOST_THREADS = 512 };
    return (int)MIN(round_up(divide_up(boxes, BOXES_OF_THREAD), WARP), MOST_THREADS);
}

static bool prepare_pick(struct kernel *kernel)
{
    const struct shape *scores = &kernel->call->in[PICK_SCORES], *picks = &kernel->call->out[0];
    struct launch *launch = cover_samples(kernel, "detection.h", scores, picks->dim[0], 0);
    launch->grid = (struct grid){{picks->dim[0]}, threads_for(launch->arguments.columns)};
    launch->arguments.sequence.steps = picks->dim[1];
    kernel->workspace_bytes = shape_bytes(scores);
    return true;
}

static bool prepare_overlaps(struct kernel *kernel)
{
    const struct shape *boxes = &kernel->call->in[MATCH_BOXES], *best = &kernel->call->out[0];
    struct launch *launch =
        cover_samples(kernel, "detection.h", &SHAPE(DT_F32, boxes->dim[1]), 1, 0);
    launch->grid = (struct grid){{shape_elements(best)}, threads_for(boxes->dim[1])};
    launch->arguments.other.columns = best->dim[1];
    return shape_elements(best) <= INT32_MAX;
}

static bool prepare_roi(struct kernel *kernel)
{
    return add_launch(kernel,
                      launch_over_packs(kernel, packs_by_row("detection.h", kernel->op->name,
                                                             &kernel->call->out[0])));
}

const struct kernel_def cuda_sample_kernels[] = {
    OWN_KERNEL(op_blend, prepare_blend),
    OWN_KERNEL(op_sample_sums, prepare_sums),
    OWN_KERNEL(op_pick_best, prepare_pick),
    OWN_KERNEL(op_best_overlaps, prepare_overlaps),
    OWN_KERNEL(op_roi_align, prepare_roi),
    OWN_KERNEL(op_roi_align_grad, prepare_roi),
    {0},
};
