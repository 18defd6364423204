#include "engine/fuse.h"

#include "base/memory.h"
#include "ops/ops.h"

#include <stdlib.h>

static void swap_summands(struct node *node)
{
    const int32_t first = node->in[0];
    node->in[0] = node->in[IN_ADDEND];
    node->in[IN_ADDEND] = first;
}

static bool can_absorb(const struct graph *graph, const struct node *follower, const int *readers,
                       unsigned accepted)
{
    const struct value *between = &graph->values[follower->in[0]];
    const struct node *producer = between->producer;
    if (!producer || producer->call.outputs != 1 || readers[follower->in[0]] != 1 ||
        between->home != HOME_ARENA || between->name)
        return false;
    /* An epilogue adds once and then activates once, in that order. */
    const unsigned has = call_epilogues(&producer->call), wants = call_epilogues(&follower->call);
    if (has & (EPILOGUE_ACTIVATION | EPILOGUE_GATE) || has & wants)
        return false;
    return (wants & ~(accepted & producer->op->epilogues)) == 0;
}

/* The follower becomes the fused node, since only there are all its inputs ready. */
static void absorb(const struct graph *graph, struct node *follower)
{
    struct node fused = *graph->values[follower->in[0]].producer;
    for (int slot = IN_ADDEND; slot <= IN_GATE; slot++) {
        if (follower->in[slot]) {
            fused.in[slot] = follower->in[slot];
            fused.call.in[slot] = follower->call.in[slot];
        }
    }
    fused.call.activation = follower->call.activation;
    fused.out[0] = follower->out[0];
    *follower = fused;
}

void fuse_epilogues(struct graph *graph, unsigned accepted)
{
    if (graph_failed(graph))
        return;
    graph_prune(graph);
    int *readers = graph_count_readers(graph);
    for (int i = 0; i < graph->node_count; i++) {
        struct node *node = graph->nodes[i];
        if (node->op != &op_pointwise || !call_epilogues(&node->call))
            continue;
        /* Of two summands, try the later first: moving its producer here keeps least alive. */
        if (node->in[IN_ADDEND] > node->in[0])
            swap_summands(node);
        if (node->in[IN_ADDEND] && !can_absorb(graph, node, readers, accepted))
            swap_summands(node);
        if (can_absorb(graph, node, readers, accepted))
            absorb(graph, node);
    }
    free(readers);
    graph_prune(graph);
}
