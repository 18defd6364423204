#include "backend/cpu/simd/kernels.h"

/* Lanes past the end of the row read as minus infinity. */
INLINE vec load_logits(const float *from, int64_t n)
{
    vec values = load_n(from, n);
    for (int64_t lane = n; lane < LANES; lane++)
        values[lane] = -INFINITY;
    return values;
}

static double log_sum_exp(const float *logits, int64_t classes)
{
    vec largest_by_lane = splat(-INFINITY), sum = {0};
    FOR_VECTORS(c, n, 0, classes, {
        const vec values = load_logits(logits + c, n);
        largest_by_lane = choose(values > largest_by_lane, values, largest_by_lane);
    });
    float largest = -INFINITY;
    for (int lane = 0; lane < LANES; lane++)
        largest = MAX(largest, largest_by_lane[lane]);
    FOR_VECTORS(c, n, 0, classes, sum += exponential(load_logits(logits + c, n) - largest););
    return largest + log((double)lane_sum(sum));
}

static void run_loss(const struct kernel *kernel, const struct operands *operands)
{
    const struct shape *shape = &kernel->call->in[CE_LOGITS];
    const int64_t classes = shape_columns(shape), *targets = operands->in[CE_TARGET];
    const double count = *(const float *)operands->in[CE_COUNT];
    float *shares = operands->out[0], *log_sums = operands->out[1];
#pragma omp parallel for
    for (int64_t row = 0; row < shape_rows(shape); row++) {
        const float *logits = (const float *)operands->in[CE_LOGITS] + row * classes;
        const double log_sum = log_sum_exp(logits, classes);
        log_sums[row] = (float)log_sum;
        shares[row] =
            (float)((targets[row] == IGNORED_TARGET ? 0 : log_sum - logits[targets[row]]) / count);
    }
}

static void run_gradient(const struct kernel *kernel, const struct operands *operands)
{
    const struct shape *shape = &kernel->call->in[CE_LOGITS];
    const int64_t classes = shape_columns(shape), *targets = operands->in[CE_TARGET];
    const float count = *(const float *)operands->in[CE_COUNT];
    const float *log_sums = operands->in[CE_LOG_SUM], *d_loss = operands->in[CE_D_LOSS];
#pragma omp parallel for
    for (int64_t row = 0; row < shape_rows(shape); row++) {
        const float *logits = (const float *)operands->in[CE_LOGITS] + row * classes;
        float *out = (float *)operands->out[0] + row * classes;
        const bool counts = targets[row] != IGNORED_TARGET;
        const float share = counts ? d_loss[row] / count : 0;
        FOR_VECTORS(c, n, 0, classes, {
            store_n(out + c, share * exponential(load_logits(logits + c, n) - log_sums[row]), n);
        });
        if (counts)
            out[targets[row]] -= share;
    }
}

VECTOR_KERNEL(cross_entropy, op_cross_entropy, "vector", .run = run_loss);
VECTOR_KERNEL(cross_entropy_grad, op_cross_entropy_grad, "vector", .run = run_gradient);
