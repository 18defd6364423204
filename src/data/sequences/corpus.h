/* What the readers of text and speech share. */
#pragma once

#include "data/dataset.h"

/* A sample, in data whose samples differ in length. */
struct corpus_entry {
    int64_t at; /* where the reader keeps it */
    struct bucket_shape shape;
};

/* A reader's own struct starts with this one. */
struct corpus {
    struct dataset dataset;
    struct sequences sequences;
    int padding;
    bool holds_padding; /* input tokens are read to the full length of the only bucket */
    const struct vocabulary *vocabulary; /* NULL for data without words */
    struct corpus_entry *entries[SPLITS];
};

/* All are thread-safe. Words outside the vocabulary are read as their own numbers. */
struct corpus_format {
    struct dataset_format format;
    /* The lengths of a sample without padding. */
    struct bucket_shape (*measure)(const struct corpus *, enum split, int64_t index);
    /* Tokens or frames. The error does not name the sample. */
    enum status (*read_input)(const struct corpus *, enum split, int64_t index, struct reading *,
                              void *to, struct error *);
    void (*read_targets)(const struct corpus *, enum split, int64_t index, int64_t *to);
};

static inline const struct corpus *corpus_of(const struct dataset *dataset)
{
    return (const struct corpus *)dataset;
}

static inline const struct corpus_format *corpus_format_of(const struct corpus *corpus)
{
    return (const struct corpus_format *)corpus->dataset.format;
}

/* A reader's zeroed struct of `size` bytes, which becomes `*dataset`. */
void *corpus_new(size_t size, const struct corpus_format *, const struct sequence_request *,
                 struct dataset **);
/* The last step of a format's `close`. */
void corpus_free(struct dataset *);

void corpus_add(struct corpus *, enum split, struct corpus_entry);
/* The `measure` of data with entries. */
struct bucket_shape corpus_entry_shape(const struct corpus *, enum split, int64_t index);
void corpus_set_only_bucket(struct corpus *, int length, int target_length);

/* The length of samples that are made to measure. */
int request_block_length(const struct sequence_request *);
/* The length above which samples are left out, and what sets it: "--seq 64". */
int request_length_limit(const struct sequence_request *);
struct phrase request_limit_phrase(const struct sequence_request *, const char *unit);

/* Adds to the error's text what the model takes, and returns ST_INVALID. */
enum status explain_model_data(const struct sequence_request *, struct error *);
#define FAIL_AS_WRONG_KIND(error, request, ...)                                                    \
    (error_set((error), ST_INVALID, __VA_ARGS__), explain_model_data((request), (error)),          \
     ST_INVALID)

/* The samples that were left out for one cause. */
struct omission {
    int64_t count;
    char first[768];
};
void omission_add(struct omission *, const char *path, long line);
/* `what` starts a sentence: "Pairs with an empty side". */
void omission_note(const struct omission *, struct corpus *, const char *what);

/* Refuses, with the notes as reasons, data of which nothing is left, or nothing to train on. */
enum status corpus_check_remains(const struct corpus *, const char *path, bool had_training,
                                 struct error *);

/* The fewest outputs in which CTC can spell the labels: a blank must part two that are alike. */
int64_t ctc_outputs_needed(const int64_t *labels, int64_t count);
