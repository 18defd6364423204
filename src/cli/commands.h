/* The commands. Each is a file that defines one of these. */
#pragma once

#include "cli/session.h"

struct command {
    const char *name, *arguments, *summary;
    const char *examples;
    const struct option_def *const *options; /* ends with NULL */
    enum exit_code (*run)(const struct session *);
};

extern const struct command run_command, train_command, system_command, list_command;

/* In the order of the help, ending with NULL. */
extern const struct command *const commands[];

/* Not for users: `trainmark worker WORKLOAD FLAGS` runs one case for a supervising parent. */
int worker_main(int count, char *const *arguments);
