/* Runs a graph: reads its inputs, computes each operation in fp32, and writes its outputs. */
#include "cudnn/rows.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static size_t row_offset(const struct tensor *tensor, enum format format, int64_t row)
{
    int64_t offset = 0;
    for (int axis = tensor->rank - 2; axis >= 0; row /= tensor->dims[axis--])
        offset += row % tensor->dims[axis] * tensor->strides[axis];
    return (size_t)offset * format_bytes(format);
}

static void gather(const struct tensor *tensor, enum format format, const void *memory,
                   float *values)
{
    const int64_t length = row_length(tensor), rows = row_count(tensor);
    for (int64_t row = 0; row < rows; row++)
        numbers_load(format, (const char *)memory + row_offset(tensor, format, row),
                     tensor->strides[tensor->rank - 1], values + row * length, length);
}

static void scatter(const struct tensor *tensor, enum format format, void *memory,
                    const float *values)
{
    const int64_t length = row_length(tensor), rows = row_count(tensor);
    for (int64_t row = 0; row < rows; row++)
        numbers_store(format, (char *)memory + row_offset(tensor, format, row),
                      tensor->strides[tensor->rank - 1], values + row * length, length);
}

/* The same memory seen with other strides, which is how attention's graphs transpose. */
static void compute_reshape(const struct operation *operation, float *const *values)
{
    const int64_t extent = tensor_extent(&operation->tensors[FIRST]);
    float *memory =
        memset(numbers_allocate(extent), DOUBLE_GARBAGE, (size_t)extent * sizeof(float));
    scatter(&operation->tensors[FIRST], FORMAT_F32, memory, values[FIRST]);
    gather(&operation->tensors[RESULT], FORMAT_F32, memory, values[RESULT]);
    free(memory);
}

/* Tensor cores take both factors in one format. */
static enum format factor_format(const struct execution *execution,
                                 const struct operation *operation)
{
    for (int place = FIRST; place <= RESULT; place++)
        if (place != operation->output && operation->tensors[place].format != FORMAT_F32)
            return operation->tensors[place].format;
    return execution->rounds_to_tf32 ? FORMAT_TF32 : FORMAT_F32;
}

static void spoil(const struct execution *execution, float *values, int64_t count)
{
    static uint32_t runs;
    if (execution->error == 0 && execution->varying_error == 0)
        return;
    const float draw = (float)(++runs * 2654435761U >> 8) * 0x1p-24F;
    for (int64_t i = 0; i < count; i++)
        values[i] += values[i] * (execution->error + draw * execution->varying_error);
}

static void multiply(const struct execution *execution, const struct operation *operation,
                     float *const *values)
{
    float *rounded[PLACES];
    memcpy(rounded, values, sizeof rounded);
    for (int place = FIRST; place <= RESULT; place++) {
        const int64_t count = tensor_elements(&operation->tensors[place]);
        if (place != operation->output) {
            rounded[place] =
                memcpy(numbers_allocate(count), values[place], (size_t)count * sizeof(float));
            numbers_round(factor_format(execution, operation), rounded[place], count);
        }
    }
    (operation->kind == MATMUL ? compute_matmul : compute_convolution)(operation, rounded);
    for (int place = FIRST; place <= RESULT; place++)
        if (place != operation->output)
            free(rounded[place]);
    spoil(execution, values[operation->output],
          tensor_elements(&operation->tensors[operation->output]));
}

/* With a beta of 0, what was there is not read. */
static void blend(const struct operation *convolution, const void *memory, float *values)
{
    const struct tensor *output = &convolution->tensors[convolution->output];
    const int64_t count = tensor_elements(output);
    if (convolution->alpha == 1 && convolution->beta == 0)
        return;
    float *earlier = numbers_allocate(count);
    if (convolution->beta != 0)
        gather(output, output->format, memory, earlier);
    for (int64_t i = 0; i < count; i++)
        values[i] = convolution->alpha * values[i] + convolution->beta * earlier[i];
    free(earlier);
}

static void compute(const struct execution *execution, const struct operation *operation,
                    float *const *slots)
{
    const struct tensor *output = &operation->tensors[operation->output];
    float *values[PLACES];
    for (int place = 0; place < PLACES; place++)
        values[place] = slots[operation->tensors[place].slot];
    if (operation->kind == POINTWISE)
        compute_pointwise(operation, values);
    else if (operation->kind == REDUCTION)
        compute_reduction(operation, values);
    else if (operation->kind == RESHAPE)
        compute_reshape(operation, values);
    else
        multiply(execution, operation, values);
    if (operation->kind <= FILTER_GRADIENT)
        blend(operation, execution->bindings[output->slot].address, slots[output->slot]);
    numbers_round(output->format, slots[output->slot], tensor_elements(output));
}

void execution_run(const void *arguments)
{
    const struct execution *execution = arguments;
    const struct graph *graph = execution->graph;
    const int count = graph->tensor_count;
    float *slots[MAX_TENSORS] = {0};
    if (execution->loads_slowly)
        usleep(300000);
    if (execution->workspace_bytes)
        memset(execution->workspace, DOUBLE_GARBAGE, execution->workspace_bytes);
    for (int slot = 0; slot < count; slot++) {
        const struct tensor *tensor = graph->tensors[slot];
        slots[slot] = numbers_allocate(tensor_elements(tensor));
        if (tensor->is_by_value)
            *slots[slot] = execution->bindings[slot].value;
        else if (!graph->is_written[slot])
            gather(tensor, tensor->format, execution->bindings[slot].address, slots[slot]);
    }
    for (int i = 0; i < graph->operation_count; i++)
        compute(execution, &graph->operations[i], slots);
    for (int slot = 0; slot < count; slot++) {
        const struct tensor *tensor = graph->tensors[slot];
        if (graph->is_written[slot] && !tensor->is_virtual)
            scatter(tensor, tensor->format, execution->bindings[slot].address, slots[slot]);
        free(slots[slot]);
    }
}
