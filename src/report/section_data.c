/* What reading real data costs training, and how fast the pipeline and the storage are alone. */
#include "analysis/compare.h"
#include "base/memory.h"
#include "report/data_tables.h"
#include "report/findings.h"
#include "report/phrases.h"
#include "report/report.h"

#include <math.h>

enum { MOST_BARS = 16, MOST_ROWS = 40, MOST_IN_FULL = 2, MOST_SENTENCES = 6 };

/* A shorter wait than this is within what handing a batch over costs. */
static const double NEGLIGIBLE_WAIT = 0.02;

static bool is_subject(const struct run_group *group, const char *subject)
{
    return strcmp(record_subject(group->latest).text, subject) == 0;
}

static bool trains_from_storage(const struct run_group *group)
{
    return record_is(group->latest, "train") && !isnan(group_mean(group, "storage_share"));
}

static struct phrase with_machine(const struct report *report, const struct run_group *group,
                                  const char *text)
{
    return format_phrase("%s%s", machine_prefix(report->names_machines, group->latest).text, text);
}

static struct phrase training_name(const struct report *report, const struct run_group *group)
{
    const char *gpu = record_gpu_name(group->latest);
    return with_machine(report, group,
                        format_phrase("%s%s on %s", record_subject(group->latest).text,
                                      *gpu ? format_phrase(" (%s)", gpu).text : "",
                                      source_phrase(group->latest).text)
                            .text);
}

/* The same step on the same machine, with `key` set to `value`. Other data may differ in what
 * follows from data, and another state of the cache in nothing else. */
static const struct run_group *counterpart(const struct report *report, const struct run_group *of,
                                           const char *key, const char *value)
{
    static const char *const same[] = {"model",
                                       "batch",
                                       "image_size",
                                       "channels",
                                       "device",
                                       "gpu",
                                       "threads",
                                       "isa",
                                       "precision",
                                       "framework",
                                       "ranks",
                                       "optimizer",
                                       "data_fingerprint",
                                       "workers",
                                       "transfer",
                                       "augment"};
    const size_t count = COUNT_OF(same) - (strcmp(key, "data") == 0 ? 4 : 0);
    FOR_EACH_GROUP (group, report) {
        const json_t *a = json_at(of->latest, "config"), *b = json_at(group->latest, "config");
        bool matches = record_is(group->latest, "train") && strcmp(text_at(b, key), value) == 0 &&
                       strcmp(group->machine.text, of->machine.text) == 0;
        for (size_t i = 0; i < count && matches; i++)
            matches = strcmp(value_phrase(json_object_get(a, same[i])).text,
                             value_phrase(json_object_get(b, same[i])).text) == 0;
        if (matches)
            return group;
    }
    return NULL;
}

static void add_training(const struct report *report)
{
    struct bar_chart chart = {"% of the throughput on synthetic data", .mark = 100};
    struct table table = {{"Case", "#batch", "#samples/s (95%)", "#of synthetic (95%)",
                           "#waits for data", "#loading CPU", "#from storage"}};
    int rows = 0;
    FOR_EACH_GROUP (group, report) {
        if (!trains_from_storage(group) || rows++ >= MOST_ROWS)
            continue;
        const struct run_group *synthetic = counterpart(report, group, "data", "synthetic");
        const struct log_ratio ratio =
            synthetic ? ratio_of(&synthetic->pooled, &group->pooled) : (struct log_ratio){NAN};
        table_cell(&table, "%s", training_name(report, group).text);
        table_cell(&table, "%s", value_phrase(json_at(group->latest, "config.batch")).text);
        table_cell(&table, "%s %s", format_number(group->figure.value).text,
                   interval_phrase(group->figure, 1).text);
        const struct figure share = {exp(ratio.value), exp(ratio.value - ratio.margin),
                                     exp(ratio.value + ratio.margin)};
        table_cell(&table, "%s %s", percent_phrase(share.value).text,
                   synthetic ? interval_phrase(share, 0.01).text : "");
        table_cell(&table, "%s", percent_phrase(group_mean(group, "data_wait_share")).text);
        table_cell(&table, "%s", format_seconds(group_mean(group, "data_cpu")).text);
        table_cell(&table, "%s", percent_phrase(group_mean(group, "storage_share")).text);
        if (!synthetic || chart.count >= MOST_BARS)
            continue;
        struct bar *bar = chart_add_bar(&chart, training_name(report, group).text);
        bar->parts[0] = 100 * share.value;
        bar->low = 100 * share.low;
        bar->high = 100 * share.high;
        bar->note = rate_phrase(group->figure.value, "samples/s");
        page_cite(report->page, record_command(group->latest));
    }
    page_bar_chart(report->page, "Training on real data, against synthetic",
                   "Whiskers are 95% intervals across processes, and --repeat 3 narrows them.",
                   &chart);
    page_table(report->page, "What a step spends on its batch", &table);
}

