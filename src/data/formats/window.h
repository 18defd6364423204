/* Small reads from a large file, for an index that hops from header to header. */
#pragma once

#include "data/formats/catalog.h"

enum { WINDOW_BYTES = 4096 };

struct window_reader {
    int descriptor;
    int64_t size, start, length;
    const uint8_t *bytes;
    uint8_t storage[WINDOW_BYTES];
};

void window_over_file(struct window_reader *, const struct catalog_file *);
void window_over_memory(struct window_reader *, const uint8_t *bytes, size_t size);

/* At most WINDOW_BYTES, which last until the next call. NULL if they cannot all be read. */
const uint8_t *window_at(struct window_reader *, int64_t at, int64_t count);

/* An unsigned little-endian number of up to eight bytes. */
uint64_t little_endian(const uint8_t *bytes, int count);
