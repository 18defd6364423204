#include "report/imports.h"

#include "base/memory.h"
#include "report/findings.h"
#include "report/phrases.h"
#include "report/report.h"
#include "report/terminal.h"

#include <math.h>
#include <string.h>

enum { MOST_ROWS = 40, MOST_TRACES = 3, MOST_LONGEST = 8 };

static struct phrase case_phrase(const json_t *record)
{
    static const char *const shown[] = {"collective", "pattern", "blocks", "slice",
                                        "ranks",      "batch",   "seq"};
    struct phrase text = format_phrase(
        "%.60s", record_is(record, "import") ? "a trace" : record_subject(record).text);
    for (size_t i = 0; i < COUNT_OF(shown); i++) {
        const json_t *value = json_object_get(json_at(record, "config"), shown[i]);
        if (value)
            text_append(text.text, sizeof text.text, ", %s%s%.40s",
                        json_is_string(value) ? "" : shown[i], json_is_string(value) ? "" : " ",
                        value_phrase(value).text);
    }
    if (json_at(record, "config.gpu_number"))
        text_append(text.text, sizeof text.text, ", %s", record_gpu_label(record).text);
    return text;
}

/* What follows a rate to say which it is. NULL for one that a summary can do without. */
static const char *rate_label(const char *metric)
{
    static const char *const labels[][2] = {{"algbw", NULL},
                                            {"_rate", NULL},
                                            {"_most", NULL},
                                            {"all_gpus_to_host_bandwidth", NULL},
                                            {"both_ways_bandwidth", NULL},
                                            {"busbw", " busbw"},
                                            {"write_bandwidth", " written"},
                                            {"to_host_bandwidth", " back"},
                                            {"all_gpus_bandwidth", " to all GPUs"},
                                            {"_least", " to the slowest peer"}};
    for (size_t i = 0; i < COUNT_OF(labels); i++)
        if (ends_with(metric, labels[i][0]))
            return labels[i][1];
    return "";
}

static struct phrase result_phrase(const json_t *record)
{
    const char *name;
    json_t *metric;
    struct phrase text = {""};
    if (!record_ok(record))
        return format_phrase("%s", text_at(record, "status"));
    json_object_foreach (json_at(record, "metrics"), name, metric) {
        const double value = number_at(metric, "value");
        const char *unit = text_at(metric, "unit"), *gap = *text.text ? ", " : "";
        if (ends_with(unit, "/s") && !isnan(value) && rate_label(name))
            text_append(text.text, sizeof text.text, "%s%s%s", gap, rate_phrase(value, unit).text,
                        rate_label(name));
        else if (strstr(" time_to_target traced_time ", format_phrase(" %s ", name).text))
            text_append(text.text, sizeof text.text, "%s%s %s", gap, format_seconds(value).text,
                        ends_with(name, "target") ? "to the target" : "traced");
    }
    return text;
}

static struct table imports_table(const json_t *records, size_t *count)
{
    struct table table = {{"Imported", "by", "machine", "result"}};
    *count = 0;
    FOR_EACH (record, records) {
        if (!record_is_imported(record) || (*count)++ >= MOST_ROWS)
            continue;
        table_cell(&table, "%s", case_phrase(record).text);
        table_cell(&table, "%s", text_at(record, "config.tool"));
        table_cell(&table, "%s", record_machine(record).text);
        table_cell(&table, "%s", result_phrase(record).text);
    }
    return table;
}

static struct table longest_table(const json_t *record)
{
    struct table table = {{json_at(record, "metrics.kernel_time") ? "Longest on the GPU"
                                                                  : "Longest, with what they call",
                           "#time", "#calls"}};
    FOR_EACH (row, json_at(record, "longest")) {
        if (row_index >= MOST_LONGEST)
            continue;
        table_cell(&table, "%.70s", text_at(row, "name"));
        table_cell(&table, "%s", format_seconds(number_at(row, "seconds")).text);
        table_cell(&table, "%.0f", number_at(row, "calls"));
    }
    return table;
}

void print_imports(FILE *stream, const json_t *records)
{
    size_t count;
    json_t *troubles = json_object(), *unused;
    const char *trouble;
    struct table table = imports_table(records, &count);
    table_print(&table, stream);
    if (count > MOST_ROWS)
        print_line(stream, "and %zu more", count - MOST_ROWS);
    FOR_EACH (record, records) {
        const char *source = text_at(record, "source");
        if (json_at(record, "longest")) {
            print_line(stream, "%s", "");
            table = longest_table(record);
            table_print(&table, stream);
            print_line(stream, "Verdict: %s. %s", text_at(record, "verdict"),
                       text_at(record, "finding"));
        }
        if (!record_ok(record))
            json_row(
                troubles,
                format_phrase("trainmark: %.100s: %s", source, text_at(record, "message")).text);
        FOR_EACH (warning, json_at(record, "warnings"))
            json_row(troubles,
                     format_phrase("warning: %.100s: %s", source, string_of(warning)).text);
    }
    print_line(stream, "%s", "");
    json_object_foreach (troubles, trouble, unused)
        print_line(stderr, "%s", trouble);
    json_decref(troubles);
}

void find_imports(json_t *sentences, const struct report *report)
{
    int said = 0;
    FOR_EACH (record, report->records) {
        if (!record_is_imported(record) || !record_ok(record) ||
            (!record_is(record, "probe") && !json_at(record, "finding")) ||
            said++ >= 2 * MOST_TRACES)
            continue;
        add_sentence(sentences, "Imported from %s: %s: %s. %s", record_machine(record).text,
                     case_phrase(record).text, result_phrase(record).text,
                     text_at(record, "finding"));
    }
}

void report_imports(const struct report *report)
{
    size_t count, traces = 0;
    struct table table = imports_table(report->records, &count);
    page_heading(report->page, "From other tools");
    page_table(report->page,
               count > MOST_ROWS ? format_phrase("The first %d of %zu", MOST_ROWS, count).text : "",
               &table);
    FOR_EACH (record, report->records) {
        if (!json_at(record, "longest") || traces++ >= MOST_TRACES)
            continue;
        table = longest_table(record);
        page_table(report->page, text_at(record, "source"), &table);
    }
}
