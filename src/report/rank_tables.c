#include "report/rank_tables.h"

#include "report/phrases.h"

#include <math.h>

enum { MOST_RANKS = 16, MOST_LINKS = 12 };

struct phrase team_phrase(const json_t *record)
{
    const double hosts = number_at(record, "config.nodes");
    const char *gpu = record_gpu_name(record);
    return format_phrase("%.0f ranks%s on %s, over %s", number_at(record, "config.ranks"),
                         *gpu ? format_phrase(" (%s)", gpu).text : "",
                         hosts > 1 ? format_phrase("%.0f hosts", hosts).text : "one host",
                         text_at(record, "transport"));
}

struct table ranks_table(const json_t *record)
{
    struct table table = {{"Rank", "host", "CPUs", "#computes", "#waits", "#sends", "over"}};
    FOR_EACH (row, json_at(record, "ranks")) {
        const bool is_straggler = number_at(record, "straggler") == (double)row_index;
        if (row_index >= MOST_RANKS && !is_straggler)
            continue;
        table_cell(&table, "%zu%s", row_index, is_straggler ? ", straggler" : "");
        table_cell(&table, "%s", text_at(row, "host"));
        table_cell(&table, "%s", text_at(row, "cpus"));
        table_cell(&table, "%s", format_seconds(number_at(row, "compute_seconds")).text);
        table_cell(&table, "%s", format_seconds(number_at(row, "wait_seconds")).text);
        table_cell(&table, "%s", format_bytes(number_at(row, "bytes_sent")).text);
        table_cell(&table, "%s", text_at(row, "transport"));
    }
    return table;
}

const struct network_rate network_rates[NETWORK_RATES] = {
    {"one way", "bandwidth"},
    {"all-reduce", "busbw"},
    {"all-gather", "all_gather_busbw"},
    {"reduce-scatter", "reduce_scatter_busbw"},
    {"broadcast", "broadcast_busbw"}};

struct table network_summary_table(const json_t *record)
{
    struct table table = {
        {"At the largest size", "#busbw, GB/s", "(95%)", "#Gbit/s", "#algbw, GB/s"}};
    for (int i = 0; i < NETWORK_RATES; i++) {
        const char *name = network_rates[i].metric;
        const struct figure figure = figure_at(json_at(record, "metrics"), name);
        const struct phrase plain =
            format_phrase("%.*salgbw", (int)(strlen(name) - strlen("busbw")), name);
        table_cell(&table, "%s", network_rates[i].name);
        table_cell(&table, "%s", format_number(figure.value / 1e9).text);
        table_cell(&table, "%s", interval_phrase(figure, 1e9).text);
        table_cell(&table, "%s", format_number(8 * figure.value / 1e9).text);
        table_cell(&table, "%s",
                   format_number((i ? record_value(record, plain.text) : figure.value) / 1e9).text);
    }
    return table;
}

struct table network_sizes_table(const json_t *record)
{
    struct table table = {
        {"busbw, GB/s", "#one way", "#all-reduce", "#all-gather", "#reduce-scatter", "#broadcast"}};
    const json_t *series = json_at(record, "series");
    FOR_EACH (size, json_at(series, "size")) {
        table_cell(&table, "%s", format_bytes(json_number_value(size)).text);
        for (int i = 0; i < NETWORK_RATES; i++)
            table_cell(&table, "%s",
                       format_number(json_number_value(json_array_get(
                                         json_at(series, network_rates[i].metric), size_index)) /
                                     1e9)
                           .text);
    }
    return table;
}

struct phrase pair_end_name(const json_t *record, int rank)
{
    if (number_at(record, "config.nodes") > 1)
        return format_phrase(
            "%s", text_at(json_array_get(json_at(record, "ranks"), (size_t)rank), "host"));
    return format_phrase("rank %d", rank);
}

static int end_of(const json_t *link, const char *which)
{
    return (int)json_integer_value(json_at(link, which));
}

struct table slowest_links_table(const json_t *record)
{
    struct table table = {{"Slowest links", "to", "#GB/s", "#latency"}};
    json_t *falling = json_sorted_values(json_at(record, "pairs"), "bandwidth");
    for (size_t i = json_array_size(falling); i > 0 && table.cell_count < 4 * MOST_LINKS; i--) {
        const json_t *link = json_array_get(falling, i - 1);
        table_cell(&table, "%s", pair_end_name(record, end_of(link, "from")).text);
        table_cell(&table, "%s", pair_end_name(record, end_of(link, "to")).text);
        table_cell(&table, "%s", format_number(number_at(link, "bandwidth") / 1e9).text);
        table_cell(&table, "%s", format_seconds(number_at(link, "latency")).text);
    }
    json_decref(falling);
    return table;
}

static double link_bandwidth(const json_t *links, int from, int to)
{
    FOR_EACH (link, links)
        if (end_of(link, "from") == from && end_of(link, "to") == to)
            return number_at(link, "bandwidth");
    return NAN;
}

struct table pairs_table(const json_t *record)
{
    static const char *const numbers[TABLE_MAX_COLUMNS] = {"#1", "#2", "#3", "#4",  "#5", "#6",
                                                           "#7", "#8", "#9", "#10", "#11"};
    const json_t *links = json_at(record, "pairs");
    struct table table = {{"GB/s, from row to column"}};
    int ends[TABLE_MAX_COLUMNS], count = 0;
    FOR_EACH (link, links) {
        if (count && ends[count - 1] == end_of(link, "from"))
            continue;
        if (!numbers[count])
            return slowest_links_table(record);
        table.headings[count + 1] = numbers[count];
        ends[count++] = end_of(link, "from");
    }
    for (int from = 0; from < count; from++) {
        table_cell(&table, "%d  %s", from + 1, pair_end_name(record, ends[from]).text);
        for (int to = 0; to < count; to++)
            table_cell(&table, "%s",
                       format_number(link_bandwidth(links, ends[from], ends[to]) / 1e9).text);
    }
    return table;
}
