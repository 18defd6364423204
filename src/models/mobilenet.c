/* Sandler et al., "MobileNetV2", at width 1. Layers are numbered as torchvision numbers them. */
#include "models/models.h"
#include "nn/nn.h"

static tensor conv_bn_relu6(tensor x, int number, int out, int kernel, int stride, int groups)
{
    scope_push(x, "%d", number);
    x = conv2d(x, "0", .out = out, .kernel = {kernel}, .stride = stride, .pad = {kernel / 2},
               .groups = groups, .weight_init = KAIMING_NORMAL(out, kernel));
    x = relu6(batch_norm(x, "1"));
    scope_pop(x);
    return x;
}

static tensor inverted_residual(tensor x, int expansion, int out, int stride)
{
    const int hidden = expansion * (int)dim(x, 1);
    int layer = 0;
    tensor y = expansion == 1 ? x : conv_bn_relu6(x, layer++, hidden, 1, 1, 1);
    y = conv_bn_relu6(y, layer, hidden, 3, stride, hidden);
    y = conv2d(y, format_phrase("%d", layer + 1).text, .out = out, .kernel = {1},
               .weight_init = KAIMING_NORMAL(out, 1));
    y = batch_norm(y, format_phrase("%d", layer + 2).text);
    return stride == 1 && dim(x, 1) == out ? add(y, x) : y;
}

tensor mobilenet_v2(tensor x, const struct model_settings *settings)
{
    static const struct {
        int expansion, out, blocks, stride;
    } stages[] = {{1, 16, 1, 1}, {6, 24, 2, 2},  {6, 32, 3, 2}, {6, 64, 4, 2},
                  {6, 96, 3, 1}, {6, 160, 3, 2}, {6, 320, 1, 1}};

    int layer = 0;
    scope_push(x, "features");
    x = conv_bn_relu6(x, layer++, 32, 3, 2, 1);
    for (int stage = 0; stage < 7; stage++) {
        for (int i = 0; i < stages[stage].blocks; i++) {
            scope_push(x, "%d.conv", layer++);
            x = inverted_residual(x, stages[stage].expansion, stages[stage].out,
                                  i == 0 ? stages[stage].stride : 1);
            scope_pop(x);
        }
    }
    x = conv_bn_relu6(x, layer, 1280, 1, 1, 1);
    scope_pop(x);

    x = dropout(pool_and_flatten(x, 1), settings->dropout);
    return linear(x, "classifier.1", .out = settings->classes, .weight_init = NORMAL(0.01),
                  .bias_init = CONSTANT(0));
}
