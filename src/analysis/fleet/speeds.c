/* Each node, GPU and link against the median of its like. */
#include "analysis/fleet/fleet.h"
#include "base/memory.h"
#include "base/statistics.h"
#include "record/links.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* The chance that a healthy fleet has any result flagged. */
static const double FALSE_ALARM = 0.01;
/* Of a normal distribution, the deviation over the median distance from the median. */
static const double NORMAL_SCALE = 1.4826;
/* Results that lie this many times below the next faster one are a group of their own. */
static const double GAP = 1.25;
enum { LEAST_FOR_MEDIAN = 3 };

/* However many the slow ones are, they must not pull the median down or pass for noise. */
static size_t count_far_behind(const double *rising_logs, size_t count)
{
    const size_t least_ahead = MAX(count / 4, 2);
    for (size_t behind = count - MIN(least_ahead, count); behind > 0; behind--)
        if (rising_logs[behind] - rising_logs[behind - 1] > log(GAP))
            return behind;
    return 0;
}

struct norm norm_of(const double *values, size_t count, double tests)
{
    double *all = xcalloc(count, sizeof *all), low = 0, high = 10;
    for (size_t i = 0; i < count; i++)
        all[i] = log(values[i]);
    sort_rising(all, count);
    double *logs = all + count_far_behind(all, count);
    count -= (size_t)(logs - all);
    const double middle = median_of(logs, count);
    for (size_t i = 0; i < count; i++)
        logs[i] = fabs(logs[i] - middle);
    const double spread = NORMAL_SCALE * median_of(logs, count);
    free(all);
    while (high - low > 1e-3)
        *(erfc((low + high) / 2 / M_SQRT2) / 2 > FALSE_ALARM / tests ? &low : &high) =
            (low + high) / 2;
    return (struct norm){exp(middle), spread, exp(-high * spread)};
}

static const char *const FURTHER_METRICS[] = {"soak_flop_rate", "to_host_bandwidth", "busbw",
                                              "peer_bandwidth_least"};

struct measure {
    const json_t *units, *any;
    const char *metric;
    struct phrase name;
};

static void judge_unit(const struct fleet *fleet, const struct measure *measure, const json_t *runs,
                       struct norm norm, json_t *ratios)
{
    const json_t *record = json_array_get(runs, 0),
                 *number = json_at(json_object_get(fleet->nodes, place_of(record)), "number");
    const struct figure figure = unit_figure(runs, measure->metric);
    const double ratio = figure.value / norm.median;
    if (isnan(ratio))
        return;
    json_add(fleet->record, "judged", 1);
    const json_t *so_far = json_array_get(ratios, (size_t)json_integer_value(number));
    if (number && (json_is_null(so_far) || ratio < json_number_value(so_far)))
        json_array_set_new(ratios, (size_t)json_integer_value(number),
                           json_real(rint(1e3 * ratio) / 1e3));
    const bool is_slow = ratio < 1 - fleet->request.tolerance,
               is_vague =
                   is_slow ? figure.high >= norm.median : is_too_vague(figure, norm.median, -1),
               is_sure = is_slow && !is_vague && ratio < norm.chance_floor;
    if (!is_slow && !is_vague)
        return;
    const char *warning = string_of(json_array_get(json_at(record, "warnings"), 0));
    json_t *note = fleet_note(
        fleet, is_sure ? "problems" : "doubts", is_slow ? "slow" : "unjudged", place_of(record),
        record, "%s %s the median%s%s%s%s", measure->name.text,
        is_slow ? format_phrase("is %.0f%% below", 100 * (1 - ratio)).text : "seems to reach",
        is_sure    ? ""
        : is_vague ? ", but is "
                   : ", within the fleet's noise",
        is_vague ? unsteady_phrase(figure, norm.median).text : "", *warning ? ". " : "", warning);
    record_set(note, "value", json_real(figure.value));
    record_set(note, "expected", json_real(norm.median));
    json_object_set(note, "unit",
                    json_at(json_object_get(json_at(record, "metrics"), measure->metric), "unit"));
}

