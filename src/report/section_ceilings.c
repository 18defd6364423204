#include "base/memory.h"
#include "report/phrases.h"
#include "report/report.h"
#include "report/tables.h"

#include <math.h>
#include <string.h>

enum { MOST_CURVES = 6, MOST_ROWS = 40 };

struct curves {
    const char *title, *caption;
    const char *marker; /* a metric that the records with these series have */
    const char *x, *y;  /* the series; y is drawn in units of 1e9 */
    struct axis across, up;
    enum line_style style;
};

static struct phrase probe_name(const struct report *report, const struct run_group *group)
{
    const double threads = number_at(group->latest, "config.threads");
    const char *settings = strstr(group->name.text, " isa=");
    const struct phrase gpu = record_gpu_label(group->latest);
    const bool is_compute = strcmp(group->metric, "flop_rate") == 0;
    if (*gpu.text)
        return format_phrase("%s%s%s%s", machine_prefix(report->names_machines, group->latest).text,
                             gpu.text, is_compute ? ", " : "",
                             is_compute ? text_at(group->latest, "config.precision") : "");
    return format_phrase(
        "%s%s, %.0f thread%s%s", machine_prefix(report->names_machines, group->latest).text,
        text_at(group->latest, "config.precision"), threads, threads == 1 ? "" : "s",
        settings ? format_phrase(", %s", text_at(group->latest, "config.isa")).text : "");
}

static void add_curves(const struct report *report, const struct curves *curves)
{
    struct xy_chart chart = {curves->across, curves->up};
    FOR_EACH_GROUP (group, report) {
        json_t *record =
            chart.count < MOST_CURVES ? group_latest_with(group, curves->marker) : NULL;
        if (!record)
            continue;
        const json_t *series = json_at(record_details(record), "series");
        struct line *line = chart_add_line(&chart, probe_name(report, group).text, curves->style);
        line->is_estimate = is_estimate(record);
        FOR_EACH (x, json_object_get(series, curves->x)) {
            const double y =
                json_number_value(json_array_get(json_object_get(series, curves->y), x_index));
            line_add(line, (struct point){json_number_value(x), y / 1e9});
        }
        page_cite(report->page, record_command(record));
    }
    page_xy_chart(report->page, curves->title, curves->caption, &chart);
}

static void add_table(const struct report *report)
{
    struct table table = {{"Probe", "case", "#rate (95%)", "#runs", "also"}};
    FOR_EACH_GROUP (group, report) {
        const bool is_memory = strcmp(group->metric, "bandwidth") == 0;
        const char *unit = is_memory ? "B/s" : "FLOP/s";
        if (!record_is(group->latest, "probe") || json_at(group->latest, "config.path") ||
            json_at(group->latest, "config.ranks") || json_at(group->latest, "bus") ||
            table.cell_count >= 5 * MOST_ROWS)
            continue;
        table_cell(&table, "%s",
                   !is_memory                        ? "Multiply-adds"
                   : *record_gpu_name(group->latest) ? "Reading the GPU's memory"
                                                     : "Reading main memory");
        table_cell(&table, "%s", probe_name(report, group).text);
        table_cell(&table, "%s %s", rate_phrase(group->figure.value, unit).text,
                   interval_phrase(group->figure, rate_divisor(group->figure.value, unit)).text);
        table_cell(&table, "%d", group->pooled.runs);
        table_cell(
            &table, is_memory ? "copy %s, triad %s" : "at best %s, matrix product %s",
            rate_phrase(group_mean(group, is_memory ? "copy_bandwidth" : "peak_flop_rate"), unit)
                .text,
            rate_phrase(group_mean(group, is_memory ? "triad_bandwidth" : "matmul_flop_rate"), unit)
                .text);
        page_cite(report->page, record_command(group->latest));
    }
    page_table(report->page, table.cell_count < 5 * MOST_ROWS ? "All probes" : "The first probes",
               &table);
}

void report_ceilings(const struct report *report)
{
    static const struct curves all[] = {
        {"Matrix products by size",
         "Square products, through the same checked kernels as training.",
         "matmul_flop_rate",
         "matmul_size",
         "matmul_flop_rate",
         {"side", .is_log = true, .is_whole = true},
         {"GFLOP/s"},
         LINE_WITH_MARKERS},
        {"Read bandwidth by working set",
         "Each step down is a level of cache that the data has outgrown.",
         "copy_bandwidth",
         "working_set",
         "bandwidth",
         {"whole working set", .is_log = true, .is_bytes = true},
         {"GB/s"},
         LINE_WITH_MARKERS},
        {"Soak",
         "One matrix product over and over, with its results checked.",
         "soak_drop",
         "soak_seconds",
         "soak_flop_rate",
         {"seconds under load"},
         {"GFLOP/s"},
         LINE_PLAIN},
    };
    int numa_tables = 0;
    page_heading(report->page, "Ceilings");
    for (size_t i = 0; i < COUNT_OF(all); i++)
        add_curves(report, &all[i]);
    add_table(report);
    FOR_EACH_GROUP (group, report) {
        if (json_array_size(json_at(group->latest, "numa")) < 2 || numa_tables++ >= 2)
            continue;
        struct table table = numa_table(group->latest);
        page_table(report->page,
                   format_phrase("Between NUMA nodes: %s", probe_name(report, group).text).text,
                   &table);
    }
}
