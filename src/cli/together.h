/* One case on the ranks of a team, whoever launched them. */
#pragma once

#include "workloads/workload.h"

struct joint_case {
    const struct workload *workload;
    const void *config;
    int ranks;
};

/* On each of the case's ranks. Only rank 0 needs `progress`. */
enum status run_together(struct team *, const struct joint_case *, json_t *record,
                         struct progress *, struct error *);

/* Removes the scratch folders and the half-written output that process `owner` of this host left.
 */
void clear_footprint(struct footprint, pid_t owner);
