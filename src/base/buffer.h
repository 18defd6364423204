/* Memory that is reused from one job to the next, and only ever grows. */
#pragma once

#include "base/memory.h"

#include <stdlib.h>

struct buffer {
    void *bytes;
    size_t capacity;
};

/* Room for `size` bytes. What the buffer held is lost. */
static inline void *buffer_reserve(struct buffer *buffer, size_t size)
{
    if (size > buffer->capacity || !buffer->bytes) {
        free(buffer->bytes);
        buffer->capacity = size + size / 4;
        buffer->bytes = xcalloc(buffer->capacity, 1);
    }
    return buffer->bytes;
}

static inline void buffer_release(struct buffer *buffer)
{
    free(buffer->bytes);
    *buffer = (struct buffer){0};
}
