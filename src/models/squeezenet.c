/* Iandola et al., "SqueezeNet", version 1.1. Layers are numbered as torchvision numbers them. */
#include "models/models.h"
#include "nn/nn.h"

static tensor conv_relu(tensor x, const char *name, int out, int kernel, int stride, int pad)
{
    const double fan_in = (double)dim(x, 1) * kernel * kernel;
    return relu(conv2d(x, name, .out = out, .kernel = {kernel}, .stride = stride, .pad = {pad},
                       .bias = true, .weight_init = UNIFORM(sqrt(6 / fan_in)),
                       .bias_init = CONSTANT(0)));
}

static tensor fire(tensor x, int layer, int squeeze)
{
    scope_push(x, "%d", layer);
    x = conv_relu(x, "squeeze", squeeze, 1, 1, 0);
    const tensor narrow = conv_relu(x, "expand1x1", 4 * squeeze, 1, 1, 0);
    const tensor wide = conv_relu(x, "expand3x3", 4 * squeeze, 3, 1, 1);
    x = join(narrow, wide);
    scope_pop(x);
    return x;
}

static tensor shrink(tensor x, const char *name)
{
    return max_pool(x, name, .kernel = 3, .stride = 2, .ceil_mode = true);
}

tensor squeezenet1_1(tensor x, const struct model_settings *settings)
{
    scope_push(x, "features");
    x = shrink(conv_relu(x, "0", 64, 3, 2, 0), "2");
    x = shrink(fire(fire(x, 3, 16), 4, 16), "5");
    x = shrink(fire(fire(x, 6, 32), 7, 32), "8");
    x = fire(fire(x, 9, 48), 10, 48);
    x = fire(fire(x, 11, 64), 12, 64);
    scope_pop(x);

    x = relu(conv2d(dropout(x, settings->dropout), "classifier.1", .out = settings->classes,
                    .kernel = {1}, .bias = true, .weight_init = NORMAL(0.01),
                    .bias_init = CONSTANT(0)));
    return pool_and_flatten(x, 1);
}
