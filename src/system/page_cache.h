/*
 * Reading past the page cache, and proof that it happened.
 *
 * mincore is no proof: it calls every page resident to a user who neither owns nor may write the
 * file. The kernel's count of the bytes that it fetched for a thread holds for any user.
 */
#pragma once

#include "base/error.h"

#include <stdbool.h>
#include <stdint.h>

/* The share of bytes that must come from storage for "cold", or from memory for "warm". */
#define CACHE_PROOF 0.95

struct read_tally {
    int64_t reads, bytes;
    int64_t watched_bytes, storage_bytes; /* of the reads whose source was looked at */
};
void read_tally_add(struct read_tally *, struct read_tally);

/* file_read_at, with its tally. Asking the kernel costs more than a small read from memory does, so
 * it is asked about every read only if that `is_cold`, and otherwise about one in 17. */
enum status tallied_read(struct read_tally *, bool is_cold, int descriptor, void *bytes,
                         size_t size, int64_t at, struct error *);

/* Asks the kernel to forget every page that the range touches. A length of 0 is to the end. */
void page_cache_evict(int descriptor, int64_t offset, int64_t length);

/* Writes out what is waiting on the path's file system, since dirty pages cannot be evicted. */
void page_cache_flush(const char *path);
