#include "graph/planner.h"

#include "base/memory.h"

#include <stdlib.h>

static int largest_first(const void *a, const void *b, void *context)
{
    const struct lifetime *buffers = context;
    const int i = *(const int *)a, j = *(const int *)b;
    if (buffers[i].bytes != buffers[j].bytes)
        return buffers[i].bytes > buffers[j].bytes ? -1 : 1;
    return i - j;
}

/* `placed` lists the buffers that have an offset, in rising order of it. */
static size_t tightest_gap(const struct lifetime *buffers, const int *placed, int placed_count,
                           const struct lifetime *wanted)
{
    size_t free_from = 0, best_offset = 0, best_gap = SIZE_MAX;
    for (int i = 0; i < placed_count; i++) {
        const struct lifetime *other = &buffers[placed[i]];
        if (other->last < wanted->first || other->first > wanted->last)
            continue;
        if (other->offset >= free_from + wanted->bytes && other->offset - free_from < best_gap) {
            best_gap = other->offset - free_from;
            best_offset = free_from;
        }
        free_from = MAX(free_from, other->offset + other->bytes);
    }
    return best_gap == SIZE_MAX ? free_from : best_offset;
}

size_t place_lifetimes(struct lifetime *buffers, int count)
{
    int *order = xcalloc((size_t)count, sizeof *order);
    int *placed = xcalloc((size_t)count, sizeof *placed);
    for (int i = 0; i < count; i++)
        order[i] = i;
    qsort_r(order, (size_t)count, sizeof *order, largest_first, buffers);

    size_t total = 0;
    for (int done = 0; done < count; done++) {
        struct lifetime *buffer = &buffers[order[done]];
        buffer->offset = tightest_gap(buffers, placed, done, buffer);
        total = MAX(total, buffer->offset + buffer->bytes);
        int at = done;
        for (; at > 0 && buffers[placed[at - 1]].offset > buffer->offset; at--)
            placed[at] = placed[at - 1];
        placed[at] = order[done];
    }
    free(order);
    free(placed);
    return total;
}

int *find_last_uses(const struct graph *graph)
{
    int *last_use = xcalloc((size_t)graph->value_count, sizeof *last_use);
    for (int i = 0; i < graph->node_count; i++) {
        for (int slot = 0; slot < MAX_INPUTS; slot++)
            last_use[graph->nodes[i]->in[slot]] = i;
        for (int slot = 0; slot < MAX_OUTPUTS; slot++)
            last_use[graph->nodes[i]->out[slot]] = i;
    }
    for (int id = 1; id < graph->value_count; id++) {
        const int32_t whole = graph->values[id].whole;
        if (graph->values[id].name)
            last_use[id] = graph->node_count;
        if (whole)
            last_use[whole] = MAX(last_use[whole], last_use[id]);
    }
    for (int id = 1; id < graph->value_count; id++)
        if (graph->values[id].whole)
            last_use[id] = last_use[graph->values[id].whole];
    return last_use;
}

/* An input that dies at node `at` and whose memory output 0 may take, or 0. */
static int32_t overwritable_input(const struct graph *graph, int at, const int *last_use)
{
    const struct node *node = graph->nodes[at];
    for (int slot = 0; slot < MAX_INPUTS; slot++) {
        const int32_t id = node->in[slot];
        bool safe = id && graph->values[id].home == HOME_ARENA && !graph->values[id].whole &&
                    last_use[id] == at && shape_equal(&node->call.in[slot], &node->call.out[0]);
        for (int other = 0; safe && other < MAX_INPUTS; other++)
            safe = node->in[other] != id || node->op->may_overwrite & 1U << other;
        if (safe)
            return id;
    }
    return 0;
}

size_t plan_arena(const struct graph *graph, bool reuse, size_t *offsets)
{
    const size_t values = (size_t)graph->value_count;
    int *last_use = find_last_uses(graph);
    int *buffer_of = xcalloc(values, sizeof *buffer_of);
    struct lifetime *buffers = xcalloc(values, sizeof *buffers);
    int count = 1; /* buffer 0 is empty, and stands for every tensor that lives elsewhere */

    for (int i = 0; i < graph->node_count; i++) {
        const struct node *node = graph->nodes[i];
        for (int slot = 0; slot < node->call.outputs; slot++) {
            const int32_t whole = graph->values[node->out[slot]].whole;
            const int32_t id = whole ? whole : node->out[slot];
            if (graph->values[id].home != HOME_ARENA || buffer_of[id])
                continue;
            const int32_t donor =
                reuse && slot == 0 && !whole ? overwritable_input(graph, i, last_use) : 0;
            buffer_of[id] = donor ? buffer_of[donor] : count++;
            struct lifetime *buffer = &buffers[buffer_of[id]];
            if (!donor)
                *buffer = (struct lifetime){
                    .bytes = align_bytes(shape_bytes(&graph->values[id].shape)), .first = i};
            buffer->last = reuse ? last_use[id] : graph->node_count;
        }
    }
    const size_t bytes = place_lifetimes(buffers + 1, count - 1);
    for (size_t id = 0; id < values; id++)
        offsets[id] = buffers[buffer_of[id]].offset;
    free(last_use);
    free(buffer_of);
    free(buffers);
    return bytes;
}
