/* Pairs the cases of two sets of results, one to one. */
#pragma once

#include "analysis/groups.h"

struct matching {
    struct run_groups a, b;
    json_t *varied;    /* the set of settings that may differ */
    int *partner_of_a; /* an index into b, or -1 */
    bool *b_is_paired;
};

/* `vary` is a comma-separated list, or NULL. Release the matching even on failure. */
enum status matching_init(struct matching *, const json_t *a, const json_t *b, const char *vary,
                          struct error *);
void matching_release(struct matching *);

/* Rows of {name, a, b} for every setting in which two records differ. */
json_t *setting_differences(const json_t *a, const json_t *b);

/* A sentence for each case that found no partner, naming what kept it from the nearest. */
json_t *explain_unpaired(const struct matching *);
