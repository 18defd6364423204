#include "ops/ops.h"

tensor matmul(tensor a, bool transpose_a, tensor b, bool transpose_b, tensor bias)
{
    const struct matmul_attrs attrs = {
        .rows = dim(a, transpose_a),
        .columns = dim(b, !transpose_b),
        .depth = dim(a, !transpose_a),
        .transpose_a = transpose_a,
        .transpose_b = transpose_b,
    };
    if (shape_of(a).rank != 2 || shape_of(b).rank != 2 || dim(b, transpose_b) != attrs.depth)
        return graph_fail(a.graph, "the operands of a matrix product do not fit");
    return graph_add(a.graph,
                     &(struct node_spec){&op_matmul, WITH_ATTRS(&attrs), .in = {a, b, bias},
                                         .out = {SHAPE(DT_F32, attrs.rows, attrs.columns)}});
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
    .plain = matmul_plain,
    .gradient = matmul_gradient,
    .flops = matmul_flops,
    .epilogues = EPILOGUE_ALL,
};
