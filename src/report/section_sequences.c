#include "record/quality.h"
#include "report/phrases.h"
#include "report/report.h"

#include <math.h>

enum { MOST_ROWS = 60 };

static void add_table(const struct report *report)
{
    struct table table = {{"Case", "#length", "#without padding", "#padding", "Quality"}};
    int rows = 0;
    FOR_EACH_GROUP (group, report) {
        const double padding = group_mean(group, "padding_share");
        if (isnan(padding) || rows++ >= MOST_ROWS)
            continue;
        const bool is_audio = json_at(group->latest, "metrics.audio_rate");
        const enum quality quality = group_quality(group);
        table_cell(&table, "%s", group_phrase(group, report->names_machines).text);
        table_cell(&table, "%s", value_phrase(json_at(group->latest, "config.seq")).text);
        table_cell(&table, "%s",
                   sequence_rate_phrase(group_mean(group, is_audio ? "audio_rate" : "token_rate"),
                                        is_audio)
                       .text);
        table_cell(&table, "%s", percent_phrase(padding).text);
        if (quality == QUALITIES) {
            table_cell(&table, "not tested");
            continue;
        }
        const char *metric = qualities[quality].metric;
        table_cell(
            &table, "%s %s", qualities[quality].words,
            quality_phrase(quality, record_value(group_latest_with(group, metric), metric)).text);
        page_cite(report->page, record_command(group->latest));
    }
    page_table(report->page, "Tokens and audio in a second", &table);
}

void add_quality_chart(const struct report *report, enum quality quality)
{
    const struct quality_def *def = &qualities[quality];
    const struct phrase axis = format_phrase("%s%s", def->words, def->is_share ? ", %" : "");
    struct xy_chart chart = {{"seconds of training and testing"}, {axis.text}};
    FOR_EACH_GROUP (group, report) {
        if (!record_is(group->latest, "train") || group_quality(group) != quality ||
            chart.count == CHART_COLOURS)
            continue;
        json_t *record = group_latest_with(group, def->metric);
        const json_t *series = json_at(record_details(record), "series");
        const json_t *seconds = json_at(series, format_phrase("%s_seconds", def->metric).text);
        if (json_array_size(seconds) < 2)
            continue;
        struct line *line = chart_add_line(&chart, group_phrase(group, report->names_machines).text,
                                           LINE_WITH_MARKERS);
        FOR_EACH (value, json_at(series, def->metric))
            line_add(line, (struct point){json_number_value(json_array_get(seconds, value_index)),
                                          json_number_value(value) * (def->is_share ? 100 : 1)});
        page_cite(report->page, record_command(record));
    }
    page_xy_chart(report->page, format_phrase("The %s over time", def->words).text,
                  def->falls ? "On the test split, after each epoch. Lower is better."
                             : "On the test split, after each epoch. Higher is better.",
                  &chart);
}

void report_sequences(const struct report *report)
{
    page_heading(report->page, "Text and speech");
    add_table(report);
    for (enum quality quality = QUALITY_PERPLEXITY; quality <= QUALITY_CHARACTER_ERRORS; quality++)
        add_quality_chart(report, quality);
}
