#include "engine/trial.h"

#include "base/memory.h"
#include "base/random.h"

#include <inttypes.h>
#include <stdlib.h>

/* Summing in fp32 errs by about 1e-6 of the typical output, and TF32 by 3e-4. */
static const double TOLERANCE = 1e-4;

/* A product rounds its operands, what lies between its stages, and its result. */
enum { ROUNDINGS_OF_PRODUCT = 8 };

/* Wide enough to reach both corners of ReLU6. In fp16, long sums of that would overflow. */
static const struct range DEFAULT_RANGE = {-8, 8}, HALF_RANGE = {-2, 2};

/* Samples are cut back, to no fewer than the minimum, until they cost this many terms. */
enum { MIN_SAMPLES = 12, SAMPLE_BUDGET = 1 << 18 };

enum { EVENT_START, EVENT_END };
enum { SMALLEST_PAGE = 4096 };

void scratch_init(struct scratch *scratch, struct device *device, void *memory, size_t bytes)
{
    *scratch = (struct scratch){.device = device, .memory = memory, .bytes = bytes};
    scratch->host = device->backend->uses_host_memory ? memory : xcalloc(bytes, 1);
    if (scratch->host != memory)
        return;
        /* Otherwise the first candidate to write to a page would be timed with its fault. */
#pragma omp parallel for
    for (size_t at = 0; at < bytes; at += SMALLEST_PAGE)
        scratch->host[at] = 0;
}

void scratch_release(struct scratch *scratch)
{
    if (scratch->host != scratch->memory)
        free(scratch->host);
    *scratch = (struct scratch){0};
}

/* As much of an input as a trial reads. */
static struct shape input_shape(const struct op_def *op, const struct call *call, int slot)
{
    struct shape shape = call->in[slot];
    if (op->checked_rows && slot == 0)
        shape.dim[0] = MIN(shape.dim[0], op->checked_rows);
    return shape;
}

static size_t input_bytes(const struct op_def *op, const struct call *call, int slot)
{
    const struct shape shape = input_shape(op, call, slot);
    return align_bytes(shape_bytes(&shape));
}

size_t trial_bytes(const struct op_def *op, const struct call *call)
{
    size_t bytes = 0;
    for (int slot = 0; slot < MAX_INPUTS; slot++)
        bytes += input_bytes(op, call, slot);
    for (int slot = 0; !op->updates && slot < call->outputs; slot++)
        bytes += align_bytes(shape_bytes(&call->out[slot]));
    return bytes;
}

static enum dtype shared_dtype(const struct scratch *scratch)
{
    return precision_dtype(scratch->device->precision);
}

static struct range usual_range(enum dtype dtype)
{
    return dtype == DT_F16        ? HALF_RANGE
           : dtype_is_real(dtype) ? DEFAULT_RANGE
                                  : (struct range){0, 8};
}

struct range trial_range(const struct op_def *op, const struct call *call, int slot)
{
    struct range ranges[MAX_INPUTS];
    for (int i = 0; i < MAX_INPUTS; i++)
        ranges[i] = call->activation == ACTIVATION_RELU6 && i >= OWN_INPUTS
                        ? DEFAULT_RANGE
                        : usual_range(call->in[i].dtype);
    if (op->restrict_inputs)
        op->restrict_inputs(call, ranges);
    return ranges[slot];
}

static bool is_updated(const struct trial *trial, int slot)
{
    return trial->op->updates && slot < trial->call->outputs;
}

static bool reads_shared_randoms(const struct trial *trial, int slot)
{
    const enum dtype dtype = shared_dtype(trial->scratch);
    const struct range range = trial_range(trial->op, trial->call, slot),
                       usual = usual_range(dtype);
    return trial->call->in[slot].dtype == dtype && !is_updated(trial, slot) &&
           range.low == usual.low && range.high == usual.high;
}

static void upload(const struct scratch *scratch, size_t at, size_t bytes)
{
    if (scratch->host != scratch->memory)
        scratch->device->backend->copy(scratch->device, STREAM_COMPUTE, scratch->memory + at,
                                       scratch->host + at, bytes);
}

