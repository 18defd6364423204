/* The time to a target, over all runs of a case that had it. */
#pragma once

#include "analysis/groups.h"

struct convergence {
    int reached, failed, seeds;
    double least, most;
    /* MLPerf's mean: without the fastest run and the slowest, which a failed one is. NaN with under
     * three runs, or if more than one failed. */
    double olympic;
};

/* `setting` names the target, whose value is that of the group's latest run that reached one.
 * `records` are all, since a group holds no failed run. */
struct convergence convergence_of(const struct run_group *, const json_t *records,
                                  const char *setting);
