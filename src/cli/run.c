#include "base/memory.h"
#include "cli/commands.h"
#include "cli/runner.h"
#include "report/terminal.h"
#include "workloads/train_config.h"

#include <string.h>

struct run_config {
    const char *suite;
};

static const struct option_def run_options[] = {
    {"suite", .initial = "quick", TEXT_AT(struct run_config, suite), .flags = OPTION_POSITIONAL},
    {0},
};

static char *const quick_cases[][6] = {
    {"squeezenet1_1", "--batch=16", "--duration=5"},
    {"resnet50", "--batch=8", "--duration=15"},
    {"convnet", "--data=fashion-mnist", "--target-accuracy=0.9", "--duration=120"},
};

static enum status add_quick_cases(struct runner *runner, struct error *error)
{
    const struct option_def *const tables[] = {train_options, NULL};
    enum status status = ST_OK;
    for (size_t i = 0; i < COUNT_OF(quick_cases) && status == ST_OK; i++) {
        struct settings settings = {0};
        int count = 0;
        while (quick_cases[i][count])
            count++;
        status = settings_read_arguments(&settings, tables, count, quick_cases[i], error);
        settings_put_all(&settings, &runner->session->settings);
        if (status == ST_OK)
            status = cases_add_sweep(&runner->cases, &train_workload, &settings, error);
        settings_release(&settings);
    }
    return status;
}

static enum status emit_summary(const struct runner *runner, const char *suite, json_t *stamp,
                                struct error *error)
{
    json_t *summary = record_new("run"), *cases = json_array();
    size_t finished = 0;
    record_set_config(summary, "suite", json_text(suite));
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
                  runner->cases.count * (int)runner->config.repeat);
        record_fail(summary, &outcome);
    }
    const enum status status = session_emit(runner->session, summary, stamp, error);
    json_decref(summary);
    return status;
}

static enum status run_suite(struct runner *runner, struct error *error)
{
    const struct session *session = runner->session;
    struct run_config config;
    TRY(settings_apply(&session->settings, run_options, &config, error));
    if (strcmp(config.suite, "quick") != 0)
        return FAIL(error, ST_INVALID, "unknown suite '%s'. Did you mean quick?", config.suite);
    TRY(add_quick_cases(runner, error));
    TRY(runner_prepare(runner, error));

    print_line(session->text, "trainmark %s, suite quick. Ctrl-C keeps what is finished.",
               TRAINMARK_VERSION);
    print_line(session->text, "%s.", machine_phrase(session->system).text);
    fputc('\n', session->text);
    TRY(runner_run(runner, error));
    fputc('\n', session->text);
    print_training_findings(session->text, runner->records);
    print_line(session->text, "Records: %s      Next: trainmark train --help", session->output.out);
    return emit_summary(runner, config.suite, session_stamp(session), error);
}

static enum exit_code run(const struct session *session)
{
    return run_with_runner(session, run_suite);
}

const struct command run_command = {
    .name = "run",
    .arguments = "[SUITE]",
    .summary = "Run a suite, by default 'quick'",
    .examples = "  trainmark run\n"
                "  trainmark run quick --threads 1 --label one-core\n",
    .options = (const struct option_def *const[]){run_options, train_options, runner_options,
                                                  output_options, NULL},
    .run = run,
};
