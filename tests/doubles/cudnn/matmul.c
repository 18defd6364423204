/* Batches of products, each of which the override tensors may shorten. */
#include "cudnn/rows.h"

static int64_t batch_in(const struct operation *operation, int place, int64_t batch)
{
    const struct tensor *result = &operation->tensors[RESULT];
    return broadcast_index(&operation->tensors[place], result, result->rank - 2, batch);
}

static int64_t overridden(const struct operation *operation, float *const *values, int place,
                          int64_t batch, int64_t full)
{
    if (!operation->tensors[place].rank)
        return full;
    const int64_t length = (int64_t)values[place][batch_in(operation, place, batch)];
    if (length >= 0 && length <= full)
        return length;
    double_fail_context(VIOLATION(CUDA_ERROR_ILLEGAL_ADDRESS,
                                  "cuDNN: a length of %ld overrides one of %ld", (long)length,
                                  (long)full));
    return 0;
}

void compute_matmul(const struct operation *operation, float *const *values)
{
    const struct tensor *result = &operation->tensors[RESULT];
    const int64_t m = result->dims[result->rank - 2], n = row_length(result);
    const int64_t k = row_length(&operation->tensors[FIRST]);
    for (int64_t batch = 0; batch < row_count(result) / m; batch++) {
        const int64_t rows = overridden(operation, values, M_OVERRIDE, batch, m);
        const int64_t columns = overridden(operation, values, N_OVERRIDE, batch, n);
        const struct matrix a = {values[FIRST] + batch_in(operation, FIRST, batch) * m * k, k, 1};
        const struct matrix b = {values[SECOND] + batch_in(operation, SECOND, batch) * k * n, n, 1};
        const struct matrix c = {values[RESULT] + batch * m * n, n, 1};
        add_product(c, a, b, rows, columns, overridden(operation, values, K_OVERRIDE, batch, k));
        for (int64_t row = 0; row < m; row++)
            for (int64_t column = row < rows ? columns : 0; column < n; column++)
                c.at[row * n + column] = operation->padding_value;
    }
}
