#include "models/models.h"

#include <string.h>

/* The rate of Horovod's synthetic benchmark, which is safe at small batches. */
static const struct recipe imagenet_recipe = {
    .optimizer = OPTIMIZER_SGD, .rate = 0.01, .momentum = 0.9, .weight_decay = 1e-4};

/* Networks without batch norm diverge at that rate. */
static const struct recipe unnormalized_recipe = {
    .optimizer = OPTIMIZER_SGD, .rate = 0.001, .momentum = 0.9, .weight_decay = 1e-4};

#define ONE_CYCLE_RECIPE(length)                                                                   \
    {                                                                                              \
        .optimizer = OPTIMIZER_SGD, .rate = 0.1, .momentum = 0.9, .weight_decay = 5e-4,            \
        .nesterov = true, .schedule = SCHEDULE_ONE_CYCLE, .epochs = (length)                       \
    }
static const struct recipe convnet_recipe = ONE_CYCLE_RECIPE(2);
static const struct recipe resnet20_recipe = ONE_CYCLE_RECIPE(30);

#define MODEL(function) .name = #function, .forward = (function), .version = 1
#define IMAGENET(size, dropout) .channels = 3, .image_size = (size), .defaults = {1000, (dropout)}
#define RESNET IMAGENET(224, 0), .batch = 16, .recipe = &imagenet_recipe, .classifier = "fc.weight"
#define SMALL .any_channels = true, .batch = 128, .defaults = {10, 0}, .classifier = "fc.weight"

const struct model models[] = {
    {MODEL(resnet18), RESNET, .summary = "ResNet-18"},
    {MODEL(resnet34), RESNET, .summary = "ResNet-34"},
    {MODEL(resnet50), RESNET, .summary = "ResNet-50 v1.5"},
    {MODEL(resnet101), RESNET, .summary = "ResNet-101 v1.5"},
    {MODEL(resnet152), RESNET, .summary = "ResNet-152 v1.5"},
    {MODEL(vgg16), IMAGENET(224, 0.5), .batch = 8, .recipe = &unnormalized_recipe,
     .classifier = "classifier.6.weight", .summary = "VGG-16, without batch norm"},
    {MODEL(mobilenet_v2), IMAGENET(224, 0.2), .batch = 16, .recipe = &imagenet_recipe,
     .classifier = "classifier.1.weight", .summary = "MobileNetV2"},
    {MODEL(squeezenet1_1), IMAGENET(224, 0.5), .batch = 16, .recipe = &unnormalized_recipe,
     .classifier = "classifier.1.weight", .summary = "SqueezeNet 1.1"},
    {MODEL(inception_v3), IMAGENET(299, 0.5), .batch = 16, .recipe = &imagenet_recipe,
     .classifier = "fc.weight", .unused_weights = "AuxLogits.",
     .summary = "Inception-v3, without the auxiliary head"},
    {MODEL(convnet), SMALL, .channels = 1, .image_size = 28, .recipe = &convnet_recipe,
     .summary = "Three convolution blocks, for Fashion-MNIST"},
    {MODEL(resnet20), SMALL, .channels = 3, .image_size = 32, .recipe = &resnet20_recipe,
     .summary = "ResNet-20, for CIFAR"},
    {0},
};

enum status model_find(const char *name, const struct model **found, struct error *error)
{
    struct suggestion suggestion = {.typed = name};
    for (const struct model *model = models; model->name; model++) {
        if (strcmp(model->name, name) == 0) {
            *found = model;
            return ST_OK;
        }
        suggestion_consider(&suggestion, model->name);
    }
    return FAIL(error, ST_INVALID, "unknown model '%s'.%s 'trainmark list' shows them all.", name,
                suggestion_phrase(&suggestion, "").text);
}
