/* B against A: records in, one record out. docs/compare.md gives the rules. */
#pragma once

#include "analysis/groups.h"

struct comparison {
    struct side {
        const char *name;
        const json_t *records;
        double price; /* NaN if not given */
    } a, b;
    const char *vary; /* a comma-separated list of settings that may differ, or NULL */
    double tolerance;
};

/* ST_INVALID, naming the difference, if no case of one side is like a case of the other. */
enum status compare(const struct comparison *, json_t *record, struct error *);

/* A ratio on the log scale, and the half-width of its 95% interval. */
struct log_ratio {
    double value, margin;
    bool assumes_spread; /* the runs could not show how much processes differ */
};
struct log_ratio ratio_of(const struct pooled *a, const struct pooled *b);
const char *verdict_of(struct log_ratio, double tolerance);

/* How much a process's speed is taken to vary where it was not measured. */
#define ASSUMED_SPREAD 0.1

/* Rows of {name, a, b}, in seconds per sample, the largest gap first. Sets `*is_profiled`. */
json_t *operator_gaps(const struct run_group *a, const struct run_group *b, bool *is_profiled);

/* Rows of {name, a, b} for what differs between two inventories. */
json_t *system_differences(const json_t *a, const json_t *b);
/* One member of an inventory, for people. */
struct phrase system_value_phrase(const char *key, const json_t *value);
