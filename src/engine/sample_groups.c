#include "engine/sample_groups.h"

#include "base/memory.h"
#include "engine/sample_rules.h"
#include "graph/planner.h"
#include "ops/ops.h"

/* The planner's time grows with the square of this, and a profile has two events for each. */
enum { MOST_NODES = 7000 };
/* Each group reads a filter anew. One that is being trained is also repacked, or summed into. */
enum { FIXED_FILTER_COST = 1, FILTER_COST = 4 };

struct grouping {
    struct graph *graph;
    struct node **nodes; /* as they were */
    int node_count, value_count;
    size_t cache_bytes;
    int *last_use;
    int *made_at; /* by tensor id: its node, or -1 */
};

struct stretch {
    int first, end;
    int64_t batch, groups;
};

static size_t activation_bytes(const struct sample_rule *rule, const struct node *node)
{
    size_t bytes = 0;
    for (int slot = 0; slot < MAX_INPUTS; slot++)
        bytes += input_is_by_sample(rule, node, slot) ? shape_bytes(&node->call.in[slot]) : 0;
    for (int slot = 0; !rule->sums && slot < node->call.outputs; slot++)
        bytes += shape_bytes(&node->call.out[slot]);
    return bytes;
}

/* The groups in which it has more to do with its activations than with its other operands. */
static int64_t most_groups_for(const struct node *node, size_t activations)
{
    const double others = call_bytes(&node->call) - (double)activations;
    const double cost = node->call.has_fixed_weights ? FIXED_FILTER_COST : FILTER_COST;
    return (int64_t)((double)activations / fmax(cost * others, 1));
}

/* Whether it reads, as a whole, something that the stretch makes in parts. */
static bool waits_for_stretch(const struct grouping *g, struct stretch stretch,
                              const struct sample_rule *rule, const struct node *node)
{
    for (int slot = 0; slot < MAX_INPUTS; slot++) {
        const int maker = g->made_at[node->in[slot]];
        if (maker >= stretch.first && maker < stretch.end &&
            (!input_is_by_sample(rule, node, slot) ||
             sample_rule_of(g->graph, g->nodes[maker])->sums))
            return true;
    }
    return false;
}

static struct stretch find_stretch(const struct grouping *g, int first)
{
    struct stretch stretch = {first, first, g->nodes[first]->call.in[0].dim[0], 1};
    const int64_t affordable = MAX(MOST_NODES / g->node_count, 1);
    for (int64_t most = stretch.batch; stretch.end < g->node_count; stretch.end++) {
        const struct node *node = g->nodes[stretch.end];
        const struct sample_rule *rule = sample_rule_of(g->graph, node);
        if (!rule || node->call.in[0].dim[0] != stretch.batch ||
            waits_for_stretch(g, stretch, rule, node))
            break;
        const size_t bytes = activation_bytes(rule, node);
        const int64_t fitting = MAX((int64_t)(g->cache_bytes * (size_t)stretch.batch / bytes), 1);
        const int64_t groups =
            MAX(stretch.groups, MIN(divide_up(stretch.batch, fitting), affordable));
        most = MIN(most, most_groups_for(node, bytes));
        if (groups > most)
            break;
        stretch.groups = groups;
    }
    return stretch;
}

static int32_t add_value(struct graph *graph, struct value value)
{
    APPEND(graph->values, graph->value_count, value);
    return graph->value_count - 1;
}

/* Part `index` of `parts` along the first axis. A local one has memory of its own. */
static int32_t add_part(struct graph *graph, int32_t id, int64_t index, int64_t parts,
                        bool is_local)
{
    struct value part = {graph->values[id].shape, graph->values[id].home};
    const int64_t count = part.shape.dim[0], first = group_start(count, index, parts);
    if (!is_local) {
        part.whole = id;
        part.part_offset = shape_bytes(&part.shape) / (size_t)count * (size_t)first;
    }
    part.shape.dim[0] = group_start(count, index + 1, parts) - first;
    return add_value(graph, part);
}

static void append_node(struct graph *graph, struct node node)
{
    struct node *added = xcalloc(1, sizeof *added);
    *added = node;
    for (int slot = 0; slot < MAX_INPUTS; slot++)
        added->call.in[slot] = graph->values[node.in[slot]].shape;
    for (int slot = 0; slot < node.call.outputs; slot++) {
        added->call.out[slot] = graph->values[node.out[slot]].shape;
        graph->values[node.out[slot]].producer = added;
    }
    APPEND(graph->nodes, graph->node_count, added);
}

