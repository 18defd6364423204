/* The table of models. A new model is a file and a row. */
#pragma once

#include "nn/optimizer.h"

struct model_settings {
    int classes;
    double dropout;
};

struct model {
    const char *name, *summary;
    int version; /* raised when the work that a step does changes */

    /* Logits from images. */
    tensor (*forward)(tensor x, const struct model_settings *);

    int channels, image_size, batch;
    bool any_channels; /* the first layer follows the data, where others insist on `channels` */
    struct model_settings defaults; /* dropout 0: the model has none */
    const struct recipe *recipe;

    const char *classifier;     /* the weight whose first axis counts the classes */
    const char *unused_weights; /* the prefix of what a real checkpoint holds and we leave out */
};

/* Ends with a row that has no name. */
extern const struct model models[];

enum status model_find(const char *name, const struct model **, struct error *);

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
