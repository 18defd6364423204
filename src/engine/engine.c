#include "engine/engine.h"

#include "base/memory.h"
#include "base/statistics.h"
#include "engine/fuse.h"
#include "engine/narrow.h"
#include "engine/recompute.h"
#include "engine/sample_groups.h"
#include "graph/planner.h"

#include <stdlib.h>

const char *const role_names[ROLES] = {"weights", "gradients", "optimizer", "activations",
                                       "workspace"};

void engine_init(struct engine *engine, const struct backend *backend)
{
    *engine = (struct engine){.backend = backend, .activations = DT_F32, .reuses_memory = true};
}

static void deallocate(struct engine *engine, void *memory, size_t bytes)
{
    if (memory)
        engine->backend->deallocate(engine->device, memory, bytes);
}

void engine_release(struct engine *engine)
{
    for (int i = 0; i < engine->plan_count; i++) {
        graph_release(&engine->plans[i]->graph);
        free(engine->plans[i]->offsets);
        free(engine->plans[i]->steps);
        free(engine->plans[i]->folds);
        free(engine->plans[i]->stretches);
        free(engine->plans[i]);
    }
    free(engine->plans);
    choices_release(&engine->choices);
    for (int region = 0; region < REGION_COUNT; region++)
        deallocate(engine, engine->store.base[region], engine->store.bytes[region]);
    deallocate(engine, engine->arena, engine->arena_bytes);
    deallocate(engine, engine->inputs, engine->input_bytes);
    deallocate(engine, engine->packed, engine->packed_bytes);
    store_release(&engine->store);
    *engine = (struct engine){0};
}

struct plan *engine_begin_plan(struct engine *engine, bool training)
{
    struct plan *plan = xcalloc(1, sizeof *plan);
    plan->engine = engine;
    graph_init(&plan->graph, &engine->store, training);
    APPEND(engine->plans, engine->plan_count, plan);
    return plan;
}

void plan_fuse(struct plan *plan)
{
    fuse_epilogues(&plan->graph, plan->engine->backend->epilogues);
}

enum status engine_finish_plan(struct plan *plan, struct error *error)
{
    struct engine *engine = plan->engine;
    const struct graph *graph = &plan->graph;
    plan_fuse(plan);
    TRY(graph_finish(&plan->graph, error));
    if (engine->backend->repeats_from > 0)
        recompute_activations(&plan->graph, engine->backend->repeats_from);
    if (engine->activations != DT_F32)
        narrow_graph(&plan->graph, engine->activations);
    if (engine->cache_bytes && !graph->training)
        group_samples(&plan->graph, engine->cache_bytes);

    plan->offsets = xcalloc((size_t)graph->value_count, sizeof *plan->offsets);
    plan->arena_bytes = plan_arena(graph, engine->reuses_memory, plan->offsets);
    engine->arena_bytes = MAX(engine->arena_bytes, plan->arena_bytes);
    size_t own = engine->input_bytes - engine->borrowed_bytes, borrowed = 0;
    size_t *end = plan->borrows_inputs ? &borrowed : &own;
    for (int id = 1; id < graph->value_count; id++) {
        if (graph->values[id].home == HOME_INPUT && !graph->values[id].whole) {
            plan->offsets[id] = *end;
            *end += align_bytes(shape_bytes(&graph->values[id].shape));
        }
    }
    for (int id = 1; id < graph->value_count; id++)
        if (graph->values[id].whole)
            plan->offsets[id] =
                plan->offsets[graph->values[id].whole] + graph->values[id].part_offset;
    engine->borrowed_bytes = MAX(engine->borrowed_bytes, borrowed);
    engine->input_bytes = own + engine->borrowed_bytes;
    return ST_OK;
}

void engine_attach(struct engine *engine, struct device *device)
{
    engine->device = engine->choices.device = device;
    store_place_rest(&engine->store);
    if (engine->activations != DT_F32)
        engine->store.bytes[REGION_NARROW] = engine->store.bytes[REGION_WEIGHTS] / 2;
    for (int p = 0; p < engine->plan_count; p++) {
        struct plan *plan = engine->plans[p];
        plan->steps = xcalloc((size_t)plan->graph.node_count, sizeof *plan->steps);
        for (int i = 0; i < plan->graph.node_count; i++) {
            const struct node *node = plan->graph.nodes[i];
            plan->steps[i].choice = choices_add_use(&engine->choices, node->op, &node->call);
        }
    }
    /* Trials borrow the arena, and a small batch's can be smaller than one layer's weights. */
    engine->arena_bytes = MAX(engine->arena_bytes, choices_scratch_needed(&engine->choices));
}

/* The first node that packs the same weights in the same way, as each group of samples does. */
static int first_to_pack(const struct plan *plan, int node)
{
    int first = 0;
    while (plan->steps[first].choice != plan->steps[node].choice ||
           plan->graph.nodes[first]->in[1] != plan->graph.nodes[node]->in[1])
        first++;
    return first;
}

