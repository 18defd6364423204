/* Runs cases one after another, each in a supervised worker, and records what becomes of them. */
#pragma once

#include "cli/crew.h"

struct runner_config {
    int64_t repeat;
    double timeout;
    bool strict;
};
extern const struct option_def runner_options[];

struct runner {
    const struct session *session;
    struct runner_config config;
    struct cases cases;
    struct crew *crew; /* only under a launcher that the user started */
    json_t *mistakes;
    json_t *marks;        /* settings that a suite adds to every record; NULL outside one */
    json_t *finished;     /* for --resume: arrays of stored records, by their case's key */
    json_t *records;      /* of the cases that have ended */
    json_t *node_records; /* likewise, of those that ran on every node */
    struct error node_failure;
};

/* Gives `body` a runner with no cases, and returns the exit code of its error or of its records. */
enum exit_code run_with_runner(const struct session *,
                               enum status (*body)(struct runner *, struct error *));

/* Once the cases have been added: finds bad input in any of them. Under the user's own launcher,
 * only rank 0 returns. */
enum status runner_check(struct runner *, struct error *);

/* Has the cases that this host has finished under this label, in the results folder, left out. */
enum status runner_resume(struct runner *, struct error *);
/* The stored record that stands for the case's next run, or NULL. Each is given out once. */
json_t *runner_take_finished(struct runner *, const struct bench_case *);

/* Fails only if a record cannot be kept. A case that fails is recorded, and the rest go on. */
enum status runner_run(struct runner *, struct error *);

enum exit_code runner_exit_code(const struct runner *);

/* All of the above, for a command whose flags are one sweep of a workload. `if_bare` is the error
 * for leaving out what it is run on, or NULL if that may be left out. */
enum exit_code run_sweep(const struct session *, const struct workload *, const char *if_bare);
