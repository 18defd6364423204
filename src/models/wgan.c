/* Gulrajani et al., "Improved Training of Wasserstein GANs": the residual networks for 64x64. */
#include "models/models.h"
#include "nn/gradient.h"
#include "nn/nn.h"

enum { BLOCKS = 4, PENALTY_WEIGHT = 10 };

/* In multiples of the model's width, from the image to the smallest features. */
static const int WIDTHS[BLOCKS + 1] = {1, 2, 4, 8, 8};

#define conv3x3(x, name, ...) conv2d((x), (name), .kernel = {3}, .pad = {1}, __VA_ARGS__)

static tensor halve(tensor x)
{
    return avg_pool(x, "pool", .kernel = 2);
}

static tensor growing_block(tensor x, int width)
{
    tensor y = upsample(relu(batch_norm(x, "norm1")));
    y = relu(batch_norm(conv3x3(y, "conv1", .out = width), "norm2"));
    y = conv3x3(y, "conv2", .out = width, .bias = true);
    return add(y, conv2d(upsample(x), "shortcut", .out = width, .kernel = {1}, .bias = true));
}

static tensor generate(tensor noise, const struct model_settings *settings)
{
    const int side = settings->image.height >> BLOCKS, width = WIDTHS[BLOCKS] * settings->width;
    if (side << BLOCKS != settings->image.height || settings->image.width != settings->image.height)
        return graph_fail(noise.graph, "they must be square, with a side that is a multiple of %d",
                          1 << BLOCKS);
    scope_push(noise, "generator");
    tensor x = linear(noise, "input", .out = width * side * side);
    x = reshape(x, SHAPE(DT_F32, dim(x, 0), width, side, side));
    for (int block = 0; block < BLOCKS; block++) {
        scope_push(x, "blocks.%d", block);
        x = growing_block(x, WIDTHS[BLOCKS - 1 - block] * settings->width);
        scope_pop(x);
    }
    x = conv3x3(relu(batch_norm(x, "norm")), "output", .out = settings->image.channels,
                .bias = true);
    x = smooth(x, CURVE_TANH);
    scope_pop(x);
    return x;
}

/* Batch norm would tie the samples together, and the penalty is for each by itself. */
static tensor shrinking_block(tensor x, int width)
{
    tensor y = conv3x3(relu(image_norm(x, "norm1")), "conv1", .out = (int)dim(x, 1));
    y = halve(conv3x3(relu(image_norm(y, "norm2")), "conv2", .out = width, .bias = true));
    return add(y, conv2d(halve(x), "shortcut", .out = width, .kernel = {1}, .bias = true));
}

static tensor criticize(tensor x, const struct model_settings *settings)
{
    scope_push(x, "critic");
    x = conv3x3(x, "input", .out = settings->width, .bias = true);
    for (int block = 0; block < BLOCKS; block++) {
        scope_push(x, "blocks.%d", block);
        x = shrinking_block(x, WIDTHS[block + 1] * settings->width);
        scope_pop(x);
    }
    x = linear(flatten(x), "output", .out = 1);
    scope_pop(x);
    return x;
}

/* How far the critic's slope is from 1, at random points between the real and the fake. */
static tensor gradient_penalty(tensor real, tensor fake, const struct model_settings *settings)
{
    const struct shape by_sample = SHAPE(DT_F32, dim(real, 0));
    const struct blend_attrs each = {dim(real, 0), 1, 1};
    const tensor shares = random_uniform(real.graph, "mixing", by_sample);
    const tensor gap = add(scaled(fake, -1), real);
    const tensor between = add(blend(shape_of(gap), each, gap, shares, NO_TENSOR), fake);
    tensor slope;
    gradient(criticize(between, settings), 1, &between, &slope);
    const tensor squares = sample_sums(by_sample, each, slope, slope);
    /* The shift keeps the root's own slope finite. */
    const tensor norms = power(squares, (struct power_attrs){0.5, 1e-12, 1});
    return mean_of_all(power(norms, (struct power_attrs){2, -1, 1}), PENALTY_WEIGHT);
}

tensor wgan_gp(struct graph *graph, int64_t batch, enum purpose purpose,
               const struct model_settings *settings)
{
    const struct shape noise = SHAPE(DT_F32, batch, NOISE_SIZE);
    if (purpose == FOR_INFERENCE)
        return generate(graph_input(graph, "noise", noise), settings);
    const tensor fake = generate(
        random_normal(graph, purpose == FOR_CLOSING ? "generator" : "critic", noise), settings);
    if (purpose == FOR_CLOSING)
        return mean_of_all(criticize(fake, settings), -1);

    const tensor real = add_image_input(graph, batch, settings);
    const tensor of_fake = mean_of_all(criticize(fake, settings), 1);
    const tensor scores = add(of_fake, mean_of_all(criticize(real, settings), -1));
    const tensor penalty = gradient_penalty(real, fake, settings);
    graph_output(scores, "loss_critic");
    graph_output(penalty, "loss_penalty");
    return add(scores, penalty);
}
