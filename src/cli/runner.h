/* Runs cases one after another, each in a supervised worker, and records what becomes of them. */
#pragma once

#include "cli/cases.h"
#include "cli/session.h"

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
    json_t *records; /* of the cases that have ended */
};

/* Gives `body` a runner with no cases, and returns the exit code of its error or of its records. */
enum exit_code run_with_runner(const struct session *,
                               enum status (*body)(struct runner *, struct error *));

/* Once the cases have been added: finds bad input, then a results folder that cannot be written. */
enum status runner_prepare(struct runner *, struct error *);

/* Fails only if a record cannot be kept. A case that fails is recorded, and the rest go on. */
enum status runner_run(struct runner *, struct error *);

enum exit_code runner_exit_code(const struct runner *);
