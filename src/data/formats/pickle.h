/*
 * Python's pickles, protocols 2 to 5, read as data. Nothing is ever called: a pickle that names
 * anything but the constructors of NumPy's arrays and of bytes is refused.
 */
#pragma once

#include "base/error.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { PICKLE_MAX_VALUES = 1 << 22 };

enum pickled_type {
    PICKLED_OTHER,
    PICKLED_INTEGER,
    PICKLED_BYTES,
    PICKLED_TEXT,     /* UTF-8 */
    PICKLED_SEQUENCE, /* also a dictionary, as key, value, key, value */
    PICKLED_NAME,     /* of an allowed constructor, in `bytes` */
    PICKLED_OBJECT,   /* items: the name, its arguments, and perhaps a state */
};

struct pickled {
    enum pickled_type type;
    int64_t integer;
    const uint8_t *bytes; /* within the file */
    size_t size;          /* of the bytes, or the count of the items */
    struct pickled **items;
};

struct pickle {
    const struct pickled *root;
    struct pickled **values;
    size_t value_count;
};

/* Release the pickle even if this fails. It borrows the bytes. */
enum status pickle_parse(struct pickle *, const uint8_t *bytes, size_t size, struct error *);
void pickle_release(struct pickle *);

/* These take NULL, and give NULL for what is not there. Keys may be text or bytes. */
const struct pickled *pickled_item(const struct pickled *, size_t index);
const struct pickled *pickled_get(const struct pickled *dictionary, const char *key);
bool pickled_is(const struct pickled *, const char *text);
