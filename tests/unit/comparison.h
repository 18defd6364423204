/* Every candidate kernel of some devices against the plain kernel, on every element. */
#pragma once

#include "op_cases.h"

enum { MOST_CANDIDATES = 128 };

struct target {
    struct device *device;
    bool used[MOST_CANDIDATES];
};

/* Its devices have one precision, and the calls are made in that. */
struct comparison {
    struct target *targets;
    int target_count;
    bool includes_plain; /* the devices' own way of running plain kernels */
};

void compare_on_case(struct comparison *, const struct op_case *);
void compare_on_random_convolutions(struct comparison *, int rounds);
/* Few samples with long sums, which threads have to share. */
void compare_on_long_sums(struct comparison *);
void compare_on_optimizers(struct comparison *);
