/* Joins operations into a graph, by the ids of their tensors. They may come in any order. */
#include "cudnn/descriptors.h"

#include <string.h>

static bool feeds(const struct operation *producer, const struct operation *consumer)
{
    for (int place = 0; place < PLACES; place++)
        if (place != consumer->output && consumer->tensors[place].rank &&
            consumer->tensors[place].id == producer->tensors[producer->output].id)
            return true;
    return false;
}

static cudnnStatus_t sort_operations(struct operation *operations, int count)
{
    for (int done = 0, next = 0; done < count;) {
        bool is_ready = true;
        for (int other = done; other < count; other++)
            is_ready &= !feeds(&operations[other], &operations[next]);
        if (is_ready) {
            const struct operation ready = operations[next];
            operations[next] = operations[done];
            operations[done] = ready;
            next = ++done;
        } else if (++next == count) {
            return MISUSE(BAD_PARAM, "the graph has a cycle");
        }
    }
    return CUDNN_STATUS_SUCCESS;
}

static bool are_alike(const struct tensor *a, const struct tensor *b)
{
    return a->rank == b->rank && a->format == b->format && a->alignment == b->alignment &&
           a->is_virtual == b->is_virtual && a->is_by_value == b->is_by_value &&
           memcmp(a->dims, b->dims, sizeof a->dims) == 0 &&
           memcmp(a->strides, b->strides, sizeof a->strides) == 0;
}

static cudnnStatus_t add_tensor(struct graph *graph, struct tensor *tensor, bool is_output)
{
    int slot = 0;
    while (slot < graph->tensor_count && graph->tensors[slot]->id != tensor->id)
        slot++;
    tensor->slot = slot;
    if (slot < graph->tensor_count)
        return is_output || !are_alike(tensor, graph->tensors[slot])
                   ? MISUSE(BAD_PARAM_DUPLICATED_ENTRIES, "two tensors have the id %ld",
                            (long)tensor->id)
                   : CUDNN_STATUS_SUCCESS;
    REQUIRE(slot < MAX_TENSORS, NOT_SUPPORTED);
    if (tensor->is_virtual && !is_output)
        return MISUSE(BAD_PARAM, "nothing produces the virtual tensor %ld", (long)tensor->id);
    graph->tensors[graph->tensor_count++] = tensor;
    graph->is_written[slot] = is_output;
    return CUDNN_STATUS_SUCCESS;
}

static cudnnStatus_t check_is_used(const struct graph *graph, const struct operation *producer)
{
    const struct tensor *output = &producer->tensors[producer->output];
    bool is_used = !output->is_virtual;
    for (int i = 0; i < graph->operation_count; i++)
        is_used |= feeds(producer, &graph->operations[i]);
    return is_used ? CUDNN_STATUS_SUCCESS
                   : MISUSE(BAD_PARAM, "nothing uses the virtual tensor %ld", (long)output->id);
}

cudnnStatus_t finalize_graph(struct descriptor *descriptor)
{
    const struct descriptor *const *parts = elements_of(descriptor, CUDNN_ATTR_OPERATIONGRAPH_OPS);
    const int count = (int)count_of(descriptor, CUDNN_ATTR_OPERATIONGRAPH_OPS);
    cudnnHandle_t handle = pointer_of(descriptor, CUDNN_ATTR_OPERATIONGRAPH_HANDLE);
    REQUIRE(handle && handle->gpu == double_current_gpu(), BAD_PARAM);
    struct graph *graph = double_allocate(sizeof *graph + (size_t)count * sizeof(struct operation));
    descriptor->graph = graph;
    graph->gpu = handle->gpu;
    graph->operation_count = count;
    for (int i = 0; i < count; i++)
        graph->operations[i] = *parts[i]->operation;
    CHECK(sort_operations(graph->operations, count));
    for (int i = 0; i < count; i++) {
        struct operation *operation = &graph->operations[i];
        for (int place = 0; place < PLACES; place++)
            if (operation->tensors[place].rank)
                CHECK(add_tensor(graph, &operation->tensors[place], place == operation->output));
        CHECK(check_is_used(graph, operation));
    }
    return CUDNN_STATUS_SUCCESS;
}
