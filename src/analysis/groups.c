#include "analysis/groups.h"

#include "base/memory.h"
#include "base/statistics.h"
#include "record/reading.h"
#include "system/telemetry.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum setting_kind setting_kind(const char *key)
{
    const struct phrase word = format_phrase(" %s ", key);
    if (strstr(" device gpu gpu_number threads workers isa path network hosts url ", word.text))
        return SETTING_OF_MACHINE;
    if (strstr(" steps epochs duration target_accuracy target_perplexity target_bleu target_cer "
               "target_map target_score schedule_steps seed data data_format weights "
               "profile soak suite look_alike shards limit step_time pairs lr_warmup ",
               word.text))
        return SETTING_OF_RUN;
    return SETTING_OF_WORK;
}

struct phrase value_phrase(const json_t *value)
{
    if (!value || json_is_null(value))
        return (struct phrase){"none"};
    if (json_is_string(value))
        return format_phrase("%s", json_string_value(value));
    if (json_is_number(value))
        return format_phrase("%.12g", json_number_value(value));
    if (json_is_boolean(value))
        return format_phrase("%s", json_is_true(value) ? "yes" : "no");
    char *line = json_line(value);
    const struct phrase phrase = format_phrase("%s", line);
    free(line);
    return phrase;
}

const char *size_tag(const json_t *record)
{
    return strcmp(text_at(record, "config.size"), "tiny") == 0 ? " (tiny)" : "";
}

struct phrase record_subject_of_any_size(const json_t *record)
{
    if (record_is(record, "train") && *text_at(record, "config.model"))
        return format_phrase("%s", text_at(record, "config.model"));
    const char *which = text_at(record, record_is(record, "probe")  ? "config.probe"
                                        : record_is(record, "data") ? "config.action"
                                                                    : "config.model");
    return format_phrase("%s%s%s", text_at(record, "command"), *which ? " " : "", which);
}

struct phrase record_subject(const json_t *record)
{
    return format_phrase("%.200s%s", record_subject_of_any_size(record).text, size_tag(record));
}

const char *record_gpu_name(const json_t *record)
{
    return text_at(record, "config.gpu");
}

struct phrase record_gpu_label(const json_t *record)
{
    const json_t *number = json_at(record, "config.gpu_number");
    return number
               ? format_phrase("%.200s #%.20s", record_gpu_name(record), value_phrase(number).text)
               : format_phrase("%s", record_gpu_name(record));
}

struct phrase data_phrase(const json_t *record)
{
    return format_phrase("%.200s%s%s", text_at(record, "config.data"),
                         json_at(record, "config.look_alike") ? " look-alike" : "",
                         json_at(record, "config.shards") ? " in shards" : "");
}

bool record_is_timed(const json_t *record)
{
    return record_is(record, "train") || record_is(record, "infer") || record_is(record, "probe") ||
           record_is(record, "share") || record_is(record, "explain") ||
           strcmp(record_subject(record).text, "data speed") == 0;
}

struct phrase record_machine(const json_t *record)
{
    const char *label = text_at(record, "run.label"), *host = text_at(record, "system.host");
    return *label ? format_phrase("%s (%s)", label, host) : format_phrase("%s", host);
}

const char *headline_metric(const json_t *record)
{
    static const char *const metrics[] = {"throughput", "flop_rate",        "bandwidth",
                                          "busbw",      "random_bandwidth", "write_bandwidth"};
    /* At a given rate, the throughput says nothing of the machine. */
    if (json_at(record, "metrics.offered_rate"))
        return record_ok(record) && record_value(record, "max_rate") > 0 ? "max_rate" : NULL;
    FOR_EACH (tenant, json_at(record, "tenants"))
        if (json_at(tenant, "metrics.offered_rate"))
            return NULL;
    if (record_lost_requests(record))
        return NULL;
    for (size_t i = 0; record_ok(record) && i < COUNT_OF(metrics); i++)
        if (record_value(record, metrics[i]) > 0)
            return metrics[i];
    return NULL;
}

static char *group_key(const json_t *record, const char *metric, bool by_machine)
{
    json_t *settings = json_object(), *value;
    const char *name;
    json_object_foreach (json_at(record, "config"), name, value)
        if (setting_kind(name) != SETTING_OF_RUN)
            record_set(settings, name,
                       json_is_number(value) ? json_real(json_number_value(value))
                                             : json_incref(value));
    json_t *key = json_pack("[ssssoss]", text_at(record, "command"), text_at(record, "transport"),
                            text_at(record, "origin"), metric, settings,
                            by_machine ? text_at(record, "system.host") : "",
                            by_machine ? text_at(record, "run.label") : "");
    char *text = json_dumps(key, JSON_COMPACT | JSON_SORT_KEYS);
    json_decref(key);
    return text;
}

