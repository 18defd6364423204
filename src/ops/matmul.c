#include "ops/ops.h"

#include "base/memory.h"

static tensor emit_product(tensor a, bool transpose_a, tensor b, bool transpose_b, tensor bias,
                           int64_t idle_terms)
{
    const struct shape left = shape_of(a), right = shape_of(b);
    const int64_t a_sides[] = {shape_rows(&left), shape_columns(&left)};
    const int64_t b_sides[] = {shape_rows(&right), shape_columns(&right)};
    const struct matmul_attrs attrs = {
        .rows = a_sides[transpose_a],
        .columns = b_sides[!transpose_b],
        .depth = a_sides[!transpose_a],
        .transpose_a = transpose_a,
        .transpose_b = transpose_b,
        .idle_terms = idle_terms,
    };
    if (MIN(left.rank, right.rank) < 2 || MAX(left.rank, right.rank) > 3 ||
        b_sides[transpose_b] != attrs.depth)
        return graph_fail(a.graph, "the operands of a matrix product do not fit");
    struct shape out = transpose_a ? SHAPE(DT_F32, attrs.rows, 0) : left;
    out.dim[out.rank - 1] = attrs.columns;
    return graph_add(a.graph, &(struct node_spec){&op_matmul, WITH_ATTRS(&attrs),
                                                  .in = {a, b, bias}, .out = {out}});
}

tensor matmul(tensor a, bool transpose_a, tensor b, bool transpose_b, tensor bias)
{
    return emit_product(a, transpose_a, b, transpose_b, bias, 0);
}

tensor pad_product(tensor product, int64_t multiple)
{
    struct graph *graph = product.graph;
    const struct node *node = product.id > 0 ? graph->values[product.id].producer : NULL;
    if (!node || node->op != &op_matmul || call_epilogues(&node->call))
        return product;
    const struct matmul_attrs m = *ATTRS(matmul_attrs, &node->call);
    const int64_t columns = round_up(m.columns, multiple);
    if (columns == m.columns)
        return product;

    const char *scope = graph->scope;
    graph->scope = node->layer;
    tensor b = {graph, node->in[1]}, bias = {graph, node->in[2]};
    b = m.transpose_b ? slice(b, 1, 0, SHAPE(DT_F32, columns, m.depth))
                      : slice(b, m.depth, 0, SHAPE(DT_F32, m.depth, columns));
    if (bias.id)
        bias = slice(bias, 1, 0, SHAPE(DT_F32, columns));
    product = emit_product((tensor){graph, node->in[0]}, m.transpose_a, b, m.transpose_b, bias,
                           m.rows * m.depth * (columns - m.columns));
    graph->scope = scope;
    return product;
}

static double matmul_flops(const struct call *call)
{
    const struct matmul_attrs *m = ATTRS(matmul_attrs, call);
    return 2.0 * ((double)m->rows * (double)m->columns * (double)m->depth - (double)m->idle_terms);
}

static void matmul_gradient(const struct gradient_rule *rule)
{
    const struct matmul_attrs *m = ATTRS(matmul_attrs, rule->call);
    const tensor a = rule->in[0], b = rule->in[1], dy = rule->d_out[0];
    const int64_t idle = m->idle_terms;
    rule->d_in[2] = bias_gradient(dy, rule->in[2]);
    rule->d_in[1] = m->transpose_b ? emit_product(dy, true, a, m->transpose_a, NO_TENSOR, idle)
                                   : emit_product(a, !m->transpose_a, dy, false, NO_TENSOR, idle);
    rule->d_in[0] = m->transpose_a ? emit_product(b, m->transpose_b, dy, true, NO_TENSOR, idle)
                                   : emit_product(dy, false, b, !m->transpose_b, NO_TENSOR, idle);
}

const struct op_def op_matmul = {
    .name = "matmul",
    PLAIN(matmul_plain),
    .gradient = matmul_gradient,
    .flops = matmul_flops,
    .epilogues = EPILOGUE_ALL,
    .narrow_inputs = 1U << 0 | 1U << 1,
    .narrow_outputs = 1U << 0,
    .widens = true,
};
