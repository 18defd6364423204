/* Who shares a device: copies of one tenant, or the list in a file. */
#pragma once

#include "base/words.h"
#include "workloads/job/job.h"
#include "workloads/serving/batcher.h"
#include "workloads/serving/trial.h"

enum { MOST_TENANTS = 64 };
enum tenant_role { ROLE_INFER, ROLE_TRAIN };
extern const char *const tenant_task_names[];

struct tenant_config {
    struct job_config job;
    int role;
    struct load_config load;
    struct batching batching;
    const char *slice;
    int64_t memory;

    /* Only a file sets these. */
    const char *name;
    int64_t portion, copies;
};

/* For a config that starts with the above. */
/* clang-format off */
#define PLANNED_OPTIONS                                                                            \
    {"task", "NAME", "infer", CHOICE_AT(struct tenant_config, role), .choices = tenant_task_names,        \
     .flags = OPTION_SWEEP, .help = "what a tenant does with the model"},                          \
    SHAPE_OPTIONS(struct tenant_config),                                                           \
    DEMAND_OPTIONS(struct tenant_config, "a request that takes longer is late, as in 50ms"),       \
    ARRIVALS_OPTION(struct tenant_config),                                                         \
    MAX_BATCH_OPTION(struct tenant_config),                                                        \
    QUEUE_OPTIONS(struct tenant_config),                                                           \
    {"slice", "PROFILE", TEXT_AT(struct tenant_config, slice), .flags = OPTION_SWEEP,              \
     .help = "a tenant's kind of MIG slice, as in 1g or 3g.40gb, or whole for a GPU without MIG"}, \
    {"memory", "BYTES", INT_AT(struct tenant_config, memory), .min = 1 << 20, .max = 0x1p50,       \
     .flags = OPTION_BYTES, .help = "the least that its slice must have, as in 20GiB"}

#define TENANT_OPTIONS                                                                             \
    MODEL_OPTION(struct tenant_config), PLANNED_OPTIONS, WEIGHT_OPTIONS(struct tenant_config),     \
    NATIVE_OPTIONS(struct tenant_config)
/* clang-format on */

struct tenant {
    struct tenant_config config;
    struct phrase name;  /* that no other has */
    struct phrase place; /* "FILE:LINE", or empty */
    bool is_copy;        /* of the one before */
};

struct tenants {
    struct tenant *all;
    int count;
    char *mix;          /* a file's tenants in one line; NULL for copies */
    struct words texts; /* which the configs borrow */
};

/* `given` is --tenants: a number or a file. `flags` hold where a file says nothing.
 * Release the tenants even after mistakes. */
void tenants_read(struct tenants *, const char *given, const struct tenant_config *flags,
                  json_t *mistakes);
void tenants_release(struct tenants *);

void tenant_set_defaults(struct tenant_config *);
/* It gets requests at its rate, where others take batch after batch. */
bool tenant_is_open(const struct tenant_config *);
int tenants_total_portions(const struct tenants *);
void tenants_portions(const struct tenants *, int *portions);
int tenant_portion(const struct tenant *);
