#include "engine/recompute.h"

#include "base/memory.h"
#include "graph/planner.h"

#include <stdlib.h>

/* What the nodes after the forward pass do with a tensor. */
struct later_use {
    int first; /* node, or 0 */
    double flops;
};

static struct later_use *find_later_uses(const struct graph *graph)
{
    struct later_use *uses = xcalloc((size_t)graph->value_count, sizeof *uses);
    for (int i = graph->node_count - 1; i >= 0; i--) {
        const struct node *node = graph->nodes[i];
        for (int slot = 0; node->pass != PASS_FORWARD && slot < MAX_INPUTS; slot++) {
            uses[node->in[slot]].first = i;
            uses[node->in[slot]].flops += call_flops(node->op, &node->call);
        }
    }
    return uses;
}

static bool can_repeat(const struct graph *graph, const struct node *node, int at,
                       const int *last_use, const int32_t *copy_of)
{
    const struct value *output = &graph->values[node->out[0]];
    if (!node->op->repeats || node->pass != PASS_FORWARD || output->home != HOME_ARENA ||
        output->name || node->in[IN_ADDEND])
        return false;
    bool can = true;
    for (int slot = 0; slot < MAX_INPUTS; slot++) {
        const int32_t id = node->in[slot];
        can &= !id || graph->values[id].home != HOME_ARENA || (last_use[id] >= at && !copy_of[id]);
    }
    return can;
}

/* Without its parameters, so that the plans of all lengths repeat the same nodes. */
static double bytes_to_repeat(const struct node *node)
{
    return 2 * (double)shape_bytes(&node->call.out[0]);
}

/* Returns the copy's output 0. */
static int32_t append_copy(struct graph *graph, const struct node *original)
{
    struct node *copy = xcalloc(1, sizeof *copy);
    *copy = *original;
    copy->pass = PASS_BACKWARD;
    for (int slot = 0; slot < copy->call.outputs; slot++) {
        const struct value value = {copy->call.out[slot], HOME_ARENA, .producer = copy};
        APPEND(graph->values, graph->value_count, value);
        copy->out[slot] = graph->value_count - 1;
    }
    APPEND(graph->nodes, graph->node_count, copy);
    return copy->out[0];
}

void recompute_activations(struct graph *graph, double flops_per_byte)
{
    struct later_use *uses = find_later_uses(graph);
    int *last_use = find_last_uses(graph);
    int32_t *copy_of = xcalloc((size_t)graph->value_count, sizeof *copy_of);
    struct node **nodes = graph->nodes;
    const int count = graph->node_count;
    graph->nodes = NULL;
    graph->node_count = 0;
    bool has_updated = false; /* after which the weights are others */
    for (int i = 0; i < count; i++) {
        struct node *node = nodes[i];
        has_updated |= node->pass == PASS_UPDATE;
        for (int slot = 0; node->pass != PASS_FORWARD && slot < MAX_INPUTS; slot++) {
            const int32_t id = node->in[slot];
            const struct node *producer = graph->values[id].producer;
            if (!has_updated && !copy_of[id] && uses[id].first == i && producer &&
                producer->out[0] == id && can_repeat(graph, producer, i, last_use, copy_of) &&
                uses[id].flops >= flops_per_byte * bytes_to_repeat(producer))
                copy_of[id] = append_copy(graph, producer);
            node->in[slot] = copy_of[id] ? copy_of[id] : id;
        }
        APPEND(graph->nodes, graph->node_count, node);
    }
    free(nodes);
    free(uses);
    free(last_use);
    free(copy_of);
}
