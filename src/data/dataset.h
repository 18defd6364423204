/* Labelled images, text or speech, whatever holds them. */
#pragma once

#include "base/text.h"
#include "data/images/image.h"
#include "data/sequences/sequences.h"
#include "data/territory.h"
#include "ops/plain/boxes.h"
#include "ops/plain/pointwise.h"
#include "record/record.h"
#include "system/page_cache.h"

enum split { SPLIT_TRAIN, SPLIT_TEST, SPLIT_VALIDATION, SPLITS };
/* Ends with NULL. */
extern const char *const split_names[];

enum { MAX_CLASSES = 1 << 24, MAX_ATTRIBUTES = 63 };

/* Up to this side, images are fed whole as CIFAR's are, and not cropped as ImageNet's. */
enum { SMALL_IMAGE_SIDE = 64 };

struct image_size {
    int channels, height, width;
};

/* A format's own struct starts with this one. */
struct dataset {
    const struct dataset_format *format;
    const struct sequences *sequences; /* NULL for images */
    struct image_size size;  /* no height or width for image files, unless all seem small alike */
    int64_t samples[SPLITS]; /* 0 for a split that is not there */
    int64_t largest_label;
    int attributes;   /* if not 0, a label is that many bits, each to be predicted by itself */
    int most_objects; /* in one image; 0 unless it is opened for detection */
    bool labels_name_classes; /* the labels tell how many classes there are */
    bool is_unlabelled;       /* every label is a 0 that means nothing */
    bool names_splits;        /* if not, all samples are in SPLIT_TRAIN for want of a name */
    bool is_impostor;         /* found under a known dataset's name, with other content */
    bool shuffles;
    bool repeats_one_batch;
    bool holds_floats, holds_files; /* the latter: JPEG, PNG or audio, which need decoding */
    bool is_photographs;            /* augmented and resized, where other data is fed as it is */
    bool is_on_storage;             /* read sample by sample, where other data is held in memory */
    struct standardize_attrs standard;
    struct phrase fingerprint; /* of the content, wherever it lies */
    struct phrase label_place; /* for messages: "FILE: tensor 'target'" */
    int64_t passed_over;       /* dot files and stray files */
    int64_t container_bytes;   /* of the files that hold many samples each */
    json_t *notes;             /* sentences on what was odd; may be NULL */
    json_t *counts;            /* metrics of what it holds, by name; may be NULL */
    json_t *class_names;       /* by their numbers; may be NULL */
    json_t *territory;         /* NULL for synthetic data */
    char *path;
};

struct object {
    float corners[BOX_FLOATS]; /* in the stored image, whose first pixel reaches from 0 to 1 */
    int label, is_difficult;
};

struct sample {
    struct stored_image image;
    int64_t label;
    const struct object *objects;
    int object_count;
};

/* One thread's reads. The bytes of a sample last until its next. */
struct reading {
    struct buffer buffer;
    bool evicts; /* drop each sample from the page cache before reading it */
    struct read_tally tally;
};

struct dataset_format {
    const char *name;
    /* Thread-safe. The error does not name the sample. NULL for text and speech. */
    enum status (*read)(const struct dataset *, enum split, int64_t index, struct reading *,
                        struct sample *, struct error *);
    void (*close)(struct dataset *);
    /* Optional. The file, and the place in it. To be freed. */
    char *(*name_sample)(const struct dataset *, enum split, int64_t index);
    /* Optional. Drops whole files from the page cache. */
    void (*evict)(const struct dataset *);
};

struct dataset_request {
    const char *name;                  /* "synthetic", a known dataset, or a path */
    const char *folder;                /* where known datasets are looked for first; may be NULL */
    const char *labels;                /* a list that numbers class folders; may be NULL */
    bool labels_from_zero;             /* even in a format whose labels usually start at 1 */
    struct sequence_request sequences; /* for images, only the task matters */
    /* For synthetic data. */
    struct image_size size;
    int classes;
    uint64_t seed;
};

enum status dataset_open(const struct dataset_request *, struct dataset **, struct error *);
void dataset_close(struct dataset *);

/* `wanted` if it is there, or else the split that serves best in its place. */
enum split dataset_split(const struct dataset *, enum split wanted);
/* One that has labels, and is not trained on. */
bool dataset_has_test_split(const struct dataset *);
int64_t dataset_total_samples(const struct dataset *);

/* Puts the sample's name before the error's text, and returns its status. */
enum status dataset_blame(const struct dataset *, enum split, int64_t index, struct error *);
void dataset_note(struct dataset *, const char *format, ...) PRINTF_LIKE(2);

/* A shuffled epoch leaves out the samples that do not fill a batch. Other data wraps around. */
int64_t dataset_steps_per_epoch(const struct dataset *, int64_t global_batch);

/* In the folder of a generated dataset, so that it never passes for the real one. */
#define LOOK_ALIKE_MARK ".look-alike"

struct known_dataset {
    const char *name, *summary;
    const char *places[3]; /* other names that it has in a folder of datasets */
    const char *package, *fingerprint;
    const char *look_alike; /* what `data generate` calls its stand-in, or NULL */
};
/* Ends with a row that has no name. */
extern const struct known_dataset known_datasets[];
/* NULL for another name. */
const struct known_dataset *known_dataset_find(const char *name);
/* Where it lies, to be freed, or NULL if it is not installed. */
char *known_dataset_path(const struct known_dataset *, const char *first_folder);
