#include "backend/cpu/simd/kernels.h"

static void run_embedding(const struct kernel *kernel, const struct operands *operands)
{
    const int64_t width = shape_columns(&kernel->call->out[0]), *ids = operands->in[1];
    const float scale = (float)ATTRS(embedding_attrs, kernel->call)->scale;
#pragma omp parallel for
    for (int64_t i = 0; i < shape_elements(&kernel->call->in[1]); i++) {
        const float *from = (const float *)operands->in[0] + ids[i] * width;
        element *to = (element *)operands->out[0] + i * width;
        FOR_VECTORS(c, n, 0, width, store_n(to + c, scale * load_n(from + c, n), n););
    }
}

/* Each thread has its own rows of the table, so that repeated tokens add up in one order. */
static void run_gradient(const struct kernel *kernel, const struct operands *operands)
{
    const struct embedding_attrs *attrs = ATTRS(embedding_attrs, kernel->call);
    const int64_t width = shape_columns(&kernel->call->out[0]), *ids = operands->in[1];
    const int64_t count = shape_elements(&kernel->call->in[1]);
    const float *addend = operands->in[IN_ADDEND], scale = (float)attrs->scale;
    float *table = operands->out[0];
#pragma omp parallel
    {
        const struct span mine = my_share(shape_rows(&kernel->call->out[0]), 1);
        const size_t bytes = (size_t)((mine.end - mine.first) * width) * sizeof *table;
        if (addend)
            memcpy(table + mine.first * width, addend + mine.first * width, bytes);
        else
            memset(table + mine.first * width, 0, bytes);
        for (int64_t i = 0; i < count; i++) {
            if (ids[i] < mine.first || ids[i] >= mine.end || ids[i] == attrs->padding)
                continue;
            const element *from = (const element *)operands->in[0] + i * width;
            float *to = table + ids[i] * width;
            FOR_VECTORS(c, n, 0, width,
                        store_n(to + c, load_n(to + c, n) + scale * load_n(from + c, n), n););
        }
    }
}

#if !NARROW
static bool prepare_sinusoids(struct kernel *kernel)
{
    const int64_t count = shape_elements(&kernel->call->out[0]);
    float *table = kernel->state = xcalloc((size_t)count, sizeof *table);
    for (int64_t i = 0; i < count; i++) {
        double value;
        sinusoids_plain(kernel->call, NULL, i, &value);
        table[i] = (float)value;
    }
    return true;
}

static void run_sinusoids(const struct kernel *kernel, const struct operands *operands)
{
    memcpy(operands->out[0], kernel->state, shape_bytes(&kernel->call->out[0]));
}

VECTOR_KERNEL(sinusoids, op_sinusoids, "table", .prepare = prepare_sinusoids, .run = run_sinusoids);
#endif

VECTOR_KERNEL(embedding, op_embedding, "vector", .run = run_embedding);
VECTOR_KERNEL(embedding_grad, op_embedding_grad, "vector", .run = run_gradient);
