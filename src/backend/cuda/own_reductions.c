/* Launches kernels/sums.h, batch_norm.h, layer_norm.h, loss.h and ctc.h. Kernels have their
 * operator's name. */
#include "backend/cuda/candidates.h"
#include "backend/cuda/launches.h"
#include "base/memory.h"
#include "ops/ops.h"

/* Each thread of a sheet has a few rows to pay for its start. */
enum { LEAST_ROWS = 8 };

/* As many as run at once, which their registers decide. One more would take a round to itself. */
static int64_t resident_blocks(struct gpu *gpu, CUfunction function, int threads)
{
    int each = 1;
    if (function)
        DRIVER(gpu, cuOccupancyMaxActiveBlocksPerMultiprocessor, &each, function, threads, 0);
    return (int64_t)each * gpu->facts->multiprocessors;
}

static struct launch *add_sheet(struct kernel *kernel, struct coverage coverage)
{
    struct launch *launch = add_launch(kernel, launch_over_packs(kernel, coverage));
    const int width = flavour_of(coverage.real, coverage.divisible).width;
    const int64_t packs = coverage.columns / width, tiles = divide_up(packs, WARP);
    const int64_t lanes = divide_up(packs, tiles),
                  lines =
                      MIN(BLOCK_THREADS / lanes, MAX(divide_up(coverage.rows, LEAST_ROWS), width));
    const int threads = (int)round_up(lanes * lines, WARP);
    const int64_t wanted =
        MAX(resident_blocks(gpu_of(kernel), launch->function, threads) / tiles, 1);
    const int64_t splits = MIN(wanted, divide_up(coverage.rows, lines * LEAST_ROWS));
    launch->grid = (struct grid){{tiles, splits}, threads};
    launch->arguments.sheet = (struct sheet){(int)lanes, (int)splits};
    return launch;
}

static bool add_totals(struct kernel *kernel, struct coverage coverage, const char *name,
                       int splits)
{
    coverage.name = name;
    struct launch *launch = add_launch(kernel, launch_over_packs(kernel, coverage));
    launch->grid = grid_over(gpu_of(kernel), coverage.columns * WARP);
    launch->arguments.sheet.splits = splits;
    kernel->workspace_bytes =
        (size_t)(kernel->call->outputs * coverage.columns * splits) * sizeof(float);
    return true;
}

static bool sum_columns(struct kernel *kernel, const char *file, const struct shape *x,
                        const char *then)
{
    const struct coverage coverage = packs_by_row(file, kernel->op->name, x);
    return add_totals(kernel, coverage, then, add_sheet(kernel, coverage)->arguments.sheet.splits);
}

static bool prepare_sum_rows(struct kernel *kernel)
{
    const struct call *call = kernel->call;
    const int64_t columns = shape_elements(&call->out[0]);
    const struct shape x =
        SHAPE(call->in[0].dtype, shape_elements(&call->in[0]) / columns, columns);
    return sum_columns(kernel, "sums.h", &x, "add_parts");
}

static bool prepare_sum_squares(struct kernel *kernel)
{
    struct coverage coverage = all_packs("sums.h", "sum_squares", &kernel->call->in[0]);
    struct launch *launch = add_launch(kernel, launch_over_packs(kernel, coverage));
    struct grid *grid = &launch->grid;
    grid->blocks[0] =
        MIN(grid->blocks[0], resident_blocks(gpu_of(kernel), launch->function, grid->threads));
    coverage.columns = 1;
    return add_totals(kernel, coverage, "add_parts", (int)grid->blocks[0]);
}

static bool prepare_batch_sums(struct kernel *kernel)
{
    return sum_columns(kernel, "batch_norm.h", &kernel->call->in[BN_X],
                       kernel->op == &op_batch_stats ? "finish_batch_stats" : "add_parts");
}

static bool prepare_running_stats(struct kernel *kernel)
{
    struct coverage channels = all_packs("batch_norm.h", "running_stats", &kernel->call->out[0]);
    channels.divisible = 1;
    return add_launch(kernel, launch_over_packs(kernel, channels));
}

