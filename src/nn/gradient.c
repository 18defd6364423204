#include "nn/gradient.h"

#include "base/memory.h"
#include "ops/ops.h"

#include <stdlib.h>

/* Both arrays are indexed by the ids that existed when differentiation began. */
struct backward {
    struct graph *graph;
    bool *depends; /* on one of the xs */
    int32_t *sum;  /* the gradient gathered so far */
};

static void mark_dependents(struct backward *backward)
{
    for (int i = 0; i < backward->graph->node_count; i++) {
        const struct node *node = backward->graph->nodes[i];
        bool depends = false;
        /* A gate has slope zero almost everywhere. */
        for (int slot = 0; slot < MAX_INPUTS; slot++)
            depends |= slot != IN_GATE && backward->depends[node->in[slot]];
        for (int slot = 0; slot < node->call.outputs; slot++)
            backward->depends[node->out[slot]] |= depends;
    }
}

static void accumulate(struct backward *backward, int32_t id, tensor part)
{
    if (!part.id || !backward->depends[id])
        return;
    const tensor so_far = {backward->graph, backward->sum[id]};
    backward->sum[id] = (so_far.id ? add(part, so_far) : part).id;
}

static void differentiate_node(struct backward *backward, const struct node *node)
{
    struct graph *graph = backward->graph;
    tensor in[MAX_INPUTS], d_in[MAX_INPUTS] = {0}, out[MAX_OUTPUTS], d_out[MAX_OUTPUTS];
    bool reached = false, passes_on = false;
    for (int slot = 0; slot < MAX_INPUTS; slot++) {
        in[slot] = (tensor){graph, node->in[slot]};
        passes_on |= backward->depends[node->in[slot]];
    }
    for (int slot = 0; slot < MAX_OUTPUTS; slot++) {
        out[slot] = (tensor){graph, node->out[slot]};
        d_out[slot] = (tensor){graph, backward->sum[node->out[slot]]};
        reached |= d_out[slot].id != 0;
    }
    if (!reached || !passes_on)
        return;
    graph->scope = node->layer;
    if (!node->op->gradient) {
        graph_fail(graph, "%s cannot be differentiated", node->op->name);
        return;
    }

    struct gradient_rule rule = {&node->call, in, out, d_out, .d_in = d_in};
    const unsigned epilogues = call_epilogues(&node->call);
    if (epilogues == EPILOGUE_ACTIVATION && node->op->gradient_covers_activation)
        rule.activation = node->call.activation;
    else if (node->call.activation != ACTIVATION_NONE)
        d_out[0] = gate_by(d_out[0], in[IN_GATE].id ? in[IN_GATE] : out[0], node->call.activation);
    d_in[IN_ADDEND] = d_out[0];
    node->op->gradient(&rule);
    for (int slot = 0; slot < MAX_INPUTS; slot++)
        accumulate(backward, node->in[slot], d_in[slot]);
}

void weighted_gradient(tensor y, double weight, tensor scale, int count, const tensor *xs,
                       tensor *gradients)
{
    struct graph *graph = y.graph;
    for (int i = 0; i < count; i++)
        gradients[i] = (tensor){graph, -1};
    if (graph_failed(graph))
        return;

    struct backward backward = {
        .graph = graph,
        .depends = xcalloc((size_t)graph->value_count, sizeof(bool)),
        .sum = xcalloc((size_t)graph->value_count, sizeof(int32_t)),
    };
    for (int i = 0; i < count; i++)
        backward.depends[xs[i].id] = true;
    mark_dependents(&backward);

    const char *scope = graph->scope;
    const enum pass pass = graph->pass;
    const int node_count = graph->node_count;
    graph->pass = PASS_BACKWARD;
    accumulate(&backward, y.id,
               scale.id ? scaled_seed(scale, weight) : constant(graph, shape_of(y), weight));
    for (int i = node_count - 1; i >= 0 && !graph_failed(graph); i--)
        differentiate_node(&backward, graph->nodes[i]);
    graph->scope = scope;
    graph->pass = pass;

    for (int i = 0; i < count && !graph_failed(graph); i++)
        gradients[i].id = backward.sum[xs[i].id];
    free(backward.depends);
    free(backward.sum);
}

void gradient(tensor y, int count, const tensor *xs, tensor *gradients)
{
    weighted_gradient(y, 1, NO_TENSOR, count, xs, gradients);
}
