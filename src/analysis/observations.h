/* The observations of the DNN-Train study (Zhu et al., 2018), held against stored records. */
#pragma once

#include "analysis/groups.h"

enum { STUDY_MODELS = 8, MOST_STUDY_BATCHES = 16, OBSERVATIONS = 13 };

/* One model's runs that differ in nothing but their batch, the smallest first. */
struct batch_sweep {
    const struct run_group *runs[MOST_STUDY_BATCHES];
    int count;
};

struct study {
    const struct run_groups *groups; /* all, for what takes other machines or several ranks */
    const struct run_group *first;
    struct batch_sweep sweeps[STUDY_MODELS];
};

/* Whether the suite dnn-train made it. */
bool is_of_study(const struct run_group *);
/* Of the runs on the machine and device of `first`, in its precision and framework. The groups are
 * sorted. */
void study_init(struct study *, const struct run_groups *, const struct run_group *first);
bool study_covers(const struct study *, const struct run_group *);

/* The share of the time in which a kernel runs, and of the ceiling while one does. */
double busy_share(const struct run_group *);
double fp32_utilization(const struct run_group *);

enum judgement { CANNOT_BE_TOLD, HOLDS, DOES_NOT_HOLD };
extern const char *const judgement_names[];

struct observation {
    const char *claim;
    enum judgement judgement;
    struct phrase evidence;
};
/* From 0. docs/dnn-train.md gives each one's rule. */
struct observation study_observe(const struct study *, int number);
