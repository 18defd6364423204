/* Tensors and operations. */
#include "backend/cuda/dnn_graph.h"

#include "base/memory.h"

cudnnBackendDescriptor_t dnn_create(struct dnn_graph *graph, cudnnBackendDescriptorType_t type)
{
    cudnnBackendDescriptor_t descriptor = NULL;
    if (!graph->was_refused)
        graph->was_refused = graph->gpu->libraries->cudnnBackendCreateDescriptor(
                                 type, &descriptor) != CUDNN_STATUS_SUCCESS;
    if (!graph->was_refused)
        APPEND(graph->owned, graph->owned_count, descriptor);
    return descriptor;
}

void dnn_set(struct dnn_graph *graph, cudnnBackendDescriptor_t descriptor,
             cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, int64_t count,
             const void *values)
{
    if (!graph->was_refused)
        graph->was_refused = graph->gpu->libraries->cudnnBackendSetAttribute(
                                 descriptor, name, type, count, values) != CUDNN_STATUS_SUCCESS;
}

cudnnBackendDescriptor_t dnn_finalize(struct dnn_graph *graph, cudnnBackendDescriptor_t descriptor)
{
    if (!graph->was_refused)
        graph->was_refused =
            graph->gpu->libraries->cudnnBackendFinalize(descriptor) != CUDNN_STATUS_SUCCESS;
    return descriptor;
}

void dnn_release(struct dnn_graph *graph)
{
    while (graph->owned_count > 0)
        graph->gpu->libraries->cudnnBackendDestroyDescriptor(graph->owned[--graph->owned_count]);
    free(graph->owned);
    *graph = (struct dnn_graph){0};
}

cudnnDataType_t dnn_type(enum dtype dtype)
{
    return dtype == DT_BF16  ? CUDNN_DATA_BFLOAT16
           : dtype == DT_F16 ? CUDNN_DATA_HALF
                             : CUDNN_DATA_FLOAT;
}

struct dnn_shape dnn_row_major(cudnnDataType_t type, int64_t a, int64_t b, int64_t c, int64_t d)
{
    return (struct dnn_shape){type, {a, b, c, d}, {b * c * d, c * d, d, 1}};
}

struct dnn_shape dnn_transposed(struct dnn_shape s)
{
    return (struct dnn_shape){s.type,
                              {s.dim[0], s.dim[1], s.dim[3], s.dim[2]},
                              {s.stride[0], s.stride[1], s.stride[3], s.stride[2]}};
}

struct dnn_tensor dnn_tensor(struct dnn_graph *graph, struct dnn_shape shape,
                             struct dnn_place place)
{
    const int64_t id = ++graph->tensor_count,
                  alignment = place.kind == DNN_BY_VALUE ? sizeof place.value : 16;
    const bool is_virtual = place.kind == DNN_VIRTUAL, is_by_value = place.kind == DNN_BY_VALUE;
    cudnnBackendDescriptor_t made = dnn_create(graph, CUDNN_BACKEND_TENSOR_DESCRIPTOR);
    DNN_SET(graph, made, TENSOR_DATA_TYPE, DATA_TYPE, 1, &shape.type);
    DNN_SET(graph, made, TENSOR_DIMENSIONS, INT64, 4, shape.dim);
    DNN_SET(graph, made, TENSOR_STRIDES, INT64, 4, shape.stride);
    DNN_SET(graph, made, TENSOR_UNIQUE_ID, INT64, 1, &id);
    DNN_SET(graph, made, TENSOR_BYTE_ALIGNMENT, INT64, 1, &alignment);
    DNN_SET(graph, made, TENSOR_IS_VIRTUAL, BOOLEAN, 1, &is_virtual);
    DNN_SET(graph, made, TENSOR_IS_BY_VALUE, BOOLEAN, 1, &is_by_value);
    if (graph->place_count == DNN_MOST_PLACES)
        BUG("a cuDNN graph has too many tensors");
    if (!is_virtual) {
        graph->ids[graph->place_count] = id;
        graph->places[graph->place_count++] = place;
    }
    return (struct dnn_tensor){dnn_finalize(graph, made), shape};
}

struct dnn_tensor dnn_virtual(struct dnn_graph *graph, struct dnn_shape shape, cudnnDataType_t type)
{
    shape.type = type;
    return dnn_tensor(graph, shape, (struct dnn_place){DNN_VIRTUAL});
}

struct dnn_tensor dnn_scalar(struct dnn_graph *graph, float value)
{
    return dnn_tensor(graph, dnn_row_major(CUDNN_DATA_FLOAT, 1, 1, 1, 1),
                      (struct dnn_place){DNN_BY_VALUE, .value = value});
}

struct dnn_place dnn_scratch(struct dnn_graph *graph, size_t bytes)
{
    const struct dnn_place place = {DNN_SCRATCH, .offset = graph->scratch_bytes};
    graph->scratch_bytes += align_bytes(bytes);
    return place;
}

static void add_operation(struct dnn_graph *graph, cudnnBackendDescriptor_t operation)
{
    if (graph->operation_count == DNN_MOST_OPERATIONS)
        BUG("a cuDNN graph has too many operations");
    graph->operations[graph->operation_count++] = dnn_finalize(graph, operation);
}

