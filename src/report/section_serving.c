/* Requests that arrive by themselves: latency against load, and its distribution. */
#include "base/memory.h"
#include "report/families.h"
#include "report/findings.h"
#include "report/phrases.h"
#include "report/serving_tables.h"

#include <math.h>

enum { MOST_FAMILIES = 6, MOST_FINDINGS = 4, MOST_ROWS = 60 };

static struct phrase title_of(const struct report *report, const json_t *record)
{
    return format_phrase("%s%.180s", machine_prefix(report->names_machines, record).text,
                         served_phrase(record).text);
}

void find_capacities(json_t *sentences, const struct report *report)
{
    json_t *families = gather_families(report->records, record_is_served, "");
    int said = 0;
    FOR_EACH (family, families) {
        const json_t *latest = json_array_get(family, json_array_size(family) - 1);
        const struct phrase sentence = capacity_sentence(latest);
        if (*sentence.text && said++ < MOST_FINDINGS)
            add_sentence(sentences, "%s%s", machine_prefix(report->names_machines, latest).text,
                         sentence.text);
    }
    json_decref(families);
}

static void add_load(struct xy_chart *chart, json_t *record, const char *percentile)
{
    const json_t *series = json_at(record_details(record), "series"),
                 *trials = json_object_get(series, format_phrase("trial_%s", percentile).text);
    const struct figure own =
        figure_at(record, format_phrase("metrics.latency_%s", percentile).text);
    if (!trials && own.value > 0)
        line_add(line_named(chart, percentile, LINE_WITH_MARKERS),
                 (struct point){number_at(record, "config.rate"), 1e3 * own.value, 1e3 * own.low,
                                1e3 * own.high});
    FOR_EACH (seconds, trials)
        if (json_is_number(seconds))
            line_add(line_named(chart, percentile, LINE_WITH_MARKERS),
                     (struct point){json_number_value(json_array_get(json_at(series, "trial_rate"),
                                                                     seconds_index)),
                                    1e3 * json_number_value(seconds), NAN, NAN});
}

static struct phrase load_phrase(const json_t *record)
{
    const double rate = fmax(number_at(record, "config.rate"), record_value(record, "max_rate"));
    return isnan(rate) ? format_phrase("%.0f at a time", number_at(record, "config.concurrency"))
                       : format_phrase("%s/s", format_number(rate).text);
}

static void add_charts(const struct report *report, const json_t *family)
{
    struct xy_chart load = {{"requests/s"}, {"latency, ms", .is_log = true}},
                    spread = DISTRIBUTION_CHART;
    const struct phrase title = title_of(report, json_array_get(family, 0));
    FOR_EACH (record, family) {
        add_load(&load, record, "p50");
        add_load(&load, record, "p99");
        add_distribution(&spread, load_phrase(record).text, record);
        page_cite(report->page, record_command(record));
    }
    tidy_lines(&load);
    /* One point is no curve. */
    if (load.lines[0].count < 2)
        for (int i = 0; i < load.count; i++)
            load.lines[i].count = 0;
    page_xy_chart(report->page, format_phrase("Latency against load: %.200s", title.text).text,
                  "From each request's scheduled arrival. Failed requests are left out.", &load);
    page_xy_chart(
        report->page, format_phrase("Latencies: %.200s", title.text).text,
        "The share of the served requests that took no longer, as far as the samples reach.",
        &spread);
}

static void add_row(struct table *table, const struct report *report, const json_t *record)
{
    static const char *const times[] = {"latency_p50", "latency_p99", "queue_time", "service_time"};
    table_cell(table, "%s", title_of(report, record).text);
    table_cell(table, "%s", load_phrase(record).text);
    table_cell(table, "%s", format_number(record_value(record, "throughput")).text);
    for (size_t i = 0; i < COUNT_OF(times); i++)
        table_cell(table, "%s", format_seconds(record_value(record, times[i])).text);
    table_cell(table, "%s", format_number(record_value(record, "mean_batch")).text);
    table_cell(table, "%.0f", record_value(record, "failed_requests"));
}

void report_serving(const struct report *report)
{
    struct table table = {{"Case", "#load", "#served/s", "#p50", "#p99", "#queue", "#service",
                           "#mean batch", "#failed"}};
    json_t *families = gather_families(report->records, record_is_served, " rate p99 concurrency ");
    int rows = 0;
    page_heading(report->page, "Serving");
    FOR_EACH (family, families) {
        if (family_index < MOST_FAMILIES)
            add_charts(report, family);
        FOR_EACH (record, family)
            if (rows++ < MOST_ROWS)
                add_row(&table, report, record);
    }
    page_table(report->page, "Requests", &table);
    json_decref(families);
}
