#include "report/report.h"

#include "report/comparison.h"
#include "report/findings.h"
#include "report/phrases.h"
#include "report/tables.h"

#include <string.h>

enum { MACHINES_IN_FULL = 3, MOST_MACHINES = 40, MOST_PASSED_OVER = 5, MOST_COMPARISONS = 3 };

/* The latest record of each machine, by its name. */
static json_t *find_machines(const json_t *records)
{
    json_t *machines = json_object();
    FOR_EACH (record, records)
        if (!record_is(record, "compare") && !record_is(record, "report") &&
            !record_is(record, "list") && !record_is(record, "check"))
            json_object_set_nocheck(machines, record_machine(record).text, record);
    return machines;
}

static void report_machines(struct page *page, json_t *machines)
{
    const size_t count = json_object_size(machines);
    struct table fleet = {{"Machine", "hardware", "Linux", "oneDNN"}};
    const char *name;
    json_t *record;
    page_heading(page, count == 1 ? "The machine" : "The machines");
    json_object_foreach (machines, name, record) {
        const json_t *system = json_at(record, "system");
        if (count <= MACHINES_IN_FULL) {
            struct table table = system_table(system);
            table.headings[0] = name;
            page_table(page, "", &table);
        } else if (fleet.cell_count < 4 * MOST_MACHINES) {
            table_cell(&fleet, "%s", name);
            table_cell(&fleet, "%s", machine_phrase(system).text);
            table_cell(&fleet, "%s", text_at(system, "kernel"));
            table_cell(&fleet, "%s", text_at(system, "libraries.onednn"));
        }
    }
    page_table(page, "", &fleet);
    if (count > MOST_MACHINES)
        page_text(page, "The first %d of %zu machines.", MOST_MACHINES, count);
}

static struct phrase subtitle(const json_t *records, json_t *machines)
{
    const char *first = "", *last = "";
    FOR_EACH (record, records) {
        const char *started = text_at(record, "run.started");
        first = !*first || strcmp(started, first) < 0 ? started : first;
        last = strcmp(started, last) > 0 ? started : last;
    }
    const json_t *any = json_object_iter_value(json_object_iter(machines));
    const struct phrase where = json_object_size(machines) == 1
                                    ? format_phrase("%.60s: %s", record_machine(any).text,
                                                    machine_phrase(json_at(any, "system")).text)
                                    : format_phrase("%zu machines", json_object_size(machines));
    const bool one_day = strncmp(first, last, strlen("2000-01-01")) == 0;
    return format_phrase("%s. %zu record%s, %.10s%s%.10s.", where.text, json_array_size(records),
                         json_array_size(records) == 1 ? "" : "s", first, one_day ? "" : " to ",
                         one_day ? "" : last);
}

static void find_verdicts(json_t *findings, const json_t *records)
{
    for (size_t i = json_array_size(records), said = 0; i > 0 && said < MOST_COMPARISONS; i--) {
        const json_t *record = json_array_get(records, i - 1);
        if (record_is(record, "compare") && record_ok(record) && ++said)
            add_sentence(findings, "%s%s", comparison_verdict(record).text,
                         json_array_size(json_at(record, "warnings"))
                             ? " That comparison has warnings."
                             : "");
    }
}

static json_t *list_troubles(const struct stored_records *stored)
{
    json_t *troubles = json_array();
    size_t small = 0;
    FOR_EACH (record, stored->all)
        small += json_is_true(json_at(record, "config.small"));
    if (small)
        add_sentence(troubles,
                     "%zu records come from a suite that was shrunk with --small, and do not stand "
                     "for its full size.",
                     small);
    find_troubles(troubles, stored->all);
    FOR_EACH (sentence, stored->passed_over)
        if (sentence_index < MOST_PASSED_OVER)
            json_array_append(troubles, sentence);
    if (json_array_size(stored->passed_over) > MOST_PASSED_OVER)
        add_sentence(troubles, "%zu more files were passed over.",
                     json_array_size(stored->passed_over) - MOST_PASSED_OVER);
    return troubles;
}

void report_page(struct page *page, const struct stored_records *stored, json_t *findings)
{
    json_t *machines = find_machines(stored->all), *troubles = list_troubles(stored);
    struct report report = {page, stored->all, .names_machines = json_object_size(machines) > 1};
    groups_init(&report.groups, stored->all, true);
    groups_sort(&report.groups);
    find_fleet(findings, &report);
    find_explanations(findings, &report);
    find_predictions(findings, &report);
    find_plans(findings, &report);
    find_best_modes(findings, &report);
    find_capacities(findings, &report);
    find_slices(findings, &report);
    find_watched(findings, &report);
    find_frameworks(findings, &report);
    find_observations(findings, &report);
    find_data_limits(findings, &report, true);
    find_bus_needs(findings, &report);
    find_scaling(findings, &report);
    find_speeds(findings, &report.groups, report.names_machines);
    find_imports(findings, &report);
    find_causes(findings, stored->all, &report.groups, report.names_machines);

    find_verdicts(findings, stored->all);
    if (!json_array_size(findings))
        add_sentence(findings, "No record holds a finished measurement.");

    page_init(page, "trainmark report", subtitle(stored->all, machines).text);
    page_list(page, "findings", findings);
    page_list(page, "warnings", troubles);
    report_fleet(&report);
    report_explanations(&report);
    report_predictions(&report);
    report_watched(&report);
    report_layouts(&report);
    report_slices(&report);
    report_sharing(&report);
    report_serving(&report);
    report_study(&report);
    report_frameworks(&report);
    report_scaling(&report);
    report_training(&report);
    report_profiles(&report);
    report_inference(&report);
    report_sequences(&report);
    report_other_tasks(&report);
    report_telemetry(&report);
    report_data(&report);
    report_bus(&report);
    report_network(&report);
    report_ceilings(&report);
    report_imports(&report);
    report_machines(page, machines);
    page_heading(page, "");
    page_text(page, "Solid marks are measured; hatched or dashed ones are predicted or emulated. "
                    "Written by trainmark " TRAINMARK_VERSION ".");
    groups_release(&report.groups);
    json_decref(machines);
    json_decref(troubles);
}
