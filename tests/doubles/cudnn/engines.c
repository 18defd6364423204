/* The engines on offer, from heuristics to plans, and what can be asked about them. */
#include "cudnn/descriptors.h"

#include <stdio.h>
#include <string.h>

/* Those that a caller may have to pass over come first. */
enum { TENSOR_CORES, ATOMICS, WITH_WORKSPACE, SIMPLE, FALLBACK, ENGINES };
static const int64_t WORKSPACE_BYTES[ENGINES] = {
    [TENSOR_CORES] = 131, [ATOMICS] = 1024, [WITH_WORKSPACE] = 48 << 10};

static bool has_format(const struct graph *graph, enum format format)
{
    for (int slot = 0; slot < graph->tensor_count; slot++)
        if (graph->tensors[slot]->format == format)
            return true;
    return false;
}

static bool is_16_bit(const struct graph *graph)
{
    return has_format(graph, FORMAT_BF16) || has_format(graph, FORMAT_F16);
}

static bool is_ampere_or_later(const struct graph *graph)
{
    return double_machine()->gpus[graph->gpu].capability >= 80;
}

static bool has_mixed_formats(const struct operation *convolution)
{
    const struct tensor *tensors = convolution->tensors;
    const enum format input = tensors[(convolution->output + 1) % 3].format;
    for (int place = IMAGE; place <= RESPONSE; place++)
        if (!tensors[place].is_virtual && tensors[place].format != input)
            return true;
    return false;
}

/* Only a few of the real library's limits. The deviceless double knows them all. */
static bool has_engines(const struct graph *graph)
{
    int matmuls = 0;
    for (int i = 0; i < graph->operation_count; i++) {
        const struct operation *operation = &graph->operations[i];
        if (operation->kind <= FILTER_GRADIENT && has_mixed_formats(operation))
            return false;
        matmuls += operation->kind == MATMUL;
    }
    if (!is_ampere_or_later(graph) && (matmuls > 1 || has_format(graph, FORMAT_BF16)))
        return false;
    return (matmuls <= 2 || is_16_bit(graph)) && !double_fault("no-engine", graph->gpu);
}

/* The first engine, and in fp32 the next two: one that says it varies, and one that does not. */
static bool has_fault(const char *name, int engine, const struct graph *graph)
{
    return (engine == TENSOR_CORES || (engine <= WITH_WORKSPACE && !is_16_bit(graph))) &&
           double_fault(name, graph->gpu);
}

