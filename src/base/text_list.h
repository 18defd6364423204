/* A list in a text file, as editors and spreadsheets save one: any line ending, a byte-order mark,
 * and fields between spaces, tabs, commas, semicolons or bars, perhaps in quotes. */
#pragma once

#include "base/buffer.h"
#include "base/file.h"

enum { MAX_LIST_FIELDS = 128, MAX_LIST_BYTES = 1 << 30 };
#define MAX_PROSE_BYTES (INT64_C(64) << 30)

struct text_list {
    const char *path; /* borrowed */
    struct mapped_file file;
    size_t at;
    struct buffer row;
    bool keeps_lone_returns;

    /* Of the current row. Fields past the limit are dropped. */
    long line;
    const char *fields[MAX_LIST_FIELDS];
    int count;
};

/* Release the list even if this fails. */
enum status text_list_open(struct text_list *, const char *path, struct error *);
/* For running text, which may be far larger. Gathered from the web, it has stray carriage returns,
 * so these end a line only in a file with no line feed. */
enum status text_list_open_prose(struct text_list *, const char *path, struct error *);
void text_list_release(struct text_list *);

/* Passes over empty rows and those that start with '#'. Returns false at the end. */
bool text_list_next(struct text_list *);

/* The next line as it is, even if empty. It may be changed, and lasts until the next call. NULL at
 * the end. */
char *text_list_next_line(struct text_list *);

/* Cuts the next field from such a line, and takes off its quotes as a spreadsheet would. `*rest`
 * becomes NULL after the last field, and from then on fields are empty. */
char *cut_field(char **rest, char separator);

#define FAIL_AT_ROW(error, list, format, ...)                                                      \
    FAIL((error), ST_INVALID, "%s:%ld: " format, (list)->path, (list)->line, __VA_ARGS__)
