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
    /* Tensor cores need rows of whole packs. Other matrices are copied into the workspace with
     * zeros after each row, and the matrix that meets those columns gets as many rows of zeros. */
    struct padding {
        bool is_needed;
        size_t at, copied_bytes, bytes;
        struct launch copy;
    } padded[MATRICES];
};

static void pad_matrix(struct kernel *kernel, int which, const struct shape *shape, int64_t rows,
                       int64_t columns)
{
    struct padding *padding = &((struct product *)kernel->state)->padded[which];
    const struct shape copied = SHAPE(shape->dtype, shape_rows(shape), columns);
    const size_t bytes = (size_t)(rows * columns) * dtype_bytes(shape->dtype);
    if (bytes == shape_bytes(shape))
        return;
    *padding =
        (struct padding){true, kernel->workspace_bytes, shape_bytes(&copied), bytes,
                         which == OUT ? launch_slice(kernel, shape, columns, 0)
                                      : launch_slice(kernel, &copied, shape_columns(shape), 0)};
    if (which != OUT)
        padding->copy.arguments.activation = ACTIVATION_NONE;
    kernel->workspace_bytes += align_bytes(bytes);
}

/* Only an extent that runs along some matrix's rows has to be whole packs. */
static void pad_extents(const struct call *call, struct gemm_shape *shape)
{
    const struct matmul_attrs *attrs = ATTRS(matmul_attrs, call);
    const int64_t pack = PACK_BYTES / (int64_t)dtype_bytes(call->in[0].dtype);
    shape->columns = round_up(shape->columns, pack);
    if (attrs->transpose_a)
        shape->rows = round_up(shape->rows, pack);
    if (!attrs->transpose_a || attrs->transpose_b)
        shape->depth = round_up(shape->depth, pack);
}

static struct gemm_operand lay_out(struct kernel *kernel, int which, const struct shape *shape,
                                   int64_t rows, int64_t columns, bool is_transposed)
{
    const int64_t stride = is_transposed ? rows : columns;
    pad_matrix(kernel, which, shape, is_transposed ? columns : rows, stride);
    return (struct gemm_operand){stride, .is_transposed = is_transposed};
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
    if (variant == PADDED)
        pad_extents(call, &shape);
    shape.a = lay_out(kernel, A, &call->in[0], shape.rows, shape.depth, attrs->transpose_a);
    shape.b = lay_out(kernel, B, &call->in[1], shape.depth, shape.columns, attrs->transpose_b);
    shape.out = lay_out(kernel, OUT, &call->out[0], shape.rows, shape.columns, false);
    if (variant == PADDED ? !kernel->workspace_bytes
                          : variant == BARE && !call_epilogues(call) && !has_input(call, 2))
        return false;

    /* A bias may be read to the end of its last pack, which lies within its buffer's alignment. */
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
        if (padding->bytes > padding->copied_bytes && which != OUT)
            kernel->device->backend->set(kernel->device, STREAM_COMPUTE,
                                         workspace + padding->at + padding->copied_bytes, 0,
                                         padding->bytes - padding->copied_bytes);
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

const struct kernel_def *cuda_ranked_product(int rank)
{
    const struct kernel_def *def = cuda_matmul_kernels;
    while (def->variant != rank)
        def++;
    return def;
}