cudnnStatus_t engine_prepare(int engine, struct execution *execution)
{
    const struct graph *graph = execution->graph;
    if (has_fault("engine-refuses", engine, graph))
        return decline(CUDNN_STATUS_NOT_SUPPORTED, "engine %d refuses to run", engine);
    if (has_fault("engine-fails", engine, graph) ||
        (execution->is_captured && has_fault("engine-not-capturable", engine, graph)))
        return decline(CUDNN_STATUS_EXECUTION_FAILED, "engine %d did not launch", engine);
    execution->loads_slowly =
        !execution->is_captured && has_fault("engine-loads-slowly", engine, graph);
    execution->workspace_bytes = (size_t)WORKSPACE_BYTES[engine];
    execution->rounds_to_tf32 = engine == TENSOR_CORES && is_ampere_or_later(graph);
    execution->error = has_fault("engine-is-wrong", engine, graph) ? 0.5F : 0;
    execution->varying_error = has_fault("engine-varies", engine, graph) ? 0.5F
                               : engine == ATOMICS                       ? 0x1p-22F
                                                                         : 0;
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t finalize_choice(struct descriptor *descriptor)
{
    const cudnnBackendAttributeName_t sources[] = {
        CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, CUDNN_ATTR_ENGINE_OPERATION_GRAPH,
        CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG};
    for (int i = 0; i < LENGTH(sources); i++) {
        const struct descriptor *source = pointer_of(descriptor, sources[i]);
        if (source) {
            descriptor->graph = source->graph;
            descriptor->engine =
                (int)number_of(descriptor, CUDNN_ATTR_ENGINE_GLOBAL_INDEX, source->engine);
        }
    }
    REQUIRE(descriptor->engine >= 0 && descriptor->engine < ENGINES, BAD_PARAM);
    if (descriptor->type == CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR) {
        const double mode = number_of(descriptor, CUDNN_ATTR_ENGINEHEUR_MODE, 0);
        REQUIRE(mode >= 0 && mode < CUDNN_HEUR_MODES_COUNT, BAD_PARAM);
    } else if (!has_engines(descriptor->graph)) {
        return decline(CUDNN_STATUS_NOT_SUPPORTED, "no engine takes this graph");
    }
    if (descriptor->type == CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR) {
        cudnnHandle_t handle = pointer_of(descriptor, CUDNN_ATTR_EXECUTION_PLAN_HANDLE);
        REQUIRE(handle && handle->gpu == descriptor->graph->gpu, BAD_PARAM);
    }
    return CUDNN_STATUS_SUCCESS;
}

struct question {
    cudnnBackendAttributeType_t type;
    int64_t most, *count;
    void *elements;
};

/* With no room for elements, the question is how many there are. */
static cudnnStatus_t answer(struct question question, cudnnBackendAttributeType_t type,
                            const void *elements, int64_t count, size_t size)
{
    REQUIRE(question.type == type, BAD_PARAM_ATTRIBUTE_TYPE);
    count = question.most && question.most < count ? question.most : count;
    if (question.most && elements)
        memcpy(question.elements, elements, (size_t)count * size);
    if (question.count)
        *question.count = count;
    return CUDNN_STATUS_SUCCESS;
}

static cudnnStatus_t answer_number(struct question question, int64_t number)
{
    return answer(question, CUDNN_TYPE_INT64, &number, 1, sizeof number);
}

/* The caller makes the descriptors, and they come back finalised. */
static cudnnStatus_t answer_engines(struct question question, cudnnBackendDescriptorType_t type,
                                    const struct graph *graph, int first, int count)
{
    CHECK(answer(question, CUDNN_TYPE_BACKEND_DESCRIPTOR, NULL, count, 0));
    for (int i = 0; i < count && i < question.most; i++) {
        struct descriptor *result = ((struct descriptor **)question.elements)[i];
        REQUIRE(descriptor_is(result, type), BAD_PARAM_DESCRIPTOR_TYPE);
        result->graph = graph;
        result->engine = first + i;
        result->is_final = true;
    }
    return CUDNN_STATUS_SUCCESS;
}

static cudnnStatus_t answer_heuristics(struct question question,
                                       const struct descriptor *heuristics)
{
    const bool is_fallback =
        number_of(heuristics, CUDNN_ATTR_ENGINEHEUR_MODE, 0) == CUDNN_HEUR_MODE_FALLBACK;
    const int first = is_fallback ? FALLBACK : 0, end = is_fallback ? ENGINES : FALLBACK;
    return answer_engines(question, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, heuristics->graph, first,
                          has_engines(heuristics->graph) ? end - first : 0);
}

static cudnnStatus_t answer_notes(struct question question, const struct descriptor *engine)
{
    cudnnBackendNumericalNote_t notes[2];
    int count = 0;
    if (engine->engine == TENSOR_CORES || (is_16_bit(engine->graph) && engine->engine != FALLBACK))
        notes[count++] = CUDNN_NUMERICAL_NOTE_TENSOR_CORE;
    if (engine->engine == ATOMICS)
        notes[count++] = CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC;
    return answer(question, CUDNN_TYPE_NUMERICAL_NOTE, notes, count, sizeof *notes);
}

cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t handle,
                                       cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, int64_t most,
                                       int64_t *count, void *elements)
{
    static const char properties[] = "{\"deviceName\":\"test double\"}";
    const struct descriptor *descriptor = (const struct descriptor *)handle;
    const struct question question = {type, most, count, elements};
    REQUIRE(descriptor && !descriptor->is_destroyed && (most > 0 ? !!elements : !most && count),
            BAD_PARAM);
    REQUIRE(descriptor->is_final, NOT_INITIALIZED);
#define ASKS(owner, attribute)                                                                     \
    (descriptor->type == CUDNN_BACKEND_##owner##_DESCRIPTOR &&                                     \
     name == CUDNN_ATTR_##owner##_##attribute)
    if (ASKS(OPERATIONGRAPH, ENGINE_GLOBAL_COUNT))
        return answer_number(question, ENGINES);
    if (ASKS(ENGINEHEUR, RESULTS))
        return answer_heuristics(question, descriptor);
    if (ASKS(ENGINECFG, ENGINE))
        return answer_engines(question, CUDNN_BACKEND_ENGINE_DESCRIPTOR, descriptor->graph,
                              descriptor->engine, 1);
    if (ASKS(ENGINE, GLOBAL_INDEX))
        return answer_number(question, descriptor->engine);
    if (ASKS(ENGINE, NUMERICAL_NOTE))
        return answer_notes(question, descriptor);
    if (ASKS(ENGINE, BEHAVIOR_NOTE))
        return answer(question, CUDNN_TYPE_BEHAVIOR_NOTE, NULL, 0, 0);
    if (ASKS(ENGINECFG, WORKSPACE_SIZE) || ASKS(EXECUTION_PLAN, WORKSPACE_SIZE))
        return answer_number(question, WORKSPACE_BYTES[descriptor->engine]);
    if (ASKS(DEVICEPROP, JSON_REPRESENTATION))
        return answer(question, CUDNN_TYPE_CHAR, properties, sizeof properties, 1);
    return MISUSE(BAD_PARAM, "descriptors of type %d give no attribute %d", descriptor->type, name);
}
