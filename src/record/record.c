#include "record/record.h"

#include "base/memory.h"
#include "base/text.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

json_t *record_new(const char *command)
{
    return json_pack("{s:i, s:s, s:s, s:s, s:{}, s:{}, s:{}, s:{}, s:{}, s:[]}", "schema",
                     RECORD_SCHEMA, "command", command, "status", "ok", "origin", "measured", "run",
                     "config", "system", "metrics", "series", "warnings");
}

json_t *json_text(const char *text)
{
    if (!text)
        return json_null();
    json_t *string = json_string(text);
    if (!string) {
        char *printable = text_printable(text);
        string = json_string(printable);
        free(printable);
    }
    return string;
}

json_t *json_number(double value)
{
    return isfinite(value) ? json_real(value) : json_null();
}

char *json_line(const json_t *value)
{
    /* Ten digits keep every float32 exact, and 0.1 short. */
    return json_dumps(value, JSON_COMPACT | JSON_ENCODE_ANY | JSON_REAL_PRECISION(10));
}

bool json_is_too_large(const char *text, size_t length)
{
    size_t values = 0;
    for (size_t i = 0; i < length && values <= MAX_JSON_VALUES; i++)
        values += text[i] == ',' || text[i] == '[' || text[i] == '{';
    return values > MAX_JSON_VALUES;
}

void record_set(json_t *record, const char *key, json_t *value)
{
    json_object_set_new(record, key, value);
}

void record_set_config(json_t *record, const char *key, json_t *value)
{
    json_object_set_new(json_object_get(record, "config"), key, value);
}

static json_t *put_metric(json_t *record, const char *name, json_t *value, const char *unit)
{
    json_t *metric = json_pack("{s:o, s:s}", "value", value, "unit", unit);
    json_object_set_new(json_object_get(record, "metrics"), name, metric);
    return metric;
}

void record_unknown(json_t *record, const char *name, const char *unit, const char *reason)
{
    json_object_set_new(put_metric(record, name, json_null(), unit), "reason", json_text(reason));
}

void record_metric(json_t *record, const char *name, double value, const char *unit)
{
    record_interval(record, name, value, NAN, NAN, unit);
}

void record_count(json_t *record, const char *name, double whole_number, const char *unit)
{
    if (fabs(whole_number) < 0x1p62)
        put_metric(record, name, json_integer(llround(whole_number)), unit);
    else
        record_metric(record, name, whole_number, unit);
}

void record_interval(json_t *record, const char *name, double value, double low, double high,
                     const char *unit)
{
    if (!isfinite(value)) {
        record_unknown(record, name, unit, "it could not be measured");
        return;
    }
    json_t *metric = put_metric(record, name, json_real(value), unit);
    if (isfinite(low) && isfinite(high)) {
        json_object_set_new(metric, "low", json_real(low));
        json_object_set_new(metric, "high", json_real(high));
    }
}

void record_series(json_t *record, const char *name, const double *values, size_t count)
{
    json_t *series = json_array();
    for (size_t i = 0; i < count; i++)
        json_array_append_new(series, json_number(values[i]));
    json_object_set_new(json_object_get(record, "series"), name, series);
}

void record_warn(json_t *record, const char *format, ...)
{
    char text[1024];
    FORMAT_INTO(text, format);
    json_array_append_new(json_object_get(record, "warnings"), json_text(text));
}

static const char *status_word(enum status status)
{
    if (status == ST_UNSUPPORTED || status == ST_NO_MEMORY)
        return "unsupported";
    return status == ST_INTERRUPTED ? "interrupted" : "failed";
}

void record_fail(json_t *record, const struct error *error)
{
    const char *word = status_word(error->status);
    record_set(record, "status", json_string(word));
    record_set(record, "message", json_text(error->text));

    const char *name;
    json_t *metric;
    json_object_foreach (json_object_get(record, "metrics"), name, metric) {
        if (!ends_with(text_at(metric, "unit"), "/s") && !json_object_get(metric, "denominator"))
            continue;
        json_object_del(metric, "low");
        json_object_del(metric, "high");
        json_object_set_new(metric, "value", json_null());
        json_object_set_new(metric, "reason", json_sprintf("the run is %s", word));
    }
}

json_t *json_at(const json_t *value, const char *path)
{
    while (value) {
        const size_t length = strcspn(path, ".");
        char key[64] = "";
        value = json_object_get(value, memcpy(key, path, MIN(length, sizeof key - 1)));
        if (!path[length])
            break;
        path += length + 1;
    }
    return (json_t *)value;
}

const char *string_of(const json_t *value)
{
    return json_is_string(value) ? json_string_value(value) : "";
}

const char *text_at(const json_t *value, const char *path)
{
    return string_of(json_at(value, path));
}

double number_at(const json_t *value, const char *path)
{
    const json_t *number = json_at(value, path);
    return json_is_number(number) ? json_number_value(number) : NAN;
}

double record_value(const json_t *record, const char *metric)
{
    return number_at(json_object_get(json_object_get(record, "metrics"), metric), "value");
}

bool record_is(const json_t *record, const char *command)
{
    return strcmp(text_at(record, "command"), command) == 0;
}

bool record_ok(const json_t *record)
{
    return strcmp(text_at(record, "status"), "ok") == 0;
}

json_t *record_command(const json_t *record)
{
    json_t *words = json_at(record, "run.case_command");
    words = words ? words : json_at(record, "run.command_line");
    return words ? words : json_null();
}

json_t *json_row(json_t *rows, const char *name)
{
    if (!json_object_get(rows, name))
        json_object_set_new_nocheck(rows, name, json_pack("{s:o}", "name", json_text(name)));
    return json_object_get(rows, name);
}

void json_add(json_t *row, const char *key, double amount)
{
    record_set(row, key, json_number(json_number_value(json_object_get(row, key)) + amount));
}

static int by_falling_key(const void *a, const void *b, void *key)
{
    const double first = json_number_value(json_object_get(*(json_t *const *)a, key));
    const double second = json_number_value(json_object_get(*(json_t *const *)b, key));
    return (first < second) - (first > second);
}

json_t *json_sorted_values(json_t *object, const char *key)
{
    json_t **values = xcalloc(json_object_size(object) + json_array_size(object), sizeof(json_t *)),
           *value;
    json_t *sorted = json_array();
    const char *name;
    size_t count = 0;
    json_object_foreach (object, name, value)
        values[count++] = value;
    FOR_EACH (item, object)
        values[count++] = item;
    if (key)
        qsort_r(values, count, sizeof(json_t *), by_falling_key, (void *)key);
    for (size_t i = 0; i < count; i++)
        json_array_append(sorted, values[i]);
    free(values);
    return sorted;
}

void warn_unused(json_t *record, bool unused, const char *flag, const char *reason)
{
    if (unused)
        record_warn(record, "--%s was not used: %s.", flag, reason);
}

void record_append(json_t *record, const char *series, double value)
{
    json_t *all = json_object_get(record, "series");
    if (!json_object_get(all, series))
        record_set(all, series, json_array());
    json_array_append_new(json_object_get(all, series), json_number(value));
}

bool record_lost_requests(const json_t *record)
{
    return record_value(record, "failed_requests") > 0.01 * record_value(record, "requests");
}

bool record_is_imported(const json_t *record)
{
    return strcmp(text_at(record, "origin"), "imported") == 0;
}
