#include "base/memory.h"
#include "record/stages.h"
#include "report/answers.h"
#include "report/findings.h"
#include "report/phrases.h"
#include "report/report.h"
#include "report/terminal.h"

#include <math.h>
#include <stdlib.h>

enum { MOST_EXPLAINED = 6 };

static const char *const stage_titles[STAGES] = {
    "arithmetic", "launching kernels", "bus", "decoding", "storage", "slowest rank", "network"};

static struct figure stage_figure(const json_t *record, const char *kind, int stage)
{
    return figure_at(record, format_phrase("metrics.%s_%s", kind, stage_names[stage]).text);
}

static struct phrase case_phrase(const json_t *record)
{
    const double ranks = number_at(record, "config.ranks");
    return format_phrase("%.60s%s on %.100s, batch %.0f%s", text_at(record, "config.model"),
                         size_tag(record), data_phrase(record).text,
                         number_at(record, "config.batch"),
                         ranks > 1 ? format_phrase(", %.0f ranks", ranks).text : "");
}

static struct table stages_of_step(const json_t *record)
{
    struct table table = {{"Stage", "#exposed", "#of a step", "#if it were free", "(95%)"}};
    const double step = record_value(record, "step_time");
    for (int stage = 0; stage < STAGES; stage++) {
        const struct figure exposed = stage_figure(record, "exposed", stage),
                            gain = stage_figure(record, "gain", stage);
        if (isnan(exposed.value))
            continue;
        table_cell(&table, "%s", stage_titles[stage]);
        table_cell(&table, "%s", format_seconds(exposed.value).text);
        table_cell(&table, "%s", percent_phrase(exposed.value / step).text);
        table_cell(&table, "%s%s", format_number(gain.value).text, isnan(gain.value) ? "" : "x");
        table_cell(&table, "%s", interval_phrase(gain, 1).text);
    }
    return table;
}

void print_explanation(FILE *stream, const json_t *record)
{
    struct table table = stages_of_step(record);
    char *fix = shell_line(json_at(record, "fix"));
    print_line(stream, "%s: %s samples/s, in steps of %s.", case_phrase(record).text,
               format_number(record_value(record, "throughput")).text,
               format_seconds(record_value(record, "step_time")).text);
    table_print(&table, stream);
    fputc('\n', stream);
    print_line(stream, "%s", text_at(record, "finding"));
    print_line(stream, "%s", text_at(record, "advice"));
    print_line(stream, "Try: %s", fix);
    free(fix);
}

/* The latest, newest first. */
static json_t *explained(const json_t *records)
{
    json_t *latest = json_array();
    for (size_t i = json_array_size(records); i-- > 0 && json_array_size(latest) < MOST_EXPLAINED;)
        if (record_is(json_array_get(records, i), "explain") &&
            record_ok(json_array_get(records, i)))
            json_array_append(latest, json_array_get(records, i));
    return latest;
}

void find_explanations(json_t *sentences, const struct report *report)
{
    json_t *latest = explained(report->records);
    FOR_EACH (record, latest)
        add_sentence(sentences, "%sOn %s, %s", machine_prefix(report->names_machines, record).text,
                     data_phrase(record).text, text_at(record, "finding"));
    json_decref(latest);
}

void report_explanations(const struct report *report)
{
    json_t *latest = explained(report->records);
    struct bar_chart chart = {"% of a step"};
    FOR_EACH (record, latest)
        chart_add_bar(&chart, case_phrase(record).text)->note =
            format_seconds(record_value(record, "step_time"));
    for (int stage = 0, used = 0; chart.bars && stage < STAGES; stage++) {
        bool is_present = false;
        FOR_EACH (record, latest) {
            const double seconds = stage_figure(record, "exposed", stage).value;
            chart.bars[record_index].parts[used] =
                100 * fmax(seconds, 0) / record_value(record, "step_time");
            is_present |= !isnan(seconds);
        }
        if (is_present)
            chart.part_names[used++] = stage_titles[stage];
    }
    page_heading(report->page, "What limits training");
    FOR_EACH (record, latest)
        page_cite(report->page, record_command(record));
    page_bar_chart(report->page, "Exposed time of each stage",
                   "What a step grows by as each stage is added to those before it.", &chart);
    FOR_EACH (record, latest) {
        struct table table = stages_of_step(record);
        char *fix = shell_line(json_at(record, "fix"));
        page_cite(report->page, record_command(record));
        page_table(report->page, case_phrase(record).text, &table);
        page_text(report->page, "%s Try: %s", text_at(record, "advice"), fix);
        free(fix);
    }
    json_decref(latest);
}
