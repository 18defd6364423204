/* Several tenants at once, mode against mode, and the layouts that were planned or used. */
#include "base/memory.h"
#include "report/families.h"
#include "report/findings.h"
#include "report/mig_tables.h"
#include "report/phrases.h"
#include "report/serving_tables.h"

#include <math.h>
#include <string.h>

enum {
    MOST_FAMILIES = 6,
    MOST_FINDINGS = 3,
    MOST_PLANS = 3,
    MOST_PICTURES = 6,
    MOST_IN_FULL = 4,
    MOST_ROWS = 120
};

static const char BY_MODE[] = " mode slice threads ";

static bool is_shared(const json_t *record)
{
    return record_is(record, "share") && json_array_size(json_at(record, "tenants")) > 1;
}

static bool is_shared_at_rate(const json_t *record)
{
    return record_is(record, "share") && json_at(record, "config.rate");
}

static struct phrase title_of(const struct report *report, const json_t *record)
{
    return format_phrase("%s%.180s", machine_prefix(report->names_machines, record).text,
                         tenants_phrase(record).text);
}

static bool shares_one_slice(const json_t *record)
{
    return json_is_true(json_at(json_array_get(json_at(record, "tenants"), 0), "seat.is_shared"));
}

static struct phrase way_phrase(const json_t *record)
{
    const double tenants = number_at(record, "config.tenants");
    if (!json_at(record, "config.slice"))
        return format_phrase("%s", mode_words(record));
    return format_phrase("%s, %s%.40s", mode_words(record),
                         tenants == 1               ? ""
                         : shares_one_slice(record) ? "all in one "
                                                    : format_phrase("%.0f x ", tenants).text,
                         text_at(record, "config.slice"));
}

/* The latest of each way of sharing. */
static json_t *ways_of(const json_t *family)
{
    json_t *ways = json_object();
    FOR_EACH (record, family)
        json_object_set_nocheck(ways, way_phrase(record).text, record);
    json_t *all = json_sorted_values(ways, NULL);
    json_decref(ways);
    return all;
}

static void describe_ways(json_t *sentences, const struct report *report, const json_t *ways)
{
    char text[900] = "";
    bool had_less = false;
    FOR_EACH (record, ways) {
        const double goodput = record_value(record, "goodput"),
                     slowdown = record_value(record, "slowdown");
        text_append(text, sizeof text, "%swith %s, %s samples/s%s and %s", record_index ? "; " : "",
                    way_phrase(record).text, format_number(goodput).text,
                    goodput < record_value(record, "throughput") ? " in time" : "",
                    isnan(slowdown) ? "requests refused"
                                    : format_phrase("a slowdown of %.2fx", slowdown).text);
        had_less |=
            shares_one_slice(record) && json_array_size(json_at(record, "layout.slices")) > 1;
    }
    add_sentence(
        sentences, "%s: %s.%s", title_of(report, json_array_get(ways, 0)).text, text,
        had_less && json_array_size(ways) > 1
            ? " One slice is only a part of the card, so they did not have the same hardware."
            : "");
}

void find_best_modes(json_t *sentences, const struct report *report)
{
    json_t *families = gather_families(report->records, is_shared, BY_MODE);
    int said = 0;
    FOR_EACH (family, families) {
        json_t *ways = ways_of(family);
        /* The terminal has just shown a lone way's figures. */
        if ((json_array_size(ways) > 1 || report->page) && said++ < MOST_FINDINGS)
            describe_ways(sentences, report, ways);
        json_decref(ways);
    }
    json_decref(families);
}

static const json_t *most_slowed(const json_t *record)
{
    const json_t *worst = json_array_get(json_at(record, "tenants"), 0);
    FOR_EACH (tenant, json_at(record, "tenants"))
        worst = record_value(tenant, "slowdown") > record_value(worst, "slowdown") ? tenant : worst;
    return worst;
}

static void add_ways(const struct report *report, const json_t *family)
{
    struct xy_chart spread = DISTRIBUTION_CHART;
    json_t *ways = ways_of(family);
    FOR_EACH (record, ways) {
        const json_t *tenant = most_slowed(record_details(record));
        add_distribution(&spread, way_phrase(record).text, tenant);
        add_distribution(&spread, format_phrase("alone (%.100s)", way_phrase(record).text).text,
                         json_at(tenant, "alone"));
        page_cite(report->page, record_command(record));
    }
    page_xy_chart(
        report->page,
        format_phrase("Latencies: %.200s", title_of(report, json_array_get(ways, 0)).text).text,
        "The share of requests or steps that took no longer, for the tenant that was slowed the "
        "most.",
        &spread);
    json_decref(ways);
}

static void add_loads(const struct report *report, const json_t *family)
{
    struct xy_chart chart = {{"requests/s of each tenant"}, {"latency, ms", .is_log = true}};
    int most = 0;
    FOR_EACH (record, family) {
        for (int i = 0; i < 2; i++) {
            const char *percentile = i ? "p99" : "p50";
            const struct figure figure =
                figure_at(record, format_phrase("metrics.latency_%s", percentile).text);
            if (figure.value > 0)
                line_add(
                    line_named(&chart,
                               format_phrase("%.100s %s", way_phrase(record).text, percentile).text,
                               LINE_WITH_MARKERS),
                    (struct point){number_at(record, "config.rate"), 1e3 * figure.value,
                                   1e3 * figure.low, 1e3 * figure.high});
        }
        page_cite(report->page, record_command(record));
    }
    tidy_lines(&chart);
    for (int i = 0; i < chart.count; i++)
        most = MAX(most, chart.lines[i].count);
    for (int i = 0; i < chart.count && most < 2; i++)
        chart.lines[i].count = 0;
    const json_t *any = json_array_get(family, 0);
    page_xy_chart(report->page,
                  format_phrase("Latency against load: %.0f x %.100s%s",
                                number_at(any, "config.tenants"), text_at(any, "config.model"),
                                size_tag(any))
                      .text,
                  "Of the worst tenant, from each request's scheduled arrival.", &chart);
}