static void judge_measure(const struct fleet *fleet, const struct measure *measure, double tests)
{
    double *values = xcalloc(json_object_size(measure->units), sizeof *values);
    size_t count = 0;
    const char *unit;
    json_t *runs;
    json_object_foreach ((json_t *)measure->units, unit, runs)
        if ((values[count] = unit_figure(runs, measure->metric).value) > 0)
            count++;
    if (count >= LEAST_FOR_MEDIAN) {
        const struct norm norm = norm_of(values, count, tests);
        json_t *ratios = json_array();
        while (json_array_size(ratios) < json_object_size(fleet->nodes))
            json_array_append_new(ratios, json_null());
        json_object_foreach ((json_t *)measure->units, unit, runs)
            judge_unit(fleet, measure, runs, norm, ratios);
        json_array_append_new(
            json_at(fleet->record, "fleet.measures"),
            json_pack(
                "{s:o, s:s, s:I, s:f, s:f, s:o}", "name", json_text(measure->name.text), "unit",
                text_at(json_object_get(json_at(measure->any, "metrics"), measure->metric), "unit"),
                "results", (json_int_t)count, "median", norm.median, "spread", norm.spread,
                "ratios", ratios));
    }
    free(values);
}

static json_t *failed_hosts(const struct fleet *fleet)
{
    json_t *failed = json_object();
    FOR_EACH (problem, json_at(fleet->record, "problems"))
        if (strcmp(text_at(problem, "kind"), "failed") == 0)
            json_row(failed, text_at(problem, "host"));
    return failed;
}

/* What most nodes have, every node must have, and as many GPUs of it. */
static void find_gaps(const struct fleet *fleet, const json_t *each, const json_t *any,
                      const json_t *failed)
{
    json_t *by_host = json_object(), *usual = json_object(), *runs, *node;
    const char *name;
    json_object_foreach (json_at(each, "units"), name, runs)
        json_add(json_row(by_host, place_of(json_array_get(runs, 0))), "units", 1);
    json_object_foreach (by_host, name, node)
        json_add(json_row(usual, value_phrase(json_at(node, "units")).text), "hosts", 1);
    json_t *falling = json_sorted_values(usual, "hosts");
    const double needed = strtod(text_at(json_array_get(falling, 0), "name"), NULL);
    json_object_foreach (2 * json_object_size(by_host) > fleet->measured ? fleet->nodes : NULL,
                         name, node) {
        const double own = fmax(number_at(json_object_get(by_host, name), "units"), 0);
        if (json_at(node, "latest") && own < needed && !json_object_get(failed, name))
            json_object_del(fleet_note(fleet, "problems", "missing", name, any,
                                       "%s has %.0f of the %.0f result%s that most nodes have",
                                       text_at(each, "name"), own, needed, needed > 1 ? "s" : ""),
                            "gpu");
    }
    json_decref(falling);
    json_decref(usual);
    json_decref(by_host);
}

void judge_speeds(const struct fleet *fleet)
{
    const char *work;
    json_t *each;
    double tests = 0;
    json_object_foreach (fleet->cases, work, each)
        tests += (double)json_object_size(json_at(each, "units"));
    json_t *failed = failed_hosts(fleet);
    json_object_foreach (fleet->cases, work, each) {
        json_t *units = json_at(each, "units"), *runs;
        const json_t *any = NULL;
        const char *headline = NULL, *unit;
        json_object_foreach (units, unit, runs)
            if (!headline)
                headline = headline_metric(any = json_array_get(runs, 0));
        if (!headline)
            continue;
        judge_measure(
            fleet,
            &(struct measure){units, any, headline, format_phrase("%s", text_at(each, "name"))},
            tests);
        for (size_t i = 0; i < COUNT_OF(FURTHER_METRICS); i++)
            if (strcmp(FURTHER_METRICS[i], headline) != 0)
                judge_measure(fleet,
                              &(struct measure){units, any, FURTHER_METRICS[i],
                                                format_phrase("%s, %s", text_at(each, "name"),
                                                              FURTHER_METRICS[i])},
                              tests);
        if (is_of_one_node(any))
            find_gaps(fleet, each, any, failed);
    }
    json_decref(failed);
}

/* Of one rank's links, out and in. */
struct port {
    int links[2], slow[2];
    double slow_sum;
};

static bool is_slow_port(const struct port *port)
{
    return (port->slow[0] > 1 && 2 * port->slow[0] > port->links[0]) ||
           (port->slow[1] > 1 && 2 * port->slow[1] > port->links[1]);
}

