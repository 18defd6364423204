/* Vaswani et al., 2017: nn.Transformer around one table for both languages and the output. */
#include "models/models.h"
#include "nn/sequences.h"

static const double EPSILON = 1e-5;

static tensor shared_table(struct graph *graph, const struct model_settings *s)
{
    return embedding_table(
        graph, "/embedding",
        (struct embedding_args){s->vocabulary, s->width, NORMAL(1 / sqrt(s->width))});
}

static tensor embed_and_place(tensor ids, const struct stepping *stepping,
                              const struct model_settings *s)
{
    const tensor x = look_up(shared_table(ids.graph, s), ids,
                             (struct embedding_attrs){sqrt(s->width), NO_PADDING});
    if (stepping)
        return add(
            x, embed(sinusoids(ids.graph, stepping->room, s->width), stepping->step, NO_PADDING));
    return dropout(add_rows(x, sinusoids(ids.graph, dim(x, 1), s->width), dim(x, 1)), s->dropout);
}

static tensor add_and_norm(tensor x, tensor y, int number, const struct model_settings *s)
{
    return layer_norm(add(x, dropout(y, s->dropout)), format_phrase("norm%d", number).text,
                      EPSILON);
}

static tensor attend_as(tensor x, const char *name, struct stepping *stepping,
                        struct attention_args args, const struct model_settings *s)
{
    args.heads = s->heads;
    args.dropout = s->dropout;
    return multihead_attention(x, name, XAVIER_UNIFORM(s->width, s->width), stepping, args);
}

static tensor feed_forward(tensor x, const struct model_settings *s)
{
    const struct initializer init = XAVIER_UNIFORM(s->width, s->inner);
    x = dropout(relu(linear(x, "linear1", .out = s->inner, .weight_init = init)), s->dropout);
    return linear(x, "linear2", .out = s->width, .weight_init = init);
}

static tensor encode(const struct sequence_inputs *in, const struct model_settings *s)
{
    scope_push(in->input, "transformer.encoder");
    tensor x = embed_and_place(in->input, NULL, s);
    for (int layer = 0; layer < s->layers; layer++) {
        scope_push(x, "layers.%d", layer);
        x = add_and_norm(
            x,
            attend_as(x, "self_attn", NULL, (struct attention_args){.key_lengths = in->lengths}, s),
            1, s);
        x = add_and_norm(x, feed_forward(x, s), 2, s);
        scope_pop(x);
    }
    x = layer_norm(x, "norm", EPSILON);
    scope_pop(x);
    return x;
}

tensor transformer(struct sequence_inputs *in, const struct model_settings *s)
{
    const struct attention_args to_source = {.memory = encode(in, s), .key_lengths = in->lengths};
    scope_push(in->prefix, "transformer.decoder");
    tensor x = embed_and_place(in->prefix, in->stepping, s);
    for (int layer = 0; layer < s->layers; layer++) {
        scope_push(x, "layers.%d", layer);
        x = add_and_norm(
            x, attend_as(x, "self_attn", in->stepping, (struct attention_args){.causal = true}, s),
            1, s);
        x = add_and_norm(x, attend_as(x, "multihead_attn", in->stepping, to_source, s), 2, s);
        x = add_and_norm(x, feed_forward(x, s), 3, s);
        scope_pop(x);
    }
    x = layer_norm(x, "norm", EPSILON);
    scope_pop(x);

    scope_push(x, "output");
    x = matmul(x, false, shared_table(x.graph, s), true, NO_TENSOR);
    scope_pop(x);
    return x;
}
