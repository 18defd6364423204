/* Reads an operation's descriptor, and checks that its shapes agree. */
#include "cudnn/descriptors.h"

#include <math.h>
#include <string.h>

#define ATTRIBUTE(name) CUDNN_ATTR_OPERATION_##name

static struct tensor tensor_of(const struct descriptor *descriptor,
                               cudnnBackendAttributeName_t name)
{
    const struct descriptor *child = pointer_of(descriptor, name);
    return child ? *child->tensor : (struct tensor){0};
}

/* Whether each of its first axes is as long as the whole's, or has length 1. */
static bool broadcasts_to(const struct tensor *part, const struct tensor *whole, int axes)
{
    bool fits = part->rank == whole->rank;
    for (int axis = 0; fits && axis < axes; axis++)
        fits = part->dims[axis] == whole->dims[axis] || part->dims[axis] == 1;
    return fits;
}

static cudnnStatus_t read_window(const struct descriptor *settings, struct operation *operation)
{
    const cudnnBackendAttributeName_t names[] = {
        CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, CUDNN_ATTR_CONVOLUTION_POST_PADDINGS,
        CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, CUDNN_ATTR_CONVOLUTION_DILATIONS};
    int64_t after[2];
    int64_t *const pairs[] = {operation->padding, after, operation->stride, operation->dilation};
    REQUIRE(number_of(settings, CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, 0) == 2, NOT_SUPPORTED);
    for (int i = 0; i < LENGTH(names); i++) {
        REQUIRE(count_of(settings, names[i]) == 2, BAD_PARAM);
        memcpy(pairs[i], elements_of(settings, names[i]), sizeof after);
    }
    const struct tensor *tensors = operation->tensors;
    for (int i = 0; i < 2; i++) {
        REQUIRE(operation->padding[i] >= 0 && after[i] >= 0, BAD_PARAM);
        REQUIRE(operation->stride[i] > 0 && operation->dilation[i] > 0, BAD_PARAM);
        const int64_t padded = operation->padding[i] + tensors[IMAGE].dims[2 + i] + after[i];
        const int64_t window = (tensors[FILTER].dims[2 + i] - 1) * operation->dilation[i] + 1;
        REQUIRE(padded >= window &&
                    tensors[RESPONSE].dims[2 + i] == (padded - window) / operation->stride[i] + 1,
                BAD_PARAM_SHAPE_MISMATCH);
    }
    return CUDNN_STATUS_SUCCESS;
}

struct convolution_names {
    enum operation_kind kind;
    int output;
    cudnnBackendAttributeName_t settings, alpha, beta, tensors[3];
};

