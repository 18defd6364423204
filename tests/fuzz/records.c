/* Stored and imported records, through everything that reads them. */
#include "fuzz.h"

#include "analysis/compare.h"
#include "analysis/fleet/fleet.h"
#include "analysis/layout_ranking.h"
#include "analysis/predict/predict.h"
#include "import/import.h"
#include "report/answers.h"
#include "report/comparison.h"
#include "report/fleet.h"
#include "report/imports.h"
#include "report/report.h"
#include "report/terminal.h"

#include <string.h>

static const char SPECIFICATION[] = "results:\n"
                                    "- {probe: compute, at-least: 1 TFLOP/s}\n"
                                    "- {train: convnet, batch: 2, at-most: 100}\n"
                                    "system: {cpu: x, libraries.onednn: 2}\n";

/* The mutator writes this tag. */
static void finish_page(struct page *page)
{
    fflush(page->stream);
    EXPECT(!strstr(page->html, "<blink"));
    page_release(page);
}

static void report(const struct stored_records *stored, FILE *terminal)
{
    struct page page;
    json_t *findings = json_array();
    report_page(&page, stored, findings);
    finish_page(&page);
    print_sentences(terminal, "", findings);
    write_csv(terminal, stored->all);
    json_decref(findings);
}

static void compare_with_half(const json_t *records, FILE *terminal)
{
    json_t *half = json_array(), *result = record_new("compare");
    struct error error = {0};
    struct page page;
    FOR_EACH (record, records)
        if (record_index % 2 == 0)
            json_array_append(half, record);
    const struct comparison sides = {
        {"a", records, 1}, {"b", half, 2}, json_array_size(records) % 2 ? "origin" : "batch", 0.05};
    if (is_accepted(compare(&sides, result, &error), &error)) {
        print_comparison(terminal, result);
        comparison_page(&page, result);
        finish_page(&page);
    }
    json_decref(half);
    json_decref(result);
}

static void check(const json_t *records, bool has_promises, FILE *terminal)
{
    json_t *spec = NULL, *result = record_new("check");
    struct hosts hosts = {0};
    struct error error = {0};
    struct page page;
    const struct input text = {(char *)SPECIFICATION, strlen(SPECIFICATION)};
    EXPECT(hosts_parse(&hosts, "n[0000-0003]", &error) == ST_OK);
    EXPECT(!has_promises || spec_read(write_input("spec", text), &spec, &error) == ST_OK);
    const struct fleet_request request = {records, "out", spec, has_promises ? &hosts : NULL, 0.05};
    if (is_accepted(check_fleet(&request, result, &error), &error)) {
        print_check(terminal, result);
        check_page(&page, result);
        finish_page(&page);
    }
    hosts_release(&hosts);
    json_decref(spec);
    json_decref(result);
}

static void predict_from(const json_t *records, FILE *terminal)
{
    struct predict_config config = {.throughput = NAN, NAN, NAN, NAN, NAN, NAN, NAN, UNSET, UNSET};
    struct run_groups groups;
    struct error error = {0};
    json_t *results = json_pack("[o]", record_new("predict"));
    options_set_defaults(train_options, &config.train);
    config.train.job.model = "convnet";
    config.train.placement.nodes = 4;
    groups_init(&groups, records, true);
    if (is_accepted(predict(&config, &groups, json_array_get(results, 0), &error), &error))
        print_predictions(terminal, results);
    groups_release(&groups);
    json_decref(results);
}

static const char *model_of(const json_t *records)
{
    return strcmp(text_at(json_array_get(records, 0), "config.model"), "resnet50") == 0 ? "resnet50"
                                                                                        : "convnet";
}

static void plan_slices(const json_t *records)
{
    struct mig_geometry geometry;
    struct tenant_config flags = {0};
    struct tenants tenants;
    json_t *mistakes = json_object();
    EXPECT(mig_geometry_for("a100-80gb", &geometry));
    tenant_set_defaults(&flags);
    flags.job.model = model_of(records);
    if (json_array_size(records) % 2) {
        flags.load.rate = 100;
        flags.load.limit = 0.05;
    }
    tenants_read(&tenants, "2", &flags, mistakes);
    json_decref(rank_layouts(&(struct speed_source){records, &geometry}, &tenants, mistakes));
    tenants_release(&tenants);
    json_decref(mistakes);
}

/* As `run --resume` shows what is finished. */
static void show(const json_t *records, FILE *terminal)
{
    struct screen screen = {terminal, .has_ranks = json_array_size(records) % 3 == 0,
                            .is_brief = json_array_size(records) % 2};
    FOR_EACH (record, records)
        screen_add(&screen, "data speed of a case", record_details(record));
    screen_finish(&screen, records);
}

static void use_records(const struct stored_records *stored, bool is_thorough)
{
    char *text;
    size_t size;
    FILE *terminal = open_memstream(&text, &size);
    check(stored->all, false, terminal);
    report(stored, terminal);
    print_imports(terminal, stored->all);
    if (is_thorough) {
        check(stored->all, true, terminal);
        compare_with_half(stored->all, terminal);
        predict_from(stored->all, terminal);
        plan_slices(stored->all);
        show(stored->all, terminal);
    }
    fclose(terminal);
    EXPECT(!strchr(text, '\033'));
    free(text);
}

void fuzz_records(struct input input)
{
    struct stored_records stored;
    struct error error = {0};
    write_input("records.json", input);
    if (is_accepted(records_read(&stored, INPUT_FOLDER, &error), &error) &&
        json_array_size(stored.all))
        use_records(&stored, true);
    records_release(&stored);
}

void fuzz_logs(struct input input)
{
    const struct import_hints hints = {.model = input.size % 2 ? "resnet50" : NULL,
                                       .batch = input.size % 2 ? 8 : UNSET,
                                       UNSET,
                                       UNSET,
                                       UNSET};
    struct stored_records imported = {json_array(), json_array()};
    struct error error = {0};
    if (is_accepted(import_file(write_input("infer.log", input), &hints, imported.all, &error),
                    &error)) {
        char *text = json_line(imported.all);
        EXPECT(text);
        free(text);
        use_records(&imported, false);
    }
    records_release(&imported);
}
