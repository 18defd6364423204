/* Radford et al., 2019, as Hugging Face's GPT2LMHeadModel, whose dense weights are transposed. */
#include "models/models.h"
#include "nn/sequences.h"

static const double EPSILON = 1e-5, DEVIATION = 0.02;

static tensor dense(tensor x, const char *name, int out, double deviation)
{
    return linear(x, name, .out = out, .is_transposed = true, .weight_init = NORMAL(deviation),
                  .bias_init = CONSTANT(0));
}

static tensor block(tensor x, tensor lengths, const struct model_settings *s)
{
    /* Smaller for the layers that write to the residual stream, since those add up. */
    const double residual = DEVIATION / sqrt(2 * s->layers);
    tensor y = dense(layer_norm(x, "ln_1", EPSILON), "attn.c_attn", 3 * s->width, DEVIATION);
    y = attention(NULL, y, .key_lengths = lengths, .heads = s->heads, .causal = true,
                  .dropout = s->dropout);
    x = add(x, dropout(dense(y, "attn.c_proj", s->width, residual), s->dropout));

    y = dense(layer_norm(x, "ln_2", EPSILON), "mlp.c_fc", s->inner, DEVIATION);
    y = dense(smooth(y, CURVE_GELU_TANH), "mlp.c_proj", s->width, residual);
    return add(x, dropout(y, s->dropout));
}

tensor gpt2(struct sequence_inputs *in, const struct model_settings *s)
{
    struct graph *graph = in->input.graph;
    scope_push(in->input, "transformer");
    const tensor tokens = embedding_table(
        graph, "wte", (struct embedding_args){s->vocabulary, s->width, NORMAL(DEVIATION)});
    const tensor positions = embedding_table(
        graph, "wpe", (struct embedding_args){s->positions, s->width, NORMAL(DEVIATION)});
    tensor x = embed(tokens, in->input, NO_PADDING);
    x = dropout(add_rows(x, positions, dim(x, 1)), s->dropout);
    for (int layer = 0; layer < s->layers; layer++) {
        scope_push(x, "h.%d", layer);
        x = block(x, in->lengths, s);
        scope_pop(x);
    }
    x = layer_norm(x, "ln_f", EPSILON);
    scope_pop(x);

    scope_push(x, "lm_head");
    x = matmul(x, false, tokens, true, NO_TENSOR);
    scope_pop(x);
    return x;
}
