#include "ops/ops.h"

#include "base/memory.h"

tensor matmul(tensor a, bool transpose_a, tensor b, bool transpose_b, tensor bias)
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
    };
    if (MIN(left.rank, right.rank) < 2 || MAX(left.rank, right.rank) > 3 ||
        b_sides[transpose_b] != attrs.depth)
        return graph_fail(a.graph, "the operands of a matrix product do not fit");
    struct shape out = transpose_a ? SHAPE(DT_F32, attrs.rows, 0) : left;
    out.dim[out.rank - 1] = attrs.columns;
    return graph_add(a.graph, &(struct node_spec){&op_matmul, WITH_ATTRS(&attrs),
                                                  .in = {a, b, bias}, .out = {out}});
}

static double matmul_flops(const struct call *call)
{
    const struct matmul_attrs *m = ATTRS(matmul_attrs, call);
    return 2.0 * (double)m->rows * (double)m->columns * (double)m->depth;
}

static void matmul_gradient(const struct gradient_rule *rule)
{
    const struct matmul_attrs *m = ATTRS(matmul_attrs, rule->call);
    const tensor a = rule->in[0], b = rule->in[1], dy = rule->d_out[0];
    rule->d_in[2] = bias_gradient(dy, rule->in[2]);
    rule->d_in[1] = m->transpose_b ? matmul(dy, true, a, m->transpose_a, NO_TENSOR)
                                   : matmul(a, !m->transpose_a, dy, false, NO_TENSOR);
    rule->d_in[0] = m->transpose_a ? matmul(b, m->transpose_b, dy, true, NO_TENSOR)
                                   : matmul(dy, false, b, !m->transpose_b, NO_TENSOR);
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
