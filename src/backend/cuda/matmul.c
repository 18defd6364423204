/* Matrix products by cuBLASLt. */
#include "backend/cuda/candidates.h"
#include "backend/cuda/gemm.h"
#include "backend/cuda/launches.h"
#include "base/memory.h"
#include "ops/ops.h"

/* Below GEMM_RANKS, a variant is the heuristic's rank. */
enum { PADDED = GEMM_RANKS, BARE };
enum { A, B, OUT, MATRICES };

struct product {
    struct gemm gemm;
    bool fuses_epilogue, fuses_bias;
    struct launch finish;
    /* Tensor cores need rows that start on 16 bytes, so others are copied into the workspace. */
    struct padding {
        bool is_needed;
        size_t at;
        struct launch copy;
    } padded[MATRICES];
};

static int64_t pad_rows(struct kernel *kernel, int which, const struct shape *shape)
{
    struct padding *padding = &((struct product *)kernel->state)->padded[which];
    const int64_t columns = shape_columns(shape),
                  room = round_up(columns,
                                  PACK_BYTES / (int64_t)dtype_bytes(kernel->call->in[0].dtype));
    const struct shape padded = SHAPE(shape->dtype, shape_rows(shape), room);
    if (kernel->def->variant != PADDED || room == columns)
        return columns;
    *padding = (struct padding){true, kernel->workspace_bytes,
                                which == OUT ? launch_slice(kernel, shape, room, 0)
                                             : launch_slice(kernel, &padded, columns, 0)};
    if (which != OUT)
        padding->copy.arguments.activation = ACTIVATION_NONE;
    kernel->workspace_bytes += align_bytes(shape_bytes(&padded));
    return room;
}

static bool prepare(struct kernel *kernel)
{
    const struct call *call = kernel->call;
    const struct matmul_attrs *attrs = ATTRS(matmul_attrs, call);
    const int variant = kernel->def->variant;
    struct product *product = kernel->state = xcalloc(1, sizeof *product);
    if (variant == PADDED && kernel->device->precision == PRECISION_FP32)
        return false;
    struct gemm_shape shape = {attrs->rows, attrs->columns, attrs->depth,
                               .in_type = call->in[0].dtype, .out_type = call->out[0].dtype};
    shape.a = (struct gemm_operand){pad_rows(kernel, A, &call->in[0]),
                                    .is_transposed = attrs->transpose_a};
    shape.b = (struct gemm_operand){pad_rows(kernel, B, &call->in[1]),
                                    .is_transposed = attrs->transpose_b};
    shape.out.row_stride = pad_rows(kernel, OUT, &call->out[0]);
    if (variant == PADDED ? !kernel->workspace_bytes
                          : variant == BARE && !call_epilogues(call) && !has_input(call, 2))
        return false;

    product->fuses_bias = variant != BARE;
    product->fuses_epilogue = variant != BARE && !product->padded[OUT].is_needed &&
                              !has_input(call, IN_GATE) && call->activation != ACTIVATION_RELU6;
    shape.has_bias = product->fuses_bias && has_input(call, 2);
    shape.has_addend = product->fuses_epilogue && has_input(call, IN_ADDEND);
    shape.applies_relu = product->fuses_epilogue && call->activation == ACTIVATION_RELU;
    if (!gemm_prepare(&product->gemm, gpu_of(kernel), &shape, variant < GEMM_RANKS ? variant : 0))
        return false;
    if (!product->padded[OUT].is_needed && !product->fuses_epilogue &&
        (call_epilogues(call) || variant == BARE))
        product->finish = launch_epilogue(kernel);
    kernel->workspace_bytes += product->gemm.algorithm.workspaceSize;
    return true;
}

static void run(const struct kernel *kernel, const struct operands *operands)
{
    const struct product *product = kernel->state;
    char *workspace = operands->workspace;
    void *matrices[MATRICES] = {operands->in[0], operands->in[1], operands->out[0]};
    for (int which = 0; which < MATRICES; which++) {
        const struct padding *padding = &product->padded[which];
        if (padding->is_needed && which != OUT)
            launch_run(kernel, &padding->copy,
                       &(struct operands){{matrices[which]}, {workspace + padding->at}});
        matrices[which] = padding->is_needed ? workspace + padding->at : matrices[which];
    }
    gemm_run(&product->gemm,
             (struct gemm_operands){matrices[A], matrices[B], matrices[OUT],
                                    workspace + kernel->workspace_bytes -
                                        product->gemm.algorithm.workspaceSize,
                                    product->fuses_bias ? operands->in[2] : NULL,
                                    product->fuses_epilogue ? operands->in[IN_ADDEND] : NULL});
    struct operands from_padded = *operands;
    from_padded.in[0] = matrices[OUT];
    if (product->padded[OUT].is_needed)
        launch_run(kernel, &product->padded[OUT].copy, &from_padded);
    else if (product->finish.function)
        run_epilogue(kernel, &product->finish, operands, !product->fuses_bias);
}

static void release(struct kernel *kernel)
{
    gemm_release(&((struct product *)kernel->state)->gemm);
    free(kernel->state);
}

#define MATMUL(name, which)                                                                        \
    {                                                                                              \
        &op_matmul, (name), prepare, run, release, .variant = (which)                              \
    }

const struct kernel_def cuda_matmul_kernels[] = {
    MATMUL("cublaslt, padded", PADDED),
    MATMUL("cublaslt 1", 0),
    MATMUL("cublaslt 2", 1),
    MATMUL("cublaslt 3", 2),
    MATMUL("cublaslt 4", 3),
    MATMUL("cublaslt, then epilogue", BARE),
    {0},
};
