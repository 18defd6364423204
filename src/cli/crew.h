/*
 * Running under the user's own mpirun or srun. Every rank has the same command line and so the same
 * cases, and runs them in this process, because MPI starts only once. Rank 0 says which is next.
 */
#pragma once

#include "cli/cases.h"
#include "cli/session.h"

struct crew;

/* `*crew` stays NULL if there is no such launcher, or no case for several ranks: each process is
 * then on its own. On ranks other than 0, this follows rank 0 to its last case and then exits. */
enum status crew_join(struct crew **, const struct session *, const struct cases *, double timeout,
                      struct error *);
void crew_dismiss(struct crew *);

/* After a fault, it saves the case's failed record with `stamp`, and the process exits. */
enum status crew_run_case(struct crew *, const struct bench_case *, int ranks, json_t *stamp,
                          struct progress *, json_t **record, struct error *);
