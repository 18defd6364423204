#include "report/data_tables.h"

#include "base/memory.h"
#include "report/findings.h"
#include "report/phrases.h"

#include <math.h>

struct phrase source_phrase(const json_t *record)
{
    const char *cache = text_at(record, "config.cache");
    return format_phrase("%s%s%s", data_phrase(record).text, *cache ? ", " : "",
                         strcmp(cache, "unverified") == 0 ? "cache unverified" : cache);
}

static struct phrase range_phrase(const json_t *record, const char *name,
                                  struct phrase (*format)(double))
{
    const double least = record_value(record, format_phrase("%s_least", name).text);
    const double most = record_value(record, format_phrase("%s_most", name).text);
    if (least == most || isnan(least))
        return format(least);
    return format_phrase("%s to %s, mean %s", format(least).text, format(most).text,
                         format(record_value(record, format_phrase("%s_mean", name).text)).text);
}

static struct phrase whole_phrase(double value)
{
    return isnan(value) ? (struct phrase){"-"} : format_phrase("%.0f", value);
}

static void add_row(struct table *table, const char *name, struct phrase value)
{
    table_cell(table, "%s", name);
    table_cell(table, "%s", value.text);
}

struct table scan_table(const json_t *record)
{
    static const char *const splits[] = {"train", "validation", "test"};
    struct table table = {{"Dataset", ""}};
    struct phrase parts = {""}, formats = {""};
    const char *kind;
    json_t *count;
    for (size_t i = 0; i < COUNT_OF(splits); i++) {
        const double samples = record_value(record, format_phrase("%s_samples", splits[i]).text);
        if (!isnan(samples))
            text_append(parts.text, sizeof parts.text, "%s%.0f %s", *parts.text ? ", " : "",
                        samples, splits[i]);
    }
    json_object_foreach (json_at(record, "image_formats"), kind, count)
        text_append(formats.text, sizeof formats.text, "%s%.0f %s", *formats.text ? "; " : "",
                    json_number_value(count), kind);
    const double classes = record_value(record, "classes"),
                 present = record_value(record, "classes_present");
    const double files = record_value(record, "file_bytes");
    add_row(&table, "Source",
            format_phrase("%.200s (%s)", data_phrase(record).text,
                          text_at(record, "config.data_format")));
    add_row(&table, "Samples",
            format_phrase("%.0f readable: %s", record_value(record, "samples"), parts.text));
    add_row(&table, json_at(record, "config.loss") ? "Attributes" : "Classes",
            format_phrase("%.0f%s", classes,
                          present < classes
                              ? format_phrase(", of which %.0f have images", present).text
                              : ""));
    if (json_at(record, "metrics.objects"))
        add_row(&table, "Objects",
                format_phrase("%.0f, of which %.0f difficult; images without any: %.0f",
                              record_value(record, "objects"),
                              record_value(record, "objects_difficult"),
                              record_value(record, "images_without_objects")));
    add_row(&table, "Formats", formats);
    add_row(&table, "Width", range_phrase(record, "width", whole_phrase));
    add_row(&table, "Height", range_phrase(record, "height", whole_phrase));
    add_row(&table, "An image", range_phrase(record, "image_bytes", format_bytes));
    add_row(&table, "All images",
            format_phrase("%s%s%s", format_bytes(record_value(record, "image_bytes")).text,
                          isnan(files) ? "" : ", in files of ",
                          isnan(files) ? "" : format_bytes(files).text));
    add_row(&table, "Passed over",
            format_phrase("%.0f (dot files and stray files)", record_value(record, "passed_over")));
    add_row(&table, "Unreadable", whole_phrase(record_value(record, "unreadable")));
    return table;
}

static double series_at(const json_t *record, const char *name, size_t index)
{
    const json_t *value = json_array_get(json_object_get(json_at(record, "series"), name), index);
    return json_is_number(value) ? json_number_value(value) : NAN;
}

struct table stages_table(const json_t *record)
{
    static const char *const stages[] = {"read_throughput", "decode_throughput",
                                         "augment_throughput", "throughput"};
    struct table table = {{"Samples/s", "#reading", "#decoding", "#augmenting", "#together"}};
    FOR_EACH (workers, json_at(record, "series.workers")) {
        table_cell(&table, "%.0f worker%s", json_number_value(workers),
                   json_number_value(workers) == 1 ? "" : "s");
        for (size_t i = 0; i < COUNT_OF(stages); i++)
            table_cell(&table, "%s",
                       format_number(series_at(record, stages[i], workers_index)).text);
    }
    return table;
}

