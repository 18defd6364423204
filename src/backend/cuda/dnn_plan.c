/* From a graph's operations to an engine, and its runs. */
#include "backend/cuda/dnn_graph.h"

#include "base/memory.h"

/* cuDNN 9.19 lists up to 40, with the engines for exact fp32 near the end. */
enum { MOST_CONFIGURATIONS = 64 };
/* An engine may ask for this much workspace, or for twice its operands if that is more. */
static const double ANY_WORKSPACE = 512 << 20;

/* Returns how many values there are. */
static int64_t get(const struct dnn_graph *graph, cudnnBackendDescriptor_t descriptor,
                   cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, int64_t room,
                   void *values)
{
    int64_t count = 0;
    if (graph->was_refused ||
        graph->gpu->libraries->cudnnBackendGetAttribute(descriptor, name, type, room, &count,
                                                        values) != CUDNN_STATUS_SUCCESS)
        return -1;
    return MIN(count, room);
}
#define GET(graph, descriptor, name, type, room, values)                                           \
    get((graph), (descriptor), CUDNN_ATTR_##name, CUDNN_TYPE_##type, (room), (values))

static int64_t ask_heuristic(struct dnn_graph *graph, cudnnBackendHeurMode_t mode,
                             cudnnBackendDescriptor_t *configurations)
{
    cudnnBackendDescriptor_t whole = dnn_create(graph, CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
    DNN_SET(graph, whole, OPERATIONGRAPH_HANDLE, HANDLE, 1, &graph->gpu->cudnn);
    DNN_SET(graph, whole, OPERATIONGRAPH_OPS, BACKEND_DESCRIPTOR, graph->operation_count,
            graph->operations);
    cudnnBackendDescriptor_t heuristic = dnn_create(graph, CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
    DNN_LINK(graph, heuristic, ENGINEHEUR_OPERATION_GRAPH, dnn_finalize(graph, whole));
    DNN_SET(graph, heuristic, ENGINEHEUR_MODE, HEUR_MODE, 1, &mode);
    dnn_finalize(graph, heuristic);
    for (int i = 0; i < MOST_CONFIGURATIONS; i++)
        configurations[i] = dnn_create(graph, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR);
    return GET(graph, heuristic, ENGINEHEUR_RESULTS, BACKEND_DESCRIPTOR, MOST_CONFIGURATIONS,
               configurations);
}

struct engine_facts {
    int64_t number;
    bool is_fit, varies;
    double saving; /* the direct algorithm's multiplications over its own */
};

/* What an FFT carries out is not known, so its share of the ceiling could not be told. */
static struct engine_facts engine_of(struct dnn_graph *graph,
                                     cudnnBackendDescriptor_t configuration)
{
    cudnnBackendNumericalNote_t notes[CUDNN_NUMERICAL_NOTE_TYPE_COUNT];
    bool has[CUDNN_NUMERICAL_NOTE_TYPE_COUNT] = {0};
    struct engine_facts facts = {0};
    cudnnBackendDescriptor_t engine = dnn_create(graph, CUDNN_BACKEND_ENGINE_DESCRIPTOR);
    if (GET(graph, configuration, ENGINECFG_ENGINE, BACKEND_DESCRIPTOR, 1, &engine) != 1 ||
        GET(graph, engine, ENGINE_GLOBAL_INDEX, INT64, 1, &facts.number) != 1)
        return facts;
    const int64_t count =
        GET(graph, engine, ENGINE_NUMERICAL_NOTE, NUMERICAL_NOTE, COUNT_OF(notes), notes);
    for (int64_t i = 0; i < count; i++)
        if (notes[i] < CUDNN_NUMERICAL_NOTE_TYPE_COUNT)
            has[notes[i]] = true;
    facts.is_fit =
        count >= 0 && !has[CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS] &&
        !has[CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION] && !has[CUDNN_NUMERICAL_NOTE_FFT] &&
        !(has[CUDNN_NUMERICAL_NOTE_TENSOR_CORE] && graph->gpu->device.precision == PRECISION_FP32);
    facts.varies = has[CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC];
    facts.saving = has[CUDNN_NUMERICAL_NOTE_WINOGRAD_TILE_13x13] ? 25.0 * 81 / 169
                   : has[CUDNN_NUMERICAL_NOTE_WINOGRAD_TILE_6x6] ? 9.0 * 16 / 36
                   : has[CUDNN_NUMERICAL_NOTE_WINOGRAD]          ? 9.0 * 4 / 16
                                                                 : 1;
    return facts;
}

static bool try_plan(struct dnn_graph *graph, const struct kernel *kernel,
                     cudnnBackendDescriptor_t configuration, int64_t *workspace)
{
    graph->plan = dnn_create(graph, CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
    DNN_SET(graph, graph->plan, EXECUTION_PLAN_HANDLE, HANDLE, 1, &graph->gpu->cudnn);
    DNN_LINK(graph, graph->plan, EXECUTION_PLAN_ENGINE_CONFIG, configuration);
    dnn_finalize(graph, graph->plan);
    const bool is_planned =
        GET(graph, graph->plan, EXECUTION_PLAN_WORKSPACE_SIZE, INT64, 1, workspace) == 1;
    /* The next configuration may do. */
    graph->was_refused = false;
    return is_planned &&
           (double)*workspace <= fmax(ANY_WORKSPACE, 2 * call_bytes(kernel->op, kernel->call));
}

bool dnn_plan(struct dnn_graph *graph, struct kernel *kernel, int choice)
{
    cudnnBackendDescriptor_t configurations[MOST_CONFIGURATIONS];
    const bool falls_back = choice >= DNN_FALLBACK;
    const int64_t count = ask_heuristic(
        graph, falls_back ? CUDNN_HEUR_MODE_FALLBACK : CUDNN_HEUR_MODE_A, configurations);
    int to_pass = falls_back ? choice - DNN_FALLBACK : choice;
    for (int64_t i = 0, workspace; i < count; i++) {
        const struct engine_facts engine = engine_of(graph, configurations[i]);
        if (!engine.is_fit || to_pass-- > 0)
            continue;
        if (try_plan(graph, kernel, configurations[i], &workspace)) {
            graph->engine_bytes = (size_t)workspace;
            kernel->workspace_bytes = graph->scratch_bytes + graph->engine_bytes;
            kernel->varies |= engine.varies;
            kernel->executed_flops /= engine.saving;
            text_append(kernel->name, sizeof kernel->name, ", engine %ld", (long)engine.number);
            return true;
        }
        if (choice != DNN_LATER_CHOICE && choice != DNN_LATER_FALLBACK)
            break;
    }
    return false;
}

static void *address(const struct dnn_place *place, const struct operands *operands)
{
    if (place->kind == DNN_BY_VALUE)
        return (void *)&place->value;
    char *base = place->kind == DNN_SCRATCH  ? operands->workspace
                 : place->kind == DNN_OUTPUT ? operands->out[place->slot]
                                             : operands->in[place->slot];
    return base + place->offset;
}

static void report(struct gpu *gpu, cudnnStatus_t status)
{
    char detail[512] = "";
    gpu->libraries->cudnnGetLastErrorString(detail, sizeof detail);
    gpu_refuse(gpu, "cuDNN",
               format_phrase("%s. %s", gpu->libraries->cudnnGetErrorString(status), detail).text);
}

/* Nodes with equal calls share a plan, so the addresses are packed anew. A replay does none of it.
 */
void dnn_run(const struct dnn_graph *graph, const struct operands *operands)
{
    struct gpu *gpu = graph->gpu;
    const struct cuda_libraries *cudnn = gpu->libraries;
    void *addresses[DNN_MOST_PLACES];
    void *workspace =
        graph->engine_bytes ? (char *)operands->workspace + graph->scratch_bytes : NULL;
    for (int i = 0; i < graph->place_count; i++)
        addresses[i] = address(&graph->places[i], operands);
    if (gpu_failed(gpu))
        return;

    cudnnBackendDescriptor_t pack = NULL;
    cudnnStatus_t status =
        cudnn->cudnnBackendCreateDescriptor(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR, &pack);
    status =
        status ? status
               : cudnn->cudnnBackendSetAttribute(pack, CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS,
                                                 CUDNN_TYPE_INT64, graph->place_count, graph->ids);
    status = status ? status
                    : cudnn->cudnnBackendSetAttribute(pack, CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS,
                                                      CUDNN_TYPE_VOID_PTR, graph->place_count,
                                                      addresses);
    status = status ? status
                    : cudnn->cudnnBackendSetAttribute(pack, CUDNN_ATTR_VARIANT_PACK_WORKSPACE,
                                                      CUDNN_TYPE_VOID_PTR, 1, &workspace);
    status = status ? status : cudnn->cudnnBackendFinalize(pack);
    status = status ? status : cudnn->cudnnBackendExecute(gpu->cudnn, graph->plan, pack);
    if (status != CUDNN_STATUS_SUCCESS)
        report(gpu, status);
    if (pack)
        cudnn->cudnnBackendDestroyDescriptor(pack);
}
