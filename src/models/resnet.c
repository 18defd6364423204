/* He et al., "Deep Residual Learning for Image Recognition". Names are torchvision's. */
#include "models/models.h"
#include "nn/nn.h"

typedef tensor block_function(tensor x, int width, int stride);

static tensor conv_bn(tensor x, const char *conv, const char *norm, int out, int kernel, int stride)
{
    x = conv2d(x, conv, .out = out, .kernel = {kernel}, .stride = stride, .pad = {kernel / 2},
               .weight_init = KAIMING_NORMAL(out, kernel));
    return batch_norm(x, norm);
}

static tensor add_shortcut(tensor y, tensor x, int stride)
{
    if (stride != 1 || dim(x, 1) != dim(y, 1))
        x = conv_bn(x, "downsample.0", "downsample.1", (int)dim(y, 1), 1, stride);
    return relu(add(y, x));
}

static tensor basic_block(tensor x, int width, int stride)
{
    tensor y = relu(conv_bn(x, "conv1", "bn1", width, 3, stride));
    y = conv_bn(y, "conv2", "bn2", width, 3, 1);
    return add_shortcut(y, x, stride);
}

static tensor bottleneck(tensor x, int width, int stride)
{
    tensor y = relu(conv_bn(x, "conv1", "bn1", width, 1, 1));
    y = relu(conv_bn(y, "conv2", "bn2", width, 3, stride));
    y = conv_bn(y, "conv3", "bn3", 4 * width, 1, 1);
    return add_shortcut(y, x, stride);
}

/* Each stage after the first halves the image and doubles the width. */
static tensor stages_and_head(tensor x, block_function *block, const int depths[4], int classes)
{
    const int width = (int)dim(x, 1);
    for (int stage = 0; stage < 4; stage++) {
        for (int i = 0; i < depths[stage]; i++) {
            scope_push(x, "layer%d.%d", stage + 1, i);
            x = block(x, width << stage, stage > 0 && i == 0 ? 2 : 1);
            scope_pop(x);
        }
    }
    return linear(pool_and_flatten(x, 1), "fc", .out = classes);
}

static tensor resnet(tensor x, block_function *block, const int depths[4], int classes)
{
    x = relu(conv_bn(x, "conv1", "bn1", 64, 7, 2));
    x = max_pool(x, "maxpool", .kernel = 3, .stride = 2, .pad = 1);
    return stages_and_head(x, block, depths, classes);
}

tensor resnet18(tensor x, const struct model_settings *settings)
{
    return resnet(x, basic_block, (int[]){2, 2, 2, 2}, settings->classes);
}

tensor resnet34(tensor x, const struct model_settings *settings)
{
    return resnet(x, basic_block, (int[]){3, 4, 6, 3}, settings->classes);
}

tensor resnet50(tensor x, const struct model_settings *settings)
{
    return resnet(x, bottleneck, (int[]){3, 4, 6, 3}, settings->classes);
}

tensor resnet101(tensor x, const struct model_settings *settings)
{
    return resnet(x, bottleneck, (int[]){3, 4, 23, 3}, settings->classes);
}

tensor resnet152(tensor x, const struct model_settings *settings)
{
    return resnet(x, bottleneck, (int[]){3, 8, 36, 3}, settings->classes);
}

/* The CIFAR network, with projection shortcuts. */
tensor resnet20(tensor x, const struct model_settings *settings)
{
    x = relu(conv_bn(x, "conv1", "bn1", 16, 3, 1));
    return stages_and_head(x, basic_block, (int[]){3, 3, 3, 0}, settings->classes);
}