struct table storage_table(const json_t *record)
{
    struct table table = {
        {"Block", "#threads", "#in order, MB/s", "#at random, MB/s", "#at random, reads/s"}};
    FOR_EACH (block, json_at(record, "series.block_size")) {
        const double random = series_at(record, "random_bandwidth", block_index);
        table_cell(&table, "%s", format_bytes(json_number_value(block)).text);
        table_cell(&table, "%.0f", series_at(record, "parallelism", block_index));
        table_cell(
            &table, "%s",
            format_number(series_at(record, "sequential_bandwidth", block_index) / 1e6).text);
        table_cell(&table, "%s", format_number(random / 1e6).text);
        table_cell(&table, "%s", format_number(random / json_number_value(block)).text);
    }
    return table;
}

struct table storage_summary_table(const json_t *record)
{
    static const char *const rows[][3] = {
        {"reading in order", "bandwidth", "GB/s"},
        {"reading at random", "random_bandwidth", "GB/s"},
        {"random reads", "random_read_rate", "a second"},
        {"files of 16 KiB", "small_file_rate", "a second"},
        {"checkpoint with fsync", "checkpoint_bandwidth", "GB/s"}};
    struct table table = {{"At best", "#rate", "(95%)"}};
    for (size_t i = 0; i < COUNT_OF(rows); i++) {
        const struct figure figure = figure_at(json_at(record, "metrics"), rows[i][1]);
        const double divisor = *rows[i][2] == 'G' ? 1e9 : 1;
        table_cell(&table, "%s", rows[i][0]);
        table_cell(&table, "%s %s", format_number(figure.value / divisor).text, rows[i][2]);
        table_cell(&table, "%s", interval_phrase(figure, divisor).text);
    }
    return table;
}

static void describe_speed(json_t *sentences, const json_t *record)
{
    static const char *const stages[][2] = {{"read_throughput", "reading"},
                                            {"decode_throughput", "decoding"},
                                            {"augment_throughput", "augmenting"}};
    size_t slowest = 0;
    for (size_t i = 1; i < COUNT_OF(stages); i++)
        slowest = record_value(record, stages[i][0]) < record_value(record, stages[slowest][0])
                      ? i
                      : slowest;
    const double workers = number_at(record, "config.workers"),
                 fed = record_value(record, "accelerators");
    add_sentence(sentences,
                 "The pipeline gives %s from %s, with %.0f worker%s. Its slowest stage is %s.",
                 rate_phrase(record_value(record, "throughput"), "samples/s").text,
                 source_phrase(record).text, workers, workers == 1 ? "" : "s", stages[slowest][1]);
    const struct phrase load =
        format_phrase("%.0f samples every %s", number_at(record, "config.batch"),
                      format_seconds(number_at(record, "config.step_time")).text);
    if (fed >= 1)
        add_sentence(sentences, "That would keep %.0f accelerator%s 90%% busy, at %s each.", fed,
                     fed == 1 ? "" : "s", load.text);
    else if (fed == 0)
        add_sentence(sentences,
                     "That would keep no accelerator 90%% busy: one that takes %s would work %s of "
                     "the time.",
                     load.text, percent_phrase(record_value(record, "accelerator_busy")).text);
    if (record_value(record, "cpus_per_accelerator") > 0)
        add_sentence(sentences, "Loading takes %s CPUs like these for each accelerator.",
                     format_number(record_value(record, "cpus_per_accelerator")).text);
}

void describe_data(json_t *sentences, const json_t *record)
{
    const char *action = text_at(record, "config.action");
    const double shards = record_value(record, "shards"),
                 bytes = record_value(record, "file_bytes");
    if (!record_ok(record) || strcmp(action, "scan") == 0)
        return;
    if (strcmp(action, "speed") == 0)
        describe_speed(sentences, record);
    else
        add_sentence(sentences, "Wrote %.0f samples%s%s to %s.", record_value(record, "samples"),
                     isnan(shards)
                         ? ""
                         : format_phrase(" in %.0f shard%s", shards, shards == 1 ? "" : "s").text,
                     isnan(bytes) ? "" : format_phrase(" (%s)", format_bytes(bytes).text).text,
                     text_at(record, "config.to"));
}