/* Elements `first` to `end` of the tensor at `at`. */
static void fill_randoms(const struct scratch *scratch, size_t at, enum dtype dtype,
                         struct range range, uint64_t key, int64_t first, int64_t end)
{
    const size_t size = dtype_bytes(dtype);
    void *data = scratch->host + at;
    if (dtype == DT_F32) {
        random_fill_uniform((float *)data + first, key, first, end - first, range.low, range.high);
    } else {
#pragma omp parallel for
        for (int64_t i = first; i < end; i++)
            element_store(dtype, data, i,
                          range.low + (range.high - range.low) * random_unit(key, (uint64_t)i));
    }
    upload(scratch, at + (size_t)first * size, (size_t)(end - first) * size);
}

static void fill_own_input(const struct trial *trial, int slot)
{
    const struct shape shape = input_shape(trial->op, trial->call, slot);
    fill_randoms(trial->scratch, trial->in_at[slot], shape.dtype,
                 trial_range(trial->op, trial->call, slot),
                 random_key((uint64_t)slot, "trial input"), 0, shape_elements(&shape));
}

/* Shared inputs go at the front; everything that is written goes at the back. */
static void lay_out(struct trial *trial)
{
    struct scratch *scratch = trial->scratch;
    const struct call *call = trial->call;
    size_t front = 0, back = scratch->bytes;
    if (trial_bytes(trial->op, call) > scratch->bytes)
        BUG("the scratch is too small for %s", trial->op->name);
    for (int slot = 0; slot < MAX_INPUTS; slot++) {
        const size_t bytes = input_bytes(trial->op, call, slot);
        if (reads_shared_randoms(trial, slot)) {
            trial->in_at[slot] = front;
            front += bytes;
        } else if (bytes) {
            trial->in_at[slot] = back -= bytes;
            fill_own_input(trial, slot);
        }
    }
    for (int slot = 0; slot < call->outputs; slot++) {
        if (!trial->op->updates)
            back -= align_bytes(shape_bytes(&call->out[slot]));
        trial->out_at[slot] = trial->op->updates ? trial->in_at[slot] : back;
    }

    const size_t have = MIN(scratch->random_bytes, back);
    const enum dtype dtype = shared_dtype(scratch);
    if (front > have)
        fill_randoms(scratch, 0, dtype, usual_range(dtype), random_key(0, "trial"),
                     (int64_t)(have / dtype_bytes(dtype)), (int64_t)(front / dtype_bytes(dtype)));
    scratch->random_bytes = MAX(have, front);
}

static void host_operands(const struct trial *trial, void *operands[MAX_INPUTS + MAX_OUTPUTS])
{
    for (int slot = 0; slot < MAX_INPUTS; slot++)
        operands[slot] = trial->scratch->host + trial->in_at[slot];
    for (int slot = 0; slot < MAX_OUTPUTS; slot++)
        operands[MAX_INPUTS + slot] = trial->scratch->host + trial->out_at[slot];
}

/* The two ends, where edge cases live, and one at random from each equal stretch between. */
static int64_t pick_element(const struct trial *trial, int64_t sample, int64_t elements)
{
    const uint64_t key = random_bits(trial->scratch->draw, (uint64_t)elements);
    const int64_t first = elements * sample / trial->samples;
    const int64_t length = MAX(elements * (sample + 1) / trial->samples - first, 1);
    if (sample == 0 || sample + 1 == trial->samples)
        return sample ? elements - 1 : 0;
    return first + (int64_t)(random_bits(key, (uint64_t)sample) % (uint64_t)length);
}