static void add_row(struct table *table, const struct report *report, const json_t *record)
{
    table_cell(table, "%s", title_of(report, record).text);
    table_cell(table, "%s", way_phrase(record).text);
    table_cell(table, "%s", format_number(record_value(record, "throughput")).text);
    table_cell(table, "%s", format_number(record_value(record, "goodput")).text);
    table_cell(table, "%s", format_number(record_value(record, "slowdown")).text);
    table_cell(table, "%s", format_seconds(record_value(record, "latency_p50")).text);
    table_cell(table, "%s", format_seconds(record_value(record, "latency_p99")).text);
    table_cell(table, "%s", format_bytes(record_value(record, "total_memory")).text);
    table_cell(table, "%s", format_number(record_value(record, "energy_per_sample")).text);
}

void report_sharing(const struct report *report)
{
    struct table table = {{"Tenants", "sharing by", "#samples/s", "#in time", "#worst slowdown",
                           "#worst p50", "#worst p99", "#memory", "#J/sample"}};
    json_t *loads =
               gather_families(report->records, is_shared_at_rate, " mode slice threads rate "),
           *families = gather_families(report->records, is_shared, BY_MODE);
    int rows = 0, in_full = 0;
    page_heading(report->page, "Sharing");
    FOR_EACH (family, loads)
        if (family_index < MOST_FAMILIES)
            add_loads(report, family);
    FOR_EACH (family, families)
        if (family_index < MOST_FAMILIES)
            add_ways(report, family);
    FOR_EACH (record, report->records)
        if (record_ok(record) && (is_shared(record) || is_shared_at_rate(record)) &&
            rows++ < MOST_ROWS)
            add_row(&table, report, record);
    page_table(report->page, "All together", &table);
    for (size_t i = json_array_size(report->records); i-- > 0 && in_full < MOST_IN_FULL;) {
        const json_t *record = json_array_get(report->records, i);
        if (!record_ok(record) || !is_shared(record) ||
            (rows > MOST_IN_FULL && !json_at(record, "config.mix")))
            continue;
        in_full++;
        table = tenants_table(record);
        page_table(
            report->page,
            format_phrase("%.200s, with %s", title_of(report, record).text, mode_words(record))
                .text,
            &table);
        page_text(report->page, "%s", text_at(record, "proof"));
    }
    json_decref(loads);
    json_decref(families);
}

static bool is_plan(const json_t *record)
{
    return record_is(record, "mig") && json_at(record, "plan");
}

void find_plans(json_t *sentences, const struct report *report)
{
    for (size_t i = json_array_size(report->records), said = 0; i-- > 0 && said < MOST_PLANS;)
        if (is_plan(json_array_get(report->records, i)) && ++said)
            add_sentence(sentences, "%s That is a prediction from stored records.",
                         plan_phrase(json_array_get(report->records, i)).text);
}

static void add_plan(struct page *page, const json_t *record)
{
    const struct phrase title =
        format_phrase("Planned for %.100s: %.100s", text_at(record, "config.gpu"),
                      text_at(record, "layout.name"));
    struct table tenants = planned_tenants_table(json_at(record, "layout")),
                 ranking = ranked_layouts_table(json_at(record, "plan"));
    page_cite(page, record_command(record));
    page_figure(page, title.text, "Each slice is as wide as its share of the card's memory.",
                layout_svg(json_at(record, "layout"), title.text, true));
    page_table(page, plan_phrase(record).text, &tenants);
    page_table(page, "", &ranking);
    page_text(page, "%s", PLAN_CAVEAT);
}

static void add_picture(struct page *page, const json_t *record, const json_t *layout,
                        const char *gpu, json_t *drawn)
{
    const struct phrase title = format_phrase("%.100s: %.100s", gpu, text_at(layout, "name"));
    if (!json_array_size(json_at(layout, "slices")) || json_object_get(drawn, title.text) ||
        json_object_size(drawn) >= MOST_PICTURES)
        return;
    json_row(drawn, title.text);
    page_cite(page, record_command(record));
    page_figure(page, title.text,
                "As it was laid out. Each slice is as wide as its share of the card's memory.",
                layout_svg(layout, title.text, false));
}

void report_layouts(const struct report *report)
{
    json_t *drawn = json_object();
    page_heading(report->page, "MIG layouts");
    for (size_t i = json_array_size(report->records), plans = 0; i-- > 0 && plans < MOST_PLANS;)
        if (is_plan(json_array_get(report->records, i)) && ++plans)
            add_plan(report->page, json_array_get(report->records, i));
    for (size_t i = json_array_size(report->records); i-- > 0;) {
        const json_t *record = json_array_get(report->records, i);
        if (!record_ok(record) || is_plan(record) ||
            json_is_true(json_at(record, "config.dry_run")))
            continue;
        add_picture(report->page, record, json_at(record, "layout"), record_gpu_name(record),
                    drawn);
        FOR_EACH (card, json_at(record, "cards"))
            add_picture(report->page, record, json_at(card, "layout"), text_at(card, "name"),
                        drawn);
    }
    json_decref(drawn);
}
