#include "report/fleet.h"

#include "base/memory.h"
#include "report/findings.h"
#include "report/phrases.h"
#include "report/report.h"
#include "report/terminal.h"

#include <math.h>
#include <stdlib.h>

enum { ROWS_ON_SCREEN = 30, ROWS_ON_PAGE = 500, MOST_RERUNS = 6, MOST_MAPS = 8, MOST_NAMED = 4 };

static struct phrase count_phrase(size_t count, const char *one, const char *several)
{
    return format_phrase("%zu %s", count, count == 1 ? one : several);
}

static struct phrase verdict_sentence(const json_t *record)
{
    const size_t problems = json_array_size(json_at(record, "problems")),
                 doubts = json_array_size(json_at(record, "doubts")),
                 odd = json_array_size(json_at(record, "odd_settings"));
    const struct phrase nodes =
        count_phrase(json_array_size(json_at(record, "fleet.hosts")), "node", "nodes");
    if (problems || odd)
        return format_phrase(
            "Fail: %s on %zu of %s, and %s.", count_phrase(problems, "problem", "problems").text,
            json_array_size(json_at(record, "bad_hosts")), nodes.text,
            count_phrase(odd, "differing version or setting", "differing versions or settings")
                .text);
    if (doubts)
        return format_phrase("Inconclusive: nothing is sure to be wrong on %s, but %s open.",
                             nodes.text, count_phrase(doubts, "question is", "questions are").text);
    return format_phrase("Pass: none of %.0f results from %s falls short by over %g%%.%s",
                         record_value(record, "results_judged"), nodes.text,
                         100 * number_at(record, "config.tolerance"),
                         json_at(record, "config.spec")
                             ? ""
                             : " Only --spec shows a fleet that is slow throughout.");
}

static struct phrase amount_phrase(const json_t *note, const char *key)
{
    const double value = number_at(note, key);
    const char *unit = text_at(note, "unit");
    return isnan(value)            ? (struct phrase){""}
           : ends_with(unit, "/s") ? rate_phrase(value, unit)
           : *unit == 's'          ? format_seconds(value)
                                   : format_number(value);
}

static struct table notes_table(const json_t *notes, const char *heading, size_t most)
{
    struct table table = {{heading, "GPU", "what", "#found", "#expected"}};
    FOR_EACH (note, notes) {
        const bool is_rest = note_index == most;
        if (note_index > most)
            continue;
        table_cell(&table, "%s",
                   is_rest                  ? "..."
                   : *text_at(note, "host") ? text_at(note, "host")
                                            : "-");
        table_cell(&table, "%s",
                   !is_rest && json_at(note, "gpu") ? value_phrase(json_at(note, "gpu")).text : "");
        table_cell(
            &table, "%s",
            is_rest
                ? format_phrase("%zu more are in the record", json_array_size(notes) - most).text
                : text_at(note, "text"));
        table_cell(&table, "%s", is_rest ? "" : amount_phrase(note, "value").text);
        table_cell(&table, "%s", is_rest ? "" : amount_phrase(note, "expected").text);
    }
    return table;
}

static struct phrase hosts_phrase(const json_t *hosts)
{
    struct phrase text = {""};
    FOR_EACH (host, hosts)
        if (host_index < MOST_NAMED)
            text_append(text.text, sizeof text.text, "%s%.50s", host_index ? ", " : "",
                        string_of(host));
    if (json_array_size(hosts) > MOST_NAMED)
        text_append(text.text, sizeof text.text, " and %zu more",
                    json_array_size(hosts) - MOST_NAMED);
    return text;
}

static struct table odd_table(const json_t *record, size_t most)
{
    struct table table = {{"Differs", "on most", "but", "on"}};
    FOR_EACH (row, json_at(record, "odd_settings")) {
        if (row_index >= most)
            continue;
        table_cell(&table, "%s", text_at(row, "name"));
        table_cell(&table, "%s", text_at(row, "usual"));
        table_cell(&table, "%s", text_at(row, "value"));
        table_cell(&table, "%s", hosts_phrase(json_at(row, "hosts")).text);
    }
    return table;
}

static struct table measures_table(const json_t *record)
{
    struct table table = {{"The fleet", "#results", "#median", "#spread"}};
    FOR_EACH (measure, json_at(record, "fleet.measures")) {
        table_cell(&table, "%s", text_at(measure, "name"));
        table_cell(&table, "%.0f", number_at(measure, "results"));
        table_cell(&table, "%s", amount_phrase(measure, "median").text);
        table_cell(&table, "%.1f%%", 100 * number_at(measure, "spread"));
    }
    return table;
}

