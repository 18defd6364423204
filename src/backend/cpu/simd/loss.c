#include "backend/cpu/simd/curves.h"
#include "backend/cpu/simd/kernels.h"

static double row_mean(const element *row, int64_t count)
{
    vec sum = {0};
    FOR_VECTORS(c, n, 0, count, sum += load_n(row + c, n););
    return lane_sum(sum) / (double)count;
}

static void run_loss(const struct kernel *kernel, const struct operands *operands)
{
    const struct shape *shape = &kernel->call->in[CE_LOGITS];
    const int64_t classes = shape_columns(shape), *targets = operands->in[CE_TARGET];
    const double count = *(const float *)operands->in[CE_COUNT];
    const double smoothing = ATTRS(cross_entropy_attrs, kernel->call)->smoothing;
    float *shares = operands->out[0], *log_sums = operands->out[1];
#pragma omp parallel for
    for (int64_t row = 0; row < shape_rows(shape); row++) {
        const element *logits = (const element *)operands->in[CE_LOGITS] + row * classes;
        const double log_sum = log_sum_exp(logits, classes);
        log_sums[row] = (float)log_sum;
        const double spread = smoothing != 0 ? smoothing * row_mean(logits, classes) : 0;
        const double loss =
            targets[row] == IGNORED_TARGET
                ? 0
                : log_sum - (1 - smoothing) * value_of(logits[targets[row]]) - spread;
        shares[row] = (float)(loss / count);
    }
}

static void run_gradient(const struct kernel *kernel, const struct operands *operands)
{
    const struct shape *shape = &kernel->call->in[CE_LOGITS];
    const int64_t classes = shape_columns(shape), *targets = operands->in[CE_TARGET];
    const float count = *(const float *)operands->in[CE_COUNT];
    const double smoothing = ATTRS(cross_entropy_attrs, kernel->call)->smoothing;
    const float spread = (float)(smoothing / (double)classes), own = (float)(1 - smoothing);
    const float *log_sums = operands->in[CE_LOG_SUM], *d_loss = operands->in[CE_D_LOSS];
#pragma omp parallel for
    for (int64_t row = 0; row < shape_rows(shape); row++) {
        const element *logits = (const element *)operands->in[CE_LOGITS] + row * classes;
        element *out = (element *)operands->out[0] + row * classes;
        const bool counts = targets[row] != IGNORED_TARGET;
        const float share = counts ? d_loss[row] / count : 0;
        const float of_target = NARROW && counts ? value_of(logits[targets[row]]) : 0;
        FOR_VECTORS(c, n, 0, classes, {
            store_n(out + c,
                    share * (exponential(load_logits(logits + c, n) - log_sums[row]) - spread), n);
        });
        if (!counts)
            continue;
        /* A probability near 1 has lost what matters once it is stored in 16 bits. */
        const float scaled = NARROW ? share * (expf(of_target - log_sums[row]) - spread)
                                    : value_of(out[targets[row]]);
        store_one(out + targets[row], scaled - share * own);
    }
}

static bool is_unpadded(struct kernel *kernel)
{
    return !ATTRS(cross_entropy_attrs, kernel->call)->padding;
}

VECTOR_KERNEL(cross_entropy, op_cross_entropy, "vector", .prepare = is_unpadded, .run = run_loss);
VECTOR_KERNEL(cross_entropy_grad, op_cross_entropy_grad, "vector", .prepare = is_unpadded,
              .run = run_gradient);
