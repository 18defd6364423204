#include "bench/product.h"

#include "base/memory.h"
#include "ops/ops.h"
#include "system/host_memory.h"

/* Enough for the checks and for all of cuBLASLt's few candidates. */
static const double GPU_TUNE_SECONDS = 20;

static struct call square_call(const struct device *device, int64_t side)
{
    const struct shape square = SHAPE(precision_dtype(device->precision), side, side);
    /* Tensor cores are fastest with both operands contiguous along the sum. */
    const struct matmul_attrs attrs = {side, side, side,
                                       .transpose_b = !device->backend->uses_host_memory};
    struct call call = {.in = {square, square}, .out = {square}, .outputs = 1};
    memcpy(call.attrs, &attrs, sizeof attrs);
    return call;
}

bool product_fits(struct device *device, int64_t side)
{
    const struct call call = square_call(device, side);
    /* The checks keep a copy on the host, and a kernel may want as much again as workspace. */
    const size_t room = MIN(device->backend->available_bytes(device), host_memory_available());
    return 3 * trial_bytes(&op_matmul, &call) <= room;
}

static enum status refuse_plain(const struct product *product, struct error *error)
{
    if (!choice_is_plain(product->choice))
        return ST_OK;
    return FAIL(error, ST_UNSUPPORTED, "no tuned kernel %s a matrix product in %s",
                product->choice->rejection_count ? "passed its check on" : "takes",
                dtype_name(product->choice->call.in[0].dtype));
}

enum status product_init(struct product *product, struct device *device, int64_t side,
                         struct error *error)
{
    const struct call call = square_call(device, side);
    const size_t bytes = trial_bytes(&op_matmul, &call);
    struct trial trial;
    void *memory;
    *product = (struct product){{device}, .bytes = shape_bytes(&call.out[0])};
    product->choice = choices_add_use(&product->choices, &op_matmul, &call);
    TRY(refuse_plain(product, error));
    TRY(device->backend->allocate(device, bytes, &memory, error));
    scratch_init(&product->scratch, device, memory, bytes);
    TRY(choices_settle(&product->choices, &product->scratch,
                       device->backend->uses_host_memory ? 0 : GPU_TUNE_SECONDS, error));
    TRY(refuse_plain(product, error));

    /* What is timed is the very product that was checked. */
    TRY(trial_init(&trial, &product->scratch, &op_matmul, &product->choice->call, error));
    char *base = memory;
    product->operands = (struct operands){.in = {base + trial.in_at[0], base + trial.in_at[1]},
                                          .out = {base + trial.out_at[0]},
                                          .workspace = product->choices.workspace};
    return ST_OK;
}

void product_release(struct product *product)
{
    const struct scratch scratch = product->scratch;
    scratch_release(&product->scratch);
    if (scratch.memory)
        scratch.device->backend->deallocate(scratch.device, scratch.memory, scratch.bytes);
    choices_release(&product->choices);
}

static void multiply(void *context, int64_t repeats)
{
    const struct product *product = context;
    const struct kernel *kernel = &product->choice->kernel;
    for (int64_t i = 0; i < repeats; i++)
        kernel->def->run(kernel, &product->operands);
}

struct burst product_burst(struct product *product)
{
    return (struct burst){product->choices.device, product, .enqueue = multiply,
                          .amount = call_flops(&op_matmul, &product->choice->call)};
}

enum status product_measure(struct product *product, const struct burst *burst, double seconds,
                            struct rate *rate, struct error *error)
{
    TRY(measure_bursts(burst, seconds, rate, error));
    product->scratch.draw = 1;
    return choices_recheck(&product->choices, &product->scratch, error);
}

enum status measure_product(struct device *device, int64_t side, double seconds, struct rate *rate,
                            struct error *error)
{
    struct product product;
    enum status status = product_init(&product, device, side, error);
    if (status == ST_OK) {
        const struct burst burst = product_burst(&product);
        status = product_measure(&product, &burst, seconds, rate, error);
    }
    product_release(&product);
    return status;
}
