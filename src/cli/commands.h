/* The commands. Each is a file that defines one of these. */
#pragma once

#include "cli/session.h"

struct command {
    const char *name, *arguments, *summary;
    const char *examples;
    const struct option_def *const *options; /* ends with NULL */
    enum exit_code (*run)(const struct session *);
    bool takes_no_lists; /* though other commands do, for the same flags */
    bool takes_job;      /* after its flags */
};

extern const struct command run_command, train_command, infer_command, serve_command, share_command,
    mig_command, data_command, probe_command, explain_command, predict_command, watch_command,
    import_command, check_command, compare_command, report_command, system_command, list_command;

/* What follows the command's name, as in "MODEL [FLAGS]". */
struct phrase command_usage(const struct command *);

/* For the help and the manual page. */
#define PROGRAM_SUMMARY                                                                            \
    "measures how fast this machine trains neural networks, and checks every figure"
#define EXIT_CODES                                                                                 \
    "0 success, 1 a run failed, 2 bad usage or input, 3 unsupported here, 130 interrupted"

/* In the order of the help, ending with NULL. */
extern const struct command *const commands[];

/* What `run SUITE --dry-run` does. */
enum exit_code list_suite_cases(const struct session *, const char *suite);

/* Not for users: `trainmark worker WORKLOAD FLAGS` runs one case for a supervising parent. */
int worker_main(int count, char *const *arguments);
int rank_main(int count, char *const *arguments);
