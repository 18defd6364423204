#include "analysis/compare.h"
#include "base/file.h"
#include "cli/commands.h"
#include "record/reading.h"
#include "report/comparison.h"
#include "report/terminal.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct compare_config {
    const char *a, *b, *vary, *prices;
    double tolerance;
};

#define S struct compare_config

static const struct option_def compare_options[] = {
    {"a", TEXT_AT(S, a), .flags = OPTION_POSITIONAL},
    {"b", TEXT_AT(S, b), .flags = OPTION_POSITIONAL},
    {"vary", "LIST", TEXT_AT(S, vary), .help = "settings that may differ, as in batch,optimizer"},
    {"price", "A,B", TEXT_AT(S, prices), .help = "what each side costs, for figures per price"},
    {"tolerance", "X", "0.05", REAL_AT(S, tolerance), .max = 1,
     .help = "the share by which speeds may differ and still be the same"},
    {0},
};

static enum status read_prices(const char *text, struct comparison *comparison, struct error *error)
{
    char *end;
    comparison->a.price = comparison->b.price = NAN;
    if (!text)
        return ST_OK;
    comparison->a.price = strtod(text, &end);
    comparison->b.price = *end == ',' ? strtod(end + 1, &end) : NAN;
    if (*end || !(comparison->a.price > 1e-12 && comparison->a.price < 1e18) ||
        !(comparison->b.price > 1e-12 && comparison->b.price < 1e18))
        return FAIL(
            error, ST_INVALID,
            "--price: '%s' is not two positive numbers, A's and then B's, as in 12000,18500.50",
            text);
    return ST_OK;
}

/* A folder or file of records, or else a label in the results folder. */
static enum status read_side(const struct session *session, const char *name,
                             struct stored_records *stored, struct error *error)
{
    const bool is_path = access(name, F_OK) == 0 || !is_folder(session->output.out);
    TRY(records_read(stored, is_path ? name : session->output.out, error));
    if (is_path)
        return ST_OK;
    json_t *labelled = json_array();
    FOR_EACH (record, stored->all)
        if (strcmp(text_at(record, "run.label"), name) == 0)
            json_array_append(labelled, record);
    json_decref(stored->all);
    stored->all = labelled;
    if (json_array_size(labelled))
        return ST_OK;
    return FAIL(error, ST_INVALID, "%s is neither a folder, a file, nor a label in %s", name,
                session->output.out);
}

static enum status show(const struct session *session, json_t *record, struct error *error)
{
    TRY(session_prepare_output(session, error));
    TRY(session_emit(session, record, session_stamp(session), error));
    print_comparison(session->text, record);

    struct page page;
    comparison_page(&page, record);
    return session_save_page(session, &page, "compare.html", error);
}

static enum status compare_sides(const struct session *session, struct stored_records stored[2],
                                 json_t *record, struct error *error)
{
    struct compare_config config;
    TRY(settings_apply(&session->settings, compare_options, &config, error));
    if (!config.b)
        return FAIL(error, ST_INVALID,
                    "compare needs two sets of results, as in 'trainmark compare offer-a offer-b'");
    struct comparison comparison = {{config.a}, {config.b}, config.vary, config.tolerance};
    TRY(read_prices(config.prices, &comparison, error));
    TRY(read_side(session, config.a, &stored[0], error));
    TRY(read_side(session, config.b, &stored[1], error));
    comparison.a.records = stored[0].all;
    comparison.b.records = stored[1].all;
    json_array_extend(json_at(record, "warnings"), stored[0].passed_over);
    if (!json_equal(stored[0].passed_over, stored[1].passed_over))
        json_array_extend(json_at(record, "warnings"), stored[1].passed_over);
    if (compare(&comparison, record, error) == ST_OK)
        return show(session, record, error);
    print_sentences(stderr, "warning: ", json_at(record, "warnings"));
    return error->status;
}

static enum exit_code compare_results(const struct session *session)
{
    struct stored_records stored[2] = {0};
    struct error error;
    json_t *record = record_new("compare");
    const enum status status = compare_sides(session, stored, record, &error);
    json_decref(record);
    records_release(&stored[0]);
    records_release(&stored[1]);
    return status == ST_OK ? EXIT_OK : exit_with(&error);
}

const struct command compare_command = {
    .name = "compare",
    .arguments = "A B",
    .summary = "Say whether B is faster than A, by how much, and why",
    .examples = "  trainmark compare offer-a offer-b --price 12000,18500\n"
                "  trainmark compare small.json large.json --vary batch\n"
                "  trainmark compare before after      (two labels in the results folder)\n",
    .options = (const struct option_def *const[]){compare_options, output_options, NULL},
    .run = compare_results,
};
