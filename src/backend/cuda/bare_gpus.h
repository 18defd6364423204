/* GPUs that are opened only to copy, several in one process. They need no library but the driver,
 * and this header none of NVIDIA's. */
#pragma once

#include "backend/backend.h"

struct bare_gpus {
    /* The back end's calls work on it, and close it. */
    enum status (*open)(int index, struct device **, struct error *);
    /* Before any call on another GPU than the one that was last used. */
    void (*turn_to)(struct device *);
    /* Whether `from` now reaches the memory of `to` directly. If not, copies go through the host.
     */
    bool (*connect)(struct device *from, struct device *to);
    /* On the compute stream of `from`. */
    void (*copy)(struct device *from, struct device *to, void *destination, const void *source,
                 size_t bytes);
};

/* Empty in a build without CUDA, which lists no GPU. */
extern const struct bare_gpus bare_gpus;
