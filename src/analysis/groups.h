/* Runs of the same case in different processes, pooled into one figure. */
#pragma once

#include "base/text.h"
#include "record/record.h"

/* The group's headline metric on the log scale, where a ratio is a difference. */
struct pooled {
    int runs;
    double mean;
    double spread;  /* the deviation between runs; 0 for one */
    double within;  /* the typical standard error inside a run; NaN if a run has no interval */
    bool disturbed; /* a run was unsteady, or shared its cores */
};

struct figure {
    double value, low, high; /* the interval may be NaN */
};

struct run_group {
    json_t *records; /* all ok, and all with the metric */
    json_t *latest;
    const char *metric;
    struct phrase name;    /* the subject, and the settings that tell it from others of that name */
    struct phrase machine; /* label and host */
    struct pooled pooled;
    struct figure figure; /* one run's own interval, or one across the processes */
};

struct run_groups {
    struct run_group *all;
    int count;
};

/* In order of first appearance. With `by_machine`, other hosts and labels form other groups,
 * and a name ends with its GPU. */
void groups_init(struct run_groups *, const json_t *records, bool by_machine);
/* By name, machine and batch, with numbers in them in their own order. */
void groups_sort(struct run_groups *);
void groups_release(struct run_groups *);

/* The mean of another metric over the runs that have it, or NaN. */
double group_mean(const struct run_group *, const char *metric);
/* Samples for each joule of the GPUs, or on a CPU of its packages. It has no runs if none of them
 * measured that. */
struct pooled group_per_joule(const struct run_group *);
/* The latest record with a value for that metric, or NULL. */
json_t *group_latest_with(const struct run_group *, const char *metric);
/* The latest record with that part, its details loaded, or NULL. */
json_t *group_record_with(const struct run_group *, const char *part);

/* Whether the record is of the group's case and machine, even if it failed. */
bool group_would_hold(const struct run_group *, const json_t *record);

/* "resnet50", "gpt2 (tiny)", "probe compute" */
struct phrase record_subject(const json_t *record);
struct phrase record_subject_of_any_size(const json_t *record);
/* " (tiny)" or nothing, so that a tiny model never passes for the real one. */
const char *size_tag(const json_t *record);
struct phrase record_machine(const json_t *record);
/* Empty unless it ran on one. */
const char *record_gpu_name(const json_t *record);
/* With " #N" if it was chosen by --device cuda:N. */
struct phrase record_gpu_label(const json_t *record);
/* "cifar10", "imagenet look-alike in shards" */
struct phrase data_phrase(const json_t *record);
/* What it is compared by. NULL if it says nothing of a machine's speed. */
const char *headline_metric(const json_t *record);
/* Whether its command measures a speed. */
bool record_is_timed(const json_t *record);

/* Predicted or emulated, and so never drawn as measured. */
bool is_estimate(const json_t *record);

enum setting_kind {
    SETTING_OF_WORK,    /* records that differ in it do different work */
    SETTING_OF_MACHINE, /* follows from the machine */
    SETTING_OF_RUN,     /* how long, from where or with what seed: a step's work is the same */
};
enum setting_kind setting_kind(const char *key);

/* A default that only records of several ranks have, and that a name can do without. */
bool is_usual_for_ranks(const char *key, const json_t *value);

/* A JSON value as a person would write it. */
struct phrase value_phrase(const json_t *value);
