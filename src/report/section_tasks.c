/* Detection, generation and play. */
#include "report/phrases.h"
#include "report/report.h"

#include <math.h>

enum { MOST_ROWS = 60, MOST_GRIDS = 4 };

static struct phrase result_phrase(const struct run_group *group)
{
    const json_t *detected = group_latest_with(group, "mean_average_precision"),
                 *played = group_latest_with(group, "score");
    const double environment = group_mean(group, "environment_share");
    struct phrase result = {""};
    if (detected)
        result = format_phrase(
            "mAP %s, or %s by 2007's rule",
            accuracy_phrase(record_value(detected, "mean_average_precision")).text,
            accuracy_phrase(record_value(detected, "mean_average_precision_2007")).text);
    if (played)
        result = format_phrase("%s points a game, and %s at random",
                               format_number(record_value(played, "score")).text,
                               format_number(record_value(played, "random_score")).text);
    if (!isnan(environment))
        text_append(result.text, sizeof result.text, "%sthe game takes %s of a step",
                    *result.text ? "; " : "", percent_phrase(environment).text);
    return *result.text ? result : (struct phrase){"-"};
}

static void add_table(const struct report *report)
{
    struct table table = {{"Case", "#samples/s", "A sample is", "Result"}};
    int rows = 0;
    bool has_agent = false;
    FOR_EACH_GROUP (group, report) {
        if (!*text_at(group->latest, "sample") || rows++ >= MOST_ROWS)
            continue;
        has_agent |= !isnan(group_mean(group, "environment_share"));
        table_cell(&table, "%s", group_phrase(group, report->names_machines).text);
        table_cell(&table, "%s", format_number(group->figure.value).text);
        table_cell(&table, "%s", text_at(group->latest, "sample"));
        table_cell(&table, "%s", result_phrase(group).text);
        page_cite(report->page, record_command(group->latest));
    }
    page_table(report->page, "", &table);
    if (has_agent)
        page_text(report->page, "The agent plays trainmark's own game and no Atari ROM. Its "
                                "updates are batched, and not asynchronous.");
}

/* A generator that has seen only noise has nothing to show. */
static void add_grids(const struct report *report)
{
    int shown = 0;
    FOR_EACH_GROUP (group, report) {
        const json_t *config = json_at(group->latest, "config");
        const bool has_learnt =
            strcmp(text_at(config, "data"), "synthetic") != 0 || json_at(config, "weights");
        const json_t *record =
            has_learnt && shown < MOST_GRIDS ? group_record_with(group, "generated") : NULL;
        if (!record)
            continue;
        shown++;
        page_cite(report->page, record_command(record));
        page_jpeg(
            report->page,
            format_phrase("Drawn by %.200s", group_phrase(group, report->names_machines).text).text,
            record_is(record, "train")
                ? format_phrase("After %zu steps on %.200s.",
                                json_array_size(json_at(record, "series.loss")),
                                data_phrase(record).text)
                      .text
                : format_phrase("With the weights of %.200s.", text_at(record, "config.weights"))
                      .text,
            text_at(record, "generated.jpeg"));
    }
}

void report_other_tasks(const struct report *report)
{
    page_heading(report->page, "Detection, generation and play");
    add_table(report);
    add_quality_chart(report, QUALITY_PRECISION);
    add_quality_chart(report, QUALITY_SCORE);
    add_grids(report);
}
