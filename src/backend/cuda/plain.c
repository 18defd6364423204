/* Runs any operator's plain kernel on the GPU: a thread for each element, and for a recurrence a
 * launch for each step. */
#include "backend/cuda/candidates.h"
#include "backend/cuda/kernels/arguments.h"
#include "backend/cuda/modules.h"
#include "base/memory.h"

static int plain_kernels(const struct kernel *kernel)
{
    return kernel->op->plain ? 1 : kernel->call->outputs;
}

static bool prepare(struct kernel *kernel)
{
    CUfunction *functions = kernel->state = xcalloc(MAX_OUTPUTS, sizeof(CUfunction));
    for (int slot = 0; slot < plain_kernels(kernel); slot++)
        functions[slot] = gpu_plain_function(gpu_of(kernel), kernel->op->plain_names[slot]);
    return true;
}

static void run(const struct kernel *kernel, const struct operands *operands)
{
    const CUfunction *functions = kernel->state;
    const struct call *call = kernel->call;
    const int direction = kernel->op->direction ? kernel->op->direction(call) : 0;
    struct plain_arguments arguments = {*call, .steps = direction ? call->out[0].dim[1] : 1};
    memcpy(arguments.operands, operands->in, sizeof operands->in);
    memcpy(arguments.operands + MAX_INPUTS, operands->out, sizeof operands->out);
    for (int64_t step = 0; step < arguments.steps; step++) {
        for (int slot = 0; slot < plain_kernels(kernel); slot++) {
            arguments.step = direction < 0 ? arguments.steps - 1 - step : step;
            arguments.slot = slot;
            arguments.outputs = kernel->op->plain ? call->outputs : 1;
            LAUNCH(gpu_of(kernel), functions[slot],
                   grid_over(gpu_of(kernel), shape_elements(&call->out[slot]) / arguments.steps),
                   arguments);
        }
    }
}

const struct kernel_def cuda_plain_kernel = {.name = "plain", .prepare = prepare, .run = run};
