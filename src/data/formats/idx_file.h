/* One file in MNIST's IDX format, gzipped or not: a magic number, big-endian sizes, then bytes. */
#pragma once

#include "base/error.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* A file is held in memory. The largest in common use, EMNIST ByClass, has 547 MB. */
#define IDX_MAX_BYTES (INT64_C(8) << 30)

struct idx_file {
    int64_t dim[3];
    uint8_t *bytes;
    size_t size;
};

/* True for any gzip file too. */
bool looks_like_idx(const uint8_t *start, size_t size);

/* `rank` is 3 for images and 1 for labels. */
enum status idx_file_read(struct idx_file *, const char *path, int rank, struct error *);
void idx_file_release(struct idx_file *);
