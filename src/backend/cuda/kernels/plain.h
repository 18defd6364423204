/* The plain kernel PLAIN_FUNCTION over one step of an output, or all of it. */
#include "backend/cuda/kernels/threads.h"
#include "ops/plain/all.h"

KERNEL(run_plain, plain_arguments)
{
    const struct call *call = &a.call;
    const int64_t count = shape_elements(&call->out[a.slot]) / a.steps;
    const int64_t stretch = a.steps > 1 ? shape_columns(&call->out[a.slot]) : count;
    FOR_ITEMS (i, count) {
        const int64_t index = (i / stretch * a.steps + a.step) * stretch + i % stretch;
        double values[MAX_OUTPUTS] = {0};
        PLAIN_FUNCTION(call, a.operands, index, values);
        if (a.slot == 0)
            values[0] = apply_epilogue(call, a.operands, index, values[0]);
        for (int k = 0; k < a.outputs; k++)
            element_store(call->out[a.slot + k].dtype, a.operands[MAX_INPUTS + a.slot + k], index,
                          values[k]);
    }
}
