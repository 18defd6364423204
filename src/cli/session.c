#include "cli/session.h"

#include "analysis/groups.h"
#include "base/memory.h"
#include "record/results.h"
#include "report/page.h"
#include "report/terminal.h"
#include "system/inventory.h"
#include "workloads/devices.h"
#include "workloads/gpu_inventory.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <yaml.h>

const struct option_def output_options[] = {
    {"json", SWITCH_AT(struct output_config, json),
     .help = "print each record as one line on standard output, and nothing else there"},
    {"out", "DIR", "trainmark-results", TEXT_AT(struct output_config, out),
     .help = "the folder that records are saved in"},
    {"label", "TEXT", TEXT_AT(struct output_config, label), .help = "a tag for the records"},
    {0},
};

static json_t *describe_host(void)
{
    json_t *system = inventory_collect();
    devices_describe(system);
    record_set(json_at(system, "libraries"), "jansson", json_string(JANSSON_VERSION));
    record_set(json_at(system, "libraries"), "libyaml", json_string(yaml_get_version_string()));
    return system;
}

json_t *describe_system(void)
{
    json_t *system = describe_host();
    describe_gpus(system);
    return system;
}

enum status session_init(struct session *session, struct error *error)
{
    TRY(settings_apply(&session->settings, output_options, &session->output, error));
    session->id = new_identifier();
    session->text = session->output.json ? stderr : stdout;
    session->system = describe_host();
    return ST_OK;
}

void session_release(struct session *session)
{
    settings_release(&session->settings);
    json_decref(session->system);
    *session = (struct session){0};
}

enum status session_prepare_output(const struct session *session, struct error *error)
{
    if (results_prepare(session->output.out, error) == ST_OK)
        return ST_OK;
    error->status = ST_INVALID;
    return error_prefix(error, "--out %s", session->output.out);
}

json_t *session_stamp(const struct session *session)
{
    const time_t now = time(NULL);
    struct tm parts;
    char started[32];
    strftime(started, sizeof started, "%Y-%m-%dT%H:%M:%SZ", gmtime_r(&now, &parts));
    json_t *words = json_array();
    for (char *const *word = session->command_line; *word; word++)
        json_array_append_new(words, json_text(*word));
    return json_pack("{s:s, s:s, s:s, s:o, s:s, s:o}", "id", new_identifier().text, "invocation",
                     session->id.text, "started", started, "command_line", words, "version",
                     TRAINMARK_VERSION, "label",
                     json_text(session->output.label ? session->output.label : ""));
}

enum status session_print_as_is(const struct session *session, const json_t *record,
                                struct error *error)
{
    if (!session->output.json)
        return ST_OK;
    char *line = json_line(record);
    const bool printed = puts(line) != EOF && fflush(stdout) == 0;
    free(line);
    return printed ? ST_OK
                   : FAIL(error, ST_IO, "cannot write to standard output: %s", strerror(errno));
}

void session_describe_gpus(const struct session *session)
{
    (settings_get(&session->settings, "reconfigure") ? describe_gpus_apart
                                                     : describe_gpus)(session->system);
}

static void sign(const struct session *session, json_t *record, json_t *stamp)
{
    record_set(record, "run", stamp);
    if (record_is_imported(record))
        return;
    /* The driver takes up to seconds to start, which only a measurement is worth. */
    if (record_is_timed(record))
        session_describe_gpus(session);
    json_t *host = json_at(session->system, "host");
    /* Ranks may have run elsewhere, as from a login node. */
    if (json_at(record, "system.host") && !json_equal(json_at(record, "system.host"), host))
        record_set(stamp, "started_on", json_incref(host));
    else
        record_set(record, "system", json_incref(session->system));
}

enum status session_print(const struct session *session, json_t *record, json_t *stamp,
                          struct error *error)
{
    sign(session, record, stamp);
    return session_print_as_is(session, record, error);
}

enum status session_emit(const struct session *session, json_t *record, json_t *stamp,
                         struct error *error)
{
    struct error printing;
    sign(session, record, stamp);
    const enum status saved = results_save(session->output.out, record, error);
    /* Printed even if it cannot be saved, so that the result is not lost. */
    if (session_print_as_is(session, record, &printing) == ST_OK || saved != ST_OK)
        return saved;
    *error = printing;
    return printing.status;
}

enum exit_code exit_with(const struct error *error)
{
    print_line(stderr, "trainmark: %s", error->text);
    switch (error->status) {
    case ST_INVALID:
        return EXIT_USAGE;
    case ST_UNSUPPORTED:
    case ST_NO_MEMORY:
        return EXIT_UNSUPPORTED;
    case ST_INTERRUPTED:
        return EXIT_INTERRUPTED;
    default:
        return EXIT_FAILED;
    }
}

enum status session_save_page(const struct session *session, struct page *page, const char *name,
                              struct error *error)
{
    char *path = xformat("%s/%s", session->output.out, name);
    json_t *written = json_array();
    const enum status status = page_save(page, path, written, error);
    print_sentences(session->text, "Page: ", written);
    page_release(page);
    json_decref(written);
    free(path);
    return status;
}
