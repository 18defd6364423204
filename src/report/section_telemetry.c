/* What NVML saw the GPUs do. */
#include "report/gpu_tables.h"
#include "report/phrases.h"
#include "report/report.h"

#include <math.h>

enum { MOST_BARS = 12, MOST_CURVES = 6 };

static void add_energy_chart(const struct report *report)
{
    struct bar_chart chart = {"J for one sample"};
    FOR_EACH_GROUP (group, report) {
        if (!group_latest_with(group, "energy_per_sample") || chart.count >= MOST_BARS)
            continue;
        struct bar *bar = chart_add_bar(&chart, group_phrase(group, report->names_machines).text);
        bar->parts[0] = group_mean(group, "energy_per_sample");
        bar->note = format_phrase("%s W", format_number(group_mean(group, "gpu_power")).text);
        page_cite(report->page, record_command(group->latest));
    }
    page_bar_chart(report->page, "Energy", "Of the GPUs alone, during the timed steps.", &chart);
}

static void add_clock_chart(const struct report *report)
{
    struct xy_chart chart = {{"seconds"}, {"MHz"}};
    FOR_EACH_GROUP (group, report) {
        const bool is_of_interest =
            group_mean(group, "gpu_throttled") > 0 || group_latest_with(group, "soak_drop");
        json_t *record = is_of_interest ? group_latest_with(group, "gpu_clock") : NULL;
        if (!record || chart.count >= MOST_CURVES)
            continue;
        const json_t *series = json_at(record_details(record), "series");
        struct line *line =
            chart_add_line(&chart, group_phrase(group, report->names_machines).text, LINE_PLAIN);
        FOR_EACH (at, json_at(series, "gpu_seconds")) {
            const json_t *clock = json_array_get(json_at(series, "gpu_clock"), at_index);
            if (json_is_number(clock))
                line_add(line,
                         (struct point){json_number_value(at), json_number_value(clock) / 1e6});
        }
        page_cite(report->page, record_command(record));
    }
    page_xy_chart(report->page, "The clock", "Of soaks and of runs that were throttled.", &chart);
}

void report_telemetry(const struct report *report)
{
    struct table table = telemetry_table(&report->groups, report->names_machines);
    const bool has_rows = table.cell_count > 0;
    table.headings[0] = "Case";
    page_heading(report->page, "GPU telemetry");
    add_energy_chart(report);
    add_clock_chart(report);
    page_table(report->page, "During the timed steps", &table);
    if (has_rows)
        page_text(report->page,
                  "Busy is the time in which any kernel ran. SMs, tensor and FP32 are the activity "
                  "of those units. The record gives the reason for each dash.");
}
