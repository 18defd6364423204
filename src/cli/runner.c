#include "cli/runner.h"

#include "analysis/groups.h"
#include "base/file.h"
#include "base/memory.h"
#include "base/scratch.h"
#include "bench/worker.h"
#include "data/territory.h"
#include "record/reading.h"
#include "report/meter.h"
#include "report/page.h"
#include "report/terminal.h"
#include "system/cpus.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

const struct option_def runner_options[] = {
    {"repeat", "N", "1", INT_AT(struct runner_config, repeat), .min = 1, .max = 10000,
     .help = "run each case in this many fresh processes, interleaved"},
    {"timeout", "SECONDS", REAL_AT(struct runner_config, timeout), .min = 1e-3, .max = 1e8,
     .help = "fail a case that takes longer (default: one that is silent for an hour)"},
    {"strict", SWITCH_AT(struct runner_config, strict),
     .help = "exit 3 if any case is unsupported here, and not only if all are"},
    {0},
};

enum status runner_check(struct runner *runner, struct error *error)
{
    cpus_unpin_this_thread();
    interruption_watch();
    TRY(cases_describe(&runner->cases, runner->config.repeat, runner->marks, runner->mistakes,
                       error));
    const char *out = runner->session->output.out;
    for (int i = 0; i < runner->cases.count; i++) {
        json_t *description = runner->cases.all[i].description;
        const char *data = text_at(description, "data_path");
        if (is_inside(out, data) || territory_contains(json_at(description, "data_territory"), out))
            return FAIL(
                error, ST_INVALID,
                "--out %s lies in the dataset %s, which is never written to. Name another folder",
                out, data);
        json_object_del(description, "data_territory");
    }
    return ST_OK;
}

enum status runner_resume(struct runner *runner, struct error *error)
{
    const struct output_config *output = &runner->session->output;
    struct stored_records stored = {0};
    const enum status status =
        is_folder(output->out) ? records_read(&stored, output->out, error) : ST_OK;
    json_t *label = json_text(output->label ? output->label : "");
    runner->finished = json_object();
    print_sentences(stderr, "warning: ", stored.passed_over);
    FOR_EACH (record, stored.all) {
        const char *key = text_at(record, "run.case");
        if (!record_ok(record) || !json_equal(json_at(record, "run.label"), label) ||
            !json_equal(json_at(record, "system.host"), json_at(runner->session->system, "host")))
            continue;
        if (!json_object_get(runner->finished, key))
            record_set(runner->finished, key, json_array());
        json_array_append(json_object_get(runner->finished, key), record);
    }
    json_decref(label);
    records_release(&stored);
    return status;
}

json_t *runner_take_finished(struct runner *runner, const struct bench_case *of)
{
    json_t *waiting = json_object_get(runner->finished, case_key(of).text);
    json_t *record = json_array_get(waiting, 0);
    if (record) {
        json_array_append(runner->records, record);
        json_array_remove(waiting, 0);
    }
    return record;
}

static char **worker_arguments(const struct bench_case *of)
{
    char **arguments = xcalloc((size_t)of->settings.count + 4, sizeof *arguments);
    arguments[0] = xstrdup("trainmark");
    arguments[1] = xstrdup("worker");
    arguments[2] = xstrdup(of->workload->name);
    for (int i = 0; i < of->settings.count; i++)
        arguments[3 + i] =
            xformat("--%s=%s", of->settings.all[i].option->name, of->settings.all[i].text);
    return arguments;
}

static json_t *run_case(const struct runner *runner, const struct bench_case *next,
                        struct progress *progress, struct error *outcome)
{
    json_t *record = NULL;
    struct error error = next->obstacle;
    if (error.status == ST_OK) {
        char **arguments = worker_arguments(next);
        struct supervision supervision = {arguments, runner->config.timeout, progress};
        error.status = supervise(&supervision, &record, &error);
        const char *output = next->workload->footprint(next->config).output;
        if (output)
            atomic_file_clean_up(output, supervision.worker);
        for (char **argument = arguments; *argument; argument++)
            free(*argument);
        free(arguments);
    }
    if (!record)
        record = json_deep_copy(next->description);
    json_object_update(json_at(record, "config"), runner->marks);
    if (error.status != ST_OK)
        record_fail(record, &error);
    *outcome = error;
    return record;
}

static void show_result(const struct runner *runner, struct screen *screen, const char *name,
                        const json_t *record)
{
    /* Alone, a case that did not run needs only its message. */
    if (record_ok(record) || json_at(record, "unreadable") ||
        runner->cases.count * runner->config.repeat > 1)
        screen_add(screen, name, record);
    if (!record_ok(record))
        print_line(stderr, "trainmark: %s: %s", name, text_at(record, "message"));
    print_sentences(stderr, format_phrase("warning: %s: ", name).text, json_at(record, "warnings"));
}

