/* Files that are read whole or written whole. */
#pragma once

#include "base/text.h"

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/types.h>

/* Opens a regular file to read. Refuses folders, and pipes and devices, which could block. */
enum status file_open_regular(const char *path, int *descriptor, size_t *size, struct error *);

/* All of them, or an error that does not name the file. */
enum status file_read_at(int descriptor, void *bytes, size_t size, int64_t at, struct error *);

struct mapped_file {
    const uint8_t *bytes; /* NULL for an empty file */
    size_t size;
};
enum status mapped_file_open(struct mapped_file *, const char *path, struct error *);
void mapped_file_release(struct mapped_file *);
/* Stops what has been read from counting as this process's memory. It can still be read. */
void mapped_file_drop_pages(const struct mapped_file *);

/* A file that appears whole or not at all: written under a hidden name, then renamed. */
struct atomic_file {
    FILE *stream;
    char *path, *temporary;
};
enum status atomic_file_open(struct atomic_file *, const char *path, struct error *);
/* Reports any earlier write error too. Releases the file either way. */
enum status atomic_file_commit(struct atomic_file *, struct error *);
void atomic_file_discard(struct atomic_file *);
/* Removes what process `writer` left behind if it was killed while writing `path`. */
void atomic_file_clean_up(const char *path, pid_t writer);
/* Finds out, leaving nothing behind, whether `path` could be written. */
enum status atomic_file_probe(const char *path, struct error *);

enum status make_folders(const char *path, struct error *);
bool is_folder(const char *path);
bool is_same_file(const char *a, const char *b);
/* Also of files that are yet to be written. */
bool is_same_place(const char *a, const char *b);
/* The same for every name of one file or folder. Empty if there is none. */
struct phrase file_identity(const char *path);
/* Whether `path`, which need not exist, is the folder or would lie somewhere below it. */
bool is_inside(const char *path, const char *folder);
/* The same, for any place that `matches`. */
bool lies_under(const char *path, bool (*matches)(const char *place, const void *context),
                const void *context);
/* With every link followed, or as it is if it does not exist. To be freed. */
char *real_name(const char *path);
/* To be freed. */
char *folder_of(const char *path);

/* For /proc and /sys. Each returns false when the file, or the key, is not there. */
bool read_first_line(const char *path, char *line, size_t size);
/* The number after `key` on the first line that starts with it. */
bool read_keyed_number(const char *path, const char *key, double *value);
