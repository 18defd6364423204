#include "graph/graph.h"

#include "base/memory.h"

#include <stdlib.h>
#include <string.h>

/* Far above any machine's memory, and low enough that sums of sizes cannot overflow. */
#define MAX_ELEMENTS 0x1p48

static tensor add_value(struct graph *graph, struct value value)
{
    APPEND(graph->values, graph->value_count, value);
    return (tensor){graph, graph->value_count - 1};
}

static char *keep_string(struct graph *graph, char *text)
{
    APPEND(graph->strings, graph->string_count, text);
    return text;
}

static tensor poisoned(struct graph *graph)
{
    return (tensor){graph, -1};
}

void graph_init(struct graph *graph, struct store *store, bool training)
{
    *graph = (struct graph){.store = store, .training = training, .scope = ""};
    add_value(graph, (struct value){0});
}

void graph_release(struct graph *graph)
{
    for (int i = 0; i < graph->node_count; i++)
        free(graph->nodes[i]);
    for (int i = 0; i < graph->string_count; i++)
        free(graph->strings[i]);
    free(graph->nodes);
    free(graph->strings);
    free(graph->values);
    free(graph->outer_scopes);
    *graph = (struct graph){0};
}

bool graph_failed(const struct graph *graph)
{
    return graph->error.status != ST_OK;
}

tensor graph_fail(struct graph *graph, const char *format, ...)
{
    if (graph_failed(graph))
        return poisoned(graph);
    FORMAT_INTO(graph->error.text, format);
    graph->error.status = ST_INVALID;
    if (*graph->scope)
        error_prefix(&graph->error, "%s", graph->scope);
    return poisoned(graph);
}

static bool accept_shape(struct graph *graph, const struct shape *shape)
{
    double elements = 1;
    for (int axis = 0; axis < shape->rank; axis++)
        elements *= (double)MAX(shape->dim[axis], 0);
    if (elements < 1 || elements > MAX_ELEMENTS)
        graph_fail(graph, "a tensor of %s is %s", shape_phrase(shape).text,
                   elements < 1 ? "empty" : "too large");
    return !graph_failed(graph);
}

tensor graph_input(struct graph *graph, const char *name, struct shape shape)
{
    if (!accept_shape(graph, &shape))
        return poisoned(graph);
    char *kept = keep_string(graph, xstrdup(name));
    return add_value(graph, (struct value){.shape = shape, .home = HOME_INPUT, .name = kept});
}

void graph_output(tensor x, const char *name)
{
    if (graph_failed(x.graph))
        return;
    if (x.graph->values[x.id].name)
        graph_fail(x.graph, "the output %s is already named %s", name, x.graph->values[x.id].name);
    else
        x.graph->values[x.id].name = keep_string(x.graph, xstrdup(name));
}

int32_t graph_find(const struct graph *graph, const char *name)
{
    for (int32_t id = 1; id < graph->value_count; id++)
        if (graph->values[id].name && strcmp(graph->values[id].name, name) == 0)
            return id;
    return 0;
}

void graph_make_input(struct graph *graph, const char *name)
{
    if (graph_failed(graph))
        return;
    const int32_t id = graph_find(graph, name);
    const struct value computed = {graph->values[id].shape, .producer = graph->values[id].producer};
    computed.producer->out[0] = add_value(graph, computed).id;
    graph->values[id].home = HOME_INPUT;
    graph->values[id].producer = NULL;
}

tensor graph_variable(struct graph *graph, const char *name, struct shape shape,
                      enum variable_kind kind, struct initializer initializer)
{
    if (!accept_shape(graph, &shape))
        return poisoned(graph);
    int index = store_find(graph->store, name);
    if (index < 0)
        index = store_add(graph->store, name, shape, kind, initializer);
    const struct shape *stored = &graph->store->variables[index].shape;
    if (!shape_equal(stored, &shape))
        return graph_fail(graph, "%s is used both as %s and as %s", name, shape_phrase(stored).text,
                          shape_phrase(&shape).text);

    /* The newest value, so that a reader after an update sees the update. */
    for (int32_t id = graph->value_count - 1; id > 0; id--) {
        const struct value *value = &graph->values[id];
        if (value->home == HOME_STORE && value->place.region == REGION_WEIGHTS &&
            value->place.variable == index)
            return (tensor){graph, id};
    }
    const struct store_place place = {.region = REGION_WEIGHTS, .variable = index};
    return add_value(graph, (struct value){.shape = shape, .home = HOME_STORE, .place = place});
}

tensor graph_store_range(struct graph *graph, enum region region, size_t offset, int64_t elements)
{
    const struct value value = {.shape = SHAPE(DT_F32, elements),
                                .home = HOME_STORE,
                                .place = {.region = region, .variable = -1, .offset = offset}};
    size_t *bytes = &graph->store->bytes[region];
    *bytes = MAX(*bytes, offset + shape_bytes(&value.shape));
    return add_value(graph, value);
}

static struct value output_value(const struct graph *graph, const struct node_spec *spec, int slot)
{
    if (!spec->op->updates)
        return (struct value){.shape = spec->out[slot]};
    struct value updated = graph->values[spec->in[slot].id];
    if (spec->in[slot].id && updated.home != HOME_STORE)
        BUG("%s updates a tensor outside the store", spec->op->name);
    return updated;
}