static bool prepare_batch_norm(struct kernel *kernel)
{
    return add_sheet(kernel, packs_by_row("batch_norm.h", kernel->op->name, &kernel->call->out[0]));
}

static bool prepare_layer_sums(struct kernel *kernel)
{
    return sum_columns(kernel, "layer_norm.h", &kernel->call->in[LN_X], "add_parts");
}

static bool prepare_layer_norm(struct kernel *kernel)
{
    return add_launch(kernel,
                      launch_over_rows(kernel, packs_by_row("layer_norm.h", kernel->op->name,
                                                            &kernel->call->out[0])));
}

static bool prepare_count_targets(struct kernel *kernel)
{
    const struct coverage targets = {
        "loss.h", "count_targets", DT_F32, 1, shape_elements(&kernel->call->in[0]), 1};
    add_launch(kernel, launch_over_packs(kernel, targets))->grid.blocks[0] = 1;
    return true;
}

static bool prepare_cross_entropy(struct kernel *kernel)
{
    enum { LOGITS_OF_THREAD = 32 };
    struct coverage logits = all_packs("loss.h", "cross_entropy", &kernel->call->in[CE_LOGITS]);
    logits.divisible = 0;
    const int threads = grid_over(gpu_of(kernel), logits.columns / LOGITS_OF_THREAD).threads;
    add_launch(kernel, launch_over_packs(kernel, logits))->grid =
        (struct grid){{logits.rows}, threads};
    return logits.rows <= INT32_MAX;
}

static bool prepare_cross_entropy_grad(struct kernel *kernel)
{
    return add_launch(kernel, launch_over_packs(kernel, all_packs("loss.h", kernel->op->name,
                                                                  &kernel->call->out[0])));
}

static bool prepare_ctc(struct kernel *kernel)
{
    const struct call *call = kernel->call;
    const struct shape *scores = &call->in[CTC_SCORES];
    struct coverage coverage = all_packs("ctc.h", kernel->op->name, scores);
    coverage.divisible = 1;
    struct launch *launch = add_launch(kernel, launch_over_rows(kernel, coverage));
    launch->arguments.sequence.steps = scores->dim[1];
    launch->arguments.sequence.labels = call->in[CTC_LABELS].dim[1];
    launch->arguments.sequence.states = 2 * call->in[CTC_LABELS].dim[1] + 1;
    if (kernel->op == &op_ctc_paths)
        launch->grid =
            (struct grid){{scores->dim[0]}, grid_over(gpu_of(kernel), call->out[0].dim[2]).threads};
    return true;
}

const struct kernel_def cuda_reduction_kernels[] = {
    OWN_KERNEL(op_sum_rows, prepare_sum_rows),
    OWN_KERNEL(op_sum_squares, prepare_sum_squares),
    OWN_KERNEL(op_batch_stats, prepare_batch_sums),
    OWN_KERNEL(op_running_stats, prepare_running_stats),
    OWN_KERNEL(op_batch_norm, prepare_batch_norm),
    OWN_KERNEL(op_batch_norm_grad_affine, prepare_batch_sums),
    OWN_KERNEL(op_batch_norm_grad_input, prepare_batch_norm),
    OWN_KERNEL(op_layer_norm, prepare_layer_norm),
    OWN_KERNEL(op_layer_norm_grad_affine, prepare_layer_sums),
    OWN_KERNEL(op_layer_norm_grad_input, prepare_layer_norm),
    OWN_KERNEL(op_count_targets, prepare_count_targets),
    OWN_KERNEL(op_cross_entropy, prepare_cross_entropy),
    OWN_KERNEL(op_cross_entropy_grad, prepare_cross_entropy_grad),
    OWN_KERNEL(op_log_softmax, prepare_ctc),
    OWN_KERNEL(op_ctc_paths, prepare_ctc),
    OWN_KERNEL(op_ctc_grad, prepare_ctc),
    {0},
};
