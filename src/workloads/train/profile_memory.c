#include "workloads/train/profile.h"

#include "base/memory.h"
#include "graph/planner.h"

#include <stdlib.h>
#include <string.h>

static void add_bytes(json_t *layers, const char *layer, enum role role, double bytes)
{
    if (bytes > 0)
        json_add(json_row(layers, *layer ? layer : "(model)"), role_names[role], bytes);
}

static void add_variables(const struct store *store, json_t *layers)
{
    for (int i = 0; i < store->count; i++) {
        const struct variable *variable = &store->variables[i];
        const char *dot = strrchr(variable->name, '.');
        const struct phrase layer =
            variable->kind == VARIABLE_CONTROL
                ? format_phrase("optimizer")
                : format_phrase("%.*s", dot ? (int)(dot - variable->name) : 0, variable->name);
        const double bytes = (double)align_bytes(shape_bytes(&variable->shape));
        add_bytes(layers, layer.text, ROLE_WEIGHTS,
                  store->bytes[REGION_NARROW] ? 1.5 * bytes : bytes);
        for (int region = REGION_GRADIENTS; region <= REGION_STATE_2; region++)
            if (variable->offset < store->bytes[region])
                add_bytes(layers, layer.text,
                          region == REGION_GRADIENTS ? ROLE_GRADIENTS : ROLE_OPTIMIZER, bytes);
    }
}

static double arena_bytes_of(const struct graph *graph, int32_t id)
{
    const struct value *value = &graph->values[id];
    return value->home == HOME_ARENA && value->producer
               ? (double)align_bytes(shape_bytes(&value->shape))
               : 0;
}

/* The node after which most is alive. */
static int fullest_moment(const struct graph *graph, const int *last_use)
{
    double *change = xcalloc((size_t)graph->node_count + 1, sizeof *change);
    double alive = 0, most = 0;
    int moment = 0;
    for (int i = 0; i < graph->node_count; i++) {
        for (int slot = 0; slot < graph->nodes[i]->call.outputs; slot++) {
            const int32_t id = graph->nodes[i]->out[slot];
            change[i] += arena_bytes_of(graph, id);
            change[last_use[id]] -= arena_bytes_of(graph, id);
        }
        alive += change[i];
        if (alive > most) {
            most = alive;
            moment = i;
        }
    }
    free(change);
    return moment;
}

void profile_memory(const struct plan *plan, json_t *layers)
{
    const struct graph *graph = &plan->graph;
    int *last_use = find_last_uses(graph);
    const int moment = fullest_moment(graph, last_use);
    double unowned = (double)engine_memory(plan->engine).by_role[ROLE_ACTIVATIONS];
    add_variables(&plan->engine->store, layers);
    for (int i = 0; i < graph->node_count; i++) {
        const struct node *node = graph->nodes[i];
        for (int slot = 0; i <= moment && slot < node->call.outputs; slot++) {
            const int32_t id = node->out[slot];
            const double bytes = last_use[id] > moment ? arena_bytes_of(graph, id) : 0;
            add_bytes(layers, node->layer, ROLE_ACTIVATIONS, bytes);
            unowned -= bytes;
        }
        /* All layers share one workspace, so a layer's figure is its largest need. */
        const json_t *row = json_object_get(layers, *node->layer ? node->layer : "(model)");
        add_bytes(layers, node->layer, ROLE_WORKSPACE,
                  (double)plan->steps[i].choice->kernel.workspace_bytes -
                      json_number_value(json_object_get(row, role_names[ROLE_WORKSPACE])));
    }
    add_bytes(layers, "(inputs and gaps)", ROLE_ACTIVATIONS, unowned);
    free(last_use);
}
