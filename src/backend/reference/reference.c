/* The reference back end: plain kernels only and nothing fused. Slow, and easy to trust. */
#include "backend/host.h"
#include "backend/reference/plain_runner.h"
#include "base/memory.h"

#include <stdlib.h>
#include <string.h>

/* Below this much traffic, waking the other threads costs more than the work. */
enum { PARALLEL_BYTES = 8192 };

struct plain_run {
    const struct op_def *op;
    const struct call *call;
    void *operands[MAX_INPUTS + MAX_OUTPUTS];
};

static void run_element(const struct plain_run *run, int slot, int64_t index)
{
    const struct call *call = run->call;
    double values[MAX_OUTPUTS];
    call_plain(run->op, call, run->operands, slot, index, values);
    if (slot == 0)
        values[0] = apply_epilogue(call, run->operands, index, values[0]);
    for (const int end = run->op->plain ? call->outputs : slot + 1; slot < end; slot++)
        element_store(call->out[slot].dtype, run->operands[MAX_INPUTS + slot], index, values[slot]);
}

/* The part of an output that belongs to one of `steps` steps. */
static void run_step(const struct plain_run *run, int slot, int64_t step, int64_t steps)
{
    const struct shape *shape = &run->call->out[slot];
    const int64_t count = shape_elements(shape) / steps;
    const int64_t stretch = steps > 1 ? shape_columns(shape) : count;
    if (count == 1 || call_bytes(run->op, run->call) < PARALLEL_BYTES) {
        for (int64_t i = 0; i < count; i++)
            run_element(run, slot, (i / stretch * steps + step) * stretch + i % stretch);
        return;
    }
#pragma omp parallel for
    for (int64_t i = 0; i < count; i++)
        run_element(run, slot, (i / stretch * steps + step) * stretch + i % stretch);
}

static void run_plain(const struct kernel *kernel, const struct operands *operands)
{
    struct plain_run run = {kernel->op, kernel->call};
    memcpy(run.operands, operands->in, sizeof operands->in);
    memcpy(run.operands + MAX_INPUTS, operands->out, sizeof operands->out);
    const int direction = run.op->direction ? run.op->direction(run.call) : 0;
    const int64_t steps = direction ? run.call->out[0].dim[1] : 1;
    for (int64_t step = 0; step < steps; step++)
        for (int slot = 0; slot < (run.op->plain ? 1 : run.call->outputs); slot++)
            run_step(&run, slot, direction < 0 ? steps - 1 - step : step, steps);
}

const struct kernel_def plain_runner = {.name = "plain", .run = run_plain};

static enum status reference_open(const struct device_settings *settings, struct device **device,
                                  struct error *error)
{
    (void)error;
    struct host_device *host = xcalloc(1, sizeof *host);
    host_device_init(host, &reference_backend, settings->threads);
    host->device.precision = settings->precision;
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
