/* Chooses a kernel for each distinct call, and holds it to rule 1: no number without a check. */
#pragma once

#include "engine/trial.h"

/* A candidate that was tried and not kept. */
struct rejection {
    char name[64];
    double seconds;
    struct phrase mismatch; /* empty if it was right, but slower */
    bool was_refused;
};

struct choice {
    const struct op_def *op;
    struct call call;
    int uses; /* by the nodes of all plans */
    struct kernel kernel;
    double seconds; /* of the kernel's trial */
    int untried;    /* where the device's candidates go on */
    struct rejection *rejections;
    int rejection_count;
};

struct choices {
    struct device *device;
    struct choice **all;
    int count;
    void *workspace;
    size_t workspace_bytes;
};

void choices_release(struct choices *);

/* The choice for this call. A new one starts with the most promising candidate, still unchecked. */
struct choice *choices_add_use(struct choices *, const struct op_def *, const struct call *);

size_t choices_scratch_needed(const struct choices *);
size_t choices_workspace_needed(const struct choices *);

/* Finds a kernel that passes for every call. In what is then left of `tune_seconds`, others
 * challenge it where most time is to be won. Leaves the workspace allocated. */
enum status choices_settle(struct choices *, struct scratch *, double tune_seconds, struct error *);

/* After timing: any chosen kernel that is now wrong fails the run. */
enum status choices_recheck(struct choices *, struct scratch *, struct error *);

bool choice_is_plain(const struct choice *);
