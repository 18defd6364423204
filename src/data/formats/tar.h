/* Tar archives: ustar, with the long names and sizes of GNU and pax. */
#pragma once

#include "data/formats/window.h"

enum { TAR_BLOCK = 512 };

struct tar_member {
    char name[WINDOW_BYTES + 1]; /* empty at the end of the archive */
    int64_t at, size;
    bool is_link;
};

bool looks_like_tar(struct window_reader *);

/* Finds the next file or link from `*at`, and moves that past it. */
enum status tar_next(struct window_reader *, int64_t *at, struct tar_member *, struct error *);

/* The name must be under 100 bytes. Returns the bytes written; errors are left in the stream. */
int64_t tar_write_file(FILE *, const char *name, const void *bytes, size_t size);
int64_t tar_write_end(FILE *);
