/* Binds a graph's tensors to addresses, and enqueues it. */
#include "cudnn/descriptors.h"

enum { WORKSPACE_ALIGNMENT = 16 };

cudnnStatus_t finalize_variant_pack(const struct descriptor *pack)
{
    const int64_t *ids = elements_of(pack, CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS);
    const int64_t count = count_of(pack, CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS);
    REQUIRE(count == count_of(pack, CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS), BAD_PARAM);
    for (int64_t i = 0; i < count; i++)
        for (int64_t j = 0; j < i; j++)
            REQUIRE(ids[i] != ids[j], BAD_PARAM_DUPLICATED_ENTRIES);
    return CUDNN_STATUS_SUCCESS;
}

/* Empty if it is not in device memory. */
static struct span span_of(const struct execution *execution, const struct tensor *tensor)
{
    if (tensor->is_virtual || tensor->is_by_value)
        return (struct span){0};
    return (struct span){execution->bindings[tensor->slot].address,
                         (size_t)tensor_extent(tensor) * format_bytes(tensor->format)};
}

static cudnnStatus_t bind(struct execution *execution, const struct tensor *tensor, void *address)
{
    const long id = (long)tensor->id;
    if (tensor->is_by_value) {
        if (!address || double_is_device_range(address, 1))
            return MISUSE(BAD_PARAM, "tensor %ld is by value, and needs a host address", id);
        numbers_load(tensor->format, address, 1, &execution->bindings[tensor->slot].value, 1);
        return CUDNN_STATUS_SUCCESS;
    }
    execution->bindings[tensor->slot].address = address;
    const struct span span = span_of(execution, tensor);
    if (!double_is_device_range(span.start, span.bytes))
        return MISUSE(BAD_PARAM, "tensor %ld (%zu bytes) is not inside one allocation", id,
                      span.bytes);
    if ((uintptr_t)address % (uint64_t)tensor->alignment)
        return MISUSE(BAD_PARAM_MISALIGNED_POINTER, "tensor %ld is not aligned to %ld bytes", id,
                      (long)tensor->alignment);
    if (spans_overlap(span, (struct span){execution->workspace, execution->workspace_bytes}))
        return MISUSE(BAD_PARAM, "tensor %ld overlaps the workspace", id);
    return CUDNN_STATUS_SUCCESS;
}

static cudnnStatus_t bind_all(struct execution *execution, const struct descriptor *pack)
{
    const int64_t *ids = elements_of(pack, CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS);
    void *const *addresses = elements_of(pack, CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS);
    const int64_t count = count_of(pack, CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS);
    int64_t real_tensors = 0;
    for (int slot = 0; slot < execution->graph->tensor_count; slot++) {
        const struct tensor *tensor = execution->graph->tensors[slot];
        if (tensor->is_virtual)
            continue;
        int64_t at = 0;
        while (at < count && ids[at] != tensor->id)
            at++;
        if (at == count)
            return MISUSE(BAD_PARAM, "the variant pack lacks tensor %ld", (long)tensor->id);
        CHECK(bind(execution, tensor, addresses[at]));
        real_tensors++;
    }
    REQUIRE(count == real_tensors, BAD_PARAM);
    return CUDNN_STATUS_SUCCESS;
}

/* These read each input many times, so no output may take its place. */
static cudnnStatus_t check_factors_survive(const struct execution *execution,
                                           const struct tensor *output)
{
    const struct graph *graph = execution->graph;
    for (int i = 0; i < graph->operation_count; i++) {
        const struct operation *operation = &graph->operations[i];
        if (operation->kind > FILTER_GRADIENT && operation->kind != MATMUL)
            continue;
        for (const struct tensor *input = operation->tensors; input <= &operation->tensors[RESULT];
             input++)
            if (!graph->is_written[input->slot] &&
                spans_overlap(span_of(execution, input), span_of(execution, output)))
                return MISUSE(BAD_PARAM, "output %ld overlaps input %ld", (long)output->id,
                              (long)input->id);
    }
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle, cudnnBackendDescriptor_t execution_plan,
                                  cudnnBackendDescriptor_t variant_pack)
{
    const struct descriptor *plan = (const struct descriptor *)execution_plan,
                            *pack = (const struct descriptor *)variant_pack;
    REQUIRE(descriptor_is(plan, CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR) &&
                descriptor_is(pack, CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR),
            BAD_PARAM_DESCRIPTOR_TYPE);
    REQUIRE(plan->is_final && pack->is_final, BAD_PARAM_NOT_FINALIZED);
    const struct graph *graph = plan->graph;
    REQUIRE(handle && handle->gpu == double_current_gpu() && handle->gpu == graph->gpu, BAD_PARAM);
    struct execution execution = {graph, pointer_of(pack, CUDNN_ATTR_VARIANT_PACK_WORKSPACE)};
    execution.is_captured = double_is_capturing(handle->stream);
    CHECK(engine_prepare(plan->engine, &execution));
    REQUIRE(!execution.workspace_bytes ||
                double_is_device_range(execution.workspace, execution.workspace_bytes),
            BAD_PARAM);
    REQUIRE((uintptr_t)execution.workspace % WORKSPACE_ALIGNMENT == 0,
            BAD_PARAM_MISALIGNED_POINTER);
    CHECK(bind_all(&execution, pack));
    for (int slot = 0; slot < graph->tensor_count; slot++)
        if (graph->is_written[slot])
            CHECK(check_factors_survive(&execution, graph->tensors[slot]));
    const CUresult result =
        double_enqueue(handle->stream, execution_run, &execution, sizeof execution);
    return result == CUDA_SUCCESS ? CUDNN_STATUS_SUCCESS
                                  : decline(CUDNN_STATUS_EXECUTION_FAILED_CUDART,
                                            "a launch gave CUDA error %d", result);
}