#define CONVOLUTION_NAMES(kind, output, name, x, w, y)                                             \
    (struct convolution_names)                                                                     \
    {                                                                                              \
        kind, output, ATTRIBUTE(CONVOLUTION_##name##_CONV_DESC),                                   \
            ATTRIBUTE(CONVOLUTION_##name##_ALPHA), ATTRIBUTE(CONVOLUTION_##name##_BETA),           \
        {                                                                                          \
            ATTRIBUTE(CONVOLUTION_##name##_##x), ATTRIBUTE(CONVOLUTION_##name##_##w),              \
                ATTRIBUTE(CONVOLUTION_##name##_##y)                                                \
        }                                                                                          \
    }

static cudnnStatus_t read_convolution(const struct descriptor *descriptor,
                                      struct convolution_names names, struct operation *operation)
{
    const struct descriptor *settings = pointer_of(descriptor, names.settings);
    *operation =
        (struct operation){names.kind, .output = names.output,
                           .mode = (int)number_of(settings, CUDNN_ATTR_CONVOLUTION_CONV_MODE, 0),
                           .alpha = (float)number_of(descriptor, names.alpha, 1),
                           .beta = (float)number_of(descriptor, names.beta, 0)};
    for (int place = IMAGE; place <= RESPONSE; place++) {
        operation->tensors[place] = tensor_of(descriptor, names.tensors[place]);
        REQUIRE(operation->tensors[place].rank == 4, BAD_PARAM_SHAPE_MISMATCH);
    }
    const int64_t *x = operation->tensors[IMAGE].dims, *w = operation->tensors[FILTER].dims,
                  *y = operation->tensors[RESPONSE].dims;
    REQUIRE(operation->mode == CUDNN_CONVOLUTION || operation->mode == CUDNN_CROSS_CORRELATION,
            BAD_PARAM);
    REQUIRE(number_of(settings, CUDNN_ATTR_CONVOLUTION_COMP_TYPE, 0) == CUDNN_DATA_FLOAT,
            NOT_SUPPORTED);
    REQUIRE(x[0] == y[0] && w[0] == y[1], BAD_PARAM_SHAPE_MISMATCH);
    REQUIRE(x[1] % w[1] == 0 && w[0] % (x[1] / w[1]) == 0, BAD_PARAM_SHAPE_MISMATCH);
    REQUIRE(operation->beta == 0 || !operation->tensors[names.output].is_virtual, BAD_PARAM);
    return read_window(settings, operation);
}

static cudnnStatus_t check_pointwise(const struct operation *operation)
{
    const struct tensor *tensors = operation->tensors, *result = &tensors[RESULT];
    const int inputs = pointwise_inputs(operation->mode);
    if (!inputs)
        return MISUSE(NOT_SUPPORTED, "pointwise mode %d is not modelled", operation->mode);
    REQUIRE(result->rank && !tensors[SECOND].rank == (inputs < 2) &&
                !tensors[PREDICATE].rank == (inputs < 3),
            BAD_PARAM);
    for (int place = 0; place < PLACES; place++)
        REQUIRE(!tensors[place].rank || broadcasts_to(&tensors[place], result, result->rank),
                BAD_PARAM_SHAPE_MISMATCH);
    for (int axis = 0; axis < result->rank; axis++)
        REQUIRE(result->dims[axis] == tensors[FIRST].dims[axis] ||
                    result->dims[axis] == tensors[SECOND].dims[axis],
                BAD_PARAM_SHAPE_MISMATCH);
    REQUIRE(operation->mode != CUDNN_POINTWISE_GEN_INDEX ||
                (operation->axis >= 0 && operation->axis < result->rank),
            BAD_PARAM);
    return CUDNN_STATUS_SUCCESS;
}

static cudnnStatus_t read_pointwise(const struct descriptor *descriptor,
                                    struct operation *operation)
{
    const struct descriptor *settings = pointer_of(descriptor, ATTRIBUTE(POINTWISE_PW_DESCRIPTOR));
    const int mode = (int)number_of(settings, CUDNN_ATTR_POINTWISE_MODE, 0);
    const bool is_backward = mode == CUDNN_POINTWISE_RELU_BWD;
    *operation = (struct operation){
        POINTWISE,
        {tensor_of(descriptor, ATTRIBUTE(POINTWISE_XDESC)),
         tensor_of(descriptor,
                   is_backward ? ATTRIBUTE(POINTWISE_DYDESC) : ATTRIBUTE(POINTWISE_BDESC)),
         tensor_of(descriptor,
                   is_backward ? ATTRIBUTE(POINTWISE_DXDESC) : ATTRIBUTE(POINTWISE_YDESC)),
         tensor_of(descriptor, ATTRIBUTE(POINTWISE_TDESC))},
        RESULT,
        mode,
        (float)number_of(descriptor, ATTRIBUTE(POINTWISE_ALPHA1), 1),
        (float)number_of(descriptor, ATTRIBUTE(POINTWISE_ALPHA2), 1),
        .axis = (int64_t)number_of(settings, CUDNN_ATTR_POINTWISE_AXIS, -1),
        .lower_clip = (float)number_of(settings, CUDNN_ATTR_POINTWISE_RELU_LOWER_CLIP, 0),
        .upper_clip = (float)number_of(settings, CUDNN_ATTR_POINTWISE_RELU_UPPER_CLIP, INFINITY),
        .lower_slope = (float)number_of(settings, CUDNN_ATTR_POINTWISE_RELU_LOWER_CLIP_SLOPE, 0)};
    const int precision = (int)number_of(settings, CUDNN_ATTR_POINTWISE_MATH_PREC, 0);
    const enum format format = operation->tensors[RESULT].format;
    REQUIRE(
        precision == CUDNN_DATA_FLOAT ||
            ((precision == CUDNN_DATA_INT32 || precision == CUDNN_DATA_BOOLEAN) &&
             (format == FORMAT_I32 || format == FORMAT_BOOL || mode == CUDNN_POINTWISE_GEN_INDEX)),
        NOT_SUPPORTED_DATA_TYPE);
    return check_pointwise(operation);
}

static cudnnStatus_t read_matmul(const struct descriptor *descriptor, struct operation *operation)
{
    const struct descriptor *settings = pointer_of(descriptor, ATTRIBUTE(MATMUL_DESC));
    *operation = (struct operation){
        MATMUL,
        {tensor_of(descriptor, ATTRIBUTE(MATMUL_ADESC)),
         tensor_of(descriptor, ATTRIBUTE(MATMUL_BDESC)),
         tensor_of(descriptor, ATTRIBUTE(MATMUL_CDESC)),
         tensor_of(descriptor, ATTRIBUTE(MATMUL_GEMM_M_OVERRIDE_DESC)),
         tensor_of(descriptor, ATTRIBUTE(MATMUL_GEMM_N_OVERRIDE_DESC)),
         tensor_of(descriptor, ATTRIBUTE(MATMUL_GEMM_K_OVERRIDE_DESC))},
        RESULT,
        .padding_value = (float)number_of(settings, CUDNN_ATTR_MATMUL_PADDING_VALUE, 0)};
    const struct tensor *a = &operation->tensors[FIRST], *b = &operation->tensors[SECOND],
                        *c = &operation->tensors[RESULT];
    const int row = c->rank - 2, column = c->rank - 1;
    REQUIRE(number_of(settings, CUDNN_ATTR_MATMUL_COMP_TYPE, 0) == CUDNN_DATA_FLOAT, NOT_SUPPORTED);
    REQUIRE(c->rank >= 3 && broadcasts_to(a, c, row) && broadcasts_to(b, c, row),
            BAD_PARAM_SHAPE_MISMATCH);
    REQUIRE(a->dims[row] == c->dims[row] && b->dims[column] == c->dims[column] &&
                a->dims[column] == b->dims[row],
            BAD_PARAM_SHAPE_MISMATCH);
    for (int place = M_OVERRIDE; place <= K_OVERRIDE; place++) {
        const struct tensor *lengths = &operation->tensors[place];
        REQUIRE(!lengths->rank ||
                    (lengths->format == FORMAT_I32 && broadcasts_to(lengths, c, row) &&
                     lengths->dims[row] == 1 && lengths->dims[column] == 1),
                BAD_PARAM);
    }
    return CUDNN_STATUS_SUCCESS;
}

static cudnnStatus_t read_reduction(const struct descriptor *descriptor,
                                    struct operation *operation)
{
    const struct descriptor *settings = pointer_of(descriptor, ATTRIBUTE(REDUCTION_DESC));
    const struct tensor x = tensor_of(descriptor, ATTRIBUTE(REDUCTION_XDESC)),
                        y = tensor_of(descriptor, ATTRIBUTE(REDUCTION_YDESC));
    const int mode = (int)number_of(settings, CUDNN_ATTR_REDUCTION_OPERATOR, 0);
    *operation = (struct operation){REDUCTION, {[FIRST] = x, [RESULT] = y}, RESULT, mode};
    REQUIRE(number_of(settings, CUDNN_ATTR_REDUCTION_COMP_TYPE, 0) == CUDNN_DATA_FLOAT,
            NOT_SUPPORTED);
    REQUIRE(mode == CUDNN_REDUCE_TENSOR_ADD || mode == CUDNN_REDUCE_TENSOR_MAX, NOT_SUPPORTED);
    REQUIRE(broadcasts_to(&y, &x, x.rank), BAD_PARAM_SHAPE_MISMATCH);
    return CUDNN_STATUS_SUCCESS;
}

static cudnnStatus_t read_reshape(const struct descriptor *descriptor, struct operation *operation)
{
    const struct tensor x = tensor_of(descriptor, ATTRIBUTE(RESHAPE_XDESC)),
                        y = tensor_of(descriptor, ATTRIBUTE(RESHAPE_YDESC));
    *operation = (struct operation){RESHAPE, {[FIRST] = x, [RESULT] = y}, RESULT};
    REQUIRE(tensor_elements(&x) == tensor_elements(&y) && tensor_extent(&x) == tensor_extent(&y),
            BAD_PARAM_SHAPE_MISMATCH);
    return CUDNN_STATUS_SUCCESS;
}

static cudnnStatus_t read_operation(const struct descriptor *descriptor,
                                    struct operation *operation)
{
    switch (descriptor->type) {
    case CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR:
        return read_convolution(
            descriptor, CONVOLUTION_NAMES(CONVOLUTION, RESPONSE, FORWARD, X, W, Y), operation);
    case CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR:
        return read_convolution(
            descriptor, CONVOLUTION_NAMES(DATA_GRADIENT, IMAGE, BWD_DATA, DX, W, DY), operation);
    case CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR:
        return read_convolution(descriptor,
                                CONVOLUTION_NAMES(FILTER_GRADIENT, FILTER, BWD_FILTER, X, DW, DY),
                                operation);
    case CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR:
        return read_pointwise(descriptor, operation);
    case CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR:
        return read_matmul(descriptor, operation);
    case CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR:
        return read_reduction(descriptor, operation);
    default:
        return read_reshape(descriptor, operation);
    }
}

cudnnStatus_t finalize_operation(struct descriptor *descriptor)
{
    struct operation operation;
    CHECK(read_operation(descriptor, &operation));
    REQUIRE(!operation.tensors[operation.output].is_by_value, BAD_PARAM);
    descriptor->operation = memcpy(double_allocate(sizeof operation), &operation, sizeof operation);
    return CUDNN_STATUS_SUCCESS;
}
