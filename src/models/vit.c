/* Dosovitskiy et al., 2021, as torchvision's VisionTransformer. */
#include "models/models.h"
#include "nn/sequences.h"

enum { PATCH = 16 };
static const double EPSILON = 1e-6;

static tensor dense(tensor x, const char *name, int out)
{
    return linear(x, name, .out = out, .weight_init = XAVIER_UNIFORM(dim(x, 2), out),
                  .bias_init = NORMAL(1e-6));
}

/* The class token, and then the patches, which channels-last storage has in that form already. */
static tensor tokens_of(tensor images, int width)
{
    struct graph *graph = images.graph;
    if (dim(images, 2) != dim(images, 3) || dim(images, 2) % PATCH)
        return graph_fail(graph, "it takes squares whose side is a multiple of %d", PATCH);
    const tensor patches =
        conv2d(images, "conv_proj", .out = width, .kernel = {PATCH}, .stride = PATCH, .bias = true,
               .weight_init = NORMAL(1 / sqrt(3 * PATCH * PATCH)), .bias_init = CONSTANT(0));
    const int64_t batch = dim(images, 0), steps = 1 + dim(patches, 2) * dim(patches, 3);
    const struct shape one_sample = SHAPE(DT_F32, 1, steps, width);
    const tensor token = slice(
        parameter(graph, "class_token", SHAPE(DT_F32, 1, 1, width), CONSTANT(0)), 1, 0, one_sample);
    const tensor shared =
        add(token, parameter(graph, "encoder.pos_embedding", one_sample, NORMAL(0.02)));
    return add_rows(slice(patches, batch, -width, SHAPE(DT_F32, batch, steps, width)), shared,
                    steps);
}

tensor vit_b_16(tensor x, const struct model_settings *s)
{
    x = tokens_of(x, s->width);
    for (int layer = 0; layer < s->layers; layer++) {
        scope_push(x, "encoder.layers.encoder_layer_%d", layer);
        x = add(x, multihead_attention(layer_norm(x, "ln_1", EPSILON), "self_attention", USUAL_INIT,
                                       NULL, (struct attention_args){.heads = s->heads}));
        const tensor inner = gelu(dense(layer_norm(x, "ln_2", EPSILON), "mlp.0", s->inner));
        x = add(x, dense(inner, "mlp.3", s->width));
        scope_pop(x);
    }
    x = layer_norm(first_step(x), "encoder.ln", EPSILON);
    return linear(x, "heads.head", .out = s->classes, .weight_init = CONSTANT(0),
                  .bias_init = CONSTANT(0));
}