static cudnnDataType_t arithmetic_of(cudnnPointwiseMode_t mode)
{
    const bool is_logical = mode == CUDNN_POINTWISE_CMP_LT || mode == CUDNN_POINTWISE_CMP_GE ||
                            mode == CUDNN_POINTWISE_LOGICAL_AND;
    return is_logical                          ? CUDNN_DATA_BOOLEAN
           : mode == CUDNN_POINTWISE_GEN_INDEX ? CUDNN_DATA_INT32
                                               : CUDNN_DATA_FLOAT;
}

struct dnn_tensor dnn_pointwise(struct dnn_graph *graph, struct dnn_pointwise op)
{
    const cudnnDataType_t arithmetic = arithmetic_of(op.mode);
    const struct dnn_tensor y =
        op.result.descriptor ? op.result : dnn_virtual(graph, op.x.shape, arithmetic);
    cudnnBackendDescriptor_t kind = dnn_create(graph, CUDNN_BACKEND_POINTWISE_DESCRIPTOR);
    DNN_SET(graph, kind, POINTWISE_MODE, POINTWISE_MODE, 1, &op.mode);
    DNN_SET(graph, kind, POINTWISE_MATH_PREC, DATA_TYPE, 1, &arithmetic);
    if (op.mode == CUDNN_POINTWISE_GEN_INDEX)
        DNN_SET(graph, kind, POINTWISE_AXIS, INT64, 1, &op.axis);
    if (op.upper_clip != 0)
        DNN_SET(graph, kind, POINTWISE_RELU_UPPER_CLIP, DOUBLE, 1, &op.upper_clip);

    cudnnBackendDescriptor_t made = dnn_create(graph, CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR);
    DNN_LINK(graph, made, OPERATION_POINTWISE_PW_DESCRIPTOR, dnn_finalize(graph, kind));
    if (op.mode == CUDNN_POINTWISE_RELU_BWD) {
        DNN_LINK(graph, made, OPERATION_POINTWISE_DYDESC, op.x.descriptor);
        DNN_LINK(graph, made, OPERATION_POINTWISE_XDESC, op.b.descriptor);
        DNN_LINK(graph, made, OPERATION_POINTWISE_DXDESC, y.descriptor);
    } else {
        DNN_LINK(graph, made, OPERATION_POINTWISE_XDESC, op.x.descriptor);
        DNN_LINK(graph, made, OPERATION_POINTWISE_YDESC, y.descriptor);
        if (op.b.descriptor)
            DNN_LINK(graph, made, OPERATION_POINTWISE_BDESC, op.b.descriptor);
        if (op.condition.descriptor)
            DNN_LINK(graph, made, OPERATION_POINTWISE_TDESC, op.condition.descriptor);
    }
    add_operation(graph, made);
    return y;
}

struct dnn_tensor dnn_matmul(struct dnn_graph *graph, struct dnn_matmul op)
{
    const cudnnDataType_t arithmetic = CUDNN_DATA_FLOAT;
    const int64_t *dim = op.a.shape.dim;
    if (!op.result.descriptor)
        op.result =
            dnn_virtual(graph, dnn_row_major(arithmetic, dim[0], dim[1], dim[2], op.b.shape.dim[3]),
                        arithmetic);
    cudnnBackendDescriptor_t kind = dnn_create(graph, CUDNN_BACKEND_MATMUL_DESCRIPTOR);
    DNN_SET(graph, kind, MATMUL_COMP_TYPE, DATA_TYPE, 1, &arithmetic);
    cudnnBackendDescriptor_t made = dnn_create(graph, CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR);
    DNN_LINK(graph, made, OPERATION_MATMUL_DESC, dnn_finalize(graph, kind));
    DNN_LINK(graph, made, OPERATION_MATMUL_ADESC, op.a.descriptor);
    DNN_LINK(graph, made, OPERATION_MATMUL_BDESC, op.b.descriptor);
    DNN_LINK(graph, made, OPERATION_MATMUL_CDESC, op.result.descriptor);
    if (op.rows.descriptor)
        DNN_LINK(graph, made, OPERATION_MATMUL_GEMM_M_OVERRIDE_DESC, op.rows.descriptor);
    if (op.columns.descriptor)
        DNN_LINK(graph, made, OPERATION_MATMUL_GEMM_N_OVERRIDE_DESC, op.columns.descriptor);
    if (op.depth.descriptor)
        DNN_LINK(graph, made, OPERATION_MATMUL_GEMM_K_OVERRIDE_DESC, op.depth.descriptor);
    add_operation(graph, made);
    return op.result;
}

