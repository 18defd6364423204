#include "base/memory.h"
#include "report/families.h"
#include "report/phrases.h"
#include "report/report.h"
#include "report/tables.h"

#include <math.h>
#include <string.h>

enum { MOST_BARS = 12, MOST_ROWS = 60, MOST_SWEEPS = 6, CURVE_POINTS = 160 };

static bool is_training(const struct run_group *group)
{
    return record_is(group->latest, "train");
}

/* The same case at any batch. */
static struct phrase series_name(const struct report *report, const struct run_group *group)
{
    return format_phrase(
        "%s%s%s", machine_prefix(report->names_machines, group->latest).text, group->name.text,
        is_estimate(group->latest) ? format_phrase(", %s", text_at(group->latest, "origin")).text
                                   : "");
}

static struct phrase caption_for(const char *text, int shown, int all)
{
    return shown < all ? format_phrase("%s %d of %d are drawn.", text, shown, all)
                       : format_phrase("%s", text);
}

static void add_share_chart(const struct report *report)
{
    struct bar_chart chart = {"% of the measured peak of multiply-adds", .mark = 100};
    int all = 0;
    FOR_EACH_GROUP (group, report) {
        if (!is_training(group) || isnan(group_mean(group, "ceiling_share")) || all++ >= MOST_BARS)
            continue;
        struct bar *bar = chart_add_bar(&chart, group_phrase(group, report->names_machines).text);
        bar->parts[0] = 100 * group_mean(group, "ceiling_share");
        bar->low = bar->parts[0] * group->figure.low / group->figure.value;
        bar->high = bar->parts[0] * group->figure.high / group->figure.value;
        bar->note = rate_phrase(group->figure.value, "samples/s");
        bar->is_estimate = is_estimate(group->latest);
        page_cite(report->page, record_command(group->latest));
    }
    page_bar_chart(
        report->page, "Throughput, and its share of the ceiling",
        caption_for("How much of its device's arithmetic each case uses, with 95% intervals.",
                    chart.count, all)
            .text,
        &chart);
}

static void add_memory_chart(const struct report *report)
{
    struct bar_chart chart = {
        "MiB", {"weights", "gradients", "optimiser state", "activations", "workspace"}};
    int all = 0;
    FOR_EACH_GROUP (group, report) {
        if (!is_training(group) || isnan(group_mean(group, "planned_memory")) || all++ >= MOST_BARS)
            continue;
        struct bar *bar = chart_add_bar(&chart, group_phrase(group, report->names_machines).text);
        for (int role = 0; role < MEMORY_ROLES; role++)
            bar->parts[role] =
                group_mean(group, format_phrase("memory_%s", memory_roles[role]).text) / 0x1p20;
        bar->note = format_bytes(group_mean(group, "planned_memory"));
        bar->is_estimate = is_estimate(group->latest);
        page_cite(report->page, record_command(group->latest));
    }
    page_bar_chart(report->page, "Memory",
                   caption_for("What the engine allocates, by role.", chart.count, all).text,
                   &chart);
}

static void add_sweep_chart(const struct report *report, const char *model, json_t *series)
{
    struct xy_chart chart = {{"batch", .is_log = true, .is_whole = true}, {"samples/s"}};
    FOR_EACH_GROUP (group, report) {
        if (!is_training(group) || strcmp(record_subject(group->latest).text, model) != 0)
            continue;
        struct line *line = line_named(&chart, series_name(report, group).text, LINE_WITH_MARKERS);
        if (!line)
            continue;
        line->is_estimate = is_estimate(group->latest);
        line_add(line, (struct point){number_at(group->latest, "config.batch"), group->figure.value,
                                      group->figure.low, group->figure.high});
        page_cite(report->page, record_command(group->latest));
    }
    page_xy_chart(
        report->page, format_phrase("Throughput against batch: %s", model).text,
        caption_for("Whiskers are 95% intervals.", chart.count, (int)json_object_size(series)).text,
        &chart);
}

