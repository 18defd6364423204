/* A list in a text file, as editors and spreadsheets save one: any line ending, a byte-order mark,
 * and fields between spaces, tabs, commas, semicolons or bars, perhaps in quotes. */
#pragma once

#include "base/buffer.h"
#include "base/file.h"

enum { MAX_LIST_FIELDS = 128, MAX_LIST_BYTES = 1 << 30 };

struct text_list {
    const char *path; /* borrowed */
    struct mapped_file file;
    size_t at;
    struct buffer row;

    /* Of the current row. Fields past the limit are dropped. */
    long line;
    const char *fields[MAX_LIST_FIELDS];
    int count;
};

/* Release the list even if this fails. */
enum status text_list_open(struct text_list *, const char *path, struct error *);
void text_list_release(struct text_list *);

/* Passes over empty rows and those that start with '#'. Returns false at the end. */
bool text_list_next(struct text_list *);

#define FAIL_AT_ROW(error, list, format, ...)                                                      \
    FAIL((error), ST_INVALID, "%s:%ld: " format, (list)->path, (list)->line, __VA_ARGS__)