struct dnn_tensor dnn_reduce_rows(struct dnn_graph *graph, cudnnReduceTensorOp_t how,
                                  struct dnn_tensor x)
{
    const cudnnDataType_t arithmetic = CUDNN_DATA_FLOAT;
    const int64_t *dim = x.shape.dim;
    const struct dnn_tensor y =
        dnn_virtual(graph, dnn_row_major(arithmetic, dim[0], dim[1], dim[2], 1), arithmetic);
    cudnnBackendDescriptor_t kind = dnn_create(graph, CUDNN_BACKEND_REDUCTION_DESCRIPTOR);
    DNN_SET(graph, kind, REDUCTION_OPERATOR, REDUCTION_OPERATOR_TYPE, 1, &how);
    DNN_SET(graph, kind, REDUCTION_COMP_TYPE, DATA_TYPE, 1, &arithmetic);
    cudnnBackendDescriptor_t made = dnn_create(graph, CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR);
    DNN_LINK(graph, made, OPERATION_REDUCTION_DESC, dnn_finalize(graph, kind));
    DNN_LINK(graph, made, OPERATION_REDUCTION_XDESC, x.descriptor);
    DNN_LINK(graph, made, OPERATION_REDUCTION_YDESC, y.descriptor);
    add_operation(graph, made);
    return y;
}

struct dnn_tensor dnn_transpose(struct dnn_graph *graph, struct dnn_tensor x, cudnnDataType_t type)
{
    const struct dnn_tensor y = dnn_virtual(graph, dnn_transposed(x.shape), type);
    cudnnBackendDescriptor_t made = dnn_create(graph, CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR);
    DNN_LINK(graph, made, OPERATION_RESHAPE_XDESC, x.descriptor);
    DNN_LINK(graph, made, OPERATION_RESHAPE_YDESC, y.descriptor);
    add_operation(graph, made);
    return y;
}

#define CONVOLUTION(name) CUDNN_ATTR_OPERATION_CONVOLUTION_##name
static const struct {
    cudnnBackendDescriptorType_t type;
    cudnnBackendAttributeName_t links[4], alpha, beta;
} convolutions[] = {
    [DNN_FORWARD] = {CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR,
                     {CONVOLUTION(FORWARD_X), CONVOLUTION(FORWARD_W), CONVOLUTION(FORWARD_Y),
                      CONVOLUTION(FORWARD_CONV_DESC)},
                     CONVOLUTION(FORWARD_ALPHA),
                     CONVOLUTION(FORWARD_BETA)},
    [DNN_BACKWARD_DATA] = {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR,
                           {CONVOLUTION(BWD_DATA_DX), CONVOLUTION(BWD_DATA_W),
                            CONVOLUTION(BWD_DATA_DY), CONVOLUTION(BWD_DATA_CONV_DESC)},
                           CONVOLUTION(BWD_DATA_ALPHA),
                           CONVOLUTION(BWD_DATA_BETA)},
    [DNN_BACKWARD_FILTER] = {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR,
                             {CONVOLUTION(BWD_FILTER_X), CONVOLUTION(BWD_FILTER_DW),
                              CONVOLUTION(BWD_FILTER_DY), CONVOLUTION(BWD_FILTER_CONV_DESC)},
                             CONVOLUTION(BWD_FILTER_ALPHA),
                             CONVOLUTION(BWD_FILTER_BETA)},
};

/* The groups follow from the filter's depth. */
void dnn_convolution(struct dnn_graph *graph, struct dnn_convolution op)
{
    const cudnnDataType_t arithmetic = CUDNN_DATA_FLOAT;
    const cudnnConvolutionMode_t mode = CUDNN_CROSS_CORRELATION;
    const int64_t axes = 2, dilations[] = {1, 1};
    const float alpha = 1, beta = 0;
    cudnnBackendDescriptor_t kind = dnn_create(graph, CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR);
    DNN_SET(graph, kind, CONVOLUTION_COMP_TYPE, DATA_TYPE, 1, &arithmetic);
    DNN_SET(graph, kind, CONVOLUTION_CONV_MODE, CONVOLUTION_MODE, 1, &mode);
    DNN_SET(graph, kind, CONVOLUTION_SPATIAL_DIMS, INT64, 1, &axes);
    DNN_SET(graph, kind, CONVOLUTION_PRE_PADDINGS, INT64, axes, op.pad);
    DNN_SET(graph, kind, CONVOLUTION_POST_PADDINGS, INT64, axes, op.pad);
    DNN_SET(graph, kind, CONVOLUTION_DILATIONS, INT64, axes, dilations);
    DNN_SET(graph, kind, CONVOLUTION_FILTER_STRIDES, INT64, axes, op.stride);

    const cudnnBackendDescriptor_t linked[] = {op.x.descriptor, op.filter.descriptor,
                                               op.y.descriptor, dnn_finalize(graph, kind)};
    cudnnBackendDescriptor_t made = dnn_create(graph, convolutions[op.direction].type);
    for (size_t i = 0; i < COUNT_OF(linked); i++)
        dnn_set(graph, made, convolutions[op.direction].links[i], CUDNN_TYPE_BACKEND_DESCRIPTOR, 1,
                &linked[i]);
    dnn_set(graph, made, convolutions[op.direction].alpha, CUDNN_TYPE_FLOAT, 1, &alpha);
    dnn_set(graph, made, convolutions[op.direction].beta, CUDNN_TYPE_FLOAT, 1, &beta);
    add_operation(graph, made);
}
