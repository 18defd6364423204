#include "base/memory.h"
#include "report/phrases.h"
#include "report/rank_tables.h"
#include "report/report.h"

#include <math.h>

enum { MOST_SHOWN = 4, MOST_ROWS = 40 };

static bool is_network(const struct run_group *group)
{
    return strcmp(text_at(group->latest, "config.probe"), "network") == 0;
}

static struct phrase network_name(const struct report *report, const struct run_group *group)
{
    return format_phrase("%s%s%s%s", machine_prefix(report->names_machines, group->latest).text,
                         team_phrase(group->latest).text,
                         json_at(group->latest, "config.hosts") ? ": " : "",
                         text_at(group->latest, "config.hosts"));
}

static void add_curves(const struct report *report, const struct run_group *group)
{
    const json_t *series = json_at(record_details(group->latest), "series");
    struct xy_chart chart = {{"message size", .is_log = true, .is_bytes = true}, {"GB/s"}};
    for (int i = 0; i < NETWORK_RATES; i++) {
        struct line *line = chart_add_line(&chart, network_rates[i].name, LINE_WITH_MARKERS);
        FOR_EACH (size, json_at(series, "size"))
            line_add(line,
                     (struct point){json_number_value(size),
                                    json_number_value(json_array_get(
                                        json_at(series, network_rates[i].metric), size_index)) /
                                        1e9});
    }
    page_cite(report->page, record_command(group->latest));
    page_xy_chart(report->page, network_name(report, group).text,
                  "Collectives are in bus bandwidth, which at best equals the rate of a link.",
                  &chart);
}

static void add_matrix(const struct report *report, const json_t *record)
{
    const json_t *links = json_at(record, "pairs");
    struct matrix_chart chart = {"GB/s"};
    json_t *places = json_object();
    FOR_EACH (link, links) {
        const struct phrase from = value_phrase(json_at(link, "from"));
        if (json_object_get(places, from.text) || chart.side == MATRIX_MOST_SIDE)
            continue;
        json_object_set_new_nocheck(places, from.text, json_integer(chart.side));
        chart.names[chart.side++] =
            pair_end_name(record, (int)json_integer_value(json_at(link, "from")));
    }
    FOR_EACH (link, links) {
        const json_t *from = json_object_get(places, value_phrase(json_at(link, "from")).text),
                     *to = json_object_get(places, value_phrase(json_at(link, "to")).text);
        if (from && to)
            chart.values[json_integer_value(from)][json_integer_value(to)] =
                number_at(link, "bandwidth") / 1e9;
    }
    json_decref(places);
    page_cite(report->page, record_command(record));
    page_matrix_chart(
        report->page, "Every link",
        format_phrase("From each row to each column. A paler cell is slower.%s",
                      chart.side == MATRIX_MOST_SIDE ? " Later hosts are left out." : "")
            .text,
        &chart);
}

static void add_table(const struct report *report)
{
    struct table table = {
        {"Case", "#latency", "#one way (95%)", "#all-reduce busbw", "#algbw", "#at"}};
    int rows = 0;
    FOR_EACH_GROUP (group, report) {
        if (!is_network(group) || rows++ >= MOST_ROWS)
            continue;
        table_cell(&table, "%s", network_name(report, group).text);
        table_cell(&table, "%s", format_seconds(group_mean(group, "latency")).text);
        const struct figure one_way = strcmp(group->metric, "bandwidth") == 0
                                          ? group->figure
                                          : (struct figure){NAN, NAN, NAN};
        table_cell(&table, "%s %s", rate_phrase(one_way.value, "B/s").text,
                   interval_phrase(one_way, 1e9).text);
        table_cell(&table, "%s", rate_phrase(group_mean(group, "busbw"), "B/s").text);
        table_cell(&table, "%s", rate_phrase(group_mean(group, "algbw"), "B/s").text);
        table_cell(&table, "%s", format_bytes(record_value(group->latest, "message_size")).text);
        page_cite(report->page, record_command(group->latest));
    }
    page_table(report->page, "", &table);
}

void report_network(const struct report *report)
{
    const json_t *paired = NULL;
    int shown = 0;
    page_heading(report->page, "The network");
    FOR_EACH_GROUP (group, report) {
        if (!is_network(group) || shown++ >= MOST_SHOWN)
            continue;
        add_curves(report, group);
        json_t *record = group_latest_with(group, "pair_bandwidth_median");
        if (record)
            add_matrix(report, paired = record_details(record));
    }
    add_table(report);
    struct table slowest = slowest_links_table(paired);
    page_table(report->page, "", &slowest);
}
