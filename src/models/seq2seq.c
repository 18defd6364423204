/* Stacked LSTMs with the dot-product attention of Luong et al., 2015. The decoder is not fed its
 * own attention, so that each layer runs over the whole sentence at once. */
#include "models/models.h"
#include "nn/sequences.h"

#define INIT UNIFORM(0.1)

static tensor dense(tensor x, const char *name, int out)
{
    return linear(x, name, .out = out, .weight_init = INIT, .bias_init = INIT);
}

static tensor read_tokens(tensor ids, tensor lengths, const char *side, struct stepping *stepping,
                          const struct model_settings *s)
{
    scope_push(ids, "%s", side);
    tensor x = embed(embedding_table(ids.graph, "embedding",
                                     (struct embedding_args){s->vocabulary, s->width, INIT}),
                     ids, NO_PADDING);
    for (int layer = 0; layer < s->layers; layer++)
        x = recurrent(x, lengths, "lstm", CELL_LSTM, s->width, layer, .init = INIT,
                      .stepping = stepping);
    scope_pop(x);
    return x;
}

tensor seq2seq(struct sequence_inputs *in, const struct model_settings *s)
{
    const tensor memory = dense(read_tokens(in->input, in->lengths, "encoder", NULL, s),
                                "keys_and_values", 2 * s->width);
    const tensor all_steps =
        constant(in->prefix.graph, shape_of(in->lengths), (double)dim(in->prefix, 1));
    const tensor state = read_tokens(in->prefix, all_steps, "decoder", in->stepping, s);
    const tensor context = attention(in->stepping, state, memory, in->lengths, .heads = 1);
    const tensor both = smooth(dense(join(state, context), "combine", s->width), CURVE_TANH);
    return dense(both, "output", s->vocabulary);
}
