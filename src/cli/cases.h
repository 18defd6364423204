/* A case is one workload with one value for each flag. Lists of values expand into many. */
#pragma once

#include "base/text.h"
#include "cli/settings.h"
#include "workloads/workload.h"

enum { MAX_CASES = 10000 };

struct bench_case {
    const struct workload *workload;
    struct settings settings;
    void *config;
    struct phrase name;    /* the model, and what tells it from the others of its sweep */
    json_t *description;   /* the record as far as it is known before running */
    struct error obstacle; /* what already rules out running it here */
};

struct cases {
    struct bench_case *all;
    int count;
};

void cases_release(struct cases *);

/* Adds a case for each combination of the settings that belong to the workload. The first list
 * changes slowest. */
enum status cases_add_sweep(struct cases *, const struct workload *, const struct settings *,
                            struct error *);

/* Finds bad input in any case, before the first one runs. */
enum status cases_describe(struct cases *, int64_t repeats, struct error *);

/* The file that the case writes, or NULL. */
const char *case_output_file(const struct bench_case *);

/* NULL for an unknown name. */
const struct workload *workload_find(const char *name);
