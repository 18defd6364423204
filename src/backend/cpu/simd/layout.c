#include "backend/cpu/simd/column_sums.h"
#include "backend/cpu/simd/epilogue.h"

/* Takes images to rows and back, which transposes each image's pixels and channels. */
static bool prepare_reshape(struct kernel *kernel)
{
    return (kernel->call->in[0].rank == 4) != (kernel->call->out[0].rank == 4);
}

static void run_reshape(const struct kernel *kernel, const struct operands *operands)
{
    const bool to_images = kernel->call->out[0].rank == 4;
    const struct shape *images = to_images ? &kernel->call->out[0] : &kernel->call->in[0];
    const int64_t channels = images->dim[1], pixels = images->dim[2] * images->dim[3];
    const int64_t rows = to_images ? pixels : channels, columns = to_images ? channels : pixels;
    const float *from = operands->in[0];
    float *to = operands->out[0];
#pragma omp parallel for collapse(2)
    for (int64_t start = 0; start < shape_elements(images); start += channels * pixels)
        for (int64_t row = 0; row < rows; row++)
            for (int64_t column = 0; column < columns; column++)
                to[start + row * columns + column] = from[start + column * rows + row];
}

static void run_concat(const struct kernel *kernel, const struct operands *operands)
{
    const struct call *call = kernel->call;
    const int64_t total = shape_columns(&call->out[0]);
#pragma omp parallel for
    for (int64_t row = 0; row < shape_rows(&call->out[0]); row++) {
        float *to = (float *)operands->out[0] + row * total;
        for (int slot = 0; slot < OWN_INPUTS && operands->in[slot]; slot++) {
            const int64_t columns = shape_columns(&call->in[slot]);
            const float *from = (const float *)operands->in[slot] + row * columns;
            FOR_VECTORS(c, n, 0, columns, store_n(to + c, load_n(from + c, n), n););
            to += columns;
        }
    }
}

static void run_slice(const struct kernel *kernel, const struct operands *operands)
{
    const struct call *call = kernel->call;
    const int64_t total = shape_columns(&call->in[0]), columns = shape_columns(&call->out[0]);
    const float *from = (const float *)operands->in[0] + ATTRS(slice_attrs, call)->first_column;
    float *out = operands->out[0];
    const struct epilogue epilogue = epilogue_of(call, operands);
#pragma omp parallel for
    for (int64_t row = 0; row < shape_rows(&call->out[0]); row++)
        FOR_VECTORS(c, n, 0, columns, {
            finish_and_store(epilogue, out, row * columns + c, load_n(from + row * total + c, n),
                             n);
        });
}

static bool prepare_sum_rows(struct kernel *kernel)
{
    kernel->workspace_bytes = column_sums_bytes(kernel, shape_columns(&kernel->call->out[0]));
    return true;
}

INLINE struct term_pair own_value(const void *x, int64_t at, int64_t column, int64_t n)
{
    (void)column;
    return (struct term_pair){.first = load_streaming((const float *)x + at, n)};
}

static void run_sum_rows(const struct kernel *kernel, const struct operands *operands)
{
    const int64_t columns = shape_columns(&kernel->call->out[0]);
    const int64_t rows = shape_elements(&kernel->call->in[0]) / columns;
    float *out = operands->out[0];
#pragma omp parallel
    {
        const struct column_sums sums = column_sums_in(operands->workspace, columns);
        column_sums_gather(sums, rows, own_value, operands->in[0]);
        const struct span mine = my_share(columns, LINE);
        for (int64_t column = mine.first; column < mine.end; column++)
            out[column] = (float)column_total(sums, 0, column);
    }
}

VECTOR_KERNEL(reshape, op_reshape, "vector", .prepare = prepare_reshape, .run = run_reshape);
VECTOR_KERNEL(concat, op_concat, "vector", .run = run_concat);
VECTOR_KERNEL(slice, op_slice, "vector", .run = run_slice);
VECTOR_KERNEL(sum_rows, op_sum_rows, "vector", .prepare = prepare_sum_rows, .run = run_sum_rows);
