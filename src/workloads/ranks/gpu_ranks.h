/* What --device means for several ranks: how many there are, and which GPU each takes. */
#pragma once

#include "workloads/workload.h"

/* As placement_resolve, but cuda:all is a rank for each GPU, and ranks that would have to share one
 * of this host's are refused. */
enum status ranks_resolve(struct placement *, const struct ranks_wish *, struct error *);
/* Whether this host's GPUs, or its lack of any, say nothing about those of the ranks. */
bool ranks_run_elsewhere(const struct placement *);

/* After team_begin_case, on every rank. Sets the team's `gpu`, and seats the ranks near theirs.
 * Fails on all ranks or on none. `device` is --device. */
enum status ranks_take_seats(struct team *, const char *device, json_t *record, struct error *);
