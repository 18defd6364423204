/* What a record says about the ranks that made it: where they ran, and what carried their messages.
 */
#pragma once

#include "comm/placement.h"
#include "comm/team.h"
#include "comm/transport.h"

/* The settings. `nodes` is 0 if it is not known yet. */
void record_placement(json_t *record, int nodes, const struct placement_config *);

/* Agrees, and fails unless all ranks have the settings that they were asked for, and the same ones.
 */
enum status check_team_settings(struct team *, enum status, const struct placement_config *,
                                json_t *record, struct error *);

/* What one rank sends from the first call to the second. */
struct rank_traffic {
    struct traffic_counters before, after;
    double bytes;
};
void traffic_begin(struct rank_traffic *, struct team *);
void traffic_end(struct rank_traffic *, struct team *);

/* Takes over `row`, which holds what the workload has to say of this rank. On rank 0 it fills in
 * the record's "ranks" and "transport", and adds the other ranks' warnings. */
void record_team(json_t *record, struct team *, const struct rank_traffic *, json_t *row);
