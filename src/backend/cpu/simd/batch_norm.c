/* Batch norm in two passes each way: one that sums over the batch, and one that applies. */
#include "backend/cpu/simd/column_sums.h"
#include "backend/cpu/simd/epilogue.h"

/* Per-channel factors, padded to whole vectors, at the start of the workspace. */
struct factors {
    float *mean, *scale, *beta;
    float *slope, *offset; /* of dx as a function of x - mean */
};

static size_t factor_bytes(int64_t channels)
{
    return align_bytes(5 * (size_t)round_up(channels, LINE) * sizeof(float));
}

static bool prepare_batch_norm(struct kernel *kernel)
{
    const int64_t channels = shape_columns(&kernel->call->in[BN_X]);
    kernel->workspace_bytes = factor_bytes(channels) + column_sums_bytes(kernel, channels);
    return true;
}

/* Every thread of a parallel region calls this. It ends with a barrier. */
static struct factors compute_factors(const struct call *call, const struct operands *operands)
{
    const int64_t channels = shape_columns(&call->in[BN_X]), stride = round_up(channels, LINE);
    const double rows = (double)shape_rows(&call->in[BN_X]);
    const float *d_gamma = operands->in[BN_D_GAMMA], *d_beta = operands->in[BN_D_BETA];
    float *memory = operands->workspace;
    const struct factors factors = {memory, memory + stride, memory + 2 * stride,
                                    memory + 3 * stride, memory + 4 * stride};
    const struct span mine = my_share(stride, LINE);
    for (int64_t at = mine.first; at < mine.end; at++) {
        const int64_t channel = MIN(at, channels - 1);
        const struct channel_norm norm = channel_norm_of(call, operands->in, channel);
        const double share = -norm.scale / rows;
        factors.mean[at] = norm.mean;
        factors.scale[at] = norm.scale;
        factors.beta[at] = norm.beta;
        factors.slope[at] =
            d_gamma ? (float)(share * norm.inverse_deviation * d_gamma[channel]) : 0;
        factors.offset[at] = d_beta ? (float)(share * d_beta[channel]) : 0;
    }
#pragma omp barrier
    return factors;
}

struct moments {
    const element *x;
    const float *origin;
};

INLINE struct term_pair moment_terms(const void *context, int64_t at, int64_t channel, int64_t n)
{
    const struct moments *moments = context;
    const vec offset = load_streaming(moments->x + at, n) - load(moments->origin + channel);
    return (struct term_pair){offset, offset * offset};
}

/* Squares are taken about a guess at the mean, or a large mean would cancel the variance away. */
static void guess_means(const element *x, int64_t rows, int64_t channels, float *guess)
{
    const int64_t samples = MIN(rows, 16);
    const struct span mine = my_share(channels, LINE);
    FOR_VECTORS(channel, n, mine.first, mine.end, {
        vec sum = {0};
        for (int64_t i = 0; i < samples; i++) {
            /* Golden-ratio steps do not fall into step with the images' corners and borders. */
            const int64_t row = (int64_t)((i * 40503 % 65536) * rows >> 16);
            sum += load_n(x + row * channels + channel, n);
        }
        store(guess + channel, sum / (float)samples);
    });
#pragma omp barrier
}

static void run_stats(const struct kernel *kernel, const struct operands *operands)
{
    const int64_t rows = shape_rows(&kernel->call->in[0]);
    const int64_t channels = shape_columns(&kernel->call->in[0]);
    float *mean = operands->out[0], *variance = operands->out[1];
#pragma omp parallel
    {
        const struct moments moments = {operands->in[0], operands->workspace};
        const struct column_sums sums =
            column_sums_in((char *)operands->workspace + factor_bytes(channels), channels);
        guess_means(moments.x, rows, channels, operands->workspace);
        column_sums_gather(sums, rows, moment_terms, &moments);
        const struct span mine = my_share(channels, LINE);
        for (int64_t c = mine.first; c < mine.end; c++) {
            const double shift = column_total(sums, 0, c) / (double)rows;
            const double spread = column_total(sums, 1, c) / (double)rows - shift * shift;
            mean[c] = (float)(moments.origin[c] + shift);
            variance[c] = (float)(spread < 0 ? 0 : spread);
        }
    }
}

/* With x - mean given, these are the very operations of the plain kernel's normalize(). */
INLINE vec scale_and_shift(const struct factors *factors, vec centered, int64_t channel)
{
    return centered * load(factors->scale + channel) + load(factors->beta + channel);
}

/* Calls function(activation, ...) with a constant, so that its loop has no branches. */
#define FOR_ACTIVATION(activation, function, ...)                                                  \
    ((activation) == ACTIVATION_RELU    ? function(ACTIVATION_RELU, __VA_ARGS__)                   \
     : (activation) == ACTIVATION_RELU6 ? function(ACTIVATION_RELU6, __VA_ARGS__)                  \
                                        : function(ACTIVATION_NONE, __VA_ARGS__))

