/*
 * Text and speech. Each is a dataset whose samples differ in length, and are padded to the shape of
 * one of a few buckets. With L and M for a bucket's two lengths, a batch of N holds:
 *
 *   task        input                        targets  prefix  lengths  target_lengths
 *   classify    int64 N x L                  N                N
 *   continue    int64 N x L                  N x M            N
 *   translate   int64 N x L                  N x M    N x M   N        N
 *   transcribe  float N x L x SPECTRUM_BINS  N x M            N        N
 *
 * Targets are padded with IGNORED_TARGET, tokens with the request's `padding`, and frames with 0. A
 * sentence ends with TOKEN_END, and its prefix is TOKEN_START and then all targets but the last.
 */
#pragma once

#include "models/task.h"

#include <stdbool.h>
#include <stdint.h>

enum { MAX_BUCKETS = 10 };

struct sequence_request {
    enum task task;
    const char *model;     /* for messages */
    int asked_length;      /* --seq, or UNSET */
    int usual_length;      /* of synthetic samples, and of the blocks that plain text is cut into */
    int positions;         /* the longest that the model takes */
    int vocabulary;        /* the model's; one that is built from parallel text may be smaller */
    int padding;           /* the token */
    const char *words;     /* a checkpoint's vocabulary, as `words` below; may be NULL */
    const char *languages; /* --translate, as in "de-en"; may be NULL */
};

struct bucket_shape {
    int length, target_length; /* the latter is 1 for classes */
};

struct sequences {
    enum task task;
    /* Rising. Together they hold every sample of every split. */
    struct bucket_shape buckets[MAX_BUCKETS];
    int bucket_count;
    int vocabulary;  /* the request's, unless the data has words */
    char *words;     /* from FIRST_WORD on, one to a line; NULL for data without words */
    char *languages; /* "en-de"; NULL likewise */
    bool is_bytes;   /* plain text */
};

struct dataset;

/* The targets of a sample as they were written, without TOKEN_END. Words outside the vocabulary
 * have numbers of their own beyond it, so that TOKEN_UNKNOWN never matches one. `to` has room for
 * the last bucket's target_length. Returns how many there are. */
int sequence_reference(const struct dataset *, int split, int64_t index, int64_t *to);

/* Such numbers as words between spaces, as letters, or for data with neither as numbers between
 * spaces. To be freed. */
char *sequence_text(const struct dataset *, const int64_t *tokens, int count);
