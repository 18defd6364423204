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
    const element *from = operands->in[0];
    element *to = operands->out[0];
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
        element *to = (element *)operands->out[0] + row * total;
        for (int slot = 0; slot < OWN_INPUTS && operands->in[slot]; slot++) {
            const int64_t columns = shape_columns(&call->in[slot]);
            const element *from = (const element *)operands->in[slot] + row * columns;
            FOR_VECTORS(c, n, 0, columns, store_n(to + c, load_n(from + c, n), n););
            to += columns;
        }
    }
}

/* out[first..end) from `from`, or from zeros if that is NULL. */
static void copy_stretch(struct epilogue epilogue, element *out, struct span to,
                         const element *from)
{
    FOR_VECTORS(at, n, to.first, to.end, {
        finish_and_store(epilogue, out, at, from ? load_n(from + (at - to.first), n) : (vec){0}, n);
    });
}

/* A few long rows are shared among threads as well as many short ones. */
static void run_slice(const struct kernel *kernel, const struct operands *operands)
{
    const struct slice_attrs *slice = ATTRS(slice_attrs, kernel->call);
    const int64_t elements = shape_elements(&kernel->call->out[0]),
                  columns = elements / slice->rows;
    const int64_t available = shape_elements(&kernel->call->in[0]) / slice->rows;
    const struct epilogue epilogue = epilogue_of(kernel->call, operands);
    const element *in = operands->in[0];
#pragma omp parallel
    {
        const struct span mine = my_share(elements, LINE);
        for (int64_t row = mine.first / columns; row * columns < mine.end; row++) {
            const int64_t low = MAX(row * columns, mine.first),
                          high = MIN((row + 1) * columns, mine.end);
            const int64_t origin = row * columns - slice->first_column;
            const int64_t first = MIN(MAX(origin, low), high),
                          end = MAX(MIN(origin + available, high), first);
            if (low < first)
                copy_stretch(epilogue, operands->out[0], (struct span){low, first}, NULL);
            if (first < end)
                copy_stretch(epilogue, operands->out[0], (struct span){first, end},
                             in + row * available + (first - origin));
            if (end < high)
                copy_stretch(epilogue, operands->out[0], (struct span){end, high}, NULL);
        }
    }
}

/* The scalar that starts a backward pass is left to the plain kernel. */
static bool prepare_repeat(struct kernel *kernel)
{
    return shape_elements(&kernel->call->in[0]) > 1;
}

static void run_repeat(const struct kernel *kernel, const struct operands *operands)
{
    const int64_t length = shape_elements(&kernel->call->in[0]);
    const struct epilogue epilogue = epilogue_of(kernel->call, operands);
#pragma omp parallel
    {
        const struct span mine = my_share(shape_elements(&kernel->call->out[0]), LINE);
        for (int64_t copy = mine.first / length * length; copy < mine.end; copy += length) {
            const struct span to = {MAX(copy, mine.first), MIN(copy + length, mine.end)};
            copy_stretch(epilogue, operands->out[0], to,
                         (const element *)operands->in[0] + (to.first - copy));
        }
    }
}

static void run_mask(const struct kernel *kernel, const struct operands *operands)
{
    const struct shape *shape = &kernel->call->in[0];
    const int64_t steps = shape_steps(shape), rows = shape->dim[0] * steps;
    const int64_t columns = shape_elements(shape) / rows, *lengths = operands->in[1];
#pragma omp parallel for
    for (int64_t row = 0; row < rows; row++) {
        const element *from = (const element *)operands->in[0] + row * columns;
        copy_stretch((struct epilogue){0}, operands->out[0],
                     (struct span){row * columns, (row + 1) * columns},
                     row % steps < lengths[row / steps] ? from : NULL);
    }
}

/* Threads share the columns of longer rows, such as all positions of a sequence, since sums of
 * their own would each be a large tensor. */
enum { LONG_ROW = 1 << 15 };

static bool prepare_sum_rows(struct kernel *kernel)
{
    const int64_t columns = shape_elements(&kernel->call->out[0]);
    kernel->workspace_bytes = columns < LONG_ROW ? column_sums_bytes(kernel, columns) : 0;
    return true;
}

static void sum_long_rows(const element *x, int64_t rows, int64_t columns, float *out)
{
    enum { STRETCH = 512 };
#pragma omp parallel for
    for (int64_t first = 0; first < columns; first += STRETCH) {
        const int64_t count = MIN(STRETCH, columns - first);
        double totals[STRETCH] = {0};
        for (int64_t row = 0; row < rows; row++)
#pragma omp simd
            for (int64_t c = 0; c < count; c++)
                totals[c] += value_of(x[row * columns + first + c]);
        for (int64_t c = 0; c < count; c++)
            out[first + c] = (float)totals[c];
    }
}

INLINE struct term_pair own_value(const void *x, int64_t at, int64_t column, int64_t n)
{
    (void)column;
    return (struct term_pair){.first = load_streaming((const element *)x + at, n)};
}

static void run_sum_rows(const struct kernel *kernel, const struct operands *operands)
{
    const int64_t columns = shape_elements(&kernel->call->out[0]);
    const int64_t rows = shape_elements(&kernel->call->in[0]) / MAX(columns, 1);
    float *out = operands->out[0];
    if (columns >= LONG_ROW) {
        sum_long_rows(operands->in[0], rows, columns, out);
        return;
    }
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
VECTOR_KERNEL(repeat_row, op_repeat_row, "vector", .prepare = prepare_repeat, .run = run_repeat);
VECTOR_KERNEL(mask_steps, op_mask_steps, "vector", .run = run_mask);
