/* What a record says about the ranks that made it: where they ran, and what carried their messages.
 */
#pragma once

#include "comm/placement.h"
#include "comm/team.h"
#include "comm/transport.h"

/* The settings: those of the team, or without one yet, those of the placement. */
void record_placement(json_t *record, const struct team *, const struct placement *,
                      const struct placement_config *);

/* Agrees, and fails unless all ranks have the same settings. */
enum status check_team_settings(struct team *, enum status, const struct placement_config *,
                                json_t *record, struct error *);

/* On all ranks. Fails unless their weights have one checksum, with `advice` after the reason. */
enum status record_equal_weights(json_t *record, struct team *, uint64_t checksum,
                                 const char *advice, struct error *);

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
