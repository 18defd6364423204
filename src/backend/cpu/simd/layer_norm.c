#include "backend/cpu/simd/column_sums.h"
#include "backend/cpu/simd/curves.h"
#include "backend/cpu/simd/epilogue.h"

static void run_layer_norm(const struct kernel *kernel, const struct operands *operands)
{
    const struct shape *shape = &kernel->call->in[LN_X];
    const int64_t width = shape_columns(shape);
    const double epsilon = ATTRS(layer_norm_attrs, kernel->call)->epsilon;
    const float *gamma = operands->in[LN_GAMMA], *beta = operands->in[LN_BETA];
#pragma omp parallel for
    for (int64_t row = 0; row < shape_rows(shape); row++) {
        const element *x = (const element *)operands->in[LN_X] + row * width;
        element *y = (element *)operands->out[0] + row * width;
        float *moments = (float *)operands->out[1] + 2 * row;
        vec sum = {0}, squares = {0};
        FOR_VECTORS(c, n, 0, width, sum += load_n(x + c, n););
        const float mean = moments[0] = lane_sum(sum) / (float)width;
        FOR_VECTORS(c, n, 0, width, {
            const vec centred = zero_where(lanes_from(n), load_n(x + c, n) - mean);
            squares = multiply_add(centred, centred, squares);
        });
        const float scale = moments[1] =
            (float)(1 / sqrt(lane_sum(squares) / (double)width + epsilon));
        FOR_VECTORS(c, n, 0, width, {
            store_n(y + c,
                    multiply_add((load_n(x + c, n) - mean) * scale, load_n(gamma + c, n),
                                 load_n(beta + c, n)),
                    n);
        });
    }
}

struct saved {
    const element *x, *dy;
    const float *moments;
    int64_t width;
};

static struct saved saved_of(const struct kernel *kernel, const struct operands *operands)
{
    return (struct saved){operands->in[LN_X], operands->in[LN_DY], operands->in[LN_MOMENTS],
                          shape_columns(&kernel->call->in[LN_X])};
}

INLINE vec normalized(const struct saved *saved, int64_t row, int64_t column, int64_t n)
{
    return (load_n(saved->x + row * saved->width + column, n) - saved->moments[2 * row]) *
           saved->moments[2 * row + 1];
}

static bool prepare_affine(struct kernel *kernel)
{
    kernel->workspace_bytes = column_sums_bytes(kernel, shape_columns(&kernel->call->in[LN_X]));
    return true;
}

INLINE struct term_pair affine_terms(const void *context, int64_t at, int64_t column, int64_t n)
{
    const struct saved *saved = context;
    const vec dy = load_streaming(saved->dy + at, n);
    return (struct term_pair){dy * normalized(saved, (at - column) / saved->width, column, n), dy};
}

static void run_affine(const struct kernel *kernel, const struct operands *operands)
{
    const struct saved saved = saved_of(kernel, operands);
#pragma omp parallel
    {
        const struct column_sums sums = column_sums_in(operands->workspace, saved.width);
        column_sums_gather(sums, shape_rows(&kernel->call->in[LN_X]), affine_terms, &saved);
        const struct span mine = my_share(saved.width, LINE);
        for (int which = 0; which < 2; which++)
            for (int64_t column = mine.first; column < mine.end; column++)
                ((float *)operands->out[which])[column] = (float)column_total(sums, which, column);
    }
}

static void run_input(const struct kernel *kernel, const struct operands *operands)
{
    const struct saved saved = saved_of(kernel, operands);
    const struct epilogue epilogue = epilogue_of(kernel->call, operands);
    const float *gamma = operands->in[LN_GAMMA];
#pragma omp parallel for
    for (int64_t row = 0; row < shape_rows(&kernel->call->in[LN_X]); row++) {
        const element *dy = saved.dy + row * saved.width;
        vec sum = {0}, along = {0};
        FOR_VECTORS(c, n, 0, saved.width, {
            const vec d = load_n(dy + c, n) * load_n(gamma + c, n);
            sum += d;
            along = multiply_add(d, normalized(&saved, row, c, n), along);
        });
        const float mean = lane_sum(sum) / (float)saved.width,
                    slope = lane_sum(along) / (float)saved.width;
        FOR_VECTORS(c, n, 0, saved.width, {
            const vec d = load_n(dy + c, n) * load_n(gamma + c, n) - mean -
                          slope * normalized(&saved, row, c, n);
            finish_and_store(epilogue, operands->out[0], row * saved.width + c,
                             d * saved.moments[2 * row + 1], n);
        });
    }
}

VECTOR_KERNEL(layer_norm, op_layer_norm, "vector", .run = run_layer_norm);
VECTOR_KERNEL(layer_norm_grad_affine, op_layer_norm_grad_affine, "vector",
              .prepare = prepare_affine, .run = run_affine);
VECTOR_KERNEL(layer_norm_grad_input, op_layer_norm_grad_input, "vector", .run = run_input);
