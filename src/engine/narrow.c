#include "engine/narrow.h"

#include "base/memory.h"
#include "ops/ops.h"

enum { BIAS_SLOT = 2 };

/* The arrays are indexed by the ids that the graph had before. */
struct narrowing {
    struct graph *graph;
    enum dtype dtype;
    bool *is_wanted;   /* some reader would take it narrow */
    bool *lacks_float; /* so far it has been computed only as its twin */
    int32_t *twin;     /* its narrow form, or 0 */
};

static bool follows_output(const struct node *node, int slot)
{
    return slot >= OWN_INPUTS || (node->op->widens && slot == BIAS_SLOT);
}

static bool may_be_narrow(const struct node *node, int slot)
{
    return node->call.in[slot].dtype == DT_F32 &&
           (follows_output(node, slot) ? node->op->narrow_outputs & 1
                                       : node->op->narrow_inputs >> slot & 1);
}

static bool is_weight(const struct value *value)
{
    return value->home == HOME_STORE && value->place.region == REGION_WEIGHTS;
}

/* So that sums which end among the weights' gradients stay floats all the way. */
static void mark_wanted(const struct narrowing *n)
{
    for (int i = n->graph->node_count - 1; i >= 0; i--) {
        const struct node *node = n->graph->nodes[i];
        const bool passes_on = !(node->op->narrow_outputs & 1) || n->is_wanted[node->out[0]];
        for (int slot = 0; slot < MAX_INPUTS; slot++)
            n->is_wanted[node->in[slot]] |=
                may_be_narrow(node, slot) &&
                (passes_on || (node->op->flops && !follows_output(node, slot)));
    }
}

/* Products always do, and the others follow their operands rather than cause casts. */
static bool goes_narrow(const struct narrowing *n, const struct node *node)
{
    bool is_free = node->op->narrow_inputs == 0;
    for (int slot = 0; slot < MAX_INPUTS; slot++) {
        if (may_be_narrow(node, slot) && n->lacks_float[node->in[slot]])
            return true;
        is_free |= may_be_narrow(node, slot) && is_weight(&n->graph->values[node->in[slot]]);
    }
    return node->op->flops ||
           (is_free && node->op->narrow_outputs & 1 && n->is_wanted[node->out[0]]);
}

static int32_t add_twin(const struct narrowing *n, int32_t id)
{
    struct graph *graph = n->graph;
    struct value twin = {graph->values[id].shape, HOME_ARENA};
    twin.shape.dtype = n->dtype;
    if (is_weight(&graph->values[id])) {
        twin.home = HOME_STORE;
        twin.place = (struct store_place){REGION_NARROW, graph->values[id].place.variable,
                                          graph->values[id].place.offset / 2};
    }
    APPEND(graph->values, graph->value_count, twin);
    return n->twin[id] = graph->value_count - 1;
}

static void add_node(struct graph *graph, struct node *node)
{
    for (int slot = 0; slot < MAX_INPUTS; slot++)
        node->call.in[slot] = graph->values[node->in[slot]].shape;
    for (int slot = 0; slot < node->call.outputs; slot++) {
        node->call.out[slot] = graph->values[node->out[slot]].shape;
        graph->values[node->out[slot]].producer = node;
    }
    APPEND(graph->nodes, graph->node_count, node);
}

static void add_cast(struct graph *graph, const struct node *beside, int32_t from, int32_t to)
{
    struct node *cast = xcalloc(1, sizeof *cast);
    *cast = (struct node){&op_cast, {.outputs = 1}, {from}, {to}, beside->pass, beside->layer};
    add_node(graph, cast);
}

static int32_t as_type(const struct narrowing *n, const struct node *reader, int32_t id,
                       bool is_narrow)
{
    if (is_narrow && !n->twin[id] && is_weight(&n->graph->values[id]))
        add_twin(n, id);
    if (is_narrow && !n->twin[id])
        add_cast(n->graph, reader, id, add_twin(n, id));
    if (!is_narrow && n->lacks_float[id]) {
        add_cast(n->graph, reader, n->twin[id], id);
        n->lacks_float[id] = false;
    }
    return is_narrow ? n->twin[id] : id;
}

static void rewrite(const struct narrowing *n, struct node *node)
{
    const struct node before = *node;
    unsigned inputs = 0, outputs = 0;
    if (goes_narrow(n, node)) {
        outputs = node->op->widens && !n->is_wanted[node->out[0]] ? 0 : node->op->narrow_outputs;
        for (int slot = 0; slot < MAX_INPUTS; slot++)
            inputs |= (unsigned)(may_be_narrow(node, slot) &&
                                 (outputs & 1 || !follows_output(node, slot)))
                      << slot;
    }
    for (int slot = 0; slot < MAX_INPUTS; slot++)
        node->in[slot] = as_type(n, node, node->in[slot], inputs >> slot & 1);
    for (int slot = 0; slot < node->call.outputs; slot++) {
        n->graph->values[before.out[slot]].producer = NULL;
        if ((n->lacks_float[before.out[slot]] = outputs >> slot & 1))
            node->out[slot] = add_twin(n, before.out[slot]);
    }
    add_node(n->graph, node);

    for (int slot = 0; slot < node->call.outputs; slot++) {
        const struct value *value = &n->graph->values[before.out[slot]];
        if (value->name || value->home == HOME_STORE)
            as_type(n, node, before.out[slot], false);
    }
    /* Straight after an optimiser's share, while that is in the cache. */
    const struct value *first = &n->graph->values[node->out[0]];
    if (node->op->updates && is_weight(first) && first->place.variable < 0)
        add_cast(n->graph, node, node->out[0], add_twin(n, node->out[0]));
}

void narrow_graph(struct graph *graph, enum dtype dtype)
{
    const size_t values = (size_t)graph->value_count;
    const struct narrowing narrowing = {graph, dtype, xcalloc(values, sizeof(bool)),
                                        xcalloc(values, sizeof(bool)),
                                        xcalloc(values, sizeof(int32_t))};
    mark_wanted(&narrowing);
    struct node **nodes = graph->nodes;
    const int count = graph->node_count;
    graph->nodes = NULL;
    graph->node_count = 0;
    for (int i = 0; i < count; i++)
        rewrite(&narrowing, nodes[i]);
    free(nodes);
    free(narrowing.is_wanted);
    free(narrowing.lacks_float);
    free(narrowing.twin);
}

enum status engine_narrow_weights(const struct engine *engine, struct error *error)
{
    enum { CHUNK = 1 << 22 };
    const struct store *store = &engine->store;
    const int64_t elements = (int64_t)(store->bytes[REGION_NARROW] / sizeof(uint16_t));
    float *floats = xcalloc((size_t)MIN(elements, CHUNK), sizeof *floats);
    uint16_t *narrow = xcalloc((size_t)MIN(elements, CHUNK), sizeof *narrow);
    enum status status = ST_OK;
    for (int64_t first = 0; first < elements && status == ST_OK; first += CHUNK) {
        const int64_t count = MIN(CHUNK, elements - first);
        status =
            device_copy_now(engine->device, floats, (float *)store->base[REGION_WEIGHTS] + first,
                            (size_t)count * sizeof *floats, error);
#pragma omp parallel for
        for (int64_t i = 0; i < count; i++)
            element_store(engine->activations, narrow, i, floats[i]);
        if (status == ST_OK)
            status = device_copy_now(engine->device, (uint16_t *)store->base[REGION_NARROW] + first,
                                     narrow, (size_t)count * sizeof *narrow, error);
    }
    free(floats);
    free(narrow);
    return status;
}
