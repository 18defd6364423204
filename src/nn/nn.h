/*
 * Layers, for model files. Each creates its parameters under the current scope, with PyTorch's
 * names and initialisation, and takes its input's width from the input.
 *
 * Designated initialisers act as keyword arguments: conv2d(x, "conv1", .out = 64, .kernel = {3}).
 * C leaves the order of arguments open, so give each call one node-creating argument at most.
 */
#pragma once

#include "ops/ops.h"

/* Of `kernel` and `stride`, {3} means 3x3; `pad` follows the kernel. A zero means the default. */
struct conv2d_args {
    int out, kernel[2], stride, pad[2], groups;
    int width_stride; /* if it is not `stride` */
    bool bias;
    struct initializer weight_init, bias_init;
};
tensor conv2d_layer(tensor x, const char *name, struct conv2d_args);
#define conv2d(x, name, ...) conv2d_layer((x), (name), (struct conv2d_args){__VA_ARGS__})

struct linear_args {
    int out;
    bool is_transposed; /* the weight is inputs x outputs */
    /* Several layers in one product, which checkpoints hold under these names. */
    const char *const *saved_as;
    int saved_parts;
    struct initializer weight_init, bias_init;
};
tensor linear_layer(tensor x, const char *name, struct linear_args);
#define linear(x, name, ...) linear_layer((x), (name), (struct linear_args){__VA_ARGS__})

/* Frozen parameters (graph->frozen) also stop the statistics from moving. */
tensor batch_norm_layer(tensor x, const char *name, double epsilon);
#define batch_norm(x, name) batch_norm_layer((x), (name), 1e-5)

/* A convolution without a bias, and a batch norm of which nothing changes. Training scales the
 * filter and not the result, which is larger. */
tensor conv2d_with_fixed_norm(tensor x, const char *conv, const char *norm, struct conv2d_args,
                              double gain);

/* nn.GroupNorm with one group. Unlike the other norms, it can be differentiated twice. */
tensor image_norm(tensor x, const char *name);

/* Square windows. The stride defaults to the kernel. */
struct pool_args {
    int kernel, stride, pad;
    bool ceil_mode;
};
tensor max_pool_layer(tensor x, const char *name, struct pool_args);
tensor avg_pool_layer(tensor x, const char *name, struct pool_args);
#define max_pool(x, name, ...) max_pool_layer((x), (name), (struct pool_args){__VA_ARGS__})
#define avg_pool(x, name, ...) avg_pool_layer((x), (name), (struct pool_args){__VA_ARGS__})

/* Averages down to size x size, then flattens. */
tensor pool_and_flatten(tensor x, int size);

tensor dropout(tensor x, double probability);

/* New at each step and for each part of the global batch. `name` tells one use from another. */
tensor random_uniform(struct graph *, const char *name, struct shape);
tensor random_normal(struct graph *, const char *name, struct shape);

#define join(...) concat(sizeof((tensor[]){__VA_ARGS__}) / sizeof(tensor), (tensor[]){__VA_ARGS__})

#define USUAL_INIT ((struct initializer){INIT_DEFAULT})
#define CONSTANT(value) ((struct initializer){INIT_CONSTANT, (value)})
#define UNIFORM(bound) ((struct initializer){INIT_UNIFORM, (bound)})
#define NORMAL(deviation) ((struct initializer){INIT_NORMAL, (deviation)})
#define XAVIER_UNIFORM(in, out) UNIFORM(sqrt(6 / (double)((in) + (out))))
/* Kaiming's rule by fan-out, which torchvision gives most convolutions. */
#define KAIMING_NORMAL(out, kernel) NORMAL(sqrt(2.0 / ((out) * (kernel) * (kernel))))

/* Channels, for an image. */
int64_t width_of(tensor x);

/* A parameter under the current scope. A name that starts with '/' is absolute, for tying. */
tensor parameter(struct graph *, const char *name, struct shape, struct initializer);
