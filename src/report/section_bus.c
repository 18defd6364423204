/* The bus between host and GPU, and how much of it each dataset's training needs. */
#include "base/memory.h"
#include "report/findings.h"
#include "report/gpu_tables.h"
#include "report/phrases.h"
#include "report/report.h"

#include <math.h>

enum { MOST_IN_FULL = 2, MOST_DATASETS = 8 };

/* A batch is copied while the one before it is computed, so the bus holds training up only as it
 * nears being full. */
static const double AMPLE_SHARE = 0.5, FULL_SHARE = 0.8;

static bool is_bus(const struct run_group *group)
{
    return strcmp(text_at(group->latest, "config.probe"), "bus") == 0 &&
           !record_is_imported(group->latest);
}

static struct phrase card_of(const struct run_group *group)
{
    return format_phrase("%.150s\n%s", group->machine.text, record_gpu_name(group->latest));
}

/* For each machine's kind of GPU, the number of the probe that has the largest copies. */
static json_t *index_buses(const struct report *report)
{
    json_t *buses = json_object();
    FOR_EACH_GROUP (group, report) {
        const json_t *found = json_object_get(buses, card_of(group).text);
        const json_t *other = found ? report->groups.all[json_integer_value(found)].latest : NULL;
        if (is_bus(group) &&
            !(record_value(group->latest, "copy_size") < record_value(other, "copy_size")))
            json_object_set_new_nocheck(buses, card_of(group).text,
                                        json_integer(group - report->groups.all));
    }
    return buses;
}

/* That of the largest size on the curve that is no larger, or else of the smallest. */
static double rate_for(const struct run_group *bus, double bytes)
{
    const json_t *series = json_at(record_details(bus->latest), "series");
    double rate = NAN;
    FOR_EACH (size, json_at(series, "size"))
        if (size_index == 0 || json_number_value(size) <= bytes)
            rate = json_number_value(json_array_get(json_at(series, "bandwidth"), size_index));
    return rate;
}

/* Of one GPU, in B/s. */
struct need {
    const struct run_group *training;
    double needed, offered;
};

static struct need need_of(const struct report *report, const json_t *buses,
                           const struct run_group *group)
{
    const double bytes = group_mean(group, "transfer_bytes");
    const json_t *number = json_object_get(buses, card_of(group).text);
    if (!number || !record_is(group->latest, "train") || !(bytes > 0))
        return (struct need){group, NAN, NAN};
    const struct run_group *bus = &report->groups.all[json_integer_value(number)];
    const double of_batch = bytes * number_at(group->latest, "config.batch");
    /* The run's own copies are slower if they are not pinned, or if ranks share the way. */
    const double own = of_batch *
                       fmax(fmax(number_at(group->latest, "config.accumulate"),
                                 number_at(group->latest, "config.critic_steps")),
                            1) /
                       group_mean(group, "upload_time");
    return (struct need){
        group, bytes * group->figure.value / fmax(number_at(group->latest, "config.ranks"), 1),
        fmin(rate_for(bus, of_batch), own)};
}

static double share_of(struct need need)
{
    return need.needed / need.offered;
}

static struct phrase dataset_name(const struct report *report, const struct run_group *group)
{
    return format_phrase("%s%s%s", machine_prefix(report->names_machines, group->latest).text,
                         text_at(group->latest, "config.data"),
                         json_at(group->latest, "config.look_alike") ? " look-alike" : "");
}

/* For each dataset, its most demanding training. Returns their number. */
static int find_needs(const struct report *report, struct need needs[MOST_DATASETS])
{
    json_t *buses = index_buses(report);
    int count = 0;
    FOR_EACH_GROUP (group, report) {
        const struct need need = need_of(report, buses, group);
        int at = 0;
        if (!isfinite(share_of(need)))
            continue;
        while (at < count && strcmp(dataset_name(report, needs[at].training).text,
                                    dataset_name(report, group).text) != 0)
            at++;
        if (at < count && share_of(need) > share_of(needs[at]))
            needs[at] = need;
        else if (at == count && count < MOST_DATASETS)
            needs[count++] = need;
    }
    json_decref(buses);
    return count;
}

static struct phrase share_phrase(double share)
{
    return share < 0.001 ? (struct phrase){"under 0.1%"} : percent_phrase(share);
}

void find_bus_needs(json_t *sentences, const struct report *report)
{
    struct need needs[MOST_DATASETS];
    const int count = find_needs(report, needs);
    for (const struct need *need = needs; need < needs + count; need++) {
        const double share = share_of(*need);
        add_sentence(sentences, "%s: training %s on %s needs %s of the bus, so a faster bus %s.",
                     dataset_name(report, need->training).text,
                     record_subject(need->training->latest).text,
                     record_gpu_name(need->training->latest), share_phrase(share).text,
                     share < AMPLE_SHARE  ? "would change nothing"
                     : share < FULL_SHARE ? "would help only a faster GPU"
                                          : "would help");
    }
}

