#include "cli/runner.h"

#include "analysis/bottleneck.h"
#include "analysis/groups.h"
#include "analysis/scaling.h"
#include "base/file.h"
#include "base/interruption.h"
#include "base/memory.h"
#include "bench/supervisor.h"
#include "cli/together.h"
#include "comm/launcher.h"
#include "data/territory.h"
#include "record/reading.h"
#include "report/meter.h"
#include "report/page.h"
#include "report/terminal.h"
#include "system/cpus.h"
#include "workloads/ranks/gpu_ranks.h"

#include <math.h>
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
    TRY(crew_join(&runner->crew, runner->session, &runner->cases, runner->config.timeout, error));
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
        const json_t *host =
            json_at(record, json_at(record, "run.started_on") ? "run.started_on" : "system.host");
        if (!record_ok(record) || !json_equal(json_at(record, "run.label"), label) ||
            !json_equal(host, json_at(runner->session->system, "host")))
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

static void add_case_words(struct words *words, const struct bench_case *of, const char *left_out)
{
    words_add(words, "%s", of->workload->name);
    for (int i = 0; i < of->settings.count; i++)
        if (strcmp(of->settings.all[i].option->name, left_out) != 0)
            words_add(words, "--%s=%s", of->settings.all[i].option->name, of->settings.all[i].text);
}

static enum status run_supervised(const struct runner *runner, const struct bench_case *next,
                                  const struct placement *placement, struct progress *progress,
                                  json_t **record, struct error *error)
{
    struct words command = {0}, environment = {0};
    if (placement->starter == START_ALONE) {
        words_add(&command, "trainmark");
        words_add(&command, "worker");
        add_case_words(&command, next, "");
    } else {
        TRY(launcher_command(placement, &command, error));
        environment = launcher_environment(placement);
        words_add(&command, "rank");
        add_case_words(&command, next, "ranks");
        words_add(&command, "--ranks=%d", placement->ranks);
        if (!isnan(runner->config.timeout))
            words_add(&command, "--timeout=%.17g", runner->config.timeout);
    }
    struct supervision supervision = {command.all, runner->config.timeout, progress,
                                      environment.all, next->workload->tidying_seconds};
    const enum status status = supervise(&supervision, record, error);
    clear_footprint(next->workload->footprint(next->config), supervision.worker);
    words_release(&command);
    words_release(&environment);
    return status;
}

static json_t *run_case(const struct runner *runner, const struct bench_case *next, json_t *stamp,
                        struct progress *progress, struct error *outcome)
{
    const struct ranks_wish wish = case_wish(next);
    struct placement placement = {START_ALONE};
    json_t *record = NULL;
    struct error error = next->obstacle;
    if (error.status == ST_OK && wish.config)
        error.status = ranks_resolve(&placement, &wish, &error);
    if (error.status == ST_OK)
        error.status = placement.starter == START_IN_PLACE
                           ? crew_run_case(runner->crew, next, placement.ranks, stamp, progress,
                                           &record, &error)
                           : run_supervised(runner, next, &placement, progress, &record, &error);
    placement_release(&placement);
    if (!record)
        record = json_deep_copy(next->description);
    /* Rank 0 may have failed, or heard of a failure, before it had described the case. */
    if (error.status != ST_OK) {
        json_object_update_missing(json_at(record, "config"), json_at(next->description, "config"));
        if (!json_object_size(json_at(record, "metrics")))
            record_set(record, "metrics", json_deep_copy(json_at(next->description, "metrics")));
    }
    json_object_update(json_at(record, "config"), runner->marks);
    if (error.status != ST_OK)
        record_fail(record, &error);
    else if (record_is(record, "explain"))
        name_bottleneck(record, json_at(stamp, "case_command"),
                        json_at(record, "system.host") ? json_at(record, "system")
                                                       : runner->session->system);
    else
        scaling_relate(record, runner->records);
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
    print_sentences(stderr, "  ", json_at(record, "traceback"));
    print_sentences(stderr, format_phrase("warning: %s: ", name).text, json_at(record, "warnings"));
}

enum status runner_run(struct runner *runner, struct error *error)
{
    const int64_t count = runner->cases.count, total = count * runner->config.repeat;
    struct screen screen = {runner->session->text, .is_brief = runner->marks != NULL,
                            .is_single = total == 1};
    struct meter meter;
    meter_init(&meter);
    for (int i = 0; i < count; i++) {
        const json_t *description = runner->cases.all[i].description;
        screen.name_width = MAX(screen.name_width, (int)strlen(runner->cases.all[i].name.text));
        screen.has_ranks |=
            record_is(description, "train") && number_at(description, "config.ranks") > 1;
    }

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
        record = run_case(runner, next, stamp, &meter.progress, error);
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

static enum status runner_run_sweep(struct runner *runner, const struct workload *workload,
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
    if (runner->node_failure.status != ST_OK)
        return EXIT_FAILED;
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
    for (int i = 0; i < cases->count; i++)
        clear_footprint(cases->all[i].workload->footprint(cases->all[i].config), getpid());
}

static enum status runner_init(struct runner *runner, const struct session *session,
                               struct error *error)
{
    *runner = (struct runner){.session = session,
                              .mistakes = json_object(),
                              .records = json_array(),
                              .node_records = json_array()};
    /* By name, since a workload may have a --strict of its own. */
    struct settings own = {0};
    settings_overlay(&own, &session->settings, runner_options);
    const enum status status = settings_apply(&own, runner_options, &runner->config, error);
    settings_release(&own);
    return status;
}

static enum exit_code runner_finish(struct runner *runner, enum status status,
                                    const struct error *error)
{
    const enum exit_code code = status == ST_OK ? runner_exit_code(runner) : exit_with(error);
    remove_scratch(&runner->cases);
    crew_dismiss(runner->crew);
    cases_release(&runner->cases);
    json_decref(runner->mistakes);
    json_decref(runner->marks);
    json_decref(runner->finished);
    json_decref(runner->records);
    json_decref(runner->node_records);
    return code;
}

enum exit_code run_with_runner(const struct session *session,
                               enum status (*body)(struct runner *, struct error *))
{
    struct runner runner;
    struct error error;
    enum status status = runner_init(&runner, session, &error);
    if (status == ST_OK)
        status = body(&runner, &error);
    return runner_finish(&runner, status, &error);
}

enum exit_code run_sweep(const struct session *session, const struct workload *workload,
                         const char *if_bare)
{
    struct runner runner;
    struct error error;
    enum status status = runner_init(&runner, session, &error);
    if (status == ST_OK && if_bare && !settings_get(&session->settings, workload->options[0].name))
        status = FAIL(&error, ST_INVALID, "%s", if_bare);
    if (status == ST_OK)
        status = runner_run_sweep(&runner, workload, &error);
    return runner_finish(&runner, status, &error);
}
