/* What the host passes to each kernel. Both compile this file. */
#pragma once

#include "graph/plain.h"

enum { WARP = 32, BLOCK_THREADS = 256, PACK_BYTES = 16 };

struct sum_arguments {
    void *to;
    const void *from;
    int64_t packs;
};

struct plain_arguments {
    struct call call;
    void *operands[MAX_INPUTS + MAX_OUTPUTS];
    int64_t step, steps;
    int slot, outputs; /* the kernel gives that many outputs, from that one on */
};