static void pick_samples(struct trial *trial)
{
    const struct call *call = trial->call;
    const int64_t elements = shape_elements(&call->out[0]);
    const double terms =
        fmax(call_flops(trial->op, call) / 2, call_bytes(trial->op, call) / 4) / (double)elements;
    const int64_t wanted =
        (int64_t)fmin(fmax(SAMPLE_BUDGET / terms, MIN_SAMPLES), TRIAL_MAX_SAMPLES);
    void *in[MAX_INPUTS + MAX_OUTPUTS];
    host_operands(trial, in);
    trial->samples = (int)MIN(wanted, elements);
    for (int i = 0; i < trial->samples; i++) {
        const bool is_rare = trial->op->rare_element && i % 4 == 1 && i + 1 < trial->samples;
        for (int slot = 0; slot < call->outputs; slot++) {
            const int64_t index = pick_element(trial, i, shape_elements(&call->out[slot]));
            trial->index[i][slot] = is_rare ? trial->op->rare_element(call, in, index) : index;
        }
    }
}

static void compute_expected(const struct trial *trial, struct expectation *expected)
{
    const struct call *call = trial->call;
    void *in[MAX_INPUTS + MAX_OUTPUTS];
    host_operands(trial, in);
#pragma omp parallel for
    for (int i = 0; i < trial->samples; i++)
        for (int slot = 0; slot < (trial->op->plain ? 1 : call->outputs); slot++)
            call_plain(trial->op, call, in, slot, trial->index[i][slot], expected->value[i]);

    /* Taken before the epilogue, because clipping an output does not shrink its error. */
    for (int slot = 0; slot < call->outputs; slot++) {
        double squares = 0;
        for (int i = 0; i < trial->samples; i++)
            squares += isinf(expected->value[i][slot]) ? 0 : pow(expected->value[i][slot], 2);
        expected->scale[slot] = sqrt(squares / trial->samples);
        /* A handful of sums may all lie near zero by chance, which says nothing of their terms. */
        if (trial->samples < MIN_SAMPLES)
            expected->scale[slot] = fmax(expected->scale[slot], 1);
    }
    for (int i = 0; i < trial->samples; i++)
        expected->value[i][0] = apply_epilogue(call, in, trial->index[i][0], expected->value[i][0]);
}

enum status trial_init(struct trial *trial, struct scratch *scratch, const struct op_def *op,
                       const struct call *call, struct error *error)
{
    *trial = (struct trial){.scratch = scratch, .op = op, .call = call};
    lay_out(trial);
    pick_samples(trial);
    if (!op->direction)
        compute_expected(trial, &trial->expected);
    return scratch->device->backend->sync(scratch->device, error);
}

double trial_rounding(enum precision precision, const struct op_def *op, const struct call *call,
                      int slot)
{
    const double half_step = precision == PRECISION_FP32   ? 0
                             : precision == PRECISION_BF16 ? 0x1p-8
                                                           : 0x1p-11;
    return op->flops                         ? ROUNDINGS_OF_PRODUCT * half_step
           : call->out[slot].dtype == DT_F32 ? 0
                                             : half_step;
}

/* Among outputs of size `scale`. */
static bool is_close(double got, double expected, double scale, double rounding)
{
    /* The logarithm of a probability of 0. */
    if (isinf(expected))
        return got == expected;
    return fabs(got - expected) <= (TOLERANCE + rounding) * fmax(scale, fabs(expected));
}

static char *sample_address(const struct trial *trial, int sample, int slot)
{
    const size_t size = dtype_bytes(trial->call->out[slot].dtype);
    return trial->scratch->memory + trial->out_at[slot] + (size_t)trial->index[sample][slot] * size;
}

/* So that an element which the kernel leaves alone cannot pass on an earlier run's value. */
static void reset_outputs(const struct trial *trial)
{
    struct device *device = trial->scratch->device;
    for (int slot = 0; slot < trial->call->outputs; slot++) {
        const struct shape *shape = &trial->call->out[slot];
        if (is_updated(trial, slot))
            fill_own_input(trial, slot);
        else if (!device->backend->uses_host_memory)
            device->backend->set(device, STREAM_COMPUTE,
                                 trial->scratch->memory + trial->out_at[slot], UINT8_MAX,
                                 shape_bytes(shape));
        else
            for (int i = 0; i < trial->samples; i++)
                memset(sample_address(trial, i, slot), UINT8_MAX, dtype_bytes(shape->dtype));
    }
}

