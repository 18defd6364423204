#include "nn/stepping.h"

struct phrase stepping_name(const char *role, int number)
{
    return format_phrase("%s.%d", role, number);
}

tensor stays_fixed(struct stepping *stepping, tensor x)
{
    if (!stepping)
        return x;
    const struct phrase name = stepping_name("fixed", stepping->fixed++);
    if (!stepping->is_start)
        return graph_input(x.graph, name.text, shape_of(x));
    graph_output(x, name.text);
    return x;
}

tensor carried_state(struct stepping *stepping, struct shape shape)
{
    struct graph *graph = stepping->step.graph;
    return stepping->is_start
               ? constant(graph, shape, 0)
               : graph_input(graph, stepping_name("state", stepping->carried).text, shape);
}

tensor carry_on(struct stepping *stepping, tensor state)
{
    if (!stepping->is_start)
        graph_output(state, stepping_name("next_state", stepping->carried++).text);
    return state;
}
