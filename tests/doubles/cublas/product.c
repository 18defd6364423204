/* Computes D = epilogue(alpha * op(A) * op(B) + beta * C), where columns are contiguous. */
#include "cublas/cublas.h"

#include <stdlib.h>
#include <string.h>

static size_t column_offset(const struct layout *layout, int64_t batch, int64_t column)
{
    return (size_t)(batch * layout->batch_stride + column * layout->leading) *
           format_bytes(format_of(layout));
}

static float *load_matrix(const struct layout *layout, const char *start, int64_t batch)
{
    const int64_t rows = (int64_t)layout->rows, columns = (int64_t)layout->columns;
    float *values = numbers_allocate(rows * columns);
    for (int64_t column = 0; column < columns; column++)
        numbers_load(format_of(layout), start + column_offset(layout, batch, column), 1,
                     values + column * rows, rows);
    return values;
}

/* The transpose of op(A) or op(B), since the transpose of D has contiguous rows. */
static struct matrix load_factor(const struct product *product, enum operand operand, int64_t batch)
{
    const struct layout *layout = &product->layouts[operand];
    const int64_t rows = (int64_t)layout->rows;
    float *values = load_matrix(layout, product->inputs[operand], batch);
    if (product->rounds_to_tf32)
        numbers_round(FORMAT_TF32, values, rows * (int64_t)layout->columns);
    return product->operation.transposes[operand] ? (struct matrix){values, 1, rows}
                                                  : (struct matrix){values, rows, 1};
}

static float *load_bias(const struct product *product, int64_t batch)
{
    struct layout layout = product->layouts[D];
    layout.columns = 1;
    layout.batch_stride = product->operation.bias_batch_stride;
    return load_matrix(&layout, product->operation.bias, batch);
}

static void run_batch(const struct product *product, int64_t batch)
{
    const struct layout *d = &product->layouts[D], *a = &product->layouts[A];
    const int64_t m = (int64_t)d->rows, n = (int64_t)d->columns;
    const int64_t k = (int64_t)(product->operation.transposes[A] ? a->rows : a->columns);
    const uint32_t epilogue = product->operation.epilogue;
    const struct matrix left = load_factor(product, B, batch),
                        right = load_factor(product, A, batch);
    float *sums = numbers_allocate(m * n);
    float *c =
        product->beta != 0 ? load_matrix(&product->layouts[C], product->inputs[C], batch) : NULL;
    float *bias = epilogue & CUBLASLT_EPILOGUE_BIAS ? load_bias(product, batch) : NULL;
    add_product((struct matrix){sums, m, 1}, left, right, n, m, k);
    for (int64_t column = 0; column < n; column++) {
        float *values = sums + column * m;
        for (int64_t row = 0; row < m; row++) {
            float value = product->alpha * values[row] * (product->is_wrong ? 1.5F : 1);
            value += c ? product->beta * c[column * m + row] : 0;
            value += bias ? bias[row] : 0;
            values[row] = epilogue & CUBLASLT_EPILOGUE_RELU && value < 0 ? 0 : value;
        }
        numbers_store(format_of(d), (char *)product->output + column_offset(d, batch, column), 1,
                      values, m);
    }
    free(left.at);
    free(right.at);
    free(sums);
    free(c);
    free(bias);
}

void product_run(const void *arguments)
{
    const struct product *product = arguments;
    if (product->workspace_bytes)
        memset(product->workspace, DOUBLE_GARBAGE, product->workspace_bytes);
    for (int64_t batch = 0; batch < product->layouts[D].batches; batch++)
        run_batch(product, batch);
}
