#include "nn/sequences.h"

#include "nn/control.h"

tensor layer_norm(tensor x, const char *name, double epsilon)
{
    const struct shape row = SHAPE(DT_F32, width_of(x));
    scope_push(x, "%s", name);
    const tensor gamma = parameter(x.graph, "weight", row, CONSTANT(1));
    const tensor beta = parameter(x.graph, "bias", row, CONSTANT(0));
    x = normalize_rows(x, gamma, beta, epsilon);
    scope_pop(x);
    return x;
}

tensor embedding_table(struct graph *graph, const char *name, struct embedding_args args)
{
    return parameter(graph, format_phrase("%s.weight", name).text,
                     SHAPE(DT_F32, args.rows, args.width), args.init);
}

tensor embed(tensor table, tensor ids, int64_t padding)
{
    return look_up(table, ids, (struct embedding_attrs){1, padding});
}

tensor add_rows(tensor x, tensor table, int64_t rows)
{
    const struct shape all = shape_of(table);
    if (rows > shape_rows(&all))
        return graph_fail(x.graph, "it has %ld positions, and not %ld", (long)shape_rows(&all),
                          (long)rows);
    return add(x, repeat(slice(table, 1, 0, SHAPE(DT_F32, rows, width_of(x))), shape_of(x)));
}

tensor first_step(tensor x)
{
    return slice(x, dim(x, 0), 0, SHAPE(DT_F32, dim(x, 0), dim(x, 2)));
}

/* The order of keys does not matter, so the newest go in front and the rest move up. */
static struct attention_args with_earlier_steps(struct stepping *stepping,
                                                struct attention_args args)
{
    const int64_t batch = dim(args.queries, 0), width = dim(args.queries, 2) / 3;
    const struct shape all = SHAPE(DT_F32, batch, stepping->room, 2 * width);
    const tensor newest = slice(args.queries, batch, width, all);
    args.memory = carry_on(
        stepping, add(newest, slice(carried_state(stepping, all), batch, -2 * width, all)));
    args.queries = slice(args.queries, batch, 0, SHAPE(DT_F32, batch, 1, width));
    args.key_lengths = stepping->seen;
    args.causal = false;
    return args;
}

tensor attention_layer(struct stepping *stepping, struct attention_args args)
{
    if (args.memory.id)
        args.memory = stays_fixed(stepping, args.memory);
    else if (stepping)
        args = with_earlier_steps(stepping, args);
    struct graph *graph = args.queries.graph;
    args.dropout = graph->training ? args.dropout : 0;
    if (args.dropout > 0) {
        args.seed = random_seed(graph);
        args.step = step_counter(graph);
        args.part = batch_part(graph);
    }
    return attend(args);
}

/* x through the rows of the packed projection from `first` on. */
static tensor project(tensor x, tensor weight, tensor bias, int64_t first, int64_t rows)
{
    const int64_t width = dim(weight, 1);
    if (rows < dim(weight, 0)) {
        weight = slice(weight, 1, first * width, SHAPE(DT_F32, rows, width));
        bias = slice(bias, 1, first, SHAPE(DT_F32, rows));
    }
    return matmul(x, false, weight, true, bias);
}

tensor multihead_attention(tensor x, const char *name, struct initializer of_output,
                           struct stepping *stepping, struct attention_args args)
{
    const int64_t width = dim(x, 2);
    scope_push(x, "%s", name);
    const tensor weight = parameter(x.graph, "in_proj_weight", SHAPE(DT_F32, 3 * width, width),
                                    XAVIER_UNIFORM(width, 3 * width));
    const tensor bias = parameter(x.graph, "in_proj_bias", SHAPE(DT_F32, 3 * width), CONSTANT(0));
    args.queries = project(x, weight, bias, 0, args.memory.id ? width : 3 * width);
    if (args.memory.id)
        args.memory = project(args.memory, weight, bias, width, 2 * width);
    x = linear(attention_layer(stepping, args), "out_proj", .out = (int)width,
               .weight_init = of_output, .bias_init = CONSTANT(0));
    scope_pop(x);
    return x;
}

static tensor lstm_step(struct stepping *stepping, tensor projected, tensor weight, tensor bias)
{
    const int64_t batch = dim(projected, 0), width = dim(weight, 1);
    const struct shape one = SHAPE(DT_F32, batch, 1, width);
    const tensor both = carried_state(stepping, SHAPE(DT_F32, batch, 1, 2 * width));
    const tensor gates =
        add(projected, matmul(slice(both, batch, 0, one), false, weight, true, bias));
    const tensor state = lstm_cell(gates, slice(both, batch, width, one));
    carry_on(stepping, join(state, sibling_output(state, 1)));
    return state;
}

static tensor one_direction(tensor x, tensor lengths, struct recurrent_args args, bool reverse)
{
    static const char *const kinds[] = {"weight_ih", "weight_hh", "bias_ih", "bias_hh"};
    const int64_t gates = (int64_t)cell_gates(args.cell) * args.width;
    const struct shape shapes[] = {SHAPE(DT_F32, gates, dim(x, 2)),
                                   SHAPE(DT_F32, gates, args.width), SHAPE(DT_F32, gates),
                                   SHAPE(DT_F32, gates)};
    tensor own[4];
    for (int i = 0; i < 4; i++)
        own[i] = parameter(
            x.graph,
            format_phrase("%s_l%d%s", kinds[i], args.index, reverse ? "_reverse" : "").text,
            shapes[i], args.init.kind == INIT_DEFAULT ? UNIFORM(1 / sqrt(args.width)) : args.init);
    const tensor projected = matmul(x, false, own[0], true, own[2]);
    if (args.stepping)
        return lstm_step(args.stepping, projected, own[1], own[3]);
    return recur(projected, own[1], own[3], lengths, (struct recurrent_attrs){args.cell, reverse});
}

tensor recurrent_layer(tensor x, tensor lengths, const char *name, struct recurrent_args args)
{
    scope_push(x, "%s", name);
    tensor y = one_direction(x, lengths, args, false);
    if (args.is_bidirectional)
        y = add(y, one_direction(x, lengths, args, true));
    scope_pop(x);
    return y;
}
