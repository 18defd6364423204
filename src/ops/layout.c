#include "ops/ops.h"

static int column_axis(const struct shape *shape)
{
    return shape->rank == 4 ? 1 : shape->rank - 1;
}

static tensor emit(const struct op_def *op, tensor x, struct shape shape)
{
    return graph_add(x.graph, &(struct node_spec){op, .in = {x}, .out = {shape}});
}

tensor reshape(tensor x, struct shape shape)
{
    const struct shape from = shape_of(x);
    if (shape_elements(&from) != shape_elements(&shape))
        return graph_fail(x.graph, "cannot reshape %s to %s", shape_phrase(&from).text,
                          shape_phrase(&shape).text);
    return emit(&op_reshape, x, shape);
}

tensor flatten(tensor x)
{
    const struct shape from = shape_of(x);
    return reshape(x, SHAPE(DT_F32, from.dim[0], shape_elements(&from) / from.dim[0]));
}

tensor concat(int count, const tensor *parts)
{
    struct node_spec spec = {&op_concat, .out = {shape_of(parts[0])}};
    const int axis = column_axis(&spec.out[0]);
    int64_t columns = 0;
    if (count > OWN_INPUTS)
        return graph_fail(parts[0].graph, "at most %d tensors can be joined at once", OWN_INPUTS);
    for (int i = 0; i < count; i++) {
        const struct shape part = shape_of(parts[i]);
        spec.out[0].dim[axis] = part.dim[axis];
        if (!shape_equal(&part, &spec.out[0]))
            return graph_fail(parts[0].graph, "joined tensors may differ only in their channels");
        columns += part.dim[axis];
        spec.in[i] = parts[i];
    }
    spec.out[0].dim[axis] = columns;
    return graph_add(parts[0].graph, &spec);
}

tensor slice(tensor x, int64_t rows, int64_t first_column, struct shape shape)
{
    const struct slice_attrs attrs = {rows, first_column};
    return graph_add(x.graph,
                     &(struct node_spec){&op_slice, WITH_ATTRS(&attrs), .in = {x}, .out = {shape}});
}

tensor repeat(tensor row, struct shape shape)
{
    return emit(&op_repeat_row, row, shape);
}

tensor sum_rows(tensor x, struct shape row)
{
    return emit(&op_sum_rows, x, row);
}

tensor bias_gradient(tensor dy, tensor bias)
{
    return bias.id ? sum_rows(dy, shape_of(bias)) : NO_TENSOR;
}

static void reshape_gradient(const struct gradient_rule *rule)
{
    rule->d_in[0] = reshape(rule->d_out[0], rule->call->in[0]);
}

static void concat_gradient(const struct gradient_rule *rule)
{
    int64_t first_column = 0;
    for (int slot = 0; slot < OWN_INPUTS && has_input(rule->call, slot); slot++) {
        const struct shape *part = &rule->call->in[slot];
        rule->d_in[slot] = slice(rule->d_out[0], shape_rows(part), first_column, *part);
        first_column += shape_columns(part);
    }
}

static void slice_gradient(const struct gradient_rule *rule)
{
    const struct slice_attrs *attrs = ATTRS(slice_attrs, rule->call);
    rule->d_in[0] = slice(rule->d_out[0], attrs->rows, -attrs->first_column, rule->call->in[0]);
}

static void sum_rows_gradient(const struct gradient_rule *rule)
{
    rule->d_in[0] = repeat(rule->d_out[0], rule->call->in[0]);
}

static void repeat_row_gradient(const struct gradient_rule *rule)
{
    rule->d_in[0] = sum_rows(rule->d_out[0], rule->call->in[0]);
}

const struct op_def op_reshape = {
    .name = "reshape",
    PLAIN(reshape_plain),
    .gradient = reshape_gradient,
    .narrow_inputs = 1U << 0,
    .narrow_outputs = 1U << 0,
};

const struct op_def op_concat = {
    .name = "concat",
    PLAIN(concat_plain),
    .gradient = concat_gradient,
    .narrow_inputs = (1U << OWN_INPUTS) - 1,
    .narrow_outputs = 1U << 0,
};

const struct op_def op_slice = {
    .name = "slice",
    PLAIN(slice_plain),
    .gradient = slice_gradient,
    .elements_read = as_many_as_output,
    .epilogues = EPILOGUE_ALL,
    .narrow_inputs = 1U << 0,
    .narrow_outputs = 1U << 0,
};

const struct op_def op_sum_rows = {
    .name = "sum_rows",
    PLAIN(sum_rows_plain),
    .gradient = sum_rows_gradient,
    .narrow_inputs = 1U << 0,
};

const struct op_def op_repeat_row = {
    .name = "repeat_row",
    PLAIN(repeat_row_plain),
    .gradient = repeat_row_gradient,
    .epilogues = EPILOGUE_ADDEND,
    .narrow_inputs = 1U << 0,
    .narrow_outputs = 1U << 0,
};
