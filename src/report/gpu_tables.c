#include "report/gpu_tables.h"

#include "base/memory.h"
#include "report/phrases.h"

#include <math.h>

enum { MOST_ROWS = 60 };

static struct phrase gpu_links_phrase(const json_t *gpu)
{
    const double nvlinks = number_at(gpu, "nvlinks"), node = number_at(gpu, "numa_node");
    const json_t *mig = json_at(gpu, "mig");
    struct phrase line = format_phrase("%s", text_at(gpu, "bus_id"));
    if (*text_at(gpu, "host_link.name"))
        text_append(line.text, sizeof line.text, " on %s", text_at(gpu, "host_link.name"));
    if (nvlinks > 0)
        text_append(line.text, sizeof line.text, ", %.0f NVLinks with %s", nvlinks,
                    rate_phrase(number_at(gpu, "nvlink_rate"), "B/s").text);
    if (node >= 0)
        text_append(line.text, sizeof line.text, ", NUMA node %.0f", node);
    if (json_is_boolean(mig))
        text_append(line.text, sizeof line.text, ", MIG %s", json_is_true(mig) ? "on" : "off");
    return line;
}

void add_gpu_rows(struct table *table, const json_t *system)
{
    FOR_EACH (gpu, json_at(system, "gpus")) {
        table_cell(table, "GPU %.0f", number_at(gpu, "index"));
        table_cell(table, "%s, %s, sm_%.0f, %.0f multiprocessors, %s", text_at(gpu, "name"),
                   format_bytes(number_at(gpu, "memory")).text, number_at(gpu, "capability"),
                   number_at(gpu, "multiprocessors"), text_at(gpu, "uuid"));
        table_cell(table, "%s", "");
        table_cell(table, "%s", gpu_links_phrase(gpu).text);
    }
    if (*text_at(system, "nvidia_driver")) {
        table_cell(table, "Driver");
        table_cell(table, "%s", text_at(system, "nvidia_driver"));
    }
}

struct table gpu_libraries_table(const json_t *record)
{
    struct table table = {{"For GPUs", "version", "found at"}};
    FOR_EACH (library, json_at(record, "gpu_libraries")) {
        const char *problem = text_at(library, "problem"), *version = text_at(library, "version");
        table_cell(&table, "%s", text_at(library, "name"));
        table_cell(&table, "%s", *version ? version : "-");
        table_cell(&table, "%s%s", *problem ? "not usable: " : "",
                   *problem ? problem : text_at(library, "path"));
    }
    return table;
}

static struct phrase megahertz_phrase(double hertz)
{
    return format_number(hertz / 1e6);
}

static const struct telemetry_column {
    const char *heading, *metric;
    struct phrase (*format)(double);
} telemetry_columns[] = {{"#busy", "gpu_utilization", percent_phrase},
                         {"#SMs", "gpu_sm_activity", percent_phrase},
                         {"#tensor", "gpu_tensor_activity", percent_phrase},
                         {"#FP32", "gpu_fp32_activity", percent_phrase},
                         {"#in use", "gpu_memory_used", format_bytes},
                         {"#W", "gpu_power", format_number},
                         {"#J/sample", "energy_per_sample", format_number},
                         {"#MHz", "gpu_clock", megahertz_phrase},
                         {"#deg C", "gpu_temperature", format_number},
                         {"#throttled", "gpu_throttled", percent_phrase}};

struct table telemetry_table(const struct run_groups *groups, bool names_machines)
{
    struct table table = {{"Telemetry"}};
    const struct telemetry_column *shown[COUNT_OF(telemetry_columns)];
    int count = 0, rows = 0;
    for (size_t column = 0; column < COUNT_OF(telemetry_columns); column++) {
        int i = 0;
        while (i < groups->count &&
               !group_latest_with(&groups->all[i], telemetry_columns[column].metric))
            i++;
        if (i == groups->count)
            continue;
        shown[count++] = &telemetry_columns[column];
        table.headings[count] = telemetry_columns[column].heading;
    }
    for (int i = 0; count && i < groups->count; i++) {
        const struct run_group *group = &groups->all[i];
        if (!json_at(group->latest, "metrics.gpu_power") || rows++ >= MOST_ROWS)
            continue;
        table_cell(&table, "%s", group_phrase(group, names_machines).text);
        for (int k = 0; k < count; k++)
            table_cell(&table, "%s", shown[k]->format(group_mean(group, shown[k]->metric)).text);
    }
    return table;
}

const struct bus_curve bus_curves[BUS_CURVES] = {{"to the GPU", "bandwidth", 1, true},
                                                 {"to the host", "to_host_bandwidth", 1, true},
                                                 {"both ways", "both_ways_bandwidth", 2, true},
                                                 {"to the GPU", "pageable_bandwidth", 1},
                                                 {"to the host", "pageable_to_host_bandwidth", 1},
                                                 {"both ways", "pageable_both_ways_bandwidth", 2}};

