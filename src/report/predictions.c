#include "base/memory.h"
#include "report/answers.h"
#include "report/families.h"
#include "report/findings.h"
#include "report/phrases.h"
#include "report/report.h"
#include "report/terminal.h"

#include <math.h>
#include <string.h>

enum { MOST_ROWS = 40, MOST_FINDINGS = 3, MOST_CHARTS = 4 };

static bool is_prediction(const json_t *record)
{
    return record_is(record, "predict") && record_ok(record);
}

static struct phrase model_phrase(const json_t *record)
{
    return format_phrase("%.60s%s", text_at(record, "config.model"), size_tag(record));
}

static const char *const VARIANT_KEYS[] = {
    "batch",      "seq",     "image_size", "ranks_per_node", "bucket_size",
    "compress",   "overlap", "accumulate", "global_batch",   "transfer",
    "local_link", "bus",     "storage"};

/* By model, a row with the settings in which its predictions differ. */
static json_t *find_differences(const json_t *records)
{
    json_t *models = json_object();
    FOR_EACH (record, records) {
        json_t *row = json_row(models, model_phrase(record).text),
               *config = json_at(record, "config");
        if (!json_at(row, "first"))
            json_object_set(row, "first", config);
        for (size_t i = 0; i < COUNT_OF(VARIANT_KEYS); i++)
            if (strcmp(value_phrase(json_at(config, VARIANT_KEYS[i])).text,
                       value_phrase(json_at(json_at(row, "first"), VARIANT_KEYS[i])).text) != 0)
                record_set(row, VARIANT_KEYS[i], json_true());
    }
    return models;
}

/* The link, and what else tells it from the other predictions for its model. */
static struct phrase variant_phrase(const json_t *differences, const json_t *record)
{
    const json_t *differing = json_object_get(differences, model_phrase(record).text);
    const json_t *config = json_at(record, "config");
    struct phrase text =
        json_at(config, "link")
            ? format_phrase("%g Gbit %s", 8e-9 * number_at(config, "link"),
                            text_at(config, "network"))
            : format_phrase("%s", json_at(record, "metrics.busbw") ? "measured link" : "one node");
    for (size_t i = 0; i < COUNT_OF(VARIANT_KEYS); i++) {
        const json_t *value = json_at(config, VARIANT_KEYS[i]);
        if (value && json_at(differing, VARIANT_KEYS[i]))
            text_append(text.text, sizeof text.text, " %s=%s", VARIANT_KEYS[i],
                        json_is_real(value) ? rate_phrase(json_real_value(value), "B/s").text
                        : strcmp(VARIANT_KEYS[i], "bucket_size") == 0
                            ? format_bytes(json_number_value(value)).text
                            : value_phrase(value).text);
    }
    return text;
}

static struct phrase epoch_phrase(double seconds)
{
    return seconds >= 7200  ? format_phrase("%s h", format_number(seconds / 3600).text)
           : seconds >= 120 ? format_phrase("%s min", format_number(seconds / 60).text)
                            : format_seconds(seconds);
}

static struct table predictions_table(const json_t *records, size_t most)
{
    bool has_costs = false;
    FOR_EACH (record, records)
        has_costs |= !isnan(record_value(record, "epoch_cost"));
    struct table table = {{"Predicted", "with", "#ranks", "#samples/s", "(range)", "#efficiency",
                           "#epoch", "limit", has_costs ? "#an epoch costs" : NULL}};
    json_t *differences = find_differences(records);
    FOR_EACH (record, records) {
        if (record_index >= most)
            continue;
        table_cell(&table, "%s", model_phrase(record).text);
        table_cell(&table, "%s", variant_phrase(differences, record).text);
        table_cell(&table, "%.0f", number_at(record, "config.ranks"));
        table_cell(&table, "%s", format_number(record_value(record, "throughput")).text);
        table_cell(&table, "%s", interval_phrase(figure_at(record, "metrics.throughput"), 1).text);
        table_cell(&table, "%s", percent_phrase(record_value(record, "scaling_efficiency")).text);
        table_cell(&table, "%s", epoch_phrase(record_value(record, "epoch_time")).text);
        table_cell(&table, "%s", text_at(record, "verdict"));
        if (has_costs)
            table_cell(&table, "%s", format_number(record_value(record, "epoch_cost")).text);
    }
    json_decref(differences);
    return table;
}

static struct phrase paying_sentence(const json_t *differences, const json_t *record)
{
    const double ranks = record_value(record, "paying_ranks");
    const struct phrase whose = format_phrase("%.60s with %.100s", model_phrase(record).text,
                                              variant_phrase(differences, record).text);
    const double wasted = record_value(record, "half_wasted_ranks");
    /* Without a link between nodes, there is no curve to speak of. */
    if (!json_at(record, "metrics.busbw"))
        return format_phrase("For %s, the limit is %s.", whose.text, text_at(record, "verdict"));
    struct phrase text = isnan(ranks)
                             ? format_phrase("For %s, %s.", whose.text,
                                             text_at(record, "metrics.paying_ranks.reason"))
                             : format_phrase("For %s, scaling stops paying beyond %.0f rank%s.",
                                             whose.text, ranks, ranks > 1 ? "s" : "");
    if (!isnan(wasted))
        text_append(text.text, sizeof text.text,
                    " The efficiency is under 50%% from %.0f rank%s on.", wasted,
                    wasted > 1 ? "s" : "");
    return text;
}

