/* A convolution by 1x1 filters at stride 1 is a matrix product of the same memory. */
#include "backend/cuda/candidates.h"
#include "base/memory.h"
#include "ops/ops.h"

struct as_product {
    struct call call;
    struct kernel kernel;
};

static bool is_pointwise(const struct conv_attrs *conv)
{
    const struct window *w = &conv->window;
    for (int axis = 0; axis < 2; axis++)
        if (w->kernel[axis] != 1 || w->stride[axis] != 1 || w->pad[axis] != 0)
            return false;
    return conv->groups == 1;
}

/* The filter's gradient is dy transposed times x, but its call has x first. */
static bool swaps_inputs(const struct kernel *kernel)
{
    return kernel->op == &op_conv_grad_weight;
}

static bool prepare(struct kernel *kernel)
{
    if (!is_pointwise(ATTRS(conv_attrs, kernel->call)))
        return false;
    struct as_product *product = xcalloc(1, sizeof *product);
    struct call *call = &product->call;
    const bool swaps = swaps_inputs(kernel);
    *call = *kernel->call;
    call->in[0] = kernel->call->in[swaps];
    call->in[1] = kernel->call->in[!swaps];
    const struct matmul_attrs attrs = {shape_rows(&call->out[0]), shape_columns(&call->out[0]),
                                       swaps ? shape_rows(&call->in[0])
                                             : shape_columns(&call->in[0]),
                                       .transpose_a = swaps, .transpose_b = kernel->op == &op_conv};
    memset(call->attrs, 0, sizeof call->attrs);
    memcpy(call->attrs, &attrs, sizeof attrs);
    if (!kernel_prepare(&product->kernel, cuda_ranked_product(kernel->def->variant), kernel->device,
                        &op_matmul, call)) {
        free(product);
        return false;
    }
    kernel->state = product;
    kernel->workspace_bytes = product->kernel.workspace_bytes;
    return true;
}

static void run(const struct kernel *kernel, const struct operands *operands)
{
    const struct kernel *product = &((const struct as_product *)kernel->state)->kernel;
    struct operands own = *operands;
    own.in[0] = operands->in[swaps_inputs(kernel)];
    own.in[1] = operands->in[!swaps_inputs(kernel)];
    product->def->run(product, &own);
}

static void release(struct kernel *kernel)
{
    struct as_product *product = kernel->state;
    if (product)
        kernel_release(&product->kernel);
    free(product);
}

#define RANKED(op)                                                                                 \
    {&(op), "cublaslt 1", prepare, run, release, .variant = 0},                                    \
    {                                                                                              \
        &(op), "cublaslt 2", prepare, run, release, .variant = 1                                   \
    }

const struct kernel_def cuda_conv_product_kernels[] = {
    RANKED(op_conv), RANKED(op_conv_grad_input), RANKED(op_conv_grad_weight), {0}};
