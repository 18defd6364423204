/* The reference back end: plain kernels only and nothing fused. Slow, and easy to trust. */
#include "backend/host.h"
#include "backend/reference/plain_runner.h"
#include "base/memory.h"

#include <stdlib.h>

/* Below this much traffic, waking the other threads costs more than the work. */
enum { PARALLEL_BYTES = 8192 };

static void run_element(const struct kernel *kernel, const struct operands *operands, int64_t index)
{
    const struct call *call = kernel->call;
    double values[MAX_OUTPUTS];
    kernel->op->plain(call, operands->in, index, values);
    values[0] = apply_epilogue(call, operands->in, index, values[0]);
    for (int slot = 0; slot < call->outputs; slot++)
        element_store(call->out[slot].dtype, operands->out[slot], index, values[slot]);
}

static void run_plain(const struct kernel *kernel, const struct operands *operands)
{
    const int64_t elements = shape_elements(&kernel->call->out[0]);
    if (elements == 1 || call_bytes(kernel->call) < PARALLEL_BYTES) {
        for (int64_t index = 0; index < elements; index++)
            run_element(kernel, operands, index);
        return;
    }
#pragma omp parallel for
    for (int64_t index = 0; index < elements; index++)
        run_element(kernel, operands, index);
}

const struct kernel_def plain_runner = {.name = "plain", .run = run_plain};

static enum status reference_open(const struct device_settings *settings, struct device **device,
                                  struct error *error)
{
    (void)error;
    struct host_device *host = xcalloc(1, sizeof *host);
    host_device_init(host, &reference_backend, settings->threads);
    *device = &host->device;
    return ST_OK;
}

static void reference_close(struct device *device)
{
    free(device);
}

const struct backend reference_backend = {
    .name = "reference",
    .open = reference_open,
    .close = reference_close,
    HOST_BACKEND_CALLS,
};