/* Its source, and the settings in which pipelines of the same data differ, other than workers. */
static struct phrase pipeline_name(const struct report *report, const struct run_group *of)
{
    static const char *const settings[] = {"image_size", "batch", "transfer", "augment", "split"};
    const json_t *config = json_at(of->latest, "config");
    struct phrase name = with_machine(report, of, source_phrase(of->latest).text);
    bool varies[COUNT_OF(settings)] = {false};
    FOR_EACH_GROUP (group, report) {
        const json_t *other = json_at(group->latest, "config");
        if (!json_at(other, "action") ||
            strcmp(text_at(other, "data"), text_at(config, "data")) != 0)
            continue;
        for (size_t i = 0; i < COUNT_OF(settings); i++) {
            const json_t *own = json_object_get(config, settings[i]),
                         *theirs = json_object_get(other, settings[i]);
            varies[i] =
                varies[i] || (!json_equal(own, theirs) &&
                              strcmp(value_phrase(own).text, value_phrase(theirs).text) != 0);
        }
    }
    for (size_t i = 0; i < COUNT_OF(settings); i++)
        if (varies[i])
            text_append(name.text, sizeof name.text, ", %s=%s", settings[i],
                        value_phrase(json_object_get(config, settings[i])).text);
    return name;
}

static void add_worker_curve(const struct report *report, const struct run_group *group,
                             struct xy_chart *chart)
{
    const json_t *series = json_at(record_details(group->latest), "series");
    const struct phrase name = pipeline_name(report, group);
    struct line *line = chart->lines;
    while (line < chart->lines + chart->count && strcmp(line->name.text, name.text) != 0)
        line++;
    if (line == chart->lines + chart->count &&
        !(line = chart_add_line(chart, name.text, LINE_WITH_MARKERS)))
        return;
    FOR_EACH (workers, json_object_get(series, "workers"))
        line_add(line, (struct point){json_number_value(workers),
                                      json_number_value(json_array_get(
                                          json_object_get(series, "throughput"), workers_index))});
    page_cite(report->page, record_command(group->latest));
}

/* Datasets differ a hundredfold, so each gets a chart. */
static void add_worker_charts(const struct report *report)
{
    json_t *datasets = json_object(), *unused;
    const char *name;
    FOR_EACH_GROUP (group, report)
        if (is_subject(group, "data speed") && json_object_size(datasets) < MOST_SENTENCES)
            json_row(datasets, text_at(group->latest, "config.data"));
    json_object_foreach (datasets, name, unused) {
        int drawn = 0;
        struct xy_chart chart = {{"workers", .is_log = true, .is_whole = true}, {"samples/s"}};
        FOR_EACH_GROUP (group, report)
            if (is_subject(group, "data speed") &&
                strcmp(text_at(group->latest, "config.data"), name) == 0 && drawn++ < MOST_ROWS)
                add_worker_curve(report, group, &chart);
        page_xy_chart(report->page, format_phrase("The pipeline by workers: %s", name).text,
                      "Reading, decoding and augmenting together, with no model.", &chart);
    }
    json_decref(datasets);
}

static void add_pipelines(const struct report *report)
{
    static const char *const stages[] = {"read_throughput", "decode_throughput",
                                         "augment_throughput"};
    struct table table = {{"Source", "#side", "#workers", "#reading", "#decoding", "#augmenting",
                           "#together (95%)", "#accelerators", "#CPUs for each"}};
    add_worker_charts(report);
    int rows = 0;
    FOR_EACH_GROUP (group, report) {
        if (!is_subject(group, "data speed") || rows++ >= MOST_ROWS)
            continue;
        const double fed = record_value(group->latest, "accelerators");
        table_cell(&table, "%s", pipeline_name(report, group).text);
        table_cell(&table, "%s", value_phrase(json_at(group->latest, "config.image_size")).text);
        table_cell(&table, "%s", value_phrase(json_at(group->latest, "config.workers")).text);
        for (size_t i = 0; i < COUNT_OF(stages); i++)
            table_cell(&table, "%s", format_number(group_mean(group, stages[i])).text);
        table_cell(&table, "%s %s", format_number(group->figure.value).text,
                   interval_phrase(group->figure, 1).text);
        table_cell(
            &table, "%s",
            isnan(fed)
                ? "-"
                : format_phrase("%.0f at %s", fed,
                                format_seconds(number_at(group->latest, "config.step_time")).text)
                      .text);
        table_cell(&table, "%s",
                   format_number(record_value(group->latest, "cpus_per_accelerator")).text);
    }
    page_table(report->page, "Each stage alone, in samples/s", &table);
}

