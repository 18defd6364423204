/* A folder's entries in byte order, found without a stat for each. */
#pragma once

#include "base/error.h"

#include <stdbool.h>
#include <stdint.h>

struct listed {
    char *name;
    bool is_folder; /* also through a link */
    bool is_dangling;
};

struct listing {
    struct listed *all;
    size_t count;
    int64_t hidden; /* dot files and the like, which are left out */
};

/* Release the listing even if this fails. */
enum status listing_read(struct listing *, const char *folder, struct error *);
void listing_release(struct listing *);
