#include "backend/cpu/sweep.h"

#include "base/memory.h"
#include "ops/ops.h"

int sweep_count(const struct kernel *kernel)
{
    const struct window *window = &ATTRS(conv_attrs, kernel->call)->window;
    if (window->kernel[0] * window->kernel[1] > SWEEP_MAX_TAPS)
        return 0;
    return kernel->op == &op_conv ? 1 : window->stride[0] * window->stride[1];
}

void sweep_describe(const struct kernel *kernel, int phase, struct sweep *sweep)
{
    const struct conv_attrs *conv = ATTRS(conv_attrs, kernel->call);
    const struct window *window = &conv->window;
    const bool forward = kernel->op == &op_conv;
    const int origin[2] = {phase / window->stride[1], phase % window->stride[1]};

    sweep->batch = window->batch;
    sweep->source_channels = forward ? conv->in_channels : conv->out_channels;
    sweep->target_channels = forward ? conv->out_channels : conv->in_channels;
    for (int axis = 0; axis < 2; axis++) {
        sweep->source_size[axis] = forward ? window->in[axis] : window->out[axis];
        sweep->target_size[axis] = forward ? window->out[axis] : window->in[axis];
        sweep->source_step[axis] = forward ? window->stride[axis] : 1;
        sweep->target_step[axis] = forward ? 1 : window->stride[axis];
        sweep->target_origin[axis] = origin[axis];
        sweep->grid[axis] =
            (int)divide_up(sweep->target_size[axis] - origin[axis], sweep->target_step[axis]);
    }

    sweep->tap_count = 0;
    for (int index = 0; index < window->kernel[0] * window->kernel[1]; index++) {
        const int tap[2] = {index / window->kernel[1], index % window->kernel[1]};
        bool in_phase = true;
        for (int axis = 0; axis < 2; axis++) {
            const int reach = origin[axis] + window->pad[axis] - tap[axis];
            in_phase &= reach % sweep->target_step[axis] == 0;
            sweep->taps[sweep->tap_count].offset[axis] =
                forward ? -reach : reach / window->stride[axis];
        }
        if (in_phase)
            sweep->taps[sweep->tap_count++].index = index;
    }
}
