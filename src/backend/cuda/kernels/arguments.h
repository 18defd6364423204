/* What the host passes to each kernel. Both compile this file. */
#pragma once

#include "graph/plain.h"

enum { WARP = 32, BLOCK_THREADS = 256, PACK_BYTES = 16 };

struct exchange_arguments {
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

/* Threads side by side along the columns, and the rest of a block down the rows. The grid's second
 * axis splits the rows further. */
struct sheet {
    int lanes, splits;
};

/* One batched product's heads, which lie `head_step` apart in attention_head's numbering. */
struct head_group {
    int64_t first_head, head_step, heads;
    int64_t batch, queries, keys, size;
    int64_t key_room; /* a row of scores, padded so that the next is aligned */
};

/* For the kernels of operators. `rows` and `columns` are those of the tensor that the threads
 * cover, in elements, and `count` is how many items they stride over. */
struct node_arguments {
    void *in[MAX_INPUTS], *out[MAX_OUTPUTS], *workspace;
    int64_t attrs[10];
    enum activation activation;
    int64_t count, rows, columns;
    uint64_t drop_below; /* random bits under this drop their element */
    union {
        struct sheet sheet;
        struct head_group group;
        struct {
            int64_t columns, first_column; /* of the other tensor, and where this one lies in it */
        } other;
        struct {
            struct shape from, to;
        } reshape;
        struct {
            int64_t steps, step, labels, states;
        } sequence;
        struct {
            float log_momentum, log_decay;
        } adam;
    };
};