tensor graph_add(struct graph *graph, const struct node_spec *spec)
{
    if (graph_failed(graph))
        return poisoned(graph);
    struct node *node = xcalloc(1, sizeof *node);
    APPEND(graph->nodes, graph->node_count, node);
    node->op = spec->op;
    node->pass = graph->pass;
    node->layer = graph->scope;
    node->call.activation = spec->activation;
    if (spec->attrs_size > sizeof node->call.attrs)
        BUG("the attributes of %s are too large", spec->op->name);
    if (spec->attrs)
        memcpy(node->call.attrs, spec->attrs, spec->attrs_size);
    for (int slot = 0; slot < MAX_INPUTS; slot++) {
        node->in[slot] = spec->in[slot].id;
        node->call.in[slot] = graph->values[node->in[slot]].shape;
    }
    for (int slot = 0; slot < MAX_OUTPUTS; slot++) {
        struct value value = output_value(graph, spec, slot);
        const enum dtype dtype = value.shape.dtype;
        if (dtype == DT_ABSENT)
            break;
        if (dtype != DT_F32 && dtype != DT_I64 && dtype != DT_U8)
            return graph_fail(graph, "%s cannot produce %s", spec->op->name, dtype_name(dtype));
        if (!accept_shape(graph, &value.shape))
            return poisoned(graph);
        value.producer = node;
        node->call.out[node->call.outputs++] = value.shape;
        node->out[slot] = add_value(graph, value).id;
    }
    return (tensor){graph, node->out[0]};
}

tensor sibling_output(tensor first, int slot)
{
    if (first.id > 0)
        first.id = first.graph->values[first.id].producer->out[slot];
    return first;
}

struct shape shape_of(tensor x)
{
    if (x.id > 0)
        return x.graph->values[x.id].shape;
    return (struct shape){DT_F32, 4, {1, 1, 1, 1}};
}

int64_t dim(tensor x, int axis)
{
    const struct shape shape = shape_of(x);
    return axis < shape.rank ? shape.dim[axis] : 1;
}

void scope_push(tensor x, const char *format, ...)
{
    struct graph *graph = x.graph;
    char name[128];
    FORMAT_INTO(name, format);
    APPEND(graph->outer_scopes, graph->scope_depth, graph->scope);
    graph->scope =
        keep_string(graph, xformat("%s%s%s", graph->scope, *graph->scope ? "." : "", name));
}

void scope_pop(tensor x)
{
    if (x.graph->scope_depth == 0)
        BUG("scope_pop without scope_push");
    x.graph->scope = x.graph->outer_scopes[--x.graph->scope_depth];
}

static bool is_needed(const struct graph *graph, const struct node *node, const bool *read)
{
    for (int slot = 0; slot < node->call.outputs; slot++) {
        const struct value *value = &graph->values[node->out[slot]];
        if (read[node->out[slot]] || value->name || value->home == HOME_STORE)
            return true;
    }
    return false;
}

void graph_prune(struct graph *graph)
{
    bool *read = xcalloc((size_t)graph->value_count, sizeof *read);
    for (int i = graph->node_count - 1; i >= 0; i--) {
        struct node *node = graph->nodes[i];
        if (is_needed(graph, node, read)) {
            for (int slot = 0; slot < MAX_INPUTS; slot++)
                read[node->in[slot]] = true;
            continue;
        }
        for (int slot = 0; slot < node->call.outputs; slot++)
            graph->values[node->out[slot]].producer = NULL;
        free(node);
        graph->nodes[i] = NULL;
    }
    free(read);

    int kept = 0;
    for (int i = 0; i < graph->node_count; i++)
        if (graph->nodes[i])
            graph->nodes[kept++] = graph->nodes[i];
    graph->node_count = kept;
}

/* Nodes run in order, so one that reads a value after its update would get the new one. */
static void check_update_order(struct graph *graph)
{
    bool *stale = xcalloc((size_t)graph->value_count, sizeof *stale);
    for (int i = 0; i < graph->node_count; i++) {
        const struct node *node = graph->nodes[i];
        for (int slot = 0; slot < MAX_INPUTS; slot++)
            if (stale[node->in[slot]])
                graph_fail(graph, "%s in %s reads a value that was already updated in place",
                           node->op->name, node->layer);
        for (int slot = 0; node->op->updates && slot < node->call.outputs; slot++)
            stale[node->in[slot]] = true;
    }
    free(stale);
}

enum status graph_finish(struct graph *graph, struct error *error)
{
    if (!graph_failed(graph)) {
        graph_prune(graph);
        check_update_order(graph);
    }
    if (graph_failed(graph))
        *error = graph->error;
    return graph->error.status;
}

double graph_flops(const struct graph *graph, enum pass pass)
{
    double flops = 0;
    for (int i = 0; i < graph->node_count; i++)
        if (graph->nodes[i]->pass == pass)
            flops += call_flops(graph->nodes[i]->op, &graph->nodes[i]->call);
    return flops;
}

int *graph_count_readers(const struct graph *graph)
{
    int *readers = xcalloc((size_t)graph->value_count, sizeof *readers);
    for (int i = 0; i < graph->node_count; i++)
        for (int slot = 0; slot < MAX_INPUTS; slot++)
            readers[graph->nodes[i]->in[slot]]++;
    return readers;
}