enum status runner_run(struct runner *runner, struct error *error)
{
    const int64_t count = runner->cases.count, total = count * runner->config.repeat;
    struct screen screen = {runner->session->text, .is_brief = runner->marks != NULL};
    struct meter meter;
    meter_init(&meter);
    for (int i = 0; i < count; i++)
        screen.name_width = MAX(screen.name_width, (int)strlen(runner->cases.all[i].name.text));

    for (int64_t i = 0; i < total && !interruption_requested(); i++) {
        const struct bench_case *next = &runner->cases.all[i % count];
        const char *name = next->name.text;
        json_t *record = runner_take_finished(runner, next);
        if (record) {
            screen_add(&screen, name, record);
            continue;
        }
        json_t *stamp = session_stamp(runner->session);
        record_set(stamp, "case", json_string(case_key(next).text));
        record_set(stamp, "case_command", case_command(next));
        meter_begin(&meter, total == 1
                                ? name
                                : format_phrase("%d/%d %s", (int)i + 1, (int)total, name).text);
        record = run_case(runner, next, &meter.progress, error);
        meter_clear(&meter);
        /* Some bad input shows only once all of it is read. Alone, that still makes no record. */
        if (error->status == ST_INVALID && total == 1 && !runner->marks) {
            json_decref(record);
            json_decref(stamp);
            return ST_INVALID;
        }
        json_array_append_new(runner->records, record);
        const enum status status = session_emit(runner->session, record, stamp, error);
        show_result(runner, &screen, name, record);
        TRY(status);
    }
    screen_finish(&screen, runner->records);
    return ST_OK;
}

static bool has_charts(const json_t *records)
{
    FOR_EACH (record, records)
        if (record_ok(record) && record_is_timed(record))
            return true;
    return false;
}

enum status runner_run_sweep(struct runner *runner, const struct workload *workload,
                             struct error *error)
{
    const struct session *session = runner->session;
    TRY(cases_add_sweep(&runner->cases, workload, &session->settings, "", error));
    TRY(runner_check(runner, error));
    TRY(session_prepare_output(session, error));
    TRY(runner_run(runner, error));
    if (!has_charts(runner->records))
        return ST_OK;
    json_t *words = json_pack("[sso]", "trainmark", "report", json_text(session->output.out));
    char *next = shell_line(words);
    print_line(session->text, "For charts of these records: %s", next);
    free(next);
    json_decref(words);
    return ST_OK;
}

enum exit_code runner_exit_code(const struct runner *runner)
{
    size_t unsupported = 0;
    if (interruption_requested())
        return EXIT_INTERRUPTED;
    FOR_EACH (record, runner->records) {
        if (strcmp(text_at(record, "status"), "failed") == 0)
            return EXIT_FAILED;
        unsupported += !record_ok(record);
    }
    if (unsupported && (runner->config.strict || unsupported == json_array_size(runner->records)))
        return EXIT_UNSUPPORTED;
    return EXIT_OK;
}

/* Only now, since cases share the look-alikes and shards that the first of them made. */
static void remove_scratch(const struct cases *cases)
{
    for (int i = 0; i < cases->count; i++) {
        const struct footprint footprint = cases->all[i].workload->footprint(cases->all[i].config);
        for (size_t k = 0; k < COUNT_OF(footprint.scratch); k++) {
            char *scratch =
                footprint.scratch[k] ? scratch_name(footprint.scratch[k], getpid()) : NULL;
            if (scratch)
                remove_tree(scratch);
            free(scratch);
        }
    }
}

enum exit_code run_with_runner(const struct session *session,
                               enum status (*body)(struct runner *, struct error *))
{
    struct runner runner = {.session = session, .mistakes = json_object(), .records = json_array()};
    struct error error;
    /* By name, since a workload may have a --strict of its own. */
    struct settings own = {0};
    settings_overlay(&own, &session->settings, runner_options);
    enum status status = settings_apply(&own, runner_options, &runner.config, &error);
    settings_release(&own);
    if (status == ST_OK)
        status = body(&runner, &error);
    const enum exit_code code = status == ST_OK ? runner_exit_code(&runner) : exit_with(&error);
    remove_scratch(&runner.cases);
    cases_release(&runner.cases);
    json_decref(runner.mistakes);
    json_decref(runner.marks);
    json_decref(runner.finished);
    json_decref(runner.records);
    return code;
}