INLINE void apply_factors(enum activation activation, const struct call *call,
                          const struct operands *operands, struct factors factors)
{
    const int64_t channels = shape_columns(&call->in[BN_X]);
    const struct epilogue epilogue = {operands->in[IN_ADDEND], NULL, activation};
    const struct span rows = my_share(shape_rows(&call->in[BN_X]), ROW_GROUP);
    const element *x = operands->in[BN_X];
    element *y = operands->out[0];
    for (int64_t start = rows.first * channels; start < rows.end * channels; start += channels)
        FOR_VECTORS(c, n, 0, channels, {
            const vec centered = load_n(x + start + c, n) - load(factors.mean + c);
            finish_and_store(epilogue, y, start + c, scale_and_shift(&factors, centered, c), n);
        });
}

static void run_norm(const struct kernel *kernel, const struct operands *operands)
{
#pragma omp parallel
    {
        const struct factors factors = compute_factors(kernel->call, operands);
        FOR_ACTIVATION(kernel->call->activation, apply_factors, kernel->call, operands, factors);
    }
}

struct backward {
    const element *x, *dy;
    struct factors factors;
    enum activation gate;
};

static struct backward backward_of(const struct call *call, const struct operands *operands)
{
    return (struct backward){operands->in[BN_X], operands->in[BN_DY],
                             compute_factors(call, operands), ATTRS(batch_norm_attrs, call)->gate};
}

/* x - mean, and dy as it was before the activation. */
INLINE struct term_pair centered_and_gated(const struct backward *b, int64_t at, int64_t channel,
                                           int64_t n)
{
    const vec centered = load_streaming(b->x + at, n) - load(b->factors.mean + channel);
    const vec normalized = scale_and_shift(&b->factors, centered, channel);
    return (struct term_pair){centered,
                              gate_vec(b->gate, normalized, load_streaming(b->dy + at, n))};
}

INLINE struct term_pair affine_terms(const void *context, int64_t at, int64_t channel, int64_t n)
{
    const struct term_pair pair = centered_and_gated(context, at, channel, n);
    return (struct term_pair){pair.first * pair.second, pair.second};
}

INLINE void gather_affine(enum activation gate, struct backward backward, struct column_sums sums,
                          int64_t rows)
{
    backward.gate = gate;
    column_sums_gather(sums, rows, affine_terms, &backward);
}

static void run_grad_affine(const struct kernel *kernel, const struct operands *operands)
{
    const struct call *call = kernel->call;
    const int64_t channels = shape_columns(&call->in[BN_X]);
    float *d_gamma = operands->out[0], *d_beta = operands->out[1];
#pragma omp parallel
    {
        const struct backward backward = backward_of(call, operands);
        const struct column_sums sums =
            column_sums_in((char *)operands->workspace + factor_bytes(channels), channels);
        FOR_ACTIVATION(backward.gate, gather_affine, backward, sums, shape_rows(&call->in[BN_X]));
        const struct span mine = my_share(channels, LINE);
        for (int64_t c = mine.first; c < mine.end; c++) {
            const double inverse = channel_norm_of(call, operands->in, c).inverse_deviation;
            d_gamma[c] = (float)(column_total(sums, 0, c) * inverse);
            d_beta[c] = (float)column_total(sums, 1, c);
        }
    }
}

INLINE void differentiate_rows(enum activation gate, struct backward backward,
                               const struct shape *shape, element *dx)
{
    const int64_t channels = shape_columns(shape);
    const struct factors *factors = &backward.factors;
    const struct span rows = my_share(shape_rows(shape), ROW_GROUP);
    backward.gate = gate;
    for (int64_t start = rows.first * channels; start < rows.end * channels; start += channels)
        FOR_VECTORS(c, n, 0, channels, {
            const struct term_pair pair = centered_and_gated(&backward, start + c, c, n);
            const vec through_statistics =
                multiply_add(pair.first, load(factors->slope + c), load(factors->offset + c));
            store_n(dx + start + c,
                    multiply_add(pair.second, load(factors->scale + c), through_statistics), n);
        });
}

static void run_grad_input(const struct kernel *kernel, const struct operands *operands)
{
#pragma omp parallel
    {
        const struct backward backward = backward_of(kernel->call, operands);
        FOR_ACTIVATION(backward.gate, differentiate_rows, backward, &kernel->call->in[BN_X],
                       operands->out[0]);
    }
}

VECTOR_KERNEL(batch_stats, op_batch_stats, "vector", .prepare = prepare_batch_norm,
              .run = run_stats);
VECTOR_KERNEL(batch_norm, op_batch_norm, "vector", .prepare = prepare_batch_norm, .run = run_norm);
VECTOR_KERNEL(batch_norm_grad_affine, op_batch_norm_grad_affine, "vector",
              .prepare = prepare_batch_norm, .run = run_grad_affine);
VECTOR_KERNEL(batch_norm_grad_input, op_batch_norm_grad_input, "vector",
              .prepare = prepare_batch_norm, .run = run_grad_input);
