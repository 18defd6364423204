/*
 * Reading past the page cache, and proof that it happened.
 *
 * mincore is no proof: it calls every page resident to a user who neither owns nor may write the
 * file. The kernel's count of the bytes that it fetched for a thread holds for any user.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* The share of bytes that must come from storage for "cold", or from memory for "warm". */
#define CACHE_PROOF 0.95

/* Bytes that the kernel has read from storage for the calling thread so far. */
int64_t thread_storage_bytes(void);

/* Asks the kernel to forget every page that the range touches. A length of 0 is to the end. */
void page_cache_evict(int descriptor, int64_t offset, int64_t length);

/* Writes out what is waiting on the path's file system, since dirty pages cannot be evicted. */
void page_cache_flush(const char *path);