/* Each command once, with its hosts. */
static json_t *list_reruns(const json_t *record, size_t most)
{
    json_t *by_command = json_object(), *sentences = json_array(), *hosts;
    const char *command;
    for (int i = 0; i < 2; i++) {
        FOR_EACH (note, json_at(record, i ? "doubts" : "problems")) {
            char *line = json_at(note, "rerun") ? shell_line(json_at(note, "rerun")) : NULL;
            if (line && !json_object_get(by_command, line))
                json_object_set_new_nocheck(by_command, line, json_object());
            if (line && *text_at(note, "host") && !strstr(line, " --hosts=") &&
                !strstr(line, " --nodes="))
                json_object_set_nocheck(json_object_get(by_command, line), text_at(note, "host"),
                                        json_at(note, "host"));
            free(line);
        }
    }
    json_object_foreach (by_command, command, hosts) {
        json_t *names = json_sorted_values(hosts, NULL);
        if (json_array_size(sentences) < most)
            add_sentence(sentences, "%s%s%s", command, json_array_size(names) ? "   # on " : "",
                         hosts_phrase(names).text);
        json_decref(names);
    }
    json_decref(by_command);
    return sentences;
}

void print_check(FILE *stream, const json_t *record)
{
    struct table tables[] = {measures_table(record),
                             notes_table(json_at(record, "problems"), "Problems", ROWS_ON_SCREEN),
                             notes_table(json_at(record, "doubts"), "In doubt", ROWS_ON_SCREEN),
                             odd_table(record, ROWS_ON_SCREEN)};
    json_t *reruns = list_reruns(record, MOST_RERUNS);
    for (size_t i = 0; i < COUNT_OF(tables); i++) {
        const bool has_rows = tables[i].cell_count;
        table_print(&tables[i], stream);
        if (has_rows)
            fputc('\n', stream);
    }
    if (json_array_size(reruns))
        print_line(stream, "To measure again:");
    print_sentences(stream, "  ", reruns);
    print_line(stream, "%s", verdict_sentence(record).text);
    json_decref(reruns);
}

static void add_maps(struct page *page, const json_t *record)
{
    const json_t *hosts = json_at(record, "fleet.hosts"),
                 *measures = json_at(record, "fleet.measures");
    const double tolerance = number_at(record, "config.tolerance");
    json_t *marked = json_object(), *worst = json_array();
    FOR_EACH (host, json_at(record, "bad_hosts"))
        json_row(marked, string_of(host));
    FOR_EACH (host, hosts) {
        double least = NAN;
        FOR_EACH (measure, measures)
            if (json_is_number(json_array_get(json_at(measure, "ratios"), host_index)))
                least =
                    fmin(least,
                         json_number_value(json_array_get(json_at(measure, "ratios"), host_index)));
        json_array_append_new(worst, json_number(least));
    }
    page_cite(page, record_command(record));
    page_figure(page, "Every node",
                "Its worst result against the median, in order of names. Nodes with a problem are "
                "outlined.",
                heat_map_svg(hosts, worst, marked, tolerance, "Every node"));
    FOR_EACH (measure, measures) {
        if (measure_index >= MOST_MAPS || !json_at(measure, "ratios"))
            continue;
        page_cite(page, record_command(record));
        page_figure(page, text_at(measure, "name"),
                    format_phrase("Against the median of %s. A node shows its slowest GPU.",
                                  amount_phrase(measure, "median").text)
                        .text,
                    heat_map_svg(hosts, json_at(measure, "ratios"), NULL, tolerance,
                                 text_at(measure, "name")));
    }
    json_decref(worst);
    json_decref(marked);
}

static void add_check(struct page *page, const json_t *record)
{
    struct table tables[] = {notes_table(json_at(record, "problems"), "Problems", ROWS_ON_PAGE),
                             notes_table(json_at(record, "doubts"), "In doubt", ROWS_ON_PAGE),
                             odd_table(record, ROWS_ON_PAGE), measures_table(record)};
    static const char *const titles[] = {"What is wrong", "What is in doubt", "What differs",
                                         "What is usual"};
    json_t *reruns = list_reruns(record, ROWS_ON_SCREEN);
    add_maps(page, record);
    for (size_t i = 0; i < COUNT_OF(tables); i++)
        page_table(page, titles[i], &tables[i]);
    FOR_EACH (rerun, reruns)
        page_text(page, "To measure again: %s", string_of(rerun));
    json_decref(reruns);
}

void check_page(struct page *page, const json_t *record)
{
    page_init(page, "trainmark check",
              format_phrase("%.200s, %.10s.", text_at(record, "config.results"),
                            text_at(record, "run.started"))
                  .text);
    page_lead(page, verdict_sentence(record).text);
    page_list(page, "warnings", json_at(record, "warnings"));
    add_check(page, record);
}

static const json_t *latest_check(const json_t *records)
{
    for (size_t i = json_array_size(records); i-- > 0;)
        if (record_is(json_array_get(records, i), "check"))
            return json_array_get(records, i);
    return NULL;
}

void find_fleet(json_t *sentences, const struct report *report)
{
    const json_t *record = latest_check(report->records);
    if (record)
        add_sentence(sentences, "The check of %.10s says: %s", text_at(record, "run.started"),
                     verdict_sentence(record).text);
}

void report_fleet(const struct report *report)
{
    const json_t *record = latest_check(report->records);
    page_heading(report->page, "The fleet");
    if (record)
        add_check(report->page, record);
}
