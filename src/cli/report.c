#include "report/report.h"
#include "base/file.h"
#include "cli/commands.h"
#include "report/terminal.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct report_config {
    const char *results, *csv, *svg;
};

/* The value of a bare --csv or --svg. */
#define BESIDE_THE_REPORT " "

#define S struct report_config

static const struct option_def report_options[] = {
    {"results", TEXT_AT(S, results), .flags = OPTION_POSITIONAL},
    {"csv", "[FILE]", TEXT_AT(S, csv), .implied = BESIDE_THE_REPORT,
     .help = "also write one row for each metric of each record (default report.csv; - for "
             "standard output)"},
    {"svg", "[DIR]", TEXT_AT(S, svg), .implied = BESIDE_THE_REPORT,
     .help = "also write each chart as a file (default: in charts)"},
    {0},
};

static char *output_path(const char *given, const char *folder, const char *name)
{
    return strcmp(given, BESIDE_THE_REPORT) == 0 ? xformat("%s/%s", folder, name)
                                                 : xformat("%s", given);
}

static bool prints_csv(const struct report_config *config)
{
    return config->csv && strcmp(config->csv, "-") == 0;
}

static bool is_other_than_csv(const char *path)
{
    struct stored_records there = {0};
    struct error ignored;
    const bool holds_records =
        access(path, F_OK) == 0 &&
        (records_read(&there, path, &ignored) != ST_OK || json_array_size(there.all));
    records_release(&there);
    return holds_records || ends_with(path, ".json") || ends_with(path, ".html");
}

static enum status save_csv(const char *path, const json_t *records, json_t *written,
                            struct error *error)
{
    struct atomic_file file;
    TRY(atomic_file_open(&file, path, error));
    write_csv(file.stream, records);
    TRY(atomic_file_commit(&file, error));
    json_array_append_new(written, json_text(path));
    return ST_OK;
}

static enum status write_files(const struct report_config *config, const char *folder,
                               const struct stored_records *stored, json_t *record,
                               struct error *error)
{
    json_t *findings = json_array(), *written = json_array();
    char *html = output_path(BESIDE_THE_REPORT, folder, "report.html");
    char *csv = config->csv ? output_path(config->csv, folder, "report.csv") : NULL;
    char *charts = config->svg ? output_path(config->svg, folder, "charts") : NULL;
    struct page page;
    record_set(record, "findings", findings);
    record_set(record, "files", written);
    report_page(&page, stored, findings);
    enum status status = make_folders(folder, error);
    if (status == ST_OK)
        status = page_save(&page, html, written, error);
    if (prints_csv(config))
        write_csv(stdout, stored->all);
    else if (status == ST_OK && csv)
        status = save_csv(csv, stored->all, written, error);
    if (status == ST_OK && charts)
        status = page_save_charts(&page, charts, written, error);
    page_release(&page);
    free(html);
    free(csv);
    free(charts);
    if (status == ST_OK)
        return ST_OK;
    error->status = ST_INVALID;
    return ST_INVALID;
}

static enum status report_on(const struct session *session, const struct report_config *config,
                             const struct stored_records *stored, struct error *error)
{
    const bool names_out = settings_get(&session->settings, "out");
    const char *folder =
        !names_out && is_folder(config->results) ? config->results : session->output.out;
    print_sentences(stderr, "warning: ", stored->passed_over);
    if (!json_array_size(stored->all))
        return FAIL(error, ST_INVALID, "%s holds no records. 'trainmark run' makes some",
                    config->results);

    json_t *record = record_new("report");
    record_set_config(record, "results", json_text(config->results));
    record_count(record, "records", (double)json_array_size(stored->all), "1");
    record_set(record, "warnings", json_incref(stored->passed_over));
    enum status status = write_files(config, folder, stored, record, error);
    if (status == ST_OK) {
        FILE *text = prints_csv(config) ? stderr : session->text;
        print_sentences(text, "", json_at(record, "findings"));
        fputc('\n', text);
        print_sentences(text, "Wrote ", json_at(record, "files"));
        /* Not saved: a report on a folder would otherwise add to what it reports on. */
        status = session_print(session, record, session_stamp(session), error);
    }
    json_decref(record);
    return status;
}

static enum exit_code report(const struct session *session)
{
    struct report_config config;
    struct stored_records stored = {0};
    struct error error;
    enum status status = settings_apply(&session->settings, report_options, &config, &error);
    config.results = config.results ? config.results : session->output.out;
    if (status == ST_OK && prints_csv(&config) && session->output.json)
        status = FAIL(&error, ST_INVALID, "--csv - and --json both want standard output");
    if (status == ST_OK && config.csv && is_other_than_csv(config.csv))
        status = FAIL(&error, ST_INVALID, "--csv %s would overwrite records or a page", config.csv);
    if (status == ST_OK)
        status = records_read(&stored, config.results, &error);
    if (status == ST_OK)
        status = report_on(session, &config, &stored, &error);
    records_release(&stored);
    return status == ST_OK ? EXIT_OK : exit_with(&error);
}

const struct command report_command = {
    .name = "report",
    .arguments = "[DIR]",
    .summary = "Write DIR/report.html from the records there, and CSV or SVG",
    .examples = "  trainmark report\n"
                "  trainmark report offer-a --csv --svg\n"
                "  trainmark report read-only-results --out here\n",
    .options = (const struct option_def *const[]){report_options, output_options, NULL},
    .run = report,
};
