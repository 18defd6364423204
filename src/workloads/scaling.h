/* What training on several ranks adds to a record: the network's cost, stragglers, efficiency. */
#pragma once

#include "workloads/team_record.h"
#include "workloads/trainer.h"

struct scaling {
    struct step_times *steps;
    size_t count;
    struct rank_traffic traffic; /* of those steps */
};

/* Between steps, since it allocates. */
void scaling_note_step(struct scaling *, const struct trainer *);
void scaling_release(struct scaling *);

/* Rank 0 takes a few steps alone, with the cores that it has, while the others rest. That changes
 * its weights, so it comes last. */
enum status scaling_measure_efficiency(struct trainer *, const struct timing *together,
                                       json_t *record, struct progress *, struct error *);

/* Has every rank count the samples that any of them could not read. */
enum status scaling_merge_unreadable(struct team *, struct feed *, struct error *);

/* On every rank, straight after a team_agree, and once its own record is complete. */
void scaling_record(const struct scaling *, const struct trainer *, const struct timing *,
                    json_t *record);
