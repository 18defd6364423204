/* Pointwise operations, which broadcast their inputs, and reductions, which do the reverse. */
#include "cudnn/rows.h"

#include <math.h>

/* Each mode's inputs and result. For a gradient, b is the gradient that comes in. */
#define MODES(X)                                                                                   \
    X(IDENTITY, 1, x)                                                                              \
    X(GEN_INDEX, 1, index)                                                                         \
    X(NEG, 1, -x)                                                                                  \
    X(EXP, 1, expf(x))                                                                             \
    X(LOG, 1, logf(x))                                                                             \
    X(RECIPROCAL, 1, 1 / x)                                                                        \
    X(RELU_FWD, 1, x<low ? low + (slope != 0 ? slope * (x - low) : 0) : x> high ? high : x)        \
    X(RELU_BWD, 2, x <= low ? (slope != 0 ? slope * b : 0) : x >= high ? 0 : b)                    \
    X(ADD, 2, x + b)                                                                               \
    X(SUB, 2, x - b)                                                                               \
    X(MUL, 2, (x) * (b))                                                                           \
    X(DIV, 2, x / b)                                                                               \
    X(MIN, 2, fminf(x, b))                                                                         \
    X(MAX, 2, fmaxf(x, b))                                                                         \
    X(CMP_EQ, 2, x == b)                                                                           \
    X(CMP_NEQ, 2, x != b)                                                                          \
    X(CMP_GT, 2, x > b)                                                                            \
    X(CMP_GE, 2, x >= b)                                                                           \
    X(CMP_LT, 2, x < b)                                                                            \
    X(CMP_LE, 2, x <= b)                                                                           \
    X(LOGICAL_NOT, 1, x == 0)                                                                      \
    X(LOGICAL_AND, 2, x != 0 && b != 0)                                                            \
    X(LOGICAL_OR, 2, x != 0 || b != 0)                                                             \
    X(BINARY_SELECT, 3, predicate != 0 ? x : b)

int pointwise_inputs(cudnnPointwiseMode_t mode)
{
#define COUNT(name, inputs, result) [CUDNN_POINTWISE_##name] = (inputs),
    static const uint8_t counts[] = {MODES(COUNT)};
    return mode < (unsigned)LENGTH(counts) ? counts[mode] : 0;
}

static float apply(const struct operation *operation, float x, float b, float predicate,
                   float index)
{
    const float low = operation->lower_clip, high = operation->upper_clip,
                slope = operation->lower_slope;
#define CASE(name, inputs, result)                                                                 \
    case CUDNN_POINTWISE_##name:                                                                   \
        return (float)(result);
    switch (operation->mode) {
        MODES(CASE)
    default:
        return NAN;
    }
}

struct row {
    float *values;
    int64_t step;
};

/* An absent input reads as the first. */
static struct row row_of(const struct operation *operation, float *const *values, int place,
                         const struct tensor *whole, int64_t row)
{
    place = operation->tensors[place].rank ? place : FIRST;
    const struct tensor *part = &operation->tensors[place];
    return (struct row){values[place] +
                            broadcast_index(part, whole, whole->rank - 1, row) * row_length(part),
                        row_length(part) > 1};
}

/* Of the row's first element. */
static int64_t coordinate(const struct tensor *tensor, int64_t row, int64_t wanted_axis)
{
    for (int axis = tensor->rank - 2; axis >= 0; row /= tensor->dims[axis--])
        if (axis == wanted_axis)
            return row % tensor->dims[axis];
    return 0;
}

void compute_pointwise(const struct operation *operation, float *const *values)
{
    const struct tensor *result = &operation->tensors[RESULT];
    const int64_t rows = row_count(result), length = row_length(result);
    const int64_t index_step = operation->axis == result->rank - 1;
    for (int64_t row = 0; row < rows; row++) {
        const struct row x = row_of(operation, values, FIRST, result, row),
                         b = row_of(operation, values, SECOND, result, row),
                         predicate = row_of(operation, values, PREDICATE, result, row);
        const int64_t index = coordinate(result, row, operation->axis);
        for (int64_t i = 0; i < length; i++)
            values[RESULT][row * length + i] =
                apply(operation, operation->alpha * x.values[i * x.step],
                      operation->beta * b.values[i * b.step], predicate.values[i * predicate.step],
                      (float)(index + i * index_step));
    }
}

void compute_reduction(const struct operation *operation, float *const *values)
{
    const struct tensor *input = &operation->tensors[FIRST];
    const int64_t rows = row_count(input), length = row_length(input);
    const bool is_sum = operation->mode == CUDNN_REDUCE_TENSOR_ADD;
    for (int64_t i = tensor_elements(&operation->tensors[RESULT]); i-- > 0;)
        values[RESULT][i] = is_sum ? 0 : -INFINITY;
    for (int64_t row = 0; row < rows; row++) {
        const struct row result = row_of(operation, values, RESULT, input, row);
        for (int64_t i = 0; i < length; i++) {
            float *so_far = &result.values[i * result.step];
            const float value = values[FIRST][row * length + i];
            *so_far = is_sum ? *so_far + value : fmaxf(*so_far, value);
        }
    }
}
