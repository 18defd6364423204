#include "base/memory.h"
#include "cli/commands.h"
#include "cli/node_step.h"
#include "probes/probe.h"
#include "record/mistakes.h"
#include "report/phrases.h"
#include "report/report.h"
#include "report/terminal.h"
#include "share/share.h"
#include "workloads/gpu_inventory.h"
#include "workloads/train/train_config.h"

#include <stdlib.h>

struct run_config {
    const char *suite;
    bool small, dry_run, resume;
    bool is_node_step;
    int nodes;
};

#define S struct run_config

static const struct option_def run_options[] = {
    {"suite", .initial = "quick", TEXT_AT(S, suite), .flags = OPTION_POSITIONAL},
    {"small", SWITCH_AT(S, small),
     .help = "use the suite's smaller sizes, and mark the records so"},
    {"dry-run", SWITCH_AT(S, dry_run), .help = "check the suite and list its cases, running none"},
    {"resume", SWITCH_AT(S, resume), .help = "leave out the cases that are finished in --out"},
    {0},
};

static enum status read_suite(struct runner *runner, const struct run_config *config,
                              struct suite *suite, struct error *error)
{
    const struct settings *flags = &runner->session->settings;
    struct suite_text text;
    for (int i = 0; i < flags->count; i++)
        TRY(setting_check(&flags->all[i], error));
    TRY(suite_text_open(&text, config->suite, error));
    suite_read(suite,
               &(struct suite_request){&text, config->small, flags, runner_options, config->nodes,
                                       config->is_node_step},
               &runner->cases, runner->mistakes);
    suite_text_release(&text);
    settings_overlay(&suite->for_runner, flags, runner_options);
    const enum status status =
        settings_apply(&suite->for_runner, runner_options, &runner->config, error);
    settings_release(&suite->for_runner);
    if (config->small && !suite->can_shrink && !json_object_size(runner->mistakes))
        mistakes_add(runner->mistakes, config->suite,
                     "--small needs a 'small:' section, in the suite or in a case");

    runner->marks = json_pack("{s:o}", "suite", json_text(suite->name.text));
    if (config->small)
        record_set(runner->marks, "small", json_true());
    return status;
}

static json_t *new_summary(const struct runner *runner)
{
    json_t *summary = record_new("run");
    json_object_update(json_at(summary, "config"), runner->marks);
    return summary;
}

static enum status list_cases(struct runner *runner, struct error *error)
{
    const struct session *session = runner->session;
    json_t *summary = new_summary(runner), *planned = json_array();
    record_set_config(summary, "dry_run", json_true());
    record_set(summary, "planned", planned);
    for (int64_t i = 0; i < runner->cases.count * runner->config.repeat; i++) {
        const struct bench_case *next = &runner->cases.all[i % runner->cases.count];
        json_t *words = case_command(next);
        char *line = shell_line(words);
        const char *remark = runner_take_finished(runner, next) ? "finished" : next->obstacle.text;
        if (!session->output.json)
            print_line(stdout, "%s%s%s", line, *remark ? "   # " : "", remark);
        json_array_append_new(planned, json_pack("{s:o, s:O, s:o}", "command", words, "config",
                                                 json_at(next->description, "config"), "remark",
                                                 json_text(remark)));
        free(line);
    }
    const enum status status = session_print(session, summary, session_stamp(session), error);
    json_decref(summary);
    return status;
}

static void print_opening(const struct runner *runner, const struct run_config *config,
                          const struct suite *suite)
{
    const struct session *session = runner->session;
    const double seconds =
        config->small || config->resume ? NAN : suite->seconds * (double)runner->config.repeat;
    const struct phrase length =
        isnan(seconds)
            ? format_phrase("%d cases%s", runner->cases.count,
                            suite->has_node_step && config->nodes > 0 ? " after those of every node"
                                                                      : "")
        : seconds < 150 ? format_phrase("about %.0f s", seconds)
                        : format_phrase("about %.0f min", seconds / 60);
    print_line(session->text, "trainmark %s, suite %s%s: %s. Ctrl-C keeps what is finished.",
               TRAINMARK_VERSION, suite->name.text, config->small ? " (small)" : "", length.text);
    session_describe_gpus(session);
    print_line(session->text, "%s.%s", machine_phrase(session->system).text,
               json_at(session->system, "gpus") || cuda_gpu_is_present()
                   ? ""
                   : " No NVIDIA GPU: using the CPU.");
    fputc('\n', session->text);
}

static enum status emit_summary(const struct runner *runner, json_t *stamp, struct error *error)
{
    json_t *summary = new_summary(runner), *cases = json_array();
    size_t finished = 0;
    FOR_EACH (record, runner->records) {
        json_array_append(cases, json_at(record, "run.id"));
        finished += record_ok(record);
    }
    record_set(summary, "cases", cases);