/* Both arrays are indexed by the ids that the graph had before. */
struct copying {
    const struct grouping *grouping;
    struct stretch stretch;
    int32_t *tables; /* of a sum: a row for each group */
    int32_t *own;    /* the present group's part */
};

static int32_t own_part(const struct copying *c, int32_t id, int64_t group)
{
    const struct grouping *g = c->grouping;
    const bool is_local = g->made_at[id] >= c->stretch.first && g->last_use[id] < c->stretch.end;
    if (!c->own[id])
        c->own[id] = add_part(g->graph, id, group, c->stretch.groups, is_local);
    return c->own[id];
}

static int32_t own_row(const struct copying *c, int32_t id, int64_t group)
{
    struct graph *graph = c->grouping->graph;
    const struct shape sum = graph->values[id].shape;
    const struct value table = {SHAPE(DT_F32, c->stretch.groups, shape_elements(&sum)), HOME_ARENA};
    if (!c->tables[id])
        c->tables[id] = add_value(graph, table);
    const int32_t row = add_part(graph, c->tables[id], group, c->stretch.groups, false);
    graph->values[row].shape = sum;
    return row;
}

static void append_copy(const struct copying *c, const struct node *original, int64_t group)
{
    struct graph *graph = c->grouping->graph;
    const struct sample_rule *rule = sample_rule_of(graph, original);
    struct node node = *original;
    for (int slot = 0; slot < MAX_INPUTS; slot++)
        if (input_is_by_sample(rule, original, slot))
            node.in[slot] = own_part(c, node.in[slot], group);
    for (int slot = 0; slot < node.call.outputs; slot++) {
        graph->values[node.out[slot]].producer = NULL;
        node.out[slot] = (rule->sums ? own_row : own_part)(c, node.out[slot], group);
    }
    attrs_for_group(&node, c->stretch.batch, graph->values[node.in[0]].shape.dim[0]);
    append_node(graph, node);
}

static void append_merges(const struct copying *c, const struct node *original)
{
    const int32_t *out = original->out;
    struct node merge = {&op_sum_rows, {.outputs = 1}, .pass = original->pass, original->layer};
    if (original->op == &op_batch_stats) {
        merge.op = &op_merge_stats;
        merge.call.outputs = 2;
        ((struct merge_stats_attrs *)merge.call.attrs)->batch = c->stretch.batch;
    }
    for (int first = 0; first < original->call.outputs; first += merge.call.outputs) {
        for (int slot = 0; slot < merge.call.outputs; slot++) {
            merge.in[slot] = c->tables[out[first + slot]];
            merge.out[slot] = out[first + slot];
        }
        append_node(c->grouping->graph, merge);
    }
}

static void append_in_groups(const struct grouping *g, struct stretch stretch)
{
    const size_t values = (size_t)g->value_count;
    const struct copying copying = {g, stretch, xcalloc(values, sizeof(int32_t)),
                                    xcalloc(values, sizeof(int32_t))};
    for (int64_t group = 0; group < stretch.groups; group++) {
        memset(copying.own, 0, values * sizeof *copying.own);
        for (int i = stretch.first; i < stretch.end; i++)
            append_copy(&copying, g->nodes[i], group);
    }
    for (int i = stretch.first; i < stretch.end; i++) {
        if (copying.tables[g->nodes[i]->out[0]])
            append_merges(&copying, g->nodes[i]);
        free(g->nodes[i]);
    }
    free(copying.tables);
    free(copying.own);
}

void group_samples(struct graph *graph, size_t cache_bytes)
{
    const struct grouping g = {graph,
                               graph->nodes,
                               graph->node_count,
                               graph->value_count,
                               cache_bytes,
                               find_last_uses(graph),
                               xcalloc((size_t)graph->value_count, sizeof(int))};
    for (int id = 0; id < g.value_count; id++)
        g.made_at[id] = -1;
    for (int i = 0; i < g.node_count; i++)
        for (int slot = 0; slot < g.nodes[i]->call.outputs; slot++)
            g.made_at[g.nodes[i]->out[slot]] = i;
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
    free(g.made_at);
}
