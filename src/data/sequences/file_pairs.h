/* Which files of parallel text belong together, and in which direction they are translated. */
#pragma once

#include "data/sequences/corpus.h"

enum side { SIDE_SOURCE, SIDE_TARGET, SIDES };

struct file_pairs {
    struct file_pair {
        char *paths[SIDES]; /* the second is NULL for a table of two columns */
        enum split split;
    } * all;
    size_t count, counts[SPLITS];
    struct phrase languages[SIDES]; /* for tables, empty unless the request has them */
};

/* Whether the language is translated from when nothing says which: English, or else the first. */
bool is_usual_source(const char *language, const char *other);

/* Sets the dataset's notes and `names_splits`. Release the pairs even if this fails. */
enum status file_pairs_find(struct file_pairs *, const char *path, const struct sequence_request *,
                            struct dataset *, struct error *);
void file_pairs_release(struct file_pairs *);
