#include "backend/cpu/onednn_parts.h"
#include "base/memory.h"
#include "ops/ops.h"

/* oneDNN generates its code in the first product, which must not be a timed one. */
static bool prepare_matmul(struct kernel *kernel)
{
    enum { SIDE = 64 };
    float *zeros = xcalloc(2L * SIDE * SIDE, sizeof *zeros);
    const dnnl_status_t status = dnnl_sgemm('N', 'N', SIDE, SIDE, SIDE, 1, zeros, SIDE, zeros, SIDE,
                                            0, zeros + (long)SIDE * SIDE, SIDE);
    free(zeros);
    (void)kernel;
    return status == dnnl_success;
}

static void run_matmul(const struct kernel *kernel, const struct operands *operands)
{
    const struct matmul_attrs *m = ATTRS(matmul_attrs, kernel->call);
    latch(kernel,
          dnnl_sgemm(m->transpose_a ? 'T' : 'N', m->transpose_b ? 'T' : 'N', m->rows, m->columns,
                     m->depth, 1, operands->in[0], m->transpose_a ? m->rows : m->depth,
                     operands->in[1], m->transpose_b ? m->depth : m->columns, 0, operands->out[0],
                     m->columns));
    cpu_finish(kernel, operands, operands->in[2]);
}

/* bf16 has no call like dnnl_sgemm, only the primitive. It reads its operands as they are stored.
 */
enum { PRODUCT_A, PRODUCT_B, PRODUCT_BIAS, PRODUCT_OUT, PRODUCT_SCRATCH, PRODUCT_MEMORIES };

struct primitive_product {
    dnnl_primitive_t multiply;
    dnnl_memory_t memory[PRODUCT_MEMORIES];
};

static onednn_layout matrix_layout(const struct shape *shape, int64_t rows, int64_t columns,
                                   bool is_transposed)
{
    return onednn_layout_new(2, (dnnl_dims_t){rows, columns}, type_of(shape),
                             is_transposed ? dnnl_ba : dnnl_ab);
}

static bool create_product(struct kernel *kernel, const struct onednn_matmul *problem,
                           const_dnnl_primitive_desc_t description)
{
    struct primitive_product *state = kernel->state;
    const onednn_layout layouts[PRODUCT_MEMORIES] = {
        problem->a, problem->b, problem->bias, problem->out,
        dnnl_primitive_desc_query_md(description, dnnl_query_scratchpad_md, 0)};
    for (int i = 0; i < PRODUCT_MEMORIES; i++)
        if (layouts[i] && dnnl_memory_create(&state->memory[i], layouts[i],
                                             cpu_of(kernel)->onednn->engine, NULL) != dnnl_success)
            return false;
    kernel->workspace_bytes = dnnl_memory_desc_get_size(layouts[PRODUCT_SCRATCH]);
    return dnnl_primitive_create(&state->multiply, description) == dnnl_success;
}

static bool prepare_product(struct kernel *kernel)
{
    const struct call *call = kernel->call;
    const struct matmul_attrs *m = ATTRS(matmul_attrs, call);
    const struct onednn *onednn = cpu_of(kernel)->onednn;
    kernel->state = xcalloc(1, sizeof(struct primitive_product));
    const struct onednn_matmul problem = {
        matrix_layout(&call->in[0], m->rows, m->depth, m->transpose_a),
        matrix_layout(&call->in[1], m->depth, m->columns, m->transpose_b),
        has_input(call, 2) ? matrix_layout(&call->in[2], 1, m->columns, false) : NULL,
        matrix_layout(&call->out[0], m->rows, m->columns, false),
    };
    dnnl_primitive_desc_t description = NULL;
    if (problem.a && problem.b && (problem.bias || !has_input(call, 2)) && problem.out)
        description = onednn_describe_matmul(onednn->engine, &problem, onednn->attributes);
    const bool accepted = description && name_if_tuned(kernel, description) &&
                          create_product(kernel, &problem, description);
    dnnl_primitive_desc_destroy(description);
    const onednn_layout layouts[] = {problem.a, problem.b, problem.bias, problem.out};
    for (size_t i = 0; i < COUNT_OF(layouts); i++)
        onednn_layout_free(layouts[i]);
    return accepted;
}

static void release_product(struct kernel *kernel)
{
    struct primitive_product *state = kernel->state;
    for (int i = 0; i < PRODUCT_MEMORIES; i++)
        dnnl_memory_destroy(state->memory[i]);
    dnnl_primitive_destroy(state->multiply);
    free(state);
}

static void run_product(const struct kernel *kernel, const struct operands *operands)
{
    static const int roles[PRODUCT_MEMORIES] = {DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_BIAS,
                                                DNNL_ARG_DST, DNNL_ARG_SCRATCHPAD};
    const struct primitive_product *state = kernel->state;
    void *const addresses[PRODUCT_MEMORIES] = {operands->in[0], operands->in[1], operands->in[2],
                                               operands->out[0], operands->workspace};
    dnnl_exec_arg_t args[PRODUCT_MEMORIES];
    for (int i = 0; i < PRODUCT_MEMORIES; i++) {
        args[i] = (dnnl_exec_arg_t){roles[i], state->memory[i]};
        if (state->memory[i])
            latch(kernel, dnnl_memory_set_data_handle(state->memory[i], addresses[i]));
    }
    dnnl_stream_t stream = cpu_of(kernel)->onednn->stream;
    latch(kernel, dnnl_primitive_execute(state->multiply, stream, PRODUCT_MEMORIES, args));
    latch(kernel, dnnl_stream_wait(stream));
    cpu_finish(kernel, operands, NULL);
}

const struct kernel_def onednn_sgemm = {&op_matmul, "onednn:sgemm", prepare_matmul, run_matmul,
                                        .activations = DT_F32};
const struct kernel_def onednn_bf16_product = {
    &op_matmul, "onednn", prepare_product, run_product, release_product, .activations = DT_BF16};
