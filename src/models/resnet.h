/* A ResNet's parts, for models that are built on one. */
#pragma once

#include "ops/ops.h"

struct resnet_style {
    int width; /* of the first stage */
    bool has_bottlenecks, has_fixed_norms;
};

tensor resnet_stem(tensor x, struct resnet_style);
/* From 0. Each stage after the first halves the image and doubles the width. */
tensor resnet_stage(tensor x, int stage, int depth, struct resnet_style);
