#include "data/formats/window.h"

#include "base/file.h"

void window_over_file(struct window_reader *window, const struct catalog_file *file)
{
    window->descriptor = file->descriptor;
    window->size = file->size;
    window->start = window->length = 0;
    window->bytes = window->storage;
}

void window_over_memory(struct window_reader *window, const uint8_t *bytes, size_t size)
{
    window->descriptor = -1;
    window->size = window->length = (int64_t)size;
    window->start = 0;
    window->bytes = bytes;
}

const uint8_t *window_at(struct window_reader *window, int64_t at, int64_t count)
{
    struct error ignored;
    if (at < 0 || count < 0 || count > WINDOW_BYTES || at > window->size - count)
        return NULL;
    if (at < window->start || at + count > window->start + window->length) {
        const int64_t length = MIN(WINDOW_BYTES, window->size - at);
        window->length = 0;
        if (file_read_at(window->descriptor, window->storage, (size_t)length, at, &ignored) !=
            ST_OK)
            return NULL;
        window->start = at;
        window->length = length;
    }
    return window->bytes + (at - window->start);
}

uint64_t little_endian(const uint8_t *bytes, int count)
{
    uint64_t value = 0;
    memcpy(&value, bytes, (size_t)count);
    return value;
}
