/*
 * Builds a graph of cuDNN's operations, finds it an engine and runs it.
 *
 * Building latches: after cuDNN has refused something the other calls do nothing, and dnn_plan
 * returns false.
 */
#pragma once

#include "backend/cuda/gpu.h"

/* Axes are in cuDNN's order, and strides give the layout. */
struct dnn_shape {
    cudnnDataType_t type;
    int64_t dim[4], stride[4];
};

struct dnn_tensor {
    cudnnBackendDescriptor_t descriptor; /* NULL for an absent one */
    struct dnn_shape shape;
};

/* Where a tensor's memory is when the graph runs. */
struct dnn_place {
    enum { DNN_VIRTUAL, DNN_INPUT, DNN_OUTPUT, DNN_SCRATCH, DNN_BY_VALUE } kind;
    int slot;
    size_t offset;
    float value;
};

enum { DNN_MOST_PLACES = 32, DNN_MOST_OPERATIONS = 48 };

struct dnn_graph {
    struct gpu *gpu;
    bool was_refused;
    cudnnBackendDescriptor_t *owned, operations[DNN_MOST_OPERATIONS], plan;
    int owned_count, operation_count, place_count;
    int64_t tensor_count, ids[DNN_MOST_PLACES];
    struct dnn_place places[DNN_MOST_PLACES];
    size_t scratch_bytes, engine_bytes; /* the workspace's two parts, in that order */
};

void dnn_release(struct dnn_graph *);

cudnnDataType_t dnn_type(enum dtype);
struct dnn_shape dnn_row_major(cudnnDataType_t, int64_t, int64_t, int64_t, int64_t);
/* With the last two axes swapped, over the same memory. */
struct dnn_shape dnn_transposed(struct dnn_shape);

struct dnn_tensor dnn_tensor(struct dnn_graph *, struct dnn_shape, struct dnn_place);
struct dnn_tensor dnn_virtual(struct dnn_graph *, struct dnn_shape, cudnnDataType_t);
struct dnn_tensor dnn_scalar(struct dnn_graph *, float value);
/* Sets aside that much of the workspace. */
struct dnn_place dnn_scratch(struct dnn_graph *, size_t bytes);

/* Each returns its result. That of a pointwise operation may be absent, and is then virtual and
 * like `x`. RELU_BWD takes the gradient as `x` and the gate as `b`. */
struct dnn_pointwise {
    cudnnPointwiseMode_t mode;
    struct dnn_tensor x, b, condition, result;
    int64_t axis;
    double upper_clip; /* 0 for none */
};
struct dnn_tensor dnn_pointwise(struct dnn_graph *, struct dnn_pointwise);
#define POINTWISE(graph, mode, ...)                                                                \
    dnn_pointwise((graph), (struct dnn_pointwise){CUDNN_POINTWISE_##mode, __VA_ARGS__})

/* The last three may give, for each sample, how many of the rows, columns and terms count. */
struct dnn_matmul {
    struct dnn_tensor a, b, result, rows, columns, depth;
};
struct dnn_tensor dnn_matmul(struct dnn_graph *, struct dnn_matmul);
struct dnn_tensor dnn_reduce_rows(struct dnn_graph *, cudnnReduceTensorOp_t, struct dnn_tensor);
struct dnn_tensor dnn_transpose(struct dnn_graph *, struct dnn_tensor, cudnnDataType_t);

enum dnn_direction { DNN_FORWARD, DNN_BACKWARD_DATA, DNN_BACKWARD_FILTER };
/* Whichever of the three the direction computes, `y` has the output's shape and `x` the input's. */
struct dnn_convolution {
    enum dnn_direction direction;
    struct dnn_tensor x, filter, y;
    int64_t stride[2], pad[2];
};
void dnn_convolution(struct dnn_graph *, struct dnn_convolution);

/* The heuristic's first choices in order, then the best of its others, and likewise its fallbacks.
 */
enum { DNN_LATER_CHOICE = 3, DNN_FALLBACK, DNN_LATER_FALLBACK, DNN_CHOICES };

/* Sets the kernel's workspace and adds the engine to its name. False if there is no such engine. */
bool dnn_plan(struct dnn_graph *, struct kernel *, int choice);
void dnn_run(const struct dnn_graph *, const struct operands *);

/* For the two files that implement this. */
cudnnBackendDescriptor_t dnn_create(struct dnn_graph *, cudnnBackendDescriptorType_t);
void dnn_set(struct dnn_graph *, cudnnBackendDescriptor_t, cudnnBackendAttributeName_t,
             cudnnBackendAttributeType_t, int64_t count, const void *values);
cudnnBackendDescriptor_t dnn_finalize(struct dnn_graph *, cudnnBackendDescriptor_t);
#define DNN_SET(graph, descriptor, name, type, count, values)                                      \
    dnn_set((graph), (descriptor), CUDNN_ATTR_##name, CUDNN_TYPE_##type, (count), (values))
#define DNN_LINK(graph, descriptor, name, other)                                                   \
    DNN_SET(graph, descriptor, name, BACKEND_DESCRIPTOR, 1, &(cudnnBackendDescriptor_t){other})
