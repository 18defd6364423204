/* What the formats on storage share: where each sample lies, and how it is read from there. */
#pragma once

#include "data/formats/formats.h"

enum { MAX_SAMPLE_BYTES = 1 << 30 };

/* A container that stays open, or a folder of loose files. */
struct catalog_file {
    char *path;
    int descriptor; /* -1 for a folder */
    int64_t size;
    uint8_t *held; /* if not NULL, samples lie here and not in the file */
};

struct catalog_entry {
    int64_t label;
    int64_t name;  /* among the catalog's names: a loose file's or a member's, or -1 */
    int64_t at;    /* in a container */
    uint32_t size; /* likewise */
    uint32_t file;
};

struct catalog {
    struct dataset dataset;
    enum encoding encoding;
    bool counts_from_zero; /* for a format whose labels may start at 1 */
    struct catalog_entry *entries[SPLITS];
    struct catalog_file *files;
    uint32_t file_count;
    char *names;
    size_t names_size, names_capacity;
};

/* dataset_close frees it. */
struct catalog *catalog_new(const struct dataset_format *);

/* Each becomes the last of `files`. */
void catalog_add_folder(struct catalog *, const char *path);
enum status catalog_add_container(struct catalog *, const char *path, struct error *);

int64_t catalog_add_name(struct catalog *, const char *name);
void catalog_add(struct catalog *, enum split, struct catalog_entry);

/* Call last. If `status` is a failure, or there is no sample, it frees the catalog. */
enum status catalog_finish(struct catalog *, enum status, const char *path, struct dataset **,
                           struct error *);

enum status catalog_read_range(const struct catalog_file *, int64_t at, size_t size,
                               struct reading *, struct stored_image *, struct error *);

/* The parts of a dataset_format. */
enum status catalog_read(const struct dataset *, enum split, int64_t index, struct reading *,
                         struct sample *, struct error *);
void catalog_close(struct dataset *);
char *catalog_name_sample(const struct dataset *, enum split, int64_t index);
void catalog_evict(const struct dataset *);

#define CATALOG_FORMAT(name, read)                                                                 \
    {                                                                                              \
        (name), (read), catalog_close, catalog_name_sample, catalog_evict                          \
    }