static void add_sweep_charts(const struct report *report)
{
    json_t *models = json_object(), *swept = json_object(), *unused;
    const char *model;
    int drawn = 0;
    FOR_EACH_GROUP (group, report) {
        const struct phrase subject = record_subject(group->latest),
                            name = series_name(report, group);
        if (!is_training(group))
            continue;
        if (!json_object_get(models, subject.text))
            json_object_set_new_nocheck(models, subject.text, json_object());
        json_t *series = json_object_get(models, subject.text);
        if (json_object_get(series, name.text))
            json_row(swept, subject.text);
        json_row(series, name.text);
    }
    json_object_foreach (swept, model, unused)
        if (drawn++ < MOST_SWEEPS)
            add_sweep_chart(report, model, json_object_get(models, model));
    json_decref(models);
    json_decref(swept);
}

/* A long run is drawn as the means of stretches of steps. */
static void add_curve(struct line *line, const json_t *losses)
{
    const size_t steps = json_array_size(losses), points = MIN(steps, CURVE_POINTS);
    for (size_t i = 0; i < points; i++) {
        const size_t first = steps * i / points, end = steps * (i + 1) / points;
        double sum = 0;
        for (size_t step = first; step < end; step++)
            sum += json_is_number(json_array_get(losses, step))
                       ? json_number_value(json_array_get(losses, step))
                       : NAN;
        line_add(line, (struct point){(double)(first + end + 1) / 2, sum / (double)(end - first)});
    }
}

static void add_loss_chart(const struct report *report, bool synthetic)
{
    struct xy_chart chart = {{"step", .is_whole = true}, {"loss"}};
    int all = 0;
    FOR_EACH_GROUP (group, report) {
        if (!is_training(group) ||
            synthetic != (strcmp(text_at(group->latest, "config.data"), "synthetic") == 0) ||
            all++ >= CHART_COLOURS - 2)
            continue;
        struct line *line =
            chart_add_line(&chart, group_phrase(group, report->names_machines).text, LINE_PLAIN);
        line->is_estimate = is_estimate(group->latest);
        add_curve(line, json_at(record_details(group->latest), "series.loss"));
        page_cite(report->page, record_command(group->latest));
    }
    page_xy_chart(
        report->page, synthetic ? "Loss on synthetic data" : "Loss on real data",
        caption_for(
            synthetic ? "One random batch is learnt by heart, which shows that the steps are real."
                      : "The training loss; a long run is averaged over stretches of steps.",
            chart.count, all)
            .text,
        &chart);
}

static void add_row(const struct report *report, struct table *table, const struct run_group *group)
{
    const struct pooled per_joule = group_per_joule(group);
    table_cell(table, "%s", series_name(report, group).text);
    table_cell(table, "%s", value_phrase(json_at(group->latest, "config.batch")).text);
    table_cell(table, "%s", threads_phrase(group->latest).text);
    table_cell(table, "%s %s", format_number(group->figure.value).text,
               interval_phrase(group->figure, 1).text);
    table_cell(table, "%d", group->pooled.runs);
    table_cell(table, "%s", format_number(group_mean(group, "flop_rate") / 1e9).text);
    table_cell(table, "%s", percent_phrase(group_mean(group, "ceiling_share")).text);
    table_cell(table, "%s", format_bytes(group_mean(group, "peak_memory")).text);
    table_cell(table, "%s", percent_phrase(group_mean(group, "cpu_utilization")).text);
    table_cell(table, "%s", format_number(per_joule.runs ? exp(-per_joule.mean) : NAN).text);
    page_cite(report->page, record_command(group->latest));
}

static void add_table(const struct report *report)
{
    struct table table = {{"Case", "#batch", "#threads", "#samples/s (95%)", "#runs", "#GFLOP/s",
                           "#of ceiling", "#peak memory", "#CPU use", "#J/sample"}};
    int all = 0;
    FOR_EACH_GROUP (group, report)
        if (is_training(group) && all++ < MOST_ROWS)
            add_row(report, &table, group);
    page_table(report->page,
               all > MOST_ROWS ? format_phrase("The first %d of %d cases", MOST_ROWS, all).text
                               : "All cases",
               &table);
    if (all)
        page_text(report->page,
                  "With several runs, the interval is across their processes. That of a single run "
                  "covers only its own steps, and another run may fall outside it.%s",
                  all > MOST_ROWS ? " 'trainmark report --csv' gives every case." : "");
}

void report_training(const struct report *report)
{
    page_heading(report->page, "Training");
    add_share_chart(report);
    add_memory_chart(report);
    add_sweep_charts(report);
    add_loss_chart(report, false);
    add_loss_chart(report, true);
    add_table(report);
}
