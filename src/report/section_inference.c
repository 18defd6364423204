#include "report/phrases.h"
#include "report/report.h"
#include "report/serving_tables.h"

#include <math.h>

enum { MOST_BARS = 12, MOST_ROWS = 40 };

void report_inference(const struct report *report)
{
    static const char *const latencies[] = {"latency_p50", "latency_p95", "latency_p99"};
    struct bar_chart chart = {"samples/s"};
    struct table table = {{"Case", "#samples/s (95%)", "#runs", "#p50", "#p95", "#p99", "#top-1",
                           "#top-5", "#peak memory"}};
    int rows = 0;
    FOR_EACH_GROUP (group, report) {
        if (!record_is(group->latest, "infer") || record_is_served(group->latest) ||
            rows++ >= MOST_ROWS)
            continue;
        const struct phrase name = group_phrase(group, report->names_machines);
        const char *label = name.text + (report->names_machines ? 0 : strlen("infer "));
        /* Runs with other weights take the same time, but their accuracies have no mean. */
        const json_t *tested = group_latest_with(group, "accuracy");
        table_cell(&table, "%s", label);
        table_cell(&table, "%s %s", format_number(group->figure.value).text,
                   interval_phrase(group->figure, 1).text);
        table_cell(&table, "%d", group->pooled.runs);
        for (int i = 0; i < 3; i++)
            table_cell(&table, "%s", format_seconds(group_mean(group, latencies[i])).text);
        table_cell(&table, "%s", accuracy_phrase(record_value(tested, "accuracy")).text);
        table_cell(&table, "%s", accuracy_phrase(record_value(tested, "accuracy_top5")).text);
        table_cell(&table, "%s", format_bytes(group_mean(group, "peak_memory")).text);
        if (chart.count >= MOST_BARS)
            continue;
        struct bar *bar = chart_add_bar(&chart, label);
        bar->parts[0] = group->figure.value;
        bar->low = group->figure.low;
        bar->high = group->figure.high;
        bar->note = format_phrase("p50 %s", format_seconds(group_mean(group, "latency_p50")).text);
        bar->is_estimate = is_estimate(group->latest);
        page_cite(report->page, record_command(group->latest));
    }
    page_heading(report->page, "Inference");
    page_bar_chart(report->page, "Inference throughput",
                   "One batch after another, with 95% intervals.", &chart);
    page_table(report->page, "Latency of a batch, and accuracy", &table);
}
