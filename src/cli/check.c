#include "analysis/fleet/fleet.h"
#include "base/file.h"
#include "cli/commands.h"
#include "record/reading.h"
#include "report/fleet.h"
#include "report/terminal.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct check_config {
    const char *results, *spec, *expected, *bad_hosts;
    double tolerance;
};

#define S struct check_config

static const struct option_def check_options[] = {
    {"results", TEXT_AT(S, results), .flags = OPTION_POSITIONAL},
    {"spec", "FILE", TEXT_AT(S, spec), .help = "what was promised, in YAML"},
    {"tolerance", "X", "0.05", REAL_AT(S, tolerance), .max = 0.9,
     .help = "the share by which a result may fall short"},
    {"expect", "HOSTLIST", TEXT_AT(S, expected),
     .help = "fail unless these have results: a list such as n[01-64],login, or a file of hosts"},
    {"bad-hosts", "FILE", TEXT_AT(S, bad_hosts),
     .help = "write the nodes with a problem there, for Slurm's --exclude=./FILE"},
    {0},
};

struct inputs {
    struct stored_records stored;
    struct hosts expected;
    json_t *spec;
};

/* A bare list of hosts is all that may be replaced, and not one with slots or comments. A list of
 * classes looks the same, so the record keeps what it said. */
static enum status check_bad_hosts(const struct check_config *config, json_t *record,
                                   struct error *error)
{
    enum { MOST_BYTES = 16 << 20 };
    const char *path = config->bad_hosts;
    struct mapped_file earlier = {0};
    bool is_other = (access(path, F_OK) == 0 && mapped_file_open(&earlier, path, error) != ST_OK) ||
                    earlier.size > MOST_BYTES;
    for (size_t i = 0; i < earlier.size && !is_other; i++)
        is_other =
            !earlier.bytes[i] || (!isalnum(earlier.bytes[i]) && !strchr("._-\n", earlier.bytes[i]));
    if (earlier.size && !is_other)
        record_set(record, "replaced_list",
                   json_stringn((const char *)earlier.bytes, earlier.size));
    mapped_file_release(&earlier);
    if (is_other || (config->expected && is_same_file(path, config->expected)))
        return FAIL(error, ST_INVALID, "--bad-hosts %s holds something else, and is left as it is",
                    path);
    return atomic_file_probe(path, error) == ST_OK ? ST_OK : (error->status = ST_INVALID);
}

static enum status read_inputs(const struct check_config *config, struct inputs *inputs,
                               struct error *error)
{
    const char *expected = config->expected;
    if (expected && (strchr(expected, '/') || (access(expected, F_OK) == 0 && !is_folder(expected))
                         ? hosts_read
                         : hosts_parse)(&inputs->expected, expected, error) != ST_OK)
        return error_prefix(error, "--expect");
    if (config->spec)
        TRY(spec_read(config->spec, &inputs->spec, error));

    return records_read(&inputs->stored, config->results, error);
}

static enum status write_bad_hosts(const char *path, const json_t *hosts, struct error *error)
{
    struct atomic_file file;
    TRY(atomic_file_open(&file, path, error));
    FOR_EACH (host, hosts)
        print_line(file.stream, "%s", string_of(host));
    return atomic_file_commit(&file, error);
}

static enum status show(const struct session *session, const struct check_config *config,
                        json_t *record, struct error *error)
{
    if (config->bad_hosts)
        TRY(check_bad_hosts(config, record, error));
    TRY(session_prepare_output(session, error));
    if (config->bad_hosts)
        TRY(write_bad_hosts(config->bad_hosts, json_at(record, "bad_hosts"), error));
    TRY(session_emit(session, record, session_stamp(session), error));
    print_check(session->text, record);
    struct page page;
    check_page(&page, record);
    return session_save_page(session, &page, "check.html", error);
}

static enum status check_results(const struct session *given, struct inputs *inputs, json_t *record,
                                 struct error *error)
{
    struct check_config config;
    struct session session = *given;
    TRY(settings_apply(&session.settings, check_options, &config, error));
    config.results = config.results ? config.results : session.output.out;
    if (!settings_get(&session.settings, "out") && is_folder(config.results))
        session.output.out = config.results;
    TRY(read_inputs(&config, inputs, error));
    print_sentences(stderr, "warning: ", inputs->stored.passed_over);
    json_array_extend(json_at(record, "warnings"), inputs->stored.passed_over);
    record_set_config(record, "results", json_text(config.results));
    record_set_config(record, "tolerance", json_real(config.tolerance));
    if (config.spec)
        record_set_config(record, "spec", json_text(config.spec));
    TRY(check_fleet(&(struct fleet_request){inputs->stored.all, config.results, inputs->spec,
                                            config.expected ? &inputs->expected : NULL,
                                            config.tolerance},
                    record, error));
    return show(&session, &config, record, error);
}

static enum exit_code check(const struct session *session)
{
    struct inputs inputs = {0};
    struct error error;
    json_t *record = record_new("check");
    const enum exit_code code = check_results(session, &inputs, record, &error) != ST_OK
                                    ? exit_with(&error)
                                : strcmp(text_at(record, "verdict"), "fail") == 0 ? EXIT_FAILED
                                                                                  : EXIT_OK;
    records_release(&inputs.stored);
    hosts_release(&inputs.expected);
    json_decref(inputs.spec);
    json_decref(record);
    return code;
}

const struct command check_command = {
    .name = "check",
    .arguments = "[DIR]",
    .summary = "Judge each node against the fleet and a specification",
    .examples =
        "  trainmark check accepted --expect 'node[001-128]' --spec offer.yaml --bad-hosts bad\n\n"
        "'trainmark run accept --out accepted' makes the records. It exits 1 if it finds a "
        "problem,\n"
        "or a differing version or setting.\n",
    .options = (const struct option_def *const[]){check_options, output_options, NULL},
    .run = check,
};