    const enum exit_code code = runner_exit_code(runner);
    if (code != EXIT_OK) {
        struct error outcome;
        error_set(&outcome,
                  code == EXIT_INTERRUPTED   ? ST_INTERRUPTED
                  : code == EXIT_UNSUPPORTED ? ST_UNSUPPORTED
                                             : ST_CRASHED,
                  "%zu of %d cases gave a result", finished,
                  runner->cases.count * (int)runner->config.repeat +
                      (int)json_array_size(runner->node_records));
        record_fail(summary,
                    runner->node_failure.status != ST_OK ? &runner->node_failure : &outcome);
    }
    const enum status status = session_emit(runner->session, summary, stamp, error);
    json_decref(summary);
    return status;
}

static struct phrase next_step(const struct session *session, const struct suite *suite)
{
    return suite->has_node_step ? format_phrase("trainmark check %.200s", session->output.out)
                                : (struct phrase){"trainmark explain resnet50 --data DIR"};
}

/* The records are safe by now, so a report that cannot be made is only a warning. */
static void write_report(const struct runner *runner, const struct suite *suite)
{
    const struct session *session = runner->session;
    struct stored_records stored;
    struct error error;
    char *path = xformat("%s/report.html", session->output.out);
    json_t *unused = json_array();
    enum status status = records_read(&stored, session->output.out, &error);
    if (status == ST_OK) {
        struct page page;
        report_page(&page, &stored, unused);
        status = page_save(&page, path, unused, &error);
        page_release(&page);
    }
    if (!runner->finished)
        print_sentences(stderr, "warning: ", stored.passed_over);
    if (status != ST_OK)
        print_line(stderr, "warning: no report was written: %s", error.text);
    else
        print_line(session->text, "Report: %s      Next: %s", path,
                   runner_exit_code(runner) == EXIT_INTERRUPTED ? "the same command with --resume"
                                                                : next_step(session, suite).text);
    records_release(&stored);
    json_decref(unused);
    free(path);
}

static enum status run_suite(struct runner *runner, bool is_node_step, struct error *error)
{
    const struct session *session = runner->session;
    struct run_config config;
    struct suite suite;
    TRY(settings_apply(&session->settings, run_options, &config, error));
    config.is_node_step = is_node_step;
    config.nodes = 0;
    struct error misplaced = {0};
    const bool is_placed =
        is_node_step || count_nodes(&session->settings, &config.nodes, &misplaced) == ST_OK;
    TRY(read_suite(runner, &config, &suite, error));
    const bool starts_nodes = suite.has_node_step && config.nodes > 0;
    if (suite.has_node_step && !is_placed)
        return (*error = misplaced).status;
    if (suite.has_node_step && launch_facts_read().ranks > 1)
        return FAIL(error, ST_INVALID,
                    "the suite %s starts its own steps. Run it without srun or mpirun",
                    suite.name.text);
    TRY(runner_check(runner, error));
    if (config.resume)
        TRY(runner_resume(runner, error));
    if (config.dry_run && starts_nodes)
        print_line(session->text, "# First, each of %d nodes runs what --dry-run lists on one.",
                   config.nodes);
    if (config.dry_run)
        return list_cases(runner, error);
    TRY(session_prepare_output(session, error));

    print_opening(runner, &config, &suite);
    if (starts_nodes)
        TRY(node_step_run(runner, &suite, error));
    TRY(runner_run(runner, error));
    json_array_extend(runner->records, runner->node_records);
    TRY(emit_summary(runner, session_stamp(session), error));
    if (!is_node_step)
        write_report(runner, &suite);
    return ST_OK;
}

static enum status run_whole_suite(struct runner *runner, struct error *error)
{
    return run_suite(runner, false, error);
}

static enum status run_own_cases(struct runner *runner, struct error *error)
{
    return run_suite(runner, true, error);
}

static enum exit_code run(const struct session *session)
{
    struct session on_node = *session;
    if (!node_step_enter(&on_node))
        return run_with_runner(session, run_whole_suite);
    /* Its records tell. Any other code would make mpirun end the other nodes. */
    const enum exit_code code = run_with_runner(&on_node, run_own_cases);
    return code == EXIT_USAGE ? code : EXIT_OK;
}

enum exit_code list_suite_cases(const struct session *session, const char *suite)
{
    struct session dry = *session;
    dry.settings = (struct settings){0};
    settings_put(&dry.settings, option_find(run_options, "suite"), suite);
    settings_put(&dry.settings, option_find(run_options, "dry-run"), "yes");
    const enum exit_code code = run(&dry);
    settings_release(&dry.settings);
    return code;
}

const struct command run_command = {
    .name = "run",
    .arguments = "[SUITE]",
    .summary = "Run a built-in or YAML suite (default quick), and write the report",
    .examples = "  trainmark run\n"
                "  trainmark run quick --repeat 3 --out offer-a\n"
                "  trainmark list quick --yaml > mine.yaml; trainmark run mine.yaml --dry-run\n",
    .options = (const struct option_def *const[]){run_options, train_options, infer_options,
                                                  data_options, probe_options, share_options,
                                                  runner_options, output_options, NULL},
    .run = run,
};
