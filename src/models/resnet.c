/* He et al., "Deep Residual Learning for Image Recognition". Names are torchvision's. */
#include "models/resnet.h"

#include "models/models.h"
#include "nn/nn.h"

/* Fixed norms do not hold a fresh network's values in check, so its branches start weak. */
static const double FIXED_BRANCH_GAIN = 0.25;

struct layer {
    int out, kernel, stride;
    bool ends_branch;
};

static tensor conv_bn(tensor x, const char *conv, const char *norm, struct layer layer,
                      struct resnet_style style)
{
    const struct conv2d_args args = {layer.out,
                                     {layer.kernel},
                                     layer.stride,
                                     {layer.kernel / 2},
                                     .weight_init = KAIMING_NORMAL(layer.out, layer.kernel)};
    if (style.has_fixed_norms)
        return conv2d_with_fixed_norm(x, conv, norm, args,
                                      layer.ends_branch ? FIXED_BRANCH_GAIN : 1);
    return batch_norm(conv2d_layer(x, conv, args), norm);
}

static tensor basic_branch(tensor x, int width, int stride, struct resnet_style style)
{
    x = relu(conv_bn(x, "conv1", "bn1", (struct layer){width, 3, stride}, style));
    return conv_bn(x, "conv2", "bn2", (struct layer){width, 3, 1, true}, style);
}

static tensor bottleneck_branch(tensor x, int width, int stride, struct resnet_style style)
{
    x = relu(conv_bn(x, "conv1", "bn1", (struct layer){width, 1, 1}, style));
    x = relu(conv_bn(x, "conv2", "bn2", (struct layer){width, 3, stride}, style));
    return conv_bn(x, "conv3", "bn3", (struct layer){4 * width, 1, 1, true}, style);
}

static tensor block(tensor x, int width, int stride, struct resnet_style style)
{
    const tensor y =
        (style.has_bottlenecks ? bottleneck_branch : basic_branch)(x, width, stride, style);
    if (stride != 1 || dim(x, 1) != dim(y, 1))
        x = conv_bn(x, "downsample.0", "downsample.1", (struct layer){(int)dim(y, 1), 1, stride},
                    style);
    return relu(add(y, x));
}

tensor resnet_stem(tensor x, struct resnet_style style)
{
    x = relu(conv_bn(x, "conv1", "bn1", (struct layer){style.width, 7, 2}, style));
    return max_pool(x, "maxpool", .kernel = 3, .stride = 2, .pad = 1);
}

tensor resnet_stage(tensor x, int stage, int depth, struct resnet_style style)
{
    for (int i = 0; i < depth; i++) {
        scope_push(x, "layer%d.%d", stage + 1, i);
        x = block(x, style.width << stage, stage > 0 && i == 0 ? 2 : 1, style);
        scope_pop(x);
    }
    return x;
}

static tensor stages_and_head(tensor x, struct resnet_style style, const int depths[4], int classes)
{
    for (int stage = 0; stage < 4; stage++)
        x = resnet_stage(x, stage, depths[stage], style);
    return linear(pool_and_flatten(x, 1), "fc", .out = classes);
}

static tensor resnet(tensor x, bool has_bottlenecks, const int depths[4], int classes)
{
    const struct resnet_style style = {64, has_bottlenecks};
    return stages_and_head(resnet_stem(x, style), style, depths, classes);
}

tensor resnet18(tensor x, const struct model_settings *settings)
{
    return resnet(x, false, (int[]){2, 2, 2, 2}, settings->classes);
}

tensor resnet34(tensor x, const struct model_settings *settings)
{
    return resnet(x, false, (int[]){3, 4, 6, 3}, settings->classes);
}

tensor resnet50(tensor x, const struct model_settings *settings)
{
    return resnet(x, true, (int[]){3, 4, 6, 3}, settings->classes);
}

tensor resnet101(tensor x, const struct model_settings *settings)
{
    return resnet(x, true, (int[]){3, 4, 23, 3}, settings->classes);
}

tensor resnet152(tensor x, const struct model_settings *settings)
{
    return resnet(x, true, (int[]){3, 8, 36, 3}, settings->classes);
}

/* The CIFAR network, with projection shortcuts. */
tensor resnet20(tensor x, const struct model_settings *settings)
{
    const struct resnet_style style = {16};
    x = relu(conv_bn(x, "conv1", "bn1", (struct layer){style.width, 3, 1}, style));
    return stages_and_head(x, style, (int[]){3, 3, 3, 0}, settings->classes);
}
