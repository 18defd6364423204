/* What the host passes to the kernels that find a GPU's ceilings. Both compile this file. */
#pragma once

#include "base/counter_random.h"
#include "graph/plain.h"

/* A multiprocessor of any GPU holds this many threads at once, so all run from start to end. */
enum { LOAD_THREADS_PER_MULTIPROCESSOR = 1024 };

/* In a round, each of a thread's chains takes that many pairs of multiply-adds. */
enum { CHAINS = 8, PAIRS_IN_ROUND = 32, CHAIN_STARTS = 32 };
/* A thread has that many loads in flight, of that many floats each. */
enum { LOADS_IN_FLIGHT = 4, FLOATS_IN_LOAD = 4 };

struct load_arguments {
    uint32_t *tallies; /* one for each thread, which every launch adds to */
    int64_t rounds;

    float starts[CHAIN_STARTS], ends[CHAIN_STARTS], factors[4];

    float *data;   /* the destination and then the sources, or only what is read */
    int64_t count; /* of each of those: a multiple of what all threads have in flight */
};

/* Floats in [1, 2) with random mantissas. */
PORTABLE uint32_t load_pattern(int64_t index)
{
    return ((uint32_t)random_bits(0, (uint64_t)index) & 0x007fffff) | 0x3f800000;
}

PORTABLE float triad_of(float a, float b)
{
    return a + 0.5F * b;
}