static void add_storage(const struct report *report, const struct run_group *group)
{
    static const char *const patterns[][2] = {{"sequential_bandwidth", "in order"},
                                              {"random_bandwidth", "at random"}};
    const json_t *record = record_details(group->latest), *series = json_at(record, "series");
    const struct phrase name = with_machine(
        report, group,
        format_phrase("%s, %s", text_at(record, "config.path"), text_at(record, "config.cache"))
            .text);
    struct xy_chart chart = {{"block size", .is_log = true, .is_bytes = true}, {"GB/s"}};
    for (size_t pattern = 0; pattern < COUNT_OF(patterns); pattern++) {
        struct line *line = NULL;
        double drawn = 0;
        FOR_EACH (block, json_object_get(series, "block_size")) {
            const double threads = json_number_value(
                json_array_get(json_object_get(series, "parallelism"), block_index));
            if (threads != drawn)
                line = chart_add_line(&chart,
                                      format_phrase("%s, %.0f thread%s", patterns[pattern][1],
                                                    threads, threads == 1 ? "" : "s")
                                          .text,
                                      LINE_WITH_MARKERS);
            drawn = threads;
            line_add(line, (struct point){
                               json_number_value(block),
                               json_number_value(json_array_get(
                                   json_object_get(series, patterns[pattern][0]), block_index)) /
                                   1e9});
        }
    }
    page_cite(report->page, record_command(record));
    page_xy_chart(report->page, format_phrase("Storage: %s", name.text).text,
                  "Reads of one large file, each checked.", &chart);
    struct table summary = storage_summary_table(record);
    page_table(report->page, format_phrase("The best of each kind: %s", name.text).text, &summary);
}

void report_data(const struct report *report)
{
    int storages = 0, scans = 0;
    page_heading(report->page, "Data and storage");
    add_training(report);
    add_pipelines(report);
    FOR_EACH_GROUP (group, report)
        if (is_subject(group, "probe storage") && storages++ < MOST_IN_FULL)
            add_storage(report, group);
    for (size_t i = json_array_size(report->records); i > 0 && scans < MOST_SENTENCES; i--) {
        const json_t *record = json_array_get(report->records, i - 1);
        if (json_at(record, "image_formats") && ++scans) {
            struct table table = scan_table(record);
            page_table(report->page, "", &table);
        }
    }
}

static void describe_cold_training(json_t *sentences, const struct report *report,
                                   const struct run_group *cold)
{
    const struct run_group *warm = counterpart(report, cold, "cache", "warm");
    const double waits = group_mean(cold, "data_wait_share"),
                 anyway = warm ? group_mean(warm, "data_wait_share") : NAN;
    const char *conclusion = waits < NEGLIGIBLE_WAIT ? ", so faster storage would change nothing"
                             : waits - anyway < NEGLIGIBLE_WAIT
                                 ? (*record_gpu_name(cold->latest)
                                        ? ", so loading on the host limits it and not the storage"
                                        : ", so the cores limit it and not the storage")
                             : warm ? ", so faster storage would help"
                                    : "";
    add_sentence(sentences, "%s, waits for data during %s of a step%s%s.",
                 training_name(report, cold).text, percent_phrase(waits).text,
                 warm ? format_phrase(" (warm: %s)", percent_phrase(anyway).text).text : "",
                 conclusion);
}

void find_data_limits(json_t *sentences, const struct report *report, bool with_pipelines)
{
    int trainings = 0, pipelines = 0;
    FOR_EACH_GROUP (group, report)
        if (trains_from_storage(group) &&
            strcmp(text_at(group->latest, "config.cache"), "cold") == 0 &&
            trainings++ < MOST_SENTENCES)
            describe_cold_training(sentences, report, group);
    FOR_EACH_GROUP (group, report)
        if (with_pipelines && !trainings && is_subject(group, "data speed") &&
            pipelines++ < MOST_IN_FULL)
            describe_data(sentences, group->latest);
}
