/* Training on several ranks: throughput against the ideal, and where the rest goes. */
#include "analysis/scaling.h"
#include "base/memory.h"
#include "report/findings.h"
#include "report/phrases.h"
#include "report/rank_tables.h"
#include "report/report.h"

#include <math.h>

enum { MOST_CHARTS = 8, MOST_LINES = CHART_COLOURS - 1, MOST_ROWS = 60, MOST_FINDINGS = 6 };

static double ranks_of(const struct run_group *group)
{
    return number_at(group->latest, "config.ranks");
}

static bool has_ranks(const struct run_group *group)
{
    return record_is(group->latest, "train") && ranks_of(group) > 1;
}

static bool has_other_threads(const struct report *report, const struct run_group *of)
{
    FOR_EACH_GROUP (group, report)
        if (ranks_of(group) > 0 && !has_same_threads(of->latest, group->latest) &&
            strcmp(record_subject(group->latest).text, record_subject(of->latest).text) == 0)
            return true;
    return false;
}

/* What makes a curve of its own, apart from the training itself. */
static struct phrase variant_name(const struct report *report, const struct run_group *group,
                                  bool names_threads)
{
    static const char *const keys[] = {"network", "bucket_size", "overlap", "compress"};
    struct phrase name = format_phrase("%s", report->names_machines ? group->machine.text : "");
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        const json_t *value = json_at(json_at(group->latest, "config"), keys[i]);
        if (value && !is_usual_for_ranks(keys[i], value))
            text_append(name.text, sizeof name.text, "%s%s %s", *name.text ? ", " : "",
                        i == 1 ? "buckets" : keys[i],
                        json_is_number(value) ? format_bytes(json_number_value(value)).text
                                              : value_phrase(value).text);
    }
    if (*record_gpu_name(group->latest))
        text_append(name.text, sizeof name.text, "%s%s", *name.text ? ", " : "",
                    record_gpu_name(group->latest));
    else if (json_at(group->latest, "config.threads") && names_threads)
        text_append(name.text, sizeof name.text, "%sthreads %g", *name.text ? ", " : "",
                    number_at(group->latest, "config.threads"));
    const double hosts = number_at(group->latest, "config.nodes");
    if (hosts > 1)
        text_append(name.text, sizeof name.text, "%s%g rank%s a host", *name.text ? ", " : "",
                    ranks_of(group) / hosts, ranks_of(group) == hosts ? "" : "s");
    return *name.text ? name : (struct phrase){"defaults"};
}

static struct phrase training_name(const json_t *record)
{
    const json_t *global = json_at(record, "config.global_batch");
    const bool is_synthetic = strcmp(text_at(record, "config.data"), "synthetic") == 0;
    return format_phrase("%s, %sbatch %s%s%s", record_subject(record).text, global ? "global " : "",
                         value_phrase(global ? global : json_at(record, "config.batch")).text,
                         is_synthetic ? "" : ", on ", is_synthetic ? "" : data_phrase(record).text);
}

/* Under strong scaling the batch of a rank shrinks along the curve. */
static bool shares_chart(const json_t *a, const json_t *b)
{
    const json_t *global = json_at(a, "config.global_batch"),
                 *other = json_at(b, "config.global_batch");
    if (!global && !other)
        return is_same_job(a, b);
    return json_equal(global, other) && is_same_job_at_any_batch(a, b);
}

static struct point point_of(const struct run_group *group)
{
    return (struct point){ranks_of(group), group->figure.value, group->figure.low,
                          group->figure.high};
}

/* A record of one rank on that machine, or else the steps that rank 0 took alone. */
static struct point first_point(const struct report *report, const struct run_group *of)
{
    struct point point = {1, group_mean(of, "one_rank_throughput")};
    FOR_EACH_GROUP (group, report)
        if (ranks_of(group) == 1 && strcmp(group->machine.text, of->machine.text) == 0 &&
            shares_chart(of->latest, group->latest) && has_same_threads(of->latest, group->latest))
            point = point_of(group);
    return point;
}

static struct line *line_for(const struct report *report, const struct run_group *group,
                             bool names_threads, struct xy_chart *chart)
{
    const struct phrase name = variant_name(report, group, names_threads);
    for (struct line *line = chart->lines; line < chart->lines + chart->count; line++)
        if (strcmp(line->name.text, name.text) == 0)
            return line;
    struct line *line =
        chart->count < MOST_LINES ? chart_add_line(chart, name.text, LINE_WITH_MARKERS) : NULL;
    if (!line)
        return NULL;
    line->is_estimate = is_estimate(group->latest);
    line_add(line, first_point(report, group));
    return line;
}

static void add_curves(const struct report *report, const struct run_group *first, bool *is_drawn)
{
    struct xy_chart chart = {{"ranks", .is_whole = true}, {"samples/s"}};
    const bool names_threads = has_other_threads(report, first);
    double most = 1, best = 0;
    FOR_EACH_GROUP (group, report) {
        if (!has_ranks(group) || !shares_chart(first->latest, group->latest))
            continue;
        is_drawn[group - report->groups.all] = true;
        line_add(line_for(report, group, names_threads, &chart), point_of(group));
        most = fmax(most, ranks_of(group));
        page_cite(report->page, record_command(group->latest));
    }
    for (struct line *line = chart.lines; line < chart.lines + chart.count; line++) {
        if (line->count == 0)
            continue;
        line_sort(line);
        best = line->points[0].x == 1 ? fmax(best, line->points[0].y) : best;
    }
    struct line *ideal = best > 0 ? chart_add_line(&chart, "ideal", LINE_GUIDE) : NULL;
    line_add(ideal, (struct point){1, best});
    line_add(ideal, (struct point){most, most * best});
    page_xy_chart(report->page, training_name(first->latest).text,
                  "The ideal is the throughput of one rank, times the ranks.", &chart);
}

