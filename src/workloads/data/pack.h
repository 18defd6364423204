/* Any dataset as WebDataset shards. Image files go in as they are, and raw pixels as PNG. */
#pragma once

#include "bench/progress.h"
#include "data/loader.h"

enum { DEFAULT_SHARD_BYTES = 256 << 20 };

struct packing {
    const struct dataset *dataset;
    enum split split; /* SPLITS for all */
    int64_t limit;    /* of each split */
    int64_t shard_bytes;
    bool shuffles;
    uint64_t seed;
    bool is_strict;

    int64_t samples, shards, bytes;
    struct unreadable unreadable; /* for the caller to release */
};

enum status pack_shards(struct packing *, const char *folder, struct progress *, struct error *);