static size_t own_packed_bytes(const struct plan *plan, int node)
{
    const size_t bytes = plan->steps ? plan->steps[node].choice->kernel.packed_bytes : 0;
    return bytes && first_to_pack(plan, node) == node ? align_bytes(bytes) : 0;
}

static size_t packed_bytes_needed(const struct engine *engine)
{
    size_t bytes = 0;
    for (int p = 0; p < engine->plan_count; p++)
        for (int i = 0; i < engine->plans[p]->graph.node_count; i++)
            bytes += own_packed_bytes(engine->plans[p], i);
    return bytes;
}

struct memory_use engine_memory(const struct engine *engine)
{
    const struct store *store = &engine->store;
    size_t activations = 0;
    for (int i = 0; i < engine->plan_count; i++)
        activations = MAX(activations, engine->plans[i]->arena_bytes);
    struct memory_use use = {
        .by_role = {
            [ROLE_WEIGHTS] = packed_bytes_needed(engine) + store->bytes[REGION_NARROW],
            [ROLE_GRADIENTS] = store->bytes[REGION_GRADIENTS],
            [ROLE_OPTIMIZER] = store->bytes[REGION_STATE_1] + store->bytes[REGION_STATE_2],
            [ROLE_ACTIVATIONS] = activations + engine->input_bytes,
            [ROLE_WORKSPACE] =
                choices_workspace_needed(&engine->choices) + engine->arena_bytes - activations,
        }};
    for (int i = 0; i < store->count; i++)
        use.by_role[ROLE_WEIGHTS] += align_bytes(shape_bytes(&store->variables[i].shape));
    for (int role = 0; role < ROLES; role++)
        use.total += use.by_role[role];
    return use;
}

static enum status allocate_buffers(struct engine *engine, struct error *error)
{
    struct store *store = &engine->store;
    for (int region = 0; region < REGION_COUNT; region++)
        TRY(engine->backend->allocate(engine->device, store->bytes[region], &store->base[region],
                                      error));
    TRY(engine->backend->allocate(engine->device, engine->input_bytes, &engine->inputs, error));
    return engine->backend->allocate(engine->device, engine->arena_bytes, &engine->arena, error);
}

static enum status initialize_variables(struct engine *engine, uint64_t seed, struct error *error)
{
    enum { CHUNK = 1 << 17 };
    void *staging = xcalloc(CHUNK, sizeof(int64_t));
    enum status status = ST_OK;
    for (int i = 0; i < engine->store.count; i++) {
        const struct variable *variable = &engine->store.variables[i];
        const int64_t elements = shape_elements(&variable->shape);
        const size_t size = dtype_bytes(variable->shape.dtype);
        for (int64_t first = 0; first < elements && status == ST_OK; first += CHUNK) {
            const int64_t count = MIN(CHUNK, elements - first);
            const struct store_place place = {REGION_WEIGHTS, i, (size_t)first * size};
            variable_initial_values(variable, seed, first, count, staging);
            status = device_copy_now(engine->device, store_address(&engine->store, place), staging,
                                     (size_t)count * size, error);
        }
    }
    free(staging);
    return status;
}

static void *tensor_address(const struct plan *plan, int32_t id)
{
    const struct engine *engine = plan->engine;
    const struct value *value = &plan->graph.values[id];
    if (id == 0)
        return NULL;
    if (value->home == HOME_STORE)
        return store_address(&engine->store, value->place);
    if (value->home == HOME_ARENA)
        return (char *)engine->arena + plan->offsets[id];
    return (char *)engine->inputs + plan->offsets[id] +
           (plan->borrows_inputs ? engine->input_bytes - engine->borrowed_bytes : 0);
}

void plan_run_nodes(const struct plan *plan, int first, int end)
{
    struct device *device = plan->engine->device;
    for (int i = first; i < end; i++) {
        const struct kernel *kernel = &plan->steps[i].choice->kernel;
        if (plan->times_nodes)
            device->backend->record(device, STREAM_COMPUTE,
                                    FIRST_NODE_EVENT + plan->first_event + 2 * i);
        kernel->def->run(kernel, &plan->steps[i].operands);
        if (plan->times_nodes)
            device->backend->record(device, STREAM_COMPUTE,
                                    FIRST_NODE_EVENT + plan->first_event + 2 * i + 1);
    }
}

struct node_time plan_node_time(const struct plan *plan, int node)
{
    struct device *device = plan->engine->device;
    const int first = FIRST_NODE_EVENT + plan->first_event, start = first + 2 * node;
    return (struct node_time){device->backend->seconds(device, first, start),
                              device->backend->seconds(device, start, start + 1)};
}

static void bind_plan(struct plan *plan, char **packed)
{
    const struct engine *engine = plan->engine;
    for (int i = 0; i < plan->graph.node_count; i++) {
        const struct node *node = plan->graph.nodes[i];
        struct operands *operands = &plan->steps[i].operands;
        for (int slot = 0; slot < MAX_INPUTS; slot++)
            operands->in[slot] = tensor_address(plan, node->in[slot]);
        for (int slot = 0; slot < MAX_OUTPUTS; slot++)
            operands->out[slot] = tensor_address(plan, node->out[slot]);
        operands->workspace = engine->choices.workspace;
        operands->packed = *packed;
        if (plan->steps[i].choice->kernel.packed_bytes)
            operands->packed = plan->steps[first_to_pack(plan, i)].operands.packed;
        *packed += own_packed_bytes(plan, i);
    }
    if (engine->backend->capture_begin && !engine->device->is_eager) {
        engine->backend->capture_begin(engine->device);
        plan_run_nodes(plan, 0, plan->graph.node_count);
        plan->captured = engine->backend->capture_end(engine->device);
    }
}

