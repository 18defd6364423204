#include "backend/backend.h"
#include "base/memory.h"

#include <stdlib.h>

static enum dtype narrowest_type(const struct call *call)
{
    for (int slot = 0; slot < MAX_INPUTS + MAX_OUTPUTS; slot++) {
        const enum dtype dtype =
            slot < MAX_INPUTS ? call->in[slot].dtype : call->out[slot - MAX_INPUTS].dtype;
        if (dtype == DT_BF16 || dtype == DT_F16)
            return dtype;
    }
    return DT_F32;
}

bool kernel_prepare(struct kernel *kernel, const struct kernel_def *def, struct device *device,
                    const struct op_def *op, const struct call *call)
{
    if (def->activations && def->activations != narrowest_type(call)) {
        *kernel = (struct kernel){0};
        return false;
    }
    *kernel = (struct kernel){.def = def,
                              .device = device,
                              .op = op,
                              .call = call,
                              .executed_flops = call_flops(op, call)};
    text_append(kernel->name, sizeof kernel->name, "%s", def->name);
    if (!def->prepare || def->prepare(kernel))
        return true;
    kernel_release(kernel);
    return false;
}

void kernel_release(struct kernel *kernel)
{
    if (kernel->def && kernel->def->release)
        kernel->def->release(kernel);
    else
        free(kernel->state);
    *kernel = (struct kernel){0};
}

size_t kernel_trial_workspace(const struct kernel *kernel)
{
    return align_bytes(kernel->workspace_bytes) + kernel->packed_bytes;
}

enum status device_copy_now(struct device *device, void *to, const void *from, size_t bytes,
                            struct error *error)
{
    device->backend->copy(device, STREAM_COMPUTE, to, from, bytes);
    return device->backend->sync(device, error);
}
