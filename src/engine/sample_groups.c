#include "engine/sample_groups.h"

#include "base/memory.h"
#include "graph/planner.h"
#include "ops/ops.h"

/* The planner's time grows with the square of this. */
enum { MOST_NODES = 4096 };

struct grouping {
    struct graph *graph;
    struct node **nodes; /* as they were */
    int node_count, value_count;
    size_t cache_bytes;
    int *last_use;
};

struct stretch {
    int first, end;
    int64_t batch, groups;
};

static struct window *window_of(struct node *node)
{
    if (node->op == &op_conv)
        return &((struct conv_attrs *)node->call.attrs)->window;
    if (node->op == &op_max_pool || node->op == &op_avg_pool)
        return &((struct pool_attrs *)node->call.attrs)->window;
    return NULL;
}

static bool is_activation(const struct graph *graph, int32_t id)
{
    return id && graph->values[id].home != HOME_STORE;
}

/* 0 if the node mixes samples, or takes anything but that batch of images and its weights. */
static size_t activation_bytes(const struct graph *graph, struct node *node, int64_t batch)
{
    if (!window_of(node) && node->op != &op_pointwise && node->op != &op_concat &&
        node->op != &op_standardize && node->op != &op_cast)
        return 0;
    if (node->op == &op_conv && is_activation(graph, node->in[1]))
        return 0;
    size_t bytes = 0;
    for (int slot = 0; slot < MAX_INPUTS + MAX_OUTPUTS; slot++) {
        const int32_t id = slot < MAX_INPUTS ? node->in[slot] : node->out[slot - MAX_INPUTS];
        const struct shape *shape = &graph->values[id].shape;
        if (!id || (node->op == &op_conv && (slot == 1 || slot == 2)))
            continue;
        if (!is_activation(graph, id) || shape->rank != 4 || shape->dim[0] != batch)
            return 0;
        bytes += shape_bytes(shape);
    }
    return bytes;
}

/* It ends where a filter, which each group reads anew, would outweigh a group's activations. */
static struct stretch find_stretch(const struct grouping *g, int first)
{
    struct stretch stretch = {first, first, g->nodes[first]->call.out[0].dim[0], 1};
    const int64_t affordable = MAX(MOST_NODES / g->node_count, 1);
    for (int64_t most = stretch.batch; stretch.end < g->node_count; stretch.end++) {
        struct node *node = g->nodes[stretch.end];
        const size_t bytes = activation_bytes(g->graph, node, stretch.batch);
        if (!bytes)
            break;
        const int64_t fitting = MAX((int64_t)(g->cache_bytes * (size_t)stretch.batch / bytes), 1);
        const int64_t groups =
            MAX(stretch.groups, MIN(divide_up(stretch.batch, fitting), affordable));
        if (node->op == &op_conv)
            most = MIN(most, (int64_t)(bytes / shape_bytes(&node->call.in[1])));
        if (groups > most)
            break;
        stretch.groups = groups;
    }
    return stretch;
}

struct group {
    int64_t first, samples;
    int32_t *own; /* by the id of a tensor of the whole batch */
};

/* A local tensor has memory of its own, and any other lies within the whole batch's. */
static int32_t own_part(struct graph *graph, const struct group *group, int32_t id, bool is_local)
{
    if (group->own[id])
        return group->own[id];
    struct value part = {graph->values[id].shape, graph->values[id].home};
    if (!is_local) {
        part.whole = id;
        part.part_offset =
            shape_bytes(&part.shape) / (size_t)part.shape.dim[0] * (size_t)group->first;
    }
    part.shape.dim[0] = group->samples;
    APPEND(graph->values, graph->value_count, part);
    return group->own[id] = graph->value_count - 1;
}

static void append_copy(const struct grouping *g, const struct group *group, int index, int end)
{
    struct graph *graph = g->graph;
    struct node *node = xcalloc(1, sizeof *node);
    *node = *g->nodes[index];
    if (window_of(node))
        window_of(node)->batch = (int)group->samples;
    for (int slot = 0; slot < MAX_INPUTS; slot++) {
        if (node->call.in[slot].rank == 4 && is_activation(graph, node->in[slot]))
            node->in[slot] = own_part(graph, group, node->in[slot], false);
        node->call.in[slot] = graph->values[node->in[slot]].shape;
    }
    for (int slot = 0; slot < node->call.outputs; slot++) {
        const int32_t whole = node->out[slot];
        node->out[slot] = own_part(graph, group, whole, g->last_use[whole] < end);
        node->call.out[slot] = graph->values[node->out[slot]].shape;
        graph->values[node->out[slot]].producer = node;
        graph->values[whole].producer = NULL;
    }
    APPEND(graph->nodes, graph->node_count, node);
}

static void append_in_groups(const struct grouping *g, struct stretch stretch)
{
    for (int64_t index = 0; index < stretch.groups; index++) {
        const int64_t first = stretch.batch * index / stretch.groups;
        const struct group group = {first, stretch.batch * (index + 1) / stretch.groups - first,
                                    xcalloc((size_t)g->value_count, sizeof(int32_t))};
        for (int i = stretch.first; i < stretch.end; i++)
            append_copy(g, &group, i, stretch.end);
        free(group.own);
    }
    for (int i = stretch.first; i < stretch.end; i++)
        free(g->nodes[i]);
}

void group_samples(struct graph *graph, size_t cache_bytes)
{
    const struct grouping g = {
        graph,       graph->nodes,         graph->node_count, graph->value_count,
        cache_bytes, find_last_uses(graph)};
    graph->nodes = NULL;
    graph->node_count = 0;
    for (int i = 0; i < g.node_count;) {
        const struct stretch stretch = find_stretch(&g, i);
        if (stretch.groups > 1 && stretch.end > i + 1) {
            append_in_groups(&g, stretch);
            i = stretch.end;
        } else {
            APPEND(graph->nodes, graph->node_count, g.nodes[i]);
            i++;
        }
    }
    free(g.nodes);
    free(g.last_use);
}
