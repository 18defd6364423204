/* A case is one workload with one value for each flag. Lists of values expand into many. */
#pragma once

#include "base/text.h"
#include "cli/settings.h"
#include "workloads/workload.h"

enum { MAX_CASES = 10000, MAX_CASES_TEXT = 64 << 20 };

struct bench_case {
    const struct workload *workload;
    struct settings settings;
    void *config;
    struct phrase place;   /* "FILE:LINE" in a suite, or empty */
    struct phrase name;    /* the model, and what tells it from the others of its sweep */
    json_t *description;   /* the record as far as it is known before running */
    struct error obstacle; /* what already rules out running it here */
};

struct cases {
    struct bench_case *all;
    int count;
    size_t text_bytes;
};

void cases_release(struct cases *);

/* Adds a case for each combination of the settings that belong to the workload. The first list
 * changes slowest. */
enum status cases_add_sweep(struct cases *, const struct workload *, const struct settings *,
                            const char *place, struct error *);

/* Where cases of several sweeps have one name and batch, all of that name are also named by the
 * settings that they do not share. */
void cases_tell_apart(struct cases *);

/* Finds bad input in any case before the first one runs, and reports it with earlier `mistakes`.
 * `marks` are further settings for every record, or NULL. */
enum status cases_describe(struct cases *, int64_t repeats, json_t *marks, json_t *mistakes,
                           struct error *);

struct ranks_wish case_wish(const struct bench_case *);

/* The words that would run this case alone. */
json_t *case_command(const struct bench_case *);
/* Equal for described cases that have the same settings. */
struct phrase case_key(const struct bench_case *);

/* Ends with NULL. The first option of each is what it is run on. In a suite, the first name that a
 * case has wins. */
extern const struct workload *const workloads[];
/* NULL for an unknown name. */
const struct workload *workload_find(const char *name);
