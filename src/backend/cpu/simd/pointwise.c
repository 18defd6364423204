#include "backend/cpu/simd/epilogue.h"

static void finish_my_share(const struct call *call, const struct operands *operands,
                            const element *from)
{
    const struct epilogue epilogue = epilogue_of(call, operands);
    const struct span mine = my_share(shape_elements(&call->out[0]), LINE);
    element *out = operands->out[0];
    FOR_VECTORS(at, n, mine.first, mine.end,
                finish_and_store(epilogue, out, at, load_n(from + at, n), n););
}

static void run_pointwise(const struct kernel *kernel, const struct operands *operands)
{
#pragma omp parallel
    finish_my_share(kernel->call, operands, operands->in[0]);
}

void ISA(finish_in_place)(const struct call *call, const struct operands *operands,
                          const void *bias)
{
    element *out = operands->out[0];
    const int64_t columns = shape_columns(&call->out[0]);
    const struct epilogue epilogue = epilogue_of(call, operands);
    if (bias) {
#pragma omp parallel for
        for (int64_t start = 0; start < shape_elements(&call->out[0]); start += columns)
            FOR_VECTORS(c, n, 0, columns, {
                const vec biased = load_n(out + start + c, n) + load_as(NARROW, bias, c, n);
                finish_and_store(epilogue, out, start + c, biased, n);
            });
    } else if (call_epilogues(call)) {
#pragma omp parallel
        finish_my_share(call, operands, out);
    }
}

void draw_factors(float *to, int64_t count, double probability, uint64_t key, uint64_t first)
{
    /* A table, since a branch on a coin toss is mispredicted half the time. */
    const float factors[2] = {(float)(1 / (1 - probability)), 0};
    /* random_unit's comparison, in whole numbers. */
    const uint64_t threshold = (uint64_t)ceil(probability * 0x1p53);
    for (int64_t i = 0; i < count; i++)
        to[i] = factors[random_bits(key, first + (uint64_t)i) >> 11 < threshold];
}

static void run_dropout(const struct kernel *kernel, const struct operands *operands)
{
    enum { STRETCH = 1024 };
    const struct dropout_attrs *attrs = ATTRS(dropout_attrs, kernel->call);
    const uint64_t key = dropout_key(attrs, kernel->call, operands->in, 1);
    const uint64_t first = dropout_first(kernel->call, operands->in);
    const int64_t elements = shape_elements(&kernel->call->out[0]);
    const struct epilogue epilogue = epilogue_of(kernel->call, operands);
    const element *x = operands->in[0];
#pragma omp parallel for
    for (int64_t start = 0; start < elements; start += STRETCH) {
        const int64_t count = MIN(STRETCH, elements - start);
        float factors[STRETCH];
        draw_factors(factors, count, attrs->probability, key, first + (uint64_t)start);
        FOR_VECTORS(at, n, 0, count, {
            finish_and_store(epilogue, operands->out[0], start + at,
                             load_n(x + start + at, n) * load_n(factors + at, n), n);
        });
    }
}

/* Three vectors hold whole pixels, of one channel or of three. */
static void run_standardize(const struct kernel *kernel, const struct operands *operands)
{
    enum { PERIOD = 3 * LANES };
    const struct standardize_attrs *attrs = ATTRS(standardize_attrs, kernel->call);
    const int channels = (int)shape_columns(&kernel->call->in[0]);
    const uint8_t *bytes = operands->in[0];
    element *out = operands->out[0];
    float means[PERIOD], scales[PERIOD];
    for (int i = 0; i < PERIOD; i++) {
        means[i] = (float)attrs->mean[i % channels];
        scales[i] = standardize_scale(attrs, i % channels);
    }
#pragma omp parallel
    {
        const struct span mine = my_share(shape_elements(&kernel->call->in[0]), PERIOD);
        for (int64_t first = mine.first; first < mine.end; first += PERIOD)
            FOR_VECTORS(at, n, 0, MIN(PERIOD, mine.end - first), {
                const vec x = __builtin_convertvector(load_bytes_n(bytes + first + at, n), vec);
                store_n(out + first + at, (x - load(means + at)) * load(scales + at), n);
            });
    }
}

#if NARROW
static void run_cast(const struct kernel *kernel, const struct operands *operands)
{
    const void *from = operands->in[0];
    void *to = operands->out[0];
#pragma omp parallel
    {
        const struct span mine = my_share(shape_elements(&kernel->call->out[0]), 2L * LINE);
        if (kernel->call->out[0].dtype == DT_BF16)
            FOR_VECTORS(at, n, mine.first, mine.end,
                        store_as(true, to, at, load_as(false, from, at, n), n););
        else
            FOR_VECTORS(at, n, mine.first, mine.end,
                        store_as(false, to, at, load_as(true, from, at, n), n););
    }
}

VECTOR_KERNEL(cast, op_cast, "vector", .run = run_cast);
#endif

VECTOR_KERNEL(standardize, op_standardize, "vector", .run = run_standardize);
VECTOR_KERNEL(pointwise, op_pointwise, "vector", .run = run_pointwise);
VECTOR_KERNEL(dropout, op_dropout, "vector", .run = run_dropout);