static void download_outputs(const struct trial *trial)
{
    const struct scratch *scratch = trial->scratch;
    for (int slot = 0; scratch->host != scratch->memory && slot < trial->call->outputs; slot++)
        scratch->device->backend->copy(
            scratch->device, STREAM_COMPUTE, scratch->host + trial->out_at[slot],
            scratch->memory + trial->out_at[slot], shape_bytes(&trial->call->out[slot]));
}

static bool judge(const struct trial *trial, const struct expectation *all, int sample, int slot,
                  const void *bits, struct trial_result *result)
{
    const enum dtype dtype = trial->call->out[slot].dtype;
    const double got = element_load(dtype, bits, 0), expected = all->value[sample][slot];
    const double rounding =
        trial_rounding(trial->scratch->device->precision, trial->op, trial->call, slot);
    const bool matches = dtype_is_real(dtype) ? is_close(got, expected, all->scale[slot], rounding)
                                              : got == expected;
    if (result->correct && !matches)
        result->mismatch = format_phrase("element %" PRId64 " of output %d is %.7g, not %.7g",
                                         trial->index[sample][slot], slot, got, expected);
    result->correct &= matches;
    return matches;
}

bool trial_can_replay(const struct device *device)
{
    return device->backend->discard && !device->is_eager;
}

/* Returns what it captured, if anything. */
static void *enqueue_timed(const struct kernel *kernel, const struct operands *operands,
                           bool replays)
{
    struct device *device = kernel->device;
    const struct backend *backend = device->backend;
    void *captured = NULL;
    if (replays) {
        backend->capture_begin(device);
        kernel->def->run(kernel, operands);
        captured = backend->capture_end(device);
    }
    backend->record(device, STREAM_COMPUTE, EVENT_START);
    if (captured)
        backend->replay(device, captured);
    else if (!replays)
        kernel->def->run(kernel, operands);
    backend->record(device, STREAM_COMPUTE, EVENT_END);
    return captured;
}

enum status trial_run(const struct trial *trial, const struct kernel *kernel, void *workspace,
                      bool replays, struct trial_result *result, struct error *error)
{
    struct device *device = trial->scratch->device;
    const struct backend *backend = device->backend;
    const struct call *call = trial->call;
    struct operands operands = {.workspace = workspace};
    for (int slot = 0; slot < MAX_INPUTS; slot++)
        if (has_input(call, slot))
            operands.in[slot] = trial->scratch->memory + trial->in_at[slot];
    for (int slot = 0; slot < call->outputs; slot++)
        operands.out[slot] = trial->scratch->memory + trial->out_at[slot];

    reset_outputs(trial);
    if (kernel->packed_bytes) {
        operands.packed = (char *)workspace + align_bytes(kernel->workspace_bytes);
        kernel->def->pack(kernel, &operands);
    }
    void *captured = enqueue_timed(kernel, &operands, replays);
    uint64_t got[TRIAL_MAX_SAMPLES][MAX_OUTPUTS] = {0};
    for (int i = 0; i < trial->samples; i++)
        for (int slot = 0; slot < call->outputs; slot++)
            backend->copy(device, STREAM_COMPUTE, &got[i][slot], sample_address(trial, i, slot),
                          dtype_bytes(call->out[slot].dtype));
    if (trial->op->direction)
        download_outputs(trial);
    const enum status status = backend->sync(device, error);
    if (captured)
        backend->discard(device, captured);
    if (status != ST_OK && device->was_refused) {
        *result = (struct trial_result){.was_refused = true,
                                        .mismatch = format_phrase("%s", error->text)};
        device->error = (struct error){0};
        return ST_OK;
    }
    TRY(status);

    struct expectation expected = trial->expected;
    if (trial->op->direction)
        compute_expected(trial, &expected);
    *result = (struct trial_result){.seconds = backend->seconds(device, EVENT_START, EVENT_END),
                                    .correct = true};
    for (int i = 0; i < trial->samples; i++) {
        for (int slot = 0; slot < call->outputs; slot++) {
            const bool matches = judge(trial, &expected, i, slot, &got[i][slot], result);
            result->digest = random_bits(result->digest, kernel->varies ? matches : got[i][slot]);
        }
    }
    return ST_OK;
}
