/* A recurrence, step by step: a cuBLASLt product with the neighbouring step, then a cell kernel. */
#include "backend/cuda/candidates.h"
#include "backend/cuda/gemm.h"
#include "backend/cuda/launches.h"
#include "base/memory.h"
#include "ops/ops.h"

struct recurrence {
    struct gemm gemm;
    struct launch cell;
    size_t product_bytes;
};

/* Forward multiplies the state, and backward the gradient of the product: output 0 in both. */
static bool prepare(struct kernel *kernel)
{
    static const char *const cells[2][2] = {{"lstm_step", "lstm_step_grad"},
                                            {"gru_step", "gru_step_grad"}};
    const struct call *call = kernel->call;
    const struct shape *carried = &call->out[0], *weight = &call->in[RNN_WEIGHT];
    const bool goes_back = kernel->op == &op_recurrent_grad;
    const int64_t batch = carried->dim[0], steps = carried->dim[1], depth = carried->dim[2];
    const int64_t width = weight->dim[1], columns = weight->dim[goes_back];
    const struct gemm_shape shape = {batch,
                                     columns,
                                     depth,
                                     .in_type = weight->dtype,
                                     .out_type = DT_F32,
                                     .a = {steps * depth},
                                     .b = {width, .is_transposed = !goes_back},
                                     .out = {columns},
                                     .offsets = depth};
    struct recurrence *recurrence = kernel->state = xcalloc(1, sizeof *recurrence);
    if (!gemm_prepare(&recurrence->gemm, gpu_of(kernel), &shape, kernel->def->variant))
        return false;
    const char *name = cells[ATTRS(recurrent_attrs, call)->cell][goes_back];
    recurrence->cell = launch_over_packs(
        kernel, (struct coverage){"recurrent.h", name, weight->dtype, batch, width, 1});
    recurrence->cell.arguments.sequence.steps = steps;
    recurrence->product_bytes = align_bytes((size_t)(batch * columns) * sizeof(float));
    kernel->workspace_bytes = recurrence->product_bytes + recurrence->gemm.algorithm.workspaceSize;
    kernel->executed_flops *= (double)(steps - 1) / (double)steps;
    return true;
}

static void run(const struct kernel *kernel, const struct operands *operands)
{
    const struct recurrence *recurrence = kernel->state;
    const struct shape *carried = &kernel->call->out[0];
    const int64_t steps = carried->dim[1], direction = kernel->op->direction(kernel->call);
    const size_t step_bytes = (size_t)carried->dim[2] * dtype_bytes(carried->dtype);
    struct launch cell = recurrence->cell;
    for (int64_t done = 0; done < steps; done++) {
        const int64_t step = cell.arguments.sequence.step = direction > 0 ? done : steps - 1 - done;
        if (done > 0)
            gemm_run(&recurrence->gemm,
                     (struct gemm_operands){
                         (char *)operands->out[0] + (size_t)(step - direction) * step_bytes,
                         operands->in[RNN_WEIGHT], operands->workspace,
                         (char *)operands->workspace + recurrence->product_bytes});
        launch_run(kernel, &cell, operands);
    }
}

static void release(struct kernel *kernel)
{
    gemm_release(&((struct recurrence *)kernel->state)->gemm);
    free(kernel->state);
}

#define RECURRENCE(name, rank)                                                                     \
    {&op_recurrent, (name), prepare, run, release, .variant = (rank)},                             \
    {                                                                                              \
        &op_recurrent_grad, (name), prepare, run, release, .variant = (rank)                       \
    }

const struct kernel_def cuda_recurrent_kernels[] = {
    RECURRENCE("cublaslt 1 and cells", 0),
    RECURRENCE("cublaslt 2 and cells", 1),
    RECURRENCE("cublaslt 3 and cells", 2),
    {0},
};
