/* Formats whose files hold many samples each. */
#pragma once

#include "data/formats/window.h"

struct container_format {
    struct dataset_format format;
    /* Adds the samples of the catalog's last file. The error need not name that file. */
    enum status (*index)(struct catalog *, enum split, struct error *);
    /* Optional, after the last file. `folder` holds the files. */
    enum status (*finish)(struct catalog *, const char *folder, struct error *);
};

extern const struct container_format webdataset_format, tfrecord_format, cifar10_format,
    cifar100_format, cifar_python_format, tiny_images_format;

enum { CIFAR_SIDE = 32, CIFAR_BYTES = 3 * CIFAR_SIDE * CIFAR_SIDE };

bool looks_like_tfrecord(struct window_reader *);
bool looks_like_pickle(struct window_reader *);
/* Whether the size fits whole records, and the first of their labels are in range. */
bool looks_like_cifar(struct window_reader *, const struct container_format *);

/* Beside a Tiny Images file, one byte for each image. Only look-alikes have it. */
#define TINY_LABELS_NAME "tiny_labels.u8"
/* Beside shards: one line for each class, so that those with no sample count too. */
#define CLASS_LIST_NAME "classes.txt"
/* The ending of a shard's member that holds a 0 or 1 for each attribute. */
#define ATTRIBUTES_ENDING "attributes.txt"
