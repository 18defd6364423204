/* Szegedy et al., "Rethinking the Inception Architecture". Names are torchvision's. */
#include "models/models.h"
#include "nn/nn.h"

static tensor unit(tensor x, const char *name, struct conv2d_args args)
{
    args.weight_init = NORMAL(0.1);
    scope_push(x, "%s", name);
    x = relu(batch_norm_layer(conv2d_layer(x, "conv", args), "bn", 1e-3));
    scope_pop(x);
    return x;
}

/* Padded so that the image keeps its size. */
static tensor same(tensor x, const char *name, int out, int height, int width)
{
    return unit(
        x, name,
        (struct conv2d_args){out, .kernel = {height, width}, .pad = {height / 2, width / 2}});
}

static tensor unpadded(tensor x, const char *name, int out, int stride)
{
    return unit(x, name, (struct conv2d_args){out, .kernel = {3}, .stride = stride});
}

static tensor shrink(tensor x, const char *name)
{
    return max_pool(x, name, .kernel = 3, .stride = 2);
}

static tensor pool_branch(tensor x, int out)
{
    return same(avg_pool(x, "pool", .kernel = 3, .stride = 1, .pad = 1), "branch_pool", out, 1, 1);
}

static tensor double_3x3_start(tensor x, int narrow, int wide)
{
    return same(same(x, "branch3x3dbl_1", narrow, 1, 1), "branch3x3dbl_2", wide, 3, 3);
}

static tensor block_a(tensor x, int pool_width)
{
    const tensor a = same(x, "branch1x1", 64, 1, 1);
    const tensor b = same(same(x, "branch5x5_1", 48, 1, 1), "branch5x5_2", 64, 5, 5);
    const tensor c = same(double_3x3_start(x, 64, 96), "branch3x3dbl_3", 96, 3, 3);
    const tensor d = pool_branch(x, pool_width);
    return join(a, b, c, d);
}

static tensor block_b(tensor x, int width)
{
    const tensor a = unpadded(x, "branch3x3", width, 2);
    const tensor b = unpadded(double_3x3_start(x, 64, 96), "branch3x3dbl_3", 96, 2);
    const tensor c = shrink(x, "pool");
    return join(a, b, c);
}

static tensor block_c(tensor x, int width)
{
    const tensor a = same(x, "branch1x1", 192, 1, 1);
    tensor b = same(x, "branch7x7_1", width, 1, 1);
    b = same(same(b, "branch7x7_2", width, 1, 7), "branch7x7_3", 192, 7, 1);
    tensor c = same(x, "branch7x7dbl_1", width, 1, 1);
    c = same(same(c, "branch7x7dbl_2", width, 7, 1), "branch7x7dbl_3", width, 1, 7);
    c = same(same(c, "branch7x7dbl_4", width, 7, 1), "branch7x7dbl_5", 192, 1, 7);
    const tensor d = pool_branch(x, 192);
    return join(a, b, c, d);
}

static tensor block_d(tensor x, int width)
{
    const tensor a = unpadded(same(x, "branch3x3_1", width, 1, 1), "branch3x3_2", 320, 2);
    tensor b = same(x, "branch7x7x3_1", width, 1, 1);
    b = same(same(b, "branch7x7x3_2", width, 1, 7), "branch7x7x3_3", width, 7, 1);
    b = unpadded(b, "branch7x7x3_4", width, 2);
    const tensor c = shrink(x, "pool");
    return join(a, b, c);
}

static tensor block_e(tensor x, int width)
{
    const tensor a = same(x, "branch1x1", 320, 1, 1);
    const tensor b = same(x, "branch3x3_1", width, 1, 1);
    const tensor b_across = same(b, "branch3x3_2a", width, 1, 3);
    const tensor b_down = same(b, "branch3x3_2b", width, 3, 1);
    const tensor c = double_3x3_start(x, 448, width);
    const tensor c_across = same(c, "branch3x3dbl_3a", width, 1, 3);
    const tensor c_down = same(c, "branch3x3dbl_3b", width, 3, 1);
    const tensor d = pool_branch(x, 192);
    return join(a, b_across, b_down, c_across, c_down, d);
}

tensor inception_v3(tensor x, const struct model_settings *settings)
{
    static const struct {
        const char *name;
        tensor (*build)(tensor x, int width);
        int width;
    } blocks[] = {{"5b", block_a, 32},  {"5c", block_a, 64},  {"5d", block_a, 64},
                  {"6a", block_b, 384}, {"6b", block_c, 128}, {"6c", block_c, 160},
                  {"6d", block_c, 160}, {"6e", block_c, 192}, {"7a", block_d, 192},
                  {"7b", block_e, 384}, {"7c", block_e, 384}};

    x = unpadded(unpadded(x, "Conv2d_1a_3x3", 32, 2), "Conv2d_2a_3x3", 32, 1);
    x = shrink(same(x, "Conv2d_2b_3x3", 64, 3, 3), "maxpool1");
    x = same(x, "Conv2d_3b_1x1", 80, 1, 1);
    x = shrink(unpadded(x, "Conv2d_4a_3x3", 192, 1), "maxpool2");
    for (size_t i = 0; i < sizeof blocks / sizeof blocks[0]; i++) {
        scope_push(x, "Mixed_%s", blocks[i].name);
        x = blocks[i].build(x, blocks[i].width);
        scope_pop(x);
    }
    x = dropout(pool_and_flatten(x, 1), settings->dropout);
    return linear(x, "fc", .out = settings->classes, .weight_init = NORMAL(0.1));
}
