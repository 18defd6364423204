/* The loops that find a processor's ceilings. Each call runs on one thread. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Counts of elements are multiples of this. */
enum { LOAD_UNIT = 256 };

/* Chains of multiply-adds on random numbers, and where scalar arithmetic says that they end. */
struct arithmetic_load {
    float start[LOAD_UNIT], end[LOAD_UNIT], factors[4];
    double flops; /* of one round */
};

struct cpu_loads {
    void (*prepare_arithmetic)(struct arithmetic_load *);
    /* Returns whether every round ended where it should. */
    bool (*arithmetic)(const struct arithmetic_load *, int64_t rounds);

    /* Returns the wrapping sum of all that it read. */
    uint32_t (*read)(const uint32_t *from, int64_t count, int64_t passes);
    void (*copy)(float *to, const float *from, int64_t count);
    /* to = a + TRIAD_FACTOR * b, which rounds once whether or not it is fused. */
    void (*triad)(float *to, const float *a, const float *b, int64_t count);
};

#define TRIAD_FACTOR 0.5F
