/* The numbers of class folders: their line in a list, or else their place in sorted order. */
#pragma once

#include "data/dataset.h"

struct class_list {
    const char *path; /* borrowed; NULL if the folders number themselves */
    json_t *numbers;  /* by name; null for a name that several lines have */
    json_t *found;    /* the folders' names, by the numbers that were given out */
    int64_t count;
    struct phrase first_words[2];
    /* A list may have a number after each name. */
    int64_t numbered_rows, first_number;
    bool are_numbers_in_order, names_have_spaces;
};

/* Release the list even if this fails. */
enum status class_list_init(struct class_list *, const char *path, struct error *);
void class_list_release(struct class_list *);

/* With `may_add` and no file, an unknown name gets the next number. */
enum status class_list_number(struct class_list *, const char *name, bool may_add, int64_t *number,
                              struct error *);

/* Once all folders are numbered: a title would shift every label, so say if there seems to be one.
 */
void class_list_doubt(const struct class_list *, struct dataset *);
