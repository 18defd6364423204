/* The table of models. A new model is a file and a row. */
#pragma once

#include "models/task.h"
#include "nn/optimizer.h"
#include "nn/stepping.h"

struct model_image {
    int channels, height, width;
};

struct model_settings {
    int classes;
    double dropout, label_smoothing;
    int layers, width, heads;
    int inner; /* the width of a feed-forward layer, or the channels of convolutions */
    int vocabulary, positions; /* the rows of their tables; without one, the longest sequence */
    int token_types, padding;

    struct model_image image; /* for a model that adds its own inputs */
    int most_objects, smallest_anchor, proposals, regions, region_side;
    int rollout; /* the moves of each game in a batch */
    double entropy_weight;
};

/* A generator's step ends with its own update, after those of its critic. */
enum purpose { FOR_TRAINING, FOR_CLOSING, FOR_INFERENCE };
enum { MAX_LOSS_PARTS = 4 };

/* An agent's layers, as it computed them to choose its moves. Its training takes them as inputs. */
enum { REMEMBERED_LAYERS = 3 };
extern const char *const remembered_names[REMEMBERED_LAYERS];

/* data/sequences/sequences.h gives the shapes. */
struct sequence_inputs {
    tensor input, lengths, prefix;
    struct stepping *stepping; /* NULL unless a translator goes a token at a time */
    tensor output_lengths;     /* set by a model of speech */
};

/* The weights whose first axes give a checkpoint's sizes. NULL for those that the model has not. */
struct sizing_weights {
    const char *classes, *vocabulary, *positions, *token_types, *channels;
};

struct model {
    const char *name, *summary;
    int version; /* raised when the work that a step does changes */
    enum task task;

    /* One of these gives the logits. */
    tensor (*forward)(tensor images, const struct model_settings *);
    tensor (*over_sequences)(struct sequence_inputs *, const struct model_settings *);
    /* Or this adds the inputs too, and gives the loss or the output. */
    tensor (*whole)(struct graph *, int64_t batch, enum purpose, const struct model_settings *);
    const char *loss_parts[MAX_LOSS_PARTS]; /* outputs of its training, which add up to the loss */

    int channels, image_size, length, batch;
    bool any_channels;    /* the first layer follows the data, where others insist on `channels` */
    int unused_positions; /* RoBERTa's first two */
    struct model_settings defaults; /* dropout 0: the model has none */
    const struct recipe *recipe;
    const struct model *tiny; /* NULL if there is one size */

    struct sizing_weights sized_by;
    struct checkpoint_dialect dialect;
};

/* Ends with a row that has no name. */
extern const struct model models[];

enum status model_find(const char *name, const struct model **, struct error *);

/* Adds the inputs "input" and "lengths", and for a translator "prefix". */
struct sequence_inputs add_sequence_inputs(struct graph *, enum task, int64_t batch, int64_t length,
                                           int64_t target_length);

/* The input "input", in floats. */
tensor add_image_input(struct graph *, int64_t batch, const struct model_settings *);

tensor resnet18(tensor x, const struct model_settings *);
tensor resnet34(tensor x, const struct model_settings *);
tensor resnet50(tensor x, const struct model_settings *);
tensor resnet101(tensor x, const struct model_settings *);
tensor resnet152(tensor x, const struct model_settings *);
tensor resnet20(tensor x, const struct model_settings *);
tensor vgg16(tensor x, const struct model_settings *);
tensor mobilenet_v2(tensor x, const struct model_settings *);
tensor squeezenet1_1(tensor x, const struct model_settings *);
tensor inception_v3(tensor x, const struct model_settings *);
tensor convnet(tensor x, const struct model_settings *);
tensor vit_b_16(tensor x, const struct model_settings *);

tensor gpt2(struct sequence_inputs *, const struct model_settings *);
tensor bert(struct sequence_inputs *, const struct model_settings *);
tensor roberta(struct sequence_inputs *, const struct model_settings *);
tensor distilbert(struct sequence_inputs *, const struct model_settings *);
tensor transformer(struct sequence_inputs *, const struct model_settings *);
tensor seq2seq(struct sequence_inputs *, const struct model_settings *);
tensor deepspeech2(struct sequence_inputs *, const struct model_settings *);

tensor faster_rcnn(struct graph *, int64_t batch, enum purpose, const struct model_settings *);
tensor wgan_gp(struct graph *, int64_t batch, enum purpose, const struct model_settings *);
tensor a3c(struct graph *, int64_t batch, enum purpose, const struct model_settings *);