static double log_standard_error(const json_t *record, const json_t *metric)
{
    const double blocks = fmin(record_value(record, "timed_steps"), SERIES_BATCHES);
    return log(number_at(metric, "high") / number_at(metric, "low")) / 2 / student_t95(blocks - 1);
}

static double headline_value(const struct run_group *group, const json_t *record)
{
    return record_value(record, group->metric);
}

/* A run's own noise is taken from its headline metric. */
static struct pooled pool_values(const struct run_group *group,
                                 double (*value_of)(const struct run_group *, const json_t *))
{
    struct pooled pooled = {0};
    double squares = 0, errors = 0;
    FOR_EACH (record, group->records) {
        const double value = log(value_of(group, record)), step = value - pooled.mean;
        if (!isfinite(value))
            continue;
        pooled.mean += step / ++pooled.runs;
        squares += step * (value - pooled.mean);
        errors += pow(
            log_standard_error(record, json_object_get(json_at(record, "metrics"), group->metric)),
            2);
        pooled.disturbed |= json_is_false(json_at(record, "steady")) || is_contended(record);
    }
    pooled.within = sqrt(errors / pooled.runs);
    pooled.spread = pooled.runs > 1 ? sqrt(squares / (pooled.runs - 1)) : 0;
    return pooled;
}

static void pool(struct run_group *group)
{
    const struct pooled *pooled = &group->pooled;
    const json_t *metric = json_object_get(json_at(group->latest, "metrics"), group->metric);
    group->pooled = pool_values(group, headline_value);
    if (pooled->runs == 1) {
        group->figure = (struct figure){number_at(metric, "value"), number_at(metric, "low"),
                                        number_at(metric, "high")};
        return;
    }
    /* The runs' spread already holds their own noise, unless a few of them agree by luck. */
    const double margin = fmax(student_t95(pooled->runs - 1) * pooled->spread,
                               student_t95(INFINITY) * pooled->within) /
                          sqrt(pooled->runs);
    group->figure =
        (struct figure){exp(pooled->mean), exp(pooled->mean - margin), exp(pooled->mean + margin)};
}

/* These mostly follow from the data, and then tell nothing that its name does not. */
static bool follows_data(const char *key)
{
    return strstr(" classes channels augment transfer workers loss split vocabulary translate ",
                  format_phrase(" %s ", key).text);
}

static void note_differences(json_t *differing, const json_t *a, const json_t *b, bool of_same_data)
{
    const char *key;
    json_t *value;
    json_object_foreach (json_at(a, "config"), key, value)
        if (setting_kind(key) != SETTING_OF_RUN && follows_data(key) == of_same_data &&
            strcmp(value_phrase(value).text,
                   value_phrase(json_object_get(json_at(b, "config"), key)).text) != 0)
            record_set(differing, key, json_true());
}

bool is_usual_for_ranks(const char *key, const json_t *value)
{
    return strstr(" nodes=1 overlap=yes compress=none bucket_size=8388608 ",
                  format_phrase(" %s=%s ", key, value_phrase(value).text).text);
}

static bool names_gpu(const struct run_group *group)
{
    return *group->machine.text && *record_gpu_name(group->latest);
}

static bool goes_with_gpu(const struct run_group *group, const char *key)
{
    return names_gpu(group) && (starts_with(key, "gpu") || strcmp(key, "device") == 0);
}

static void append_setting(struct run_group *group, const char *key)
{
    const json_t *value = json_object_get(json_at(group->latest, "config"), key);
    /* The batch is always shown beside the name, and a fingerprint reads better as its source. */
    if (value && strcmp(key, "batch") != 0 && strcmp(key, "data_fingerprint") != 0 &&
        !goes_with_gpu(group, key) && !is_usual_for_ranks(key, value))
        text_append(group->name.text, sizeof group->name.text, " %s=%s", key,
                    value_phrase(value).text);
}

/* Requests to a server share hardly a setting with a model that ran here, so neither is named by
 * how it differs from the other. */
static struct phrase plain_name(const json_t *record)
{
    return format_phrase("%.200s%s", record_subject(record).text,
                         json_at(record, "config.url") ? " over HTTP" : "");
}