/* Each sentence once. */
static json_t *remarks_on(const json_t *records, const char *list)
{
    json_t *set = json_object(), *differences = find_differences(records);
    FOR_EACH (record, records) {
        FOR_EACH (sentence, list ? json_at(record, list) : NULL)
            json_object_set_nocheck(set, string_of(sentence), sentence);
        if (!list && record_index < MOST_ROWS)
            json_object_set_new_nocheck(set, paying_sentence(differences, record).text,
                                        json_text(paying_sentence(differences, record).text));
    }
    json_t *sentences = json_sorted_values(set, NULL);
    json_decref(differences);
    json_decref(set);
    return sentences;
}

void print_predictions(FILE *stream, const json_t *records)
{
    static const char *const lists[] = {NULL, "assumptions", "warnings"};
    struct table table = predictions_table(records, json_array_size(records));
    table_print(&table, stream);
    for (size_t i = 0; i < COUNT_OF(lists); i++) {
        json_t *sentences = remarks_on(records, lists[i]);
        if (i < 2 && json_array_size(sentences))
            fputc('\n', stream);
        print_sentences(i < 2 ? stream : stderr, i < 2 ? "" : "warning: ", sentences);
        json_decref(sentences);
    }
}

static json_t *latest_predictions(const json_t *records)
{
    json_t *latest = json_array();
    for (size_t i = json_array_size(records); i-- > 0 && json_array_size(latest) < MOST_ROWS;)
        if (is_prediction(json_array_get(records, i)))
            json_array_insert(latest, 0, json_array_get(records, i));
    return latest;
}

void find_predictions(json_t *sentences, const struct report *report)
{
    json_t *latest = latest_predictions(report->records), *remarks = remarks_on(latest, NULL);
    FOR_EACH (remark, remarks)
        if (remark_index < MOST_FINDINGS)
            add_sentence(sentences, "Predicted: %s", string_of(remark));
    json_decref(remarks);
    json_decref(latest);
}

static void add_curve(struct xy_chart *chart, const char *name, const json_t *record,
                      double most_ranks)
{
    struct line *line = line_named(chart, name, LINE_WITH_MARKERS);
    const json_t *series = json_at(record, "series");
    if (!line || line->count)
        return;
    line->is_estimate = true;
    FOR_EACH (ranks, json_at(series, "ranks")) {
        const double count = json_number_value(ranks),
                     share = 100 / count / record_value(record, "one_rank_throughput");
        if (count <= most_ranks)
            line_add(line,
                     (struct point){count,
                                    share * json_number_value(json_array_get(
                                                json_at(series, "throughput"), ranks_index)),
                                    share * json_number_value(json_array_get(
                                                json_at(series, "throughput_low"), ranks_index)),
                                    share * json_number_value(json_array_get(
                                                json_at(series, "throughput_high"), ranks_index))});
    }
}

static void add_chart(const struct report *report, const json_t *latest, const char *model)
{
    struct xy_chart chart = {{"ranks", .is_log = true, .is_whole = true}, {"efficiency, %"}};
    json_t *differences = find_differences(latest);
    double most_ranks = 0;
    FOR_EACH (record, latest)
        most_ranks = fmax(most_ranks, 4 * number_at(record, "config.ranks"));
    FOR_EACH (record, latest) {
        if (strcmp(model_phrase(record).text, model) != 0)
            continue;
        add_curve(&chart, variant_phrase(differences, record).text, record_details(record),
                  most_ranks);
        page_cite(report->page, record_command(record));
    }
    json_decref(differences);
    page_xy_chart(report->page, format_phrase("Predicted scaling: %s", model).text,
                  "None of this was measured. Whiskers are the range of the prediction.", &chart);
}

void report_predictions(const struct report *report)
{
    json_t *latest = latest_predictions(report->records), *drawn = json_object(),
           *assumptions = remarks_on(latest, "assumptions");
    page_heading(report->page, "Predictions");
    FOR_EACH (record, latest) {
        const struct phrase model = model_phrase(record);
        if (json_object_get(drawn, model.text) || json_object_size(drawn) >= MOST_CHARTS)
            continue;
        json_row(drawn, model.text);
        add_chart(report, latest, model.text);
    }
    struct table table = predictions_table(latest, MOST_ROWS);
    page_table(report->page, "", &table);
    FOR_EACH (sentence, assumptions)
        page_text(report->page, "%s", string_of(sentence));
    json_decref(assumptions);
    json_decref(drawn);
    json_decref(latest);
}