static void add_needs(const struct report *report)
{
    struct need needs[MOST_DATASETS];
    struct bar_chart chart = {"% of the bus", .mark = 100};
    struct table table = {{"Dataset", "model", "#a sample", "#samples/s", "#needs, GB/s",
                           "#the bus gives", "#share"}};
    const int count = find_needs(report, needs);
    for (const struct need *need = needs; need < needs + count; need++) {
        const json_t *record = need->training->latest;
        const struct phrase name = dataset_name(report, need->training);
        struct bar *bar = chart_add_bar(&chart, name.text);
        bar->parts[0] = 100 * share_of(*need);
        bar->note = share_phrase(share_of(*need));
        table_cell(&table, "%s", name.text);
        table_cell(&table, "%s on %s", record_subject(record).text, record_gpu_name(record));
        table_cell(&table, "%s", format_bytes(record_value(record, "transfer_bytes")).text);
        table_cell(&table, "%s", format_number(need->training->figure.value).text);
        table_cell(&table, "%s", format_number(need->needed / 1e9).text);
        table_cell(&table, "%s", format_number(need->offered / 1e9).text);
        table_cell(&table, "%s", bar->note.text);
        page_cite(report->page, record_command(record));
    }
    page_bar_chart(
        report->page, "What training needs of the bus",
        "Each dataset's most demanding run, against pinned copies as large as its batch, or "
        "its own if those were slower.",
        &chart);
    page_table(report->page, "The bus by dataset", &table);
}

static void add_curves(struct page *page, const json_t *record, bool pinned, const char *name)
{
    const json_t *series = json_at(record, "series"), *sizes = json_at(series, "size");
    struct xy_chart chart = {{"size of a copy", .is_log = true, .is_bytes = true}, {"GB/s"}};
    for (const struct bus_curve *curve = bus_curves; curve < bus_curves + BUS_CURVES; curve++) {
        struct line *line = curve->is_pinned == pinned
                                ? chart_add_line(&chart, curve->name, LINE_WITH_MARKERS)
                                : NULL;
        FOR_EACH (size, sizes)
            line_add(line, (struct point){json_number_value(size),
                                          json_number_value(json_array_get(
                                              json_at(series, curve->metric), size_index)) /
                                              1e9});
    }
    struct line *nominal = chart_add_line(&chart, "nominal, one way", LINE_GUIDE);
    FOR_EACH (size, sizes)
        line_add(nominal, (struct point){json_number_value(size),
                                         record_value(record, "nominal_bandwidth") / 1e9});
    page_cite(page, record_command(record));
    page_xy_chart(page, format_phrase("%s copies: %s", pinned ? "Pinned" : "Pageable", name).text,
                  pinned ? format_phrase("Over %s. Both ways is the sum of the two.",
                                         link_phrase(json_at(record, "bus")).text)
                               .text
                         : "The driver takes these through a pinned buffer of its own, so the two "
                           "ways may take turns.",
                  &chart);
}

static int place_among(const json_t *gpus, double index)
{
    FOR_EACH (gpu, gpus)
        if (number_at(gpu, "gpu") == index && gpu_index < MATRIX_MOST_SIDE)
            return (int)gpu_index;
    return -1;
}

static void add_matrix(struct page *page, const json_t *record, const char *name)
{
    const json_t *gpus = json_at(record, "bus.gpus");
    struct matrix_chart chart = {"GB/s"};
    FOR_EACH (gpu, gpus)
        if (chart.side < MATRIX_MOST_SIDE)
            chart.names[chart.side++] = format_phrase("GPU %.0f", number_at(gpu, "gpu"));
    FOR_EACH (pair, json_at(record, "bus.peers")) {
        const int from = place_among(gpus, number_at(pair, "from")),
                  to = place_among(gpus, number_at(pair, "to"));
        if (from >= 0 && to >= 0)
            chart.values[from][to] = number_at(pair, "bandwidth") / 1e9;
    }
    if (!chart.side)
        return;
    page_cite(page, record_command(record));
    page_matrix_chart(page, format_phrase("From GPU to GPU: %s", name).text,
                      "From each row to each column. A paler cell is slower.", &chart);
}

static void add_probe(const struct report *report, const struct run_group *group)
{
    const json_t *record = record_details(group->latest);
    const struct phrase name =
        format_phrase("%s%s", machine_prefix(report->names_machines, group->latest).text,
                      record_gpu_label(record).text);
    struct table tables[] = {bus_summary_table(record), bus_nodes_table(record),
                             bus_gpus_table(record), bus_peers_table(record)};
    add_curves(report->page, record, true, name.text);
    add_curves(report->page, record, false, name.text);
    add_matrix(report->page, record, name.text);
    page_cite(report->page, record_command(record));
    for (size_t i = 0; i < COUNT_OF(tables); i++)
        page_table(report->page, i ? "" : format_phrase("The plateaus: %s", name.text).text,
                   &tables[i]);
}

void report_bus(const struct report *report)
{
    int shown = 0;
    page_heading(report->page, "The bus");
    add_needs(report);
    FOR_EACH_GROUP (group, report)
        if (is_bus(group) && shown++ < MOST_IN_FULL)
            add_probe(report, group);
    if (shown > MOST_IN_FULL)
        page_text(report->page, "The first %d of %d probes. 'trainmark report --csv' gives all.",
                  MOST_IN_FULL, shown);
}