enum status engine_start(struct engine *engine, uint64_t seed, double tune_seconds,
                         struct error *error)
{
    TRY(allocate_buffers(engine, error));
    TRY(initialize_variables(engine, seed, error));

    struct scratch scratch;
    scratch_init(&scratch, engine->device, engine->arena, choices_scratch_needed(&engine->choices));
    const enum status status = choices_settle(&engine->choices, &scratch, tune_seconds, error);
    scratch_release(&scratch);
    TRY(status);

    engine->packed_bytes = packed_bytes_needed(engine);
    TRY(engine->backend->allocate(engine->device, engine->packed_bytes, &engine->packed, error));
    char *packed = engine->packed;
    for (int i = 0; i < engine->plan_count; i++)
        bind_plan(engine->plans[i], &packed);
    return engine->backend->sync(engine->device, error);
}

enum status engine_pack_weights(struct engine *engine, struct error *error)
{
    TRY(engine_narrow_weights(engine, error));
    for (int p = 0; p < engine->plan_count; p++) {
        for (int i = 0; i < engine->plans[p]->graph.node_count; i++) {
            const struct plan_step *step = &engine->plans[p]->steps[i];
            if (own_packed_bytes(engine->plans[p], i))
                step->choice->kernel.def->pack(&step->choice->kernel, &step->operands);
        }
    }
    return engine->backend->sync(engine->device, error);
}

enum status engine_recheck(struct engine *engine, struct error *error)
{
    struct scratch scratch;
    scratch_init(&scratch, engine->device, engine->arena, choices_scratch_needed(&engine->choices));
    scratch.draw = 1;
    const enum status status = choices_recheck(&engine->choices, &scratch, error);
    scratch_release(&scratch);
    return status;
}

enum status engine_check_finite(const struct engine *engine, struct error *error)
{
    enum { CHUNK = 1 << 16 };
    float *staging = xcalloc(CHUNK, sizeof *staging);
    enum status status = ST_OK;
    for (int i = 0; i < engine->store.count; i++) {
        const struct variable *variable = &engine->store.variables[i];
        const int64_t elements =
            variable->shape.dtype == DT_F32 ? shape_elements(&variable->shape) : 0;
        for (int64_t first = 0; first < elements && status == ST_OK; first += CHUNK) {
            const size_t count = (size_t)MIN(CHUNK, elements - first);
            const struct store_place place = {REGION_WEIGHTS, i, (size_t)first * sizeof *staging};
            status = device_copy_now(engine->device, staging, store_address(&engine->store, place),
                                     count * sizeof *staging, error);
            if (status == ST_OK && !all_finite(staging, count))
                status = FAIL(error, ST_WRONG_RESULT, "'%s' is not finite at the end of the run",
                              variable->name);
        }
    }
    free(staging);
    return status;
}

void plan_run(const struct plan *plan)
{
    if (plan->captured && !plan->times_nodes)
        plan->engine->backend->replay(plan->engine->device, plan->captured);
    else
        plan_run_nodes(plan, 0, plan->graph.node_count);
}

void plan_capture_stretch(struct plan *plan, int first, int end)
{
    struct device *device = plan->engine->device;
    if (first == end || !device->backend->capture_begin || device->is_eager)
        return;
    if (!plan->stretches)
        plan->stretches = xcalloc((size_t)plan->graph.node_count, sizeof *plan->stretches);
    device->backend->capture_begin(device);
    plan_run_nodes(plan, first, end);
    plan->stretches[first] = (struct stretch){end, device->backend->capture_end(device)};
}

void plan_run_stretch(const struct plan *plan, int first, int end)
{
    if (first < end && plan->stretches && plan->stretches[first].end == end && !plan->times_nodes)
        plan->engine->backend->replay(plan->engine->device, plan->stretches[first].captured);
    else
        plan_run_nodes(plan, first, end);
}

static int32_t named_tensor(const struct plan *plan, const char *name)
{
    const int32_t id = graph_find(&plan->graph, name);
    if (!id)
        BUG("the plan has no tensor called %s", name);
    return id;
}

void *plan_address(const struct plan *plan, const char *name)
{
    return tensor_address(plan, named_tensor(plan, name));
}

const struct shape *plan_shape(const struct plan *plan, const char *name)
{
    return &plan->graph.values[named_tensor(plan, name)].shape;
}

double plan_executed_flops(const struct plan *plan)
{
    double flops = 0;
    for (int i = 0; i < plan->graph.node_count; i++)
        flops += plan->steps[i].choice->kernel.executed_flops;
    return flops;
}
