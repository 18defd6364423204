/* Groups that did the same work on one machine in different frameworks. */
#pragma once

#include "analysis/groups.h"

struct contest {
    const struct run_group **entrants; /* the fastest first */
    int count;
    double ceiling; /* the highest that any of them measured, so that all have the same; or NaN */
};

struct contests {
    struct contest *all;
    int count;
};

/* Only those with several entrants. */
void contests_init(struct contests *, const struct run_groups *);
void contests_release(struct contests *);

/* Whether the first is faster than the second beyond the noise. */
bool contest_is_decided(const struct contest *);

/* "pytorch", "pytorch, untuned" */
struct phrase framework_phrase(const json_t *record);
bool is_native(const json_t *record);
