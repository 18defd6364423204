/* A checked graph of operations, and how it is computed. */
#pragma once

#include "doubles.h"
#include "numbers.h"

#include <cudnn_graph.h>

enum { MAX_RANK = 8, MAX_OPERATIONS = 64, MAX_TENSORS = 128 };

struct tensor {
    int64_t id, alignment, dims[MAX_RANK], strides[MAX_RANK];
    int rank; /* 0: absent */
    enum format format;
    bool is_virtual, is_by_value;
    int slot; /* its place among a graph's tensors */
};

enum operation_kind {
    CONVOLUTION,
    DATA_GRADIENT,
    FILTER_GRADIENT,
    POINTWISE,
    MATMUL,
    REDUCTION,
    RESHAPE
};

/* A convolution's three tensors keep their places, whichever of them is the output. */
enum { IMAGE, FILTER, RESPONSE };
/* For the other kinds. */
enum { FIRST, SECOND, RESULT, PREDICATE, M_OVERRIDE = PREDICATE, N_OVERRIDE, K_OVERRIDE, PLACES };

struct operation {
    enum operation_kind kind;
    struct tensor tensors[PLACES];
    int output;        /* a place */
    int mode;          /* of its kind's own enumeration */
    float alpha, beta; /* for pointwise operations, the factors of the two inputs */
    int64_t padding[2], stride[2], dilation[2], axis;
    float lower_clip, upper_clip, lower_slope, padding_value;
};

/* Producers come before their consumers. */
struct graph {
    int gpu, tensor_count, operation_count;
    const struct tensor *tensors[MAX_TENSORS];
    bool is_written[MAX_TENSORS];
    struct operation operations[];
};

struct execution {
    const struct graph *graph;
    void *workspace;
    size_t workspace_bytes;
    bool rounds_to_tf32, is_captured, loads_slowly;
    float error, varying_error; /* relative */
    union {
        void *address;
        float value;
    } bindings[MAX_TENSORS];
};

int64_t tensor_elements(const struct tensor *);
/* From its first element to its last, in elements. */
int64_t tensor_extent(const struct tensor *);

void execution_run(const void *execution);

/* Each place has its tensor's values in row-major order of its dimensions. The output is zero. */
void compute_convolution(const struct operation *, float *const *values);
void compute_pointwise(const struct operation *, float *const *values);
void compute_matmul(const struct operation *, float *const *values);
void compute_reduction(const struct operation *, float *const *values);

/* How many inputs it has, or 0 if it is not modelled. */
int pointwise_inputs(cudnnPointwiseMode_t);