/* Only what differs between groups of one subject on one machine is worth naming. */
static void name_differences(struct run_groups *groups, bool of_same_data)
{
    json_t *firsts = json_object(), *differing = json_object();
    for (int round = 0; round < 2; round++) {
        for (struct run_group *group = groups->all; group < groups->all + groups->count; group++) {
            const struct phrase family =
                format_phrase("%.80s\n%.80s\n%s", plain_name(group->latest).text,
                              of_same_data ? text_at(group->latest, "config.data_fingerprint") : "",
                              group->machine.text);
            if (!json_object_get(firsts, family.text)) {
                json_object_set_nocheck(firsts, family.text, group->latest);
                json_object_set_new_nocheck(differing, family.text, json_object());
            }
            json_t *keys = json_object_get(differing, family.text), *unused;
            const json_t *first = json_object_get(firsts, family.text);
            const char *key;
            if (round == 0 && first != group->latest) {
                note_differences(keys, first, group->latest, of_same_data);
                note_differences(keys, group->latest, first, of_same_data);
            }
            if (round && json_object_get(keys, "data_fingerprint"))
                text_append(group->name.text, sizeof group->name.text, " data=%s",
                            data_phrase(group->latest).text);
            json_object_foreach (round ? keys : NULL, key, unused)
                append_setting(group, key);
        }
    }
    json_decref(firsts);
    json_decref(differing);
}

void groups_init(struct run_groups *groups, const json_t *records, bool by_machine)
{
    json_t *index_of = json_object();
    *groups = (struct run_groups){0};
    FOR_EACH (record, records) {
        const char *metric = headline_metric(record);
        if (!metric)
            continue;
        char *key = group_key(record, metric, by_machine);
        if (!json_object_get(index_of, key)) {
            record_set(index_of, key, json_integer(groups->count));
            APPEND(groups->all, groups->count,
                   (struct run_group){json_array(), .metric = metric,
                                      .machine = by_machine ? record_machine(record)
                                                            : (struct phrase){""}});
        }
        struct run_group *group = &groups->all[json_integer_value(json_object_get(index_of, key))];
        json_array_append(group->records, record);
        group->latest = record;
        free(key);
    }
    json_decref(index_of);
    for (int i = 0; i < groups->count; i++) {
        pool(&groups->all[i]);
        groups->all[i].name = plain_name(groups->all[i].latest);
    }
    name_differences(groups, false);
    name_differences(groups, true);
    for (struct run_group *group = groups->all; group < groups->all + groups->count; group++)
        if (names_gpu(group))
            text_append(group->name.text, sizeof group->name.text, " on %s",
                        record_gpu_label(group->latest).text);
}

static int by_name_and_batch(const void *first, const void *second)
{
    const struct run_group *a = first, *b = second;
    int order = strverscmp(a->name.text, b->name.text);
    order = order ? order : strverscmp(a->machine.text, b->machine.text);
    const double gap = json_number_value(json_at(a->latest, "config.batch")) -
                       json_number_value(json_at(b->latest, "config.batch"));
    return order ? order : (gap > 0) - (gap < 0);
}

void groups_sort(struct run_groups *groups)
{
    if (groups->count)
        qsort(groups->all, (size_t)groups->count, sizeof *groups->all, by_name_and_batch);
}

void groups_release(struct run_groups *groups)
{
    for (int i = 0; i < groups->count; i++)
        json_decref(groups->all[i].records);
    free(groups->all);
    *groups = (struct run_groups){0};
}

double group_mean(const struct run_group *group, const char *metric)
{
    double sum = 0, count = 0;
    FOR_EACH (record, group->records) {
        const double value = record_value(record, metric);
        sum += isnan(value) ? 0 : value;
        count += !isnan(value);
    }
    return count > 0 ? sum / count : NAN;
}

/* The power beside requests to a server is the client's. */
static double samples_per_joule(const struct run_group *group, const json_t *record)
{
    if (strcmp(group->metric, "throughput") != 0 || json_at(record, "config.url"))
        return NAN;
    return *record_gpu_name(record)
               ? 1 / record_value(record, "energy_per_sample")
               : record_value(record, "throughput") / record_value(record, "power");
}

struct pooled group_per_joule(const struct run_group *group)
{
    return pool_values(group, samples_per_joule);
}

bool group_would_hold(const struct run_group *group, const json_t *record)
{
    const bool by_machine = *group->machine.text;
    char *own = group_key(group->latest, "", by_machine),
         *other = group_key(record, "", by_machine);
    const bool is_same = strcmp(own, other) == 0;
    free(own);
    free(other);
    return is_same;
}

json_t *group_latest_with(const struct run_group *group, const char *metric)
{
    json_t *found = NULL;
    FOR_EACH (record, group->records)
        found = isnan(record_value(record, metric)) ? found : record;
    return found;
}

json_t *group_record_with(const struct run_group *group, const char *part)
{
    for (size_t i = json_array_size(group->records); i > 0; i--)
        if (record_has(json_array_get(group->records, i - 1), part))
            return record_details(json_array_get(group->records, i - 1));
    return NULL;
}

bool is_estimate(const json_t *record)
{
    const char *origin = text_at(record, "metrics.throughput.origin");
    origin = *origin ? origin : text_at(record, "origin");
    return strcmp(origin, "predicted") == 0 || strcmp(origin, "emulated") == 0;
}
