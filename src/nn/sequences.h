/* Layers over sequences, which are batch x steps x width. nn.h says how layers are used.
 * Those of a decoder take its `stepping`, which is NULL unless it goes a token at a time. */
#pragma once

#include "nn/nn.h"
#include "nn/stepping.h"

tensor layer_norm(tensor x, const char *name, double epsilon);

struct embedding_args {
    int rows, width;
    struct initializer init;
};
/* The weight of nn.Embedding. Asking again under the same scope and name ties it. */
tensor embedding_table(struct graph *, const char *name, struct embedding_args);

/* A row of the table for each token. */
tensor embed(tensor table, tensor ids, int64_t padding);
/* x plus the table's first `rows` rows, again and again: one for each step, or one for all. */
tensor add_rows(tensor x, tensor table, int64_t rows);
/* batch x width */
tensor first_step(tensor x);

#define gelu(x) smooth((x), CURVE_GELU)

/* attend, which drops weights only in training. */
tensor attention_layer(struct stepping *, struct attention_args);
#define attention(stepping, ...) attention_layer((stepping), (struct attention_args){__VA_ARGS__})

/* nn.MultiheadAttention, within x or from x to `memory`. Leave `queries` out of the arguments. */
tensor multihead_attention(tensor x, const char *name, struct initializer of_output,
                           struct stepping *, struct attention_args);

/* Layer `index` of nn.LSTM or nn.GRU. The two directions of a bidirectional one are added. */
struct recurrent_args {
    enum cell cell;
    int width, index;
    bool is_bidirectional;
    struct initializer init;
    struct stepping *stepping; /* only for an LSTM */
};
tensor recurrent_layer(tensor x, tensor lengths, const char *name, struct recurrent_args);
#define recurrent(x, lengths, name, ...)                                                           \
    recurrent_layer((x), (lengths), (name), (struct recurrent_args){__VA_ARGS__})
