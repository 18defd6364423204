#include "ops/ops.h"

#include "base/memory.h"

/* A whole table would take more memory than a small batch. */
enum { CHECKED_ROWS = 2048 };

tensor look_up(tensor table, tensor ids, struct embedding_attrs attrs)
{
    const struct shape all = shape_of(table);
    struct shape rows = shape_of(ids);
    if (rows.dtype != DT_I64 || rows.rank > 2)
        return graph_fail(table.graph, "an embedding takes int64 tokens of rank 1 or 2");
    rows.dtype = DT_F32;
    rows.dim[rows.rank++] = shape_columns(&all);
    return graph_add(table.graph, &(struct node_spec){&op_embedding, WITH_ATTRS(&attrs),
                                                      .in = {table, ids}, .out = {rows}});
}

tensor sinusoids(struct graph *graph, int64_t steps, int64_t width)
{
    return graph_add(graph,
                     &(struct node_spec){&op_sinusoids, .out = {SHAPE(DT_F32, steps, width)}});
}

tensor count_positions(tensor ids, int64_t padding)
{
    const struct embedding_attrs attrs = {.padding = padding};
    return graph_add(ids.graph, &(struct node_spec){&op_count_positions, WITH_ATTRS(&attrs),
                                                    .in = {ids}, .out = {shape_of(ids)}});
}

static void embedding_gradient(const struct gradient_rule *rule)
{
    const struct node_spec spec = {&op_embedding_grad,
                                   WITH_ATTRS(ATTRS(embedding_attrs, rule->call)),
                                   .in = {rule->d_out[0], rule->in[1]}, .out = {rule->call->in[0]}};
    rule->d_in[0] = graph_add(rule->in[0].graph, &spec);
}

static void restrict_to_table(const struct call *call, struct range *by_slot)
{
    by_slot[1] = (struct range){0, (double)MIN(shape_rows(&call->in[0]), CHECKED_ROWS)};
}

static void restrict_to_gradient(const struct call *call, struct range *by_slot)
{
    by_slot[1] = (struct range){0, (double)shape_rows(&call->out[0])};
}

static int64_t in_a_used_row(const struct call *call, void *const *in, int64_t index)
{
    const int64_t width = shape_columns(&call->out[0]);
    const int64_t which = index / width % MAX(shape_elements(&call->in[1]), 1);
    return (int64_t)INPUT(1, which) * width + index % width;
}

const struct op_def op_embedding = {
    .name = "embedding",
    PLAIN(embedding_plain),
    .gradient = embedding_gradient,
    .elements_read = as_many_as_output,
    .restrict_inputs = restrict_to_table,
    .checked_rows = CHECKED_ROWS,
    .narrow_outputs = 1U << 0,
};

const struct op_def op_embedding_grad = {
    .name = "embedding_grad",
    PLAIN(embedding_grad_plain),
    .restrict_inputs = restrict_to_gradient,
    .rare_element = in_a_used_row,
    .epilogues = EPILOGUE_ADDEND,
    .narrow_inputs = 1U << 0,
};

const struct op_def op_sinusoids = {
    .name = "sinusoids",
    PLAIN(sinusoids_plain),
};

const struct op_def op_count_positions = {
    .name = "count_positions",
    PLAIN(count_positions_plain),
};
