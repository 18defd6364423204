/* Antialiased bilinear resizing that gives Pillow's bytes exactly. */
#pragma once

#include "data/images/image.h"

/* One thread's working memory. */
struct resizer {
    struct buffer taps[2], columns, across, result;
};

void resizer_release(struct resizer *);

/* The `window` of what `source` would be at width x height. It lasts until the next call. */
struct image resize(struct resizer *, struct image source, int64_t width, int64_t height,
                    struct box window);