static size_t rank_of(double end, size_t ranks)
{
    return (size_t)fmin(fmax(end, 0), (double)ranks - 1);
}

static const char *host_of(const json_t *record, double end)
{
    const json_t *ranks = json_at(record, "ranks");
    return text_at(json_array_get(ranks, rank_of(end, json_array_size(ranks))), "host");
}

static void note_link(const struct fleet *fleet, const json_t *record, struct stored_link link,
                      double median)
{
    const char *from = host_of(record, link.from), *to = host_of(record, link.to);
    json_t *note = fleet_note(fleet, "problems", "link", from, record,
                              "its link to %s is %.0f%% below the median", to,
                              100 * (1 - link.bandwidth / median));
    json_object_update_new(note, json_pack("{s:s, s:f, s:f, s:s}", "to", to, "value",
                                           link.bandwidth, "expected", median, "unit", "B/s"));
}

static void name_slow_links(const struct fleet *fleet, const json_t *record,
                            const struct stored_link *links, size_t count, struct norm norm)
{
    enum { MOST_NOTED = 10000 };
    const size_t ranks = json_array_size(json_at(record, "ranks"));
    const double least = norm.median * fmin(norm.chance_floor, 1 - fleet->request.tolerance);
    struct port *ports = xcalloc(ranks, sizeof *ports);
    for (const struct stored_link *link = links; link < links + count; link++) {
        for (int way = 0; way < 2; way++) {
            struct port *port = &ports[rank_of(way ? link->to : link->from, ranks)];
            port->links[way]++;
            port->slow[way] += link->bandwidth < least;
            port->slow_sum += link->bandwidth < least ? link->bandwidth : 0;
        }
    }
    /* Where most nodes seem to be at fault, it is what lies between two groups of them. */
    size_t slow_ports = 0;
    for (size_t rank = 0; rank < ranks; rank++)
        slow_ports += is_slow_port(&ports[rank]);
    if (2 * slow_ports > ranks)
        memset(ports, 0, ranks * sizeof *ports);
    for (const struct port *port = ports; port < ports + ranks; port++)
        if (is_slow_port(port))
            fleet_note(fleet, "problems", "port", host_of(record, (double)(port - ports)), record,
                       "%d of its %d links are slow, by %.0f%% on average",
                       port->slow[0] + port->slow[1], port->links[0] + port->links[1],
                       100 * (1 - port->slow_sum / (port->slow[0] + port->slow[1]) / norm.median));
    int noted = 0;
    for (const struct stored_link *link = links; link < links + count && noted < MOST_NOTED; link++)
        if (link->bandwidth < least && !is_slow_port(&ports[rank_of(link->from, ranks)]) &&
            !is_slow_port(&ports[rank_of(link->to, ranks)]) && ++noted)
            note_link(fleet, record, *link, norm.median);
    free(ports);
}

/* A link is timed once and has no interval, so only the spread of all tells noise. */
void judge_links(const struct fleet *fleet, const json_t *record)
{
    enum { LEAST_LINKS = 6 };
    size_t count;
    struct stored_link *links = record_links(record, &count);
    double *rates = xcalloc(count, sizeof *rates);
    for (size_t i = 0; i < count; i++)
        rates[i] = links[i].bandwidth = fmin(fmax(links[i].bandwidth, 1), 1e18);
    if (count >= LEAST_LINKS && json_array_size(json_at(record, "ranks")) &&
        !is_of_one_node(record)) {
        const struct norm norm = norm_of(rates, count, (double)count);
        name_slow_links(fleet, record, links, count, norm);
        if (norm.spread > fleet->request.tolerance)
            fleet_note(fleet, "doubts", "unjudged", NULL, record,
                       "the links' spread of %.0f%% could hide one that is %.0f%% below the median",
                       100 * norm.spread, 100 * (1 - norm.chance_floor));
        json_add(fleet->record, "judged", (double)count);
        json_array_append_new(json_at(fleet->record, "fleet.measures"),
                              json_pack("{s:s, s:s, s:I, s:f, s:f}", "name", "links between nodes",
                                        "unit", "B/s", "results", (json_int_t)count, "median",
                                        norm.median, "spread", norm.spread));
    }
    free(rates);
    free(links);
}
