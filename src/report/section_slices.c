/* One tenant on slices of each size: throughput, memory and energy. */
#include "base/memory.h"
#include "report/families.h"
#include "report/findings.h"
#include "report/phrases.h"
#include "report/serving_tables.h"

#include <math.h>
#include <string.h>

enum { MOST_FAMILIES = 12, MOST_FINDINGS = 3 };

static bool is_lone_tenant(const json_t *record)
{
    return record_is(record, "share") && json_array_size(json_at(record, "tenants")) == 1 &&
           !json_at(record, "config.rate");
}

static struct phrase seat_of(const json_t *record)
{
    const json_t *tenant = json_array_get(json_at(record, "tenants"), 0);
    const double threads = number_at(tenant, "config.threads");
    return threads < number_at(tenant, "seat.cores")
               ? format_phrase("%.0f core%s", threads, threads == 1 ? "" : "s")
               : seat_phrase(tenant);
}

/* `along` is the setting on the x axis. */
static json_t *gather(const struct report *report, const char *along)
{
    return gather_families(report->records, is_lone_tenant,
                           format_phrase(" mode slice threads %s ", along).text);
}

static size_t count_values(const json_t *family, const char *setting)
{
    json_t *values = json_object();
    FOR_EACH (record, family)
        json_row(values, value_phrase(json_object_get(json_at(record, "config"), setting)).text);
    const size_t count = json_object_size(values);
    json_decref(values);
    return count;
}

static struct phrase title_of(const struct report *report, const json_t *record, const char *along)
{
    const bool by_batch = strcmp(along, "batch") == 0;
    struct phrase title = format_phrase(
        "%s%.60s%s %s", machine_prefix(report->names_machines, record).text,
        text_at(record, "config.model"), size_tag(record),
        strcmp(text_at(record, "config.task"), "train") == 0 ? "training" : "inference");
    const double fixed = number_at(record, by_batch ? "config.seq" : "config.batch");
    if (!isnan(fixed))
        text_append(title.text, sizeof title.text, " at %s %.0f", by_batch ? "length" : "batch",
                    fixed);
    if (strcmp(text_at(record, "config.precision"), "fp32") != 0)
        text_append(title.text, sizeof title.text, " in %s", text_at(record, "config.precision"));
    return title;
}

static void add_charts(const struct report *report, const json_t *family, const char *along)
{
    static const struct {
        const char *metric, *title, *caption;
        struct axis axis;
        double unit;
    } charts[] = {
        {"throughput", "throughput", "Each slice alone, with 95% intervals.", {"samples/s"}, 1},
        {"peak_memory",
         "memory",
         "What the tenant allocated, which hardly depends on the slice.",
         {"peak memory, MiB"},
         1 << 20},
        {"energy_per_sample",
         "energy",
         "Of the whole card or processor, its idle parts included.",
         {"joules per sample", .is_log = true},
         1}};
    const struct phrase title = title_of(report, json_array_get(family, 0), along);
    for (size_t i = 0; i < COUNT_OF(charts); i++) {
        struct xy_chart chart = {
            {strcmp(along, "seq") == 0 ? "length" : along, .is_log = true, .is_whole = true},
            charts[i].axis};
        const double unit = charts[i].unit;
        FOR_EACH (record, family) {
            const struct figure figure = figure_at(json_at(record, "metrics"), charts[i].metric);
            if (figure.value > 0)
                line_add(line_named(&chart, seat_of(record).text, LINE_WITH_MARKERS),
                         (struct point){number_at(json_at(record, "config"), along),
                                        figure.value / unit, figure.low / unit,
                                        figure.high / unit});
            page_cite(report->page, record_command(record));
        }
        tidy_lines(&chart);
        page_xy_chart(report->page, format_phrase("%.200s: %s", title.text, charts[i].title).text,
                      charts[i].caption, &chart);
    }
}

void find_slices(json_t *sentences, const struct report *report)
{
    json_t *families = gather(report, "batch");
    int said = 0;
    FOR_EACH (family, families) {
        const json_t *best = NULL, *thriftiest = NULL;
        FOR_EACH (record, family) {
            best = !best || record_value(record, "throughput") > record_value(best, "throughput")
                       ? record
                       : best;
            if (record_value(record, "energy_per_sample") > 0 &&
                !(record_value(record, "energy_per_sample") >=
                  record_value(thriftiest, "energy_per_sample")))
                thriftiest = record;
        }
        if (said++ < MOST_FINDINGS)
            add_sentence(sentences, "Alone, %s reaches %s on %s at batch %.0f%s.",
                         title_of(report, best, "batch").text,
                         rate_phrase(record_value(best, "throughput"), "samples/s").text,
                         seat_of(best).text, number_at(best, "config.batch"),
                         thriftiest
                             ? format_phrase(", and takes the least energy on %s at batch %.0f",
                                             seat_of(thriftiest).text,
                                             number_at(thriftiest, "config.batch"))
                                   .text
                             : "");
    }
    json_decref(families);
}

static void add_table(const struct report *report)
{
    enum { MOST_ROWS = 120 };
    struct table table = {
        {"Tenant", "on", "#samples/s (95%)", "#p50", "#active", "#memory", "#J/sample"}};
    int rows = 0;
    FOR_EACH (record, report->records) {
        if (!record_ok(record) || !is_lone_tenant(record) || rows++ >= MOST_ROWS)
            continue;
        const struct figure figure = figure_at(record, "metrics.throughput");
        table_cell(&table, "%s", tenants_phrase(record).text);
        table_cell(&table, "%s", seat_of(record).text);
        table_cell(&table, "%s %s", format_number(figure.value).text,
                   interval_phrase(figure, 1).text);
        table_cell(&table, "%s", format_seconds(record_value(record, "latency_p50")).text);
        table_cell(
            &table, "%s",
            percent_phrase(fmax(tenant_activity(json_array_get(json_at(record, "tenants"), 0)),
                                record_value(record, "gpu_sm_activity")))
                .text);
        table_cell(&table, "%s", format_bytes(record_value(record, "peak_memory")).text);
        table_cell(&table, "%s", format_number(record_value(record, "energy_per_sample")).text);
    }
    page_table(report->page, "Each slice alone", &table);
    if (rows > MOST_ROWS)
        page_text(report->page, "The first %d of %d. 'trainmark report --csv' has them all.",
                  MOST_ROWS, rows);
}

void report_slices(const struct report *report)
{
    static const char *const axes[] = {"batch", "seq"};
    int charted = 0;
    page_heading(report->page, "By slice");
    for (size_t i = 0; i < COUNT_OF(axes); i++) {
        json_t *families = gather(report, axes[i]);
        FOR_EACH (family, families)
            if (count_values(family, axes[i]) > 1 && charted++ < MOST_FAMILIES)
                add_charts(report, family, axes[i]);
        json_decref(families);
    }
    add_table(report);
}
