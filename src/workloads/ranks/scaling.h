/* What several ranks add to the record of a job: the network's cost, and stragglers. */
#pragma once

#include "bench/timing.h"
#include "workloads/job/job.h"
#include "workloads/ranks/team_record.h"

/* Of one step, in seconds. */
struct step_times {
    double own_compute, own_wait; /* until the work had ended here, and from then on for others */
    /* On the rank that computed longest, which waits for no other: what the network itself costs.
     */
    double communication, exposed;
    bool was_slowest;
    double bytes_sent; /* of gradients, by this rank; NaN from a GPU's library */
};

struct scaling {
    struct step_times *steps;
    size_t count;
    struct rank_traffic traffic; /* of those steps */
};

/* Between steps, since it allocates. */
void scaling_note_step(struct scaling *, struct step_times);
void scaling_release(struct scaling *);

/* Has every rank count the samples that any of them could not read. */
enum status scaling_merge_unreadable(struct team *, struct feed *, struct error *);

/* On every rank, straight after a team_agree, and once its own record is complete. */
void scaling_record(const struct scaling *, const struct job *, const struct timing *,
                    json_t *record);
/* Likewise, where a framework's own library has carried the gradients. */
void scaling_record_framework(const struct job *, const char *transport, json_t *record);
