#include "backend/cpu/simd/epilogue.h"

/* Many of these calls are on a few coefficients. */
enum { WORTH_THREADS = 1 << 14 };

struct blending {
    struct epilogue epilogue;
    const element *x;
    element *out;
    float scale;
};

INLINE void blend_at(const struct blending *b, int64_t at, int64_t n, vec factor, vec offset)
{
    const vec y = b->x ? multiply_add(factor, load_n(b->x + at, n), offset) : offset;
    finish_and_store(b->epilogue, b->out, at, b->scale * y, n);
}

/* Elements of one sample, from the start of a row. */
static void blend_rows(struct blending b, struct span span, int64_t columns, const float *factors,
                       const float *offsets)
{
    if (columns == 1) {
        const vec factor = splat(factors ? *factors : 1), offset = splat(offsets ? *offsets : 0);
        FOR_VECTORS(at, n, span.first, span.end, blend_at(&b, at, n, factor, offset););
        return;
    }
    for (int64_t row = span.first; row < span.end; row += columns)
        FOR_VECTORS(c, n, 0, columns, {
            blend_at(&b, row + c, n, factors ? load_n(factors + c, n) : splat(1),
                     offsets ? load_n(offsets + c, n) : splat(0));
        });
}

static void run_blend(const struct kernel *kernel, const struct operands *operands)
{
    const struct blend_attrs *attrs = ATTRS(blend_attrs, kernel->call);
    const int64_t elements = shape_elements(&kernel->call->out[0]),
                  each = elements / attrs->samples;
    const struct blending blending = {epilogue_of(kernel->call, operands), operands->in[BLEND_X],
                                      operands->out[0], (float)attrs->scale};
    const float *factors = operands->in[BLEND_FACTORS], *offsets = operands->in[BLEND_OFFSETS];
#pragma omp parallel if (elements >= WORTH_THREADS)
    {
        const struct span mine = my_share(elements, attrs->columns);
        for (int64_t sample = mine.first / each; sample * each < mine.end; sample++)
            blend_rows(
                blending,
                (struct span){MAX(sample * each, mine.first), MIN((sample + 1) * each, mine.end)},
                attrs->columns, factors ? factors + sample * attrs->columns : NULL,
                offsets ? offsets + sample * attrs->columns : NULL);
    }
}

/* Floats add up this many rows, and doubles add up those sums. */
enum { BLOCK_COLUMNS = 64, BLOCK_ROWS = 64 };

struct block_sums {
    double of[2][BLOCK_COLUMNS];
};

/* The first `width` elements of each row of `step`, up to `length`. The last row may be short. */
static struct block_sums sum_block(const element *a, const element *b, int64_t length, int64_t step,
                                   int64_t width)
{
    struct block_sums sums = {0};
    for (int64_t first = 0; first < length; first += BLOCK_ROWS * step) {
        vec products[BLOCK_COLUMNS / LANES] = {0}, plain[BLOCK_COLUMNS / LANES] = {0};
        for (int64_t row = first; row < MIN(first + BLOCK_ROWS * step, length); row += step)
            FOR_VECTORS(c, n, 0, MIN(width, length - row), {
                const vec x = load_n(a + row + c, n);
                plain[c / LANES] += x;
                products[c / LANES] =
                    multiply_add(x, b ? load_n(b + row + c, n) : splat(1), products[c / LANES]);
            });
        for (int64_t c = 0; c < width; c++) {
            sums.of[0][c] += products[c / LANES][c % LANES];
            sums.of[1][c] += plain[c / LANES][c % LANES];
        }
    }
    return sums;
}

/* Of all samples. */
static int64_t block_count(const struct call *call)
{
    const struct blend_attrs *attrs = ATTRS(blend_attrs, call);
    return attrs->samples * divide_up(attrs->columns, BLOCK_COLUMNS);
}

/* The tasks that share a block's rows. With several, there are no more in all than threads. */
static int64_t shares_of_block(const struct kernel *kernel)
{
    const int64_t worth = shape_elements(&kernel->call->in[0]) / BLOCK_ROWS / BLOCK_COLUMNS;
    return MAX(MIN(kernel->device->threads, worth) / block_count(kernel->call), 1);
}

static bool prepare_sums(struct kernel *kernel)
{
    kernel->workspace_bytes = (size_t)kernel->device->threads * sizeof(struct block_sums);
    return true;
}

struct block {
    int64_t sample, column, width;
};

static struct block block_at(const struct call *call, int64_t index)
{
    const struct blend_attrs *attrs = ATTRS(blend_attrs, call);
    const int64_t blocks = divide_up(attrs->columns, BLOCK_COLUMNS),
                  column = index % blocks * BLOCK_COLUMNS;
    /* A single column is summed as if it were folded into many. */
    const int64_t left = attrs->columns == 1 ? shape_elements(&call->in[0]) / attrs->samples
                                             : attrs->columns - column;
    return (struct block){index / blocks, column, MIN(left, BLOCK_COLUMNS)};
}

/* Adds up a block's shares, always in one order. */
static void deliver(const struct call *call, const struct operands *operands, struct block block,
                    struct block_sums *sums, int64_t shares)
{
    const struct blend_attrs *attrs = ATTRS(blend_attrs, call);
    for (int slot = 0; slot < call->outputs; slot++) {
        float *out = (float *)operands->out[slot] + block.sample * attrs->columns + block.column;
        double *totals = sums->of[slot];
        for (int64_t share = 1; share < shares; share++)
            for (int64_t c = 0; c < block.width; c++)
                totals[c] += sums[share].of[slot][c];
        for (int64_t c = 1; attrs->columns == 1 && c < block.width; c++)
            totals[0] += totals[c];
        for (int64_t c = 0; c < MIN(block.width, attrs->columns); c++)
            out[c] = (float)(attrs->scale * totals[c]);
    }
}

static void run_sums(const struct kernel *kernel, const struct operands *operands)
{
    const struct call *call = kernel->call;
    const struct blend_attrs *attrs = ATTRS(blend_attrs, call);
    const int64_t elements = shape_elements(&call->in[0]), each = elements / attrs->samples;
    const int64_t blocks = block_count(call), shares = shares_of_block(kernel);
    const element *a = operands->in[0], *b = operands->in[1];
    struct block_sums *of_task = operands->workspace;
#pragma omp parallel for if (elements >= WORTH_THREADS)
    for (int64_t task = 0; task < blocks * shares; task++) {
        const struct block block = block_at(call, task / shares);
        const int64_t step = attrs->columns == 1 ? BLOCK_COLUMNS : attrs->columns;
        const struct span mine = span_part(each - block.column, step, task % shares, shares);
        const int64_t first = block.sample * each + block.column + mine.first;
        struct block_sums sums =
            sum_block(a + first, b ? b + first : NULL, mine.end - mine.first, step, block.width);
        if (shares == 1)
            deliver(call, operands, block, &sums, 1);
        else
            of_task[task] = sums;
    }
    for (int64_t index = 0; shares > 1 && index < blocks; index++)
        deliver(call, operands, block_at(call, index), of_task + index * shares, shares);
}

VECTOR_KERNEL(blend, op_blend, "vector", .run = run_blend);
VECTOR_KERNEL(sample_sums, op_sample_sums, "vector", .prepare = prepare_sums, .run = run_sums);