struct phrase link_phrase(const json_t *row)
{
    if (!*text_at(row, "link"))
        return format_phrase("a link of unknown rate (%.200s)", text_at(row, "reason"));
    return format_phrase("%.100s (%s each way)", text_at(row, "link"),
                         rate_phrase(number_at(row, "nominal"), "B/s").text);
}

static void add_gigabytes(struct table *table, double rate)
{
    table_cell(table, "%s", format_number(rate / 1e9).text);
}

static void add_summary_row(struct table *table, const char *name, const json_t *metric,
                            double nominal)
{
    const struct figure figure = figure_of(metric);
    if (isnan(figure.value))
        return;
    table_cell(table, "%s", name);
    table_cell(table, "%s %s", format_number(figure.value / 1e9).text,
               interval_phrase(figure, 1e9).text);
    add_gigabytes(table, nominal);
    table_cell(table, "%s", percent_phrase(figure.value / nominal).text);
}

struct table bus_summary_table(const json_t *record)
{
    struct table table = {{"Large copies", "#GB/s (95%)", "#nominal", "#of nominal"}};
    const json_t *metrics = json_at(record, "metrics");
    double all_links = 0;
    for (const struct bus_curve *curve = bus_curves; curve < bus_curves + BUS_CURVES; curve++)
        add_summary_row(
            &table,
            format_phrase("%s, %s", curve->is_pinned ? "pinned" : "pageable", curve->name).text,
            json_at(metrics, curve->metric),
            curve->directions * record_value(record, "nominal_bandwidth"));
    FOR_EACH (gpu, json_at(record, "bus.gpus"))
        all_links += number_at(gpu, "nominal");
    add_summary_row(&table, "to all GPUs at once", json_at(metrics, "all_gpus_bandwidth"),
                    all_links);
    add_summary_row(&table, "from all GPUs at once", json_at(metrics, "all_gpus_to_host_bandwidth"),
                    all_links);
    return table;
}

struct table bus_sizes_table(const json_t *record)
{
    struct table table = {{"GB/s by size", "#pinned: to GPU", "#to host", "#both",
                           "#pageable: to GPU", "#to host", "#both"}};
    const json_t *series = json_at(record, "series");
    FOR_EACH (size, json_at(series, "size")) {
        table_cell(&table, "%s", format_bytes(json_number_value(size)).text);
        for (int i = 0; i < BUS_CURVES; i++)
            add_gigabytes(&table, json_number_value(json_array_get(
                                      json_at(series, bus_curves[i].metric), size_index)));
    }
    const double nominal = record_value(record, "nominal_bandwidth");
    if (isnan(nominal))
        return table;
    table_cell(&table, "nominal");
    for (int i = 0; i < BUS_CURVES; i++)
        add_gigabytes(&table, bus_curves[i].directions * nominal);
    return table;
}

static void add_link_cells(struct table *table, const json_t *row)
{
    add_gigabytes(table, number_at(row, "nominal"));
    table_cell(table, "%s", *text_at(row, "link") ? text_at(row, "link") : "unknown");
}

static void add_each_way(struct table *table, const json_t *row, const json_t *link)
{
    add_gigabytes(table, number_at(row, "bandwidth"));
    add_gigabytes(table, number_at(row, "to_host"));
    add_link_cells(table, link);
}

struct table bus_nodes_table(const json_t *record)
{
    struct table table = {{"GB/s by NUMA node", "#to GPU", "#to host", "#nominal", "link"}};
    FOR_EACH (row, json_at(record, "bus.nodes")) {
        table_cell(&table, "node %.0f%s", number_at(row, "node"),
                   json_is_true(json_at(row, "is_nearest")) ? ", the nearest" : "");
        add_each_way(&table, row, json_at(record, "bus"));
    }
    return table;
}

struct table bus_gpus_table(const json_t *record)
{
    struct table table = {{"GB/s of each GPU alone", "#to GPU", "#to host", "#nominal", "link"}};
    FOR_EACH (row, json_at(record, "bus.gpus")) {
        table_cell(&table, "GPU %.0f, %s", number_at(row, "gpu"), text_at(row, "name"));
        add_each_way(&table, row, row);
    }
    return table;
}

struct table bus_peers_table(const json_t *record)
{
    struct table table = {{"Between GPUs", "way", "#GB/s", "#nominal", "link"}};
    FOR_EACH (row, json_at(record, "bus.peers")) {
        table_cell(&table, "GPU %.0f to GPU %.0f", number_at(row, "from"), number_at(row, "to"));
        table_cell(&table, json_is_true(json_at(row, "is_direct")) ? "direct" : "through the host");
        add_gigabytes(&table, number_at(row, "bandwidth"));
        add_link_cells(&table, row);
    }
    return table;
}
