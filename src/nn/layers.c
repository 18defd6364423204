#include "nn/nn.h"

#include "base/memory.h"
#include "base/random.h"
#include "nn/control.h"

static const double BATCH_NORM_MOMENTUM = 0.1, NORM_EPSILON = 1e-5;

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

/* `factors`, if there are any, scale the filter by channel, and their sibling is the bias. */
static tensor scaled_conv2d(tensor x, const char *name, struct conv2d_args args, tensor factors)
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
    const tensor filter = factors.id ? blend(shape_of(weight), (struct blend_attrs){args.out, 1, 1},
                                             weight, factors, NO_TENSOR)
                                     : weight;
    x = convolve(x, filter, factors.id ? sibling_output(factors, 1) : bias, window, groups);
    scope_pop(x);
    return x;
}

tensor conv2d_layer(tensor x, const char *name, struct conv2d_args args)
{
    return scaled_conv2d(x, name, args, NO_TENSOR);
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

struct norm {
    tensor gamma, beta, mean, variance, batches;
};

static struct norm norm_variables(struct graph *graph, int64_t width, double gain)
{
    const struct shape channels = SHAPE(DT_F32, width);
    struct norm norm;
    norm.gamma = parameter(graph, "weight", channels, CONSTANT(gain));
    norm.beta = parameter(graph, "bias", channels, CONSTANT(0));
    norm.mean = scoped_variable(graph, "running_mean", channels, VARIABLE_STATISTIC, CONSTANT(0));
    norm.variance =
        scoped_variable(graph, "running_var", channels, VARIABLE_STATISTIC, CONSTANT(1));
    norm.batches = scoped_variable(graph, "num_batches_tracked", SCALAR(DT_I64), VARIABLE_STATISTIC,
                                   CONSTANT(0));
    return norm;
}

tensor batch_norm_layer(tensor x, const char *name, double epsilon)
{
    scope_push(x, "%s", name);
    const struct norm n = norm_variables(x.graph, width_of(x), 1);
    if (x.graph->training && !x.graph->frozen) {
        increment(n.batches);
        x = normalize_by_batch(x, n.gamma, n.beta, n.mean, n.variance, epsilon,
                               BATCH_NORM_MOMENTUM);
    } else {
        x = normalize_by(x, n.gamma, n.beta, n.mean, n.variance, epsilon);
    }
    scope_pop(x);
    return x;
}

tensor conv2d_with_fixed_norm(tensor x, const char *conv, const char *norm, struct conv2d_args args,
                              double gain)
{
    struct graph *graph = x.graph;
    const bool was_frozen = graph->frozen;
    if (!graph->training)
        x = conv2d_layer(x, conv, args);
    scope_push(x, "%s", norm);
    graph->frozen = true;
    const struct norm n = norm_variables(graph, args.out, gain);
    graph->frozen = was_frozen;
    const tensor result = graph->training
                              ? norm_as_factors(n.gamma, n.beta, n.mean, n.variance, NORM_EPSILON)
                              : normalize_by(x, n.gamma, n.beta, n.mean, n.variance, NORM_EPSILON);
    scope_pop(x);
    return graph->training ? scaled_conv2d(x, conv, args, result) : result;
}

/* Two passes over x, and between them arithmetic on a number for each sample and channel. */
tensor image_norm(tensor x, const char *name)
{
    const int64_t samples = dim(x, 0), channels = dim(x, 1);
    const struct shape by_channel = SHAPE(DT_F32, channels), by_sample = SHAPE(DT_F32, samples),
                       by_both = SHAPE(DT_F32, samples, channels);
    const struct blend_attrs over_pixels = {samples, channels, 1 / (double)(dim(x, 2) * dim(x, 3))},
                             over_channels = {samples, 1, 1 / (double)channels},
                             each_sample = {samples, 1, 1}, each_channel = {1, channels, 1};
    scope_push(x, "%s", name);
    const tensor gamma = parameter(x.graph, "weight", by_channel, CONSTANT(1));
    const tensor beta = parameter(x.graph, "bias", by_channel, CONSTANT(0));
    const tensor squares = sample_sums(by_both, over_pixels, x, x);
    const tensor mean =
        sample_sums(by_sample, over_channels, sibling_output(squares, 1), NO_TENSOR);
    const tensor mean_square = sample_sums(by_sample, over_channels, squares, NO_TENSOR);
    const tensor variance = add(multiply_each(mean, mean, -1), mean_square);
    const tensor scale = power(variance, (struct power_attrs){-0.5, NORM_EPSILON, 1});
    const tensor scales = blend(by_both, each_sample, NO_TENSOR, NO_TENSOR, scale);
    const tensor shifts =
        blend(by_both, each_sample, NO_TENSOR, NO_TENSOR, multiply_each(mean, scale, -1));
    const tensor factors = blend(by_both, each_channel, scales, gamma, NO_TENSOR);
    const tensor offsets = blend(by_both, each_channel, shifts, gamma, beta);
    x = blend(shape_of(x), (struct blend_attrs){samples, channels, 1}, x, factors, offsets);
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

static tensor random_tensor(struct graph *graph, const char *name, struct shape shape,
                            bool is_normal)
{
    const tensor seed = random_seed(graph);
    const tensor step = step_counter(graph);
    const tensor part = batch_part(graph);
    return draw_randoms(shape, (struct draw_attrs){random_key(0, name), is_normal}, seed, step,
                        part);
}

tensor random_uniform(struct graph *graph, const char *name, struct shape shape)
{
    return random_tensor(graph, name, shape, false);
}

tensor random_normal(struct graph *graph, const char *name, struct shape shape)
{
    return random_tensor(graph, name, shape, true);
}
