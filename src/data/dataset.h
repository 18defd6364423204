/* Labelled images, whatever holds them. A batch is a function of seed, rank and step. */
#pragma once

#include "base/text.h"

#include <stdint.h>

enum split { SPLIT_TRAIN, SPLIT_TEST, SPLITS };

struct image_size {
    int channels, height, width;
};

/* A format's own struct starts with this one. */
struct dataset {
    const struct dataset_format *format;
    struct image_size size;
    int64_t samples[SPLITS]; /* 0 for a split that is not there */
    int64_t largest_label;
    bool labels_name_classes; /* every class occurs, so the labels tell how many there are */
    bool is_impostor;         /* found under a known dataset's name, with other content */
    bool shuffles;
    bool repeats_one_batch;
    struct phrase fingerprint; /* of the content, wherever it lies */
    struct phrase label_place; /* for messages: "FILE: tensor 'target'" */
};

struct dataset_format {
    const char *name;
    /* Writes one image as height x width x channels and returns its label. Thread-safe. */
    int64_t (*read)(const struct dataset *, enum split, int64_t index, float *pixels);
    void (*close)(struct dataset *);
};

struct dataset_request {
    const char *name;   /* "synthetic", a known dataset, or a path */
    const char *folder; /* where known datasets are looked for first; may be NULL */
    /* For synthetic data. */
    struct image_size size;
    int classes;
    uint64_t seed;
};

enum status dataset_open(const struct dataset_request *, struct dataset **, struct error *);
void dataset_close(struct dataset *);

/* Whether the file is one of several that make up a dataset. */
bool is_dataset_file(const char *path);

struct known_dataset {
    const char *name, *summary, *package, *fingerprint;
};
/* Ends with a row that has no name. */
extern const struct known_dataset known_datasets[];
/* The folder that holds it, to be freed, or NULL if it is not installed. */
char *known_dataset_folder(const struct known_dataset *, const char *first_folder);

struct shard {
    uint64_t seed;
    int rank, ranks;
};

/* Host buffers for `samples` images in NHWC. Grey is repeated if `channels` is above the data's. */
struct batch {
    float *images;
    int64_t *targets;
    int64_t samples;
    int channels;
};

/* A shuffled epoch leaves out the samples that do not fill a batch. Other data wraps around. */
int64_t dataset_steps_per_epoch(const struct dataset *, int64_t global_batch);
void dataset_fill_training(const struct dataset *, struct shard, int64_t step,
                           const struct batch *);

/* Fills in order from `first`, and returns how many samples are real; the rest are left alone. */
int64_t dataset_fill_test(const struct dataset *, int64_t first, const struct batch *);

enum status synthetic_open(const struct dataset_request *, struct dataset **);
enum status tensor_file_open(const char *path, struct dataset **, struct error *);
/* Whether the folder has a file that is named as an IDX dataset's are. */
bool idx_folder_has_files(const char *folder);
/* `path` is the folder, or any one of its files. */
enum status idx_open(const char *path, struct dataset **, struct error *);
