/* One invocation of the program: where its records go, and what they all share. */
#pragma once

#include "base/text.h"
#include "cli/settings.h"
#include "record/record.h"

enum exit_code {
    EXIT_OK = 0,
    EXIT_FAILED = 1,
    EXIT_USAGE = 2,
    EXIT_UNSUPPORTED = 3,
    EXIT_INTERRUPTED = 130,
};

struct output_config {
    bool json;
    const char *out, *label;
};
extern const struct option_def output_options[];

struct session {
    char *const *command_line; /* ends with NULL */
    char *const *job;          /* likewise: what follows "--", for a command that takes a job */
    struct settings settings;
    struct output_config output;
    struct phrase id;
    json_t *system;
    FILE *text; /* for people: standard output, unless that carries records */
};

/* A record's "system", for this host. */
json_t *describe_system(void);

enum status session_init(struct session *, struct error *);
void session_release(struct session *);

/* Call before the work starts, and only once the input is known to be good. */
enum status session_prepare_output(const struct session *, struct error *);

/* Adds them to the session's system, once. */
void session_describe_gpus(const struct session *);

/* The record's "run" object, as of now. */
json_t *session_stamp(const struct session *);

/* Adds the stamp, which it takes over, and the system; then saves the record and, with --json,
 * prints it. */
enum status session_emit(const struct session *, json_t *record, json_t *stamp, struct error *);

/* The same without saving, for a record that holds no result. */
enum status session_print(const struct session *, json_t *record, json_t *stamp, struct error *);

/* And without the stamp, for one that another process saved. */
enum status session_print_as_is(const struct session *, const json_t *record, struct error *);

/* Prints the error and returns its exit code. */
enum exit_code exit_with(const struct error *);

struct page;
/* Saves it in --out, says where, and releases it. */
enum status session_save_page(const struct session *, struct page *, const char *name,
                              struct error *);