static struct phrase case_name(const struct report *report, const struct run_group *group)
{
    const struct phrase variant = variant_name(report, group, has_other_threads(report, group));
    const bool is_plain = strcmp(variant.text, "defaults") == 0;
    return format_phrase("%s%s%s", training_name(group->latest).text, is_plain ? "" : ", ",
                         is_plain ? "" : variant.text);
}

static void add_costs(const struct report *report)
{
    struct table table = {{"Case", "#ranks", "#threads", "#samples/s (95%)", "#efficiency (95%)",
                           "#all-reduce", "#exposed", "#sent", "over"}};
    int rows = 0;
    FOR_EACH_GROUP (group, report) {
        if (!has_ranks(group) || rows++ >= MOST_ROWS)
            continue;
        table_cell(&table, "%s", case_name(report, group).text);
        table_cell(&table, "%.0f", ranks_of(group));
        table_cell(&table, "%s", threads_phrase(group->latest).text);
        table_cell(&table, "%s %s", format_number(group->figure.value).text,
                   interval_phrase(group->figure, 1).text);
        table_cell(
            &table, "%s %s", percent_phrase(group_mean(group, "scaling_efficiency")).text,
            group->pooled.runs == 1
                ? interval_phrase(figure_at(group->latest, "metrics.scaling_efficiency"), 0.01).text
                : "");
        table_cell(&table, "%s", format_seconds(group_mean(group, "communication")).text);
        table_cell(&table, "%s", format_seconds(group_mean(group, "communication_exposed")).text);
        table_cell(&table, "%s", format_bytes(group_mean(group, "bytes_sent")).text);
        table_cell(&table, "%s", text_at(group->latest, "transport"));
        page_cite(report->page, record_command(group->latest));
    }
    page_table(report->page, "What each step spends on the network", &table);
    if (rows)
        page_text(report->page,
                  "Efficiency is against one rank with the same batch and, on a CPU, threads. The "
                  "exposed part of "
                  "the all-reduce is what the backward pass did not hide.%s",
                  rows > MOST_ROWS ? " 'trainmark report --csv' gives the other cases." : "");
}

/* Of a case with a straggler, or else of one with the most ranks. */
static void add_ranks(const struct report *report)
{
    const struct run_group *chosen = NULL;
    FOR_EACH_GROUP (group, report)
        if (has_ranks(group) && (!chosen || (isnan(number_at(chosen->latest, "straggler")) &&
                                             (ranks_of(group) > ranks_of(chosen) ||
                                              !isnan(number_at(group->latest, "straggler"))))))
            chosen = group;
    if (!chosen)
        return;
    struct table table = ranks_table(record_details(chosen->latest));
    page_cite(report->page, record_command(chosen->latest));
    page_table(report->page,
               format_phrase("A step of each rank: %s", case_name(report, chosen).text).text,
               &table);
}

void report_scaling(const struct report *report)
{
    bool *is_drawn = xcalloc((size_t)report->groups.count, sizeof *is_drawn);
    int charts = 0;
    page_heading(report->page, "Scaling");
    FOR_EACH_GROUP (group, report)
        if (has_ranks(group) && !is_drawn[group - report->groups.all] && charts++ < MOST_CHARTS)
            add_curves(report, group, is_drawn);
    add_costs(report);
    add_ranks(report);
    free(is_drawn);
}

static bool outranks(const struct run_group *a, const struct run_group *b)
{
    return ranks_of(a) != ranks_of(b) ? ranks_of(a) > ranks_of(b)
                                      : a->figure.value > b->figure.value;
}

/* For each model on each machine, its fastest case among those with the most ranks. */
void find_scaling(json_t *sentences, const struct report *report)
{
    json_t *best = json_object(), *index;
    const char *key;
    int said = 0;
    FOR_EACH_GROUP (group, report) {
        const struct phrase model =
            format_phrase("%.100s\n%s", record_subject(group->latest).text, group->machine.text);
        index = json_object_get(best, model.text);
        if (has_ranks(group) && !is_estimate(group->latest) &&
            !isnan(group_mean(group, "scaling_efficiency")) &&
            (!index || outranks(group, &report->groups.all[json_integer_value(index)])))
            json_object_set_new_nocheck(best, model.text, json_integer(group - report->groups.all));
    }
    json_object_foreach (best, key, index) {
        const struct run_group *group = &report->groups.all[json_integer_value(index)];
        if (said++ < MOST_FINDINGS)
            add_sentence(sentences,
                         "%s scales at %s to %s; waiting for the network takes %s of a step.",
                         case_name(report, group).text,
                         percent_phrase(group_mean(group, "scaling_efficiency")).text,
                         team_phrase(group->latest).text,
                         percent_phrase(group_mean(group, "communication_share")).text);
    }
    json_decref(best);
}
