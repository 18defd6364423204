#include "nn/nn.h"

#include "base/memory.h"
#include "nn/control.h"

static const double BATCH_NORM_MOMENTUM = 0.1;

static tensor scoped_variable(struct graph *graph, const char *name, struct shape shape,
                              enum variable_kind kind, struct initializer initializer)
{
    const struct phrase path = *name == '/' || !*graph->scope
                                   ? format_phrase("%s", name + (*name == '/'))
                                   : format_phrase("%s.%s", graph->scope, name);
    return graph_variable(graph, path.text, shape, kind, initializer);
}

tensor parameter(struct graph *graph, const char *name, struct shape shape,
                 struct initializer initializer)
{
    const enum variable_kind kind = graph->frozen ? VARIABLE_FROZEN : VARIABLE_TRAINED;
    return scoped_variable(graph, name, shape, kind, initializer);
}

static struct initializer or_default(struct initializer initializer, int64_t fan_in)
{
    return initializer.kind == INIT_DEFAULT ? UNIFORM(1 / sqrt((double)fan_in)) : initializer;
}

tensor conv2d_layer(tensor x, const char *name, struct conv2d_args args)
{
    if (!args.kernel[1]) {
        args.kernel[1] = args.kernel[0];
        args.pad[1] = args.pad[0];
    }
    const struct window_args window = {
        .kernel = {args.kernel[0], args.kernel[1]},
        .stride = {args.stride, args.width_stride ? args.width_stride : args.stride},
        .pad = {args.pad[0], args.pad[1]}};
    const int groups = MAX(args.groups, 1);
    const int64_t depth = dim(x, 1) / groups, fan_in = depth * args.kernel[0] * args.kernel[1];

    scope_push(x, "%s", name);
    const tensor weight =
        parameter(x.graph, "weight", SHAPE(DT_F32, args.out, depth, args.kernel[0], args.kernel[1]),
                  or_default(args.weight_init, fan_in));
    const tensor bias = args.bias ? parameter(x.graph, "bias", SHAPE(DT_F32, args.out),
                                              or_default(args.bias_init, fan_in))
                                  : NO_TENSOR;
    x = convolve(x, weight, bias, window, groups);
    scope_pop(x);
    return x;
}

int64_t width_of(tensor x)
{
    const struct shape shape = shape_of(x);
    return shape_columns(&shape);
}

static void save_in_parts(tensor whole, const char *kind, const struct linear_args *args)
{
    struct graph *graph = whole.graph;
    for (int64_t i = 0; whole.id > 0 && i < args->saved_parts; i++)
        store_add_saved_part(graph->store, graph->values[whole.id].place.variable,
                             format_phrase("%s.%s.%s", graph->scope, args->saved_as[i], kind).text,
                             i * args->out / args->saved_parts, args->out / args->saved_parts,
                             false);
}

tensor linear_layer(tensor x, const char *name, struct linear_args args)
{
    const int64_t fan_in = width_of(x);
    const struct shape shape =
        args.is_transposed ? SHAPE(DT_F32, fan_in, args.out) : SHAPE(DT_F32, args.out, fan_in);
    scope_push(x, "%s", name);
    const tensor weight = parameter(x.graph, "weight", shape, or_default(args.weight_init, fan_in));
    const tensor bias =
        parameter(x.graph, "bias", SHAPE(DT_F32, args.out), or_default(args.bias_init, fan_in));
    x = matmul(x, false, weight, !args.is_transposed, bias);
    scope_pop(x);
    save_in_parts(weight, "weight", &args);
    save_in_parts(bias, "bias", &args);
    return x;
}

tensor batch_norm_layer(tensor x, const char *name, double epsilon)
{
    struct graph *graph = x.graph;
    const struct shape channels = SHAPE(DT_F32, width_of(x));
    scope_push(x, "%s", name);
    const tensor gamma = parameter(graph, "weight", channels, CONSTANT(1));
    const tensor beta = parameter(graph, "bias", channels, CONSTANT(0));
    const tensor mean =
        scoped_variable(graph, "running_mean", channels, VARIABLE_STATISTIC, CONSTANT(0));
    const tensor variance =
        scoped_variable(graph, "running_var", channels, VARIABLE_STATISTIC, CONSTANT(1));
    const tensor batches = scoped_variable(graph, "num_batches_tracked", SCALAR(DT_I64),
                                           VARIABLE_STATISTIC, CONSTANT(0));
    if (graph->training && !graph->frozen) {
        increment(batches);
        x = normalize_by_batch(x, gamma, beta, mean, variance, epsilon, BATCH_NORM_MOMENTUM);
    } else {
        x = normalize_by(x, gamma, beta, mean, variance, epsilon);
    }
    scope_pop(x);
    return x;
}

static tensor pool_layer(tensor (*pool)(tensor, struct window_args), tensor x, const char *name,
                         struct pool_args args)
{
    const int stride = args.stride ? args.stride : args.kernel;
    scope_push(x, "%s", name);
    x = pool(x, (struct window_args){.kernel = {args.kernel, args.kernel},
                                     .stride = {stride, stride},
                                     .pad = {args.pad, args.pad},
                                     .ceil_mode = args.ceil_mode});
    scope_pop(x);
    return x;
}

tensor max_pool_layer(tensor x, const char *name, struct pool_args args)
{
    return pool_layer(pool_max, x, name, args);
}

tensor avg_pool_layer(tensor x, const char *name, struct pool_args args)
{
    return pool_layer(pool_average, x, name, args);
}

tensor pool_and_flatten(tensor x, int size)
{
    scope_push(x, "avgpool");
    x = flatten(adaptive_avg_pool(x, size));
    scope_pop(x);
    return x;
}

tensor dropout(tensor x, double probability)
{
    if (!x.graph->training || probability == 0)
        return x;
    const tensor seed = random_seed(x.graph);
    const tensor step = step_counter(x.graph);
    const tensor part = batch_part(x.graph);
    scope_push(x, "dropout");
    x = drop_elements(x, probability, seed, step, part);
    scope_pop(x);
    return x;
}
