/* BERT, RoBERTa and DistilBERT, as Hugging Face's classes for sequence classification. They share a
 * block, and differ in its names, their embeddings and their heads. */
#include "models/models.h"
#include "nn/sequences.h"

struct family {
    const char *base, *layers;
    const char *projections[3], *attention_out, *attention_norm, *inner, *out, *out_norm;
    double epsilon;
    bool counts_positions; /* past the padding token's number, as RoBERTa does */
    bool drops_attention_out;
};

#define BERT_NAMES                                                                                 \
    "encoder.layer", {"attention.self.query", "attention.self.key", "attention.self.value"},       \
        "attention.output.dense", "attention.output.LayerNorm", "intermediate.dense",              \
        "output.dense", "output.LayerNorm"

static const struct family bert_family = {"bert", BERT_NAMES, 1e-12, .drops_attention_out = true};
static const struct family roberta_family = {"roberta", BERT_NAMES, 1e-5, true, true};
static const struct family distilbert_family = {
    "distilbert",
    "transformer.layer",
    {"attention.q_lin", "attention.k_lin", "attention.v_lin"},
    "attention.out_lin",
    "sa_layer_norm",
    "ffn.lin1",
    "ffn.lin2",
    "output_layer_norm",
    1e-12};

static tensor dense(tensor x, const char *name, int out)
{
    return linear(x, name, .out = out, .weight_init = NORMAL(0.02), .bias_init = CONSTANT(0));
}

static tensor table(tensor ids, const char *name, int rows, const struct model_settings *s)
{
    return embedding_table(ids.graph, name, (struct embedding_args){rows, s->width, NORMAL(0.02)});
}

/* Every token is of type 0. */
static tensor embeddings(tensor ids, const struct family *family, const struct model_settings *s)
{
    scope_push(ids, "embeddings");
    tensor x = embed(table(ids, "word_embeddings", s->vocabulary, s), ids, s->padding);
    if (s->token_types)
        x = add_rows(x, table(ids, "token_type_embeddings", s->token_types, s), 1);
    const tensor positions = table(ids, "position_embeddings", s->positions, s);
    x = family->counts_positions
            ? add(x, embed(positions, count_positions(ids, s->padding), s->padding))
            : add_rows(x, positions, dim(x, 1));
    x = dropout(layer_norm(x, "LayerNorm", family->epsilon), s->dropout);
    scope_pop(x);
    return x;
}

static tensor block(tensor x, tensor lengths, const struct family *family,
                    const struct model_settings *s)
{
    tensor y =
        linear(x, "attention.projections", .out = 3 * s->width, .saved_as = family->projections,
               .saved_parts = 3, .weight_init = NORMAL(0.02), .bias_init = CONSTANT(0));
    y = attention(NULL, y, .key_lengths = lengths, .heads = s->heads, .dropout = s->dropout);
    y = dropout(dense(y, family->attention_out, s->width),
                family->drops_attention_out ? s->dropout : 0);
    x = layer_norm(add(x, y), family->attention_norm, family->epsilon);

    y = dense(gelu(dense(x, family->inner, s->inner)), family->out, s->width);
    return layer_norm(add(x, dropout(y, s->dropout)), family->out_norm, family->epsilon);
}

/* The state of each sample's first token. */
static tensor encode(const struct sequence_inputs *in, const struct family *family,
                     const struct model_settings *s)
{
    scope_push(in->input, "%s", family->base);
    tensor x = embeddings(in->input, family, s);
    for (int layer = 0; layer < s->layers; layer++) {
        scope_push(x, "%s.%d", family->layers, layer);
        x = block(x, in->lengths, family, s);
        scope_pop(x);
    }
    x = first_step(x);
    scope_pop(x);
    return x;
}

tensor bert(struct sequence_inputs *in, const struct model_settings *s)
{
    const tensor x =
        smooth(dense(encode(in, &bert_family, s), "bert.pooler.dense", s->width), CURVE_TANH);
    return dense(dropout(x, s->dropout), "classifier", s->classes);
}

tensor roberta(struct sequence_inputs *in, const struct model_settings *s)
{
    tensor x = dropout(encode(in, &roberta_family, s), s->dropout);
    x = smooth(dense(x, "classifier.dense", s->width), CURVE_TANH);
    return dense(dropout(x, s->dropout), "classifier.out_proj", s->classes);
}

/* Its head drops twice as much as its body, and never more than half. */
tensor distilbert(struct sequence_inputs *in, const struct model_settings *s)
{
    const tensor x = relu(dense(encode(in, &distilbert_family, s), "pre_classifier", s->width));
    return dense(dropout(x, fmin(2 * s->dropout, 0.5)), "classifier", s->classes);
}
