/* The record: the one JSON object that every command produces. docs/record.schema.json is its
 * definition. Tables, CSV and HTML all derive from records. */
#pragma once

#include "base/error.h"

#include <jansson.h>
#include <stdbool.h>

enum { RECORD_SCHEMA = 1 };

/* Status "ok", origin "measured", and empty config, metrics, series and warnings. */
json_t *record_new(const char *command);

/* The share of a step from which a stage is named in a record's verdict. */
static const double LIMITING_SHARE = 0.2;

/* Never NULL: text that is not UTF-8 is made printable, and a NULL text or a NaN becomes null. */
json_t *json_text(const char *);
json_t *json_number(double);

/* One line, to be freed. */
char *json_line(const json_t *);

/* Parsed, a value takes up to 80 times its bytes, so another tool's JSON is counted first. */
enum { MAX_JSON_VALUES = 2000000 };
bool json_is_too_large(const char *text, size_t length);

/* These take over `value`. */
void record_set(json_t *record, const char *key, json_t *value);
void record_set_config(json_t *record, const char *key, json_t *value);

void record_metric(json_t *record, const char *name, double value, const char *unit);
void record_count(json_t *record, const char *name, double whole_number, const char *unit);
void record_interval(json_t *record, const char *name, double value, double low, double high,
                     const char *unit);
void record_unknown(json_t *record, const char *name, const char *unit, const char *reason);
void record_series(json_t *record, const char *name, const double *values, size_t count);
void record_append(json_t *record, const char *series, double value);
void record_warn(json_t *record, const char *format, ...) PRINTF_LIKE(2);

/* If `unused`, warns that the flag had no effect. */
void warn_unused(json_t *record, bool unused, const char *flag, const char *reason);

/* Sets status and message from the error, and withdraws every figure that is a speed. */
void record_fail(json_t *record, const struct error *);

/* Reading, by dotted path such as "config.model". What is missing or of another type gives NULL,
 * "" or NaN, so these are safe on files from anywhere. */
json_t *json_at(const json_t *, const char *path);
const char *string_of(const json_t *);
const char *text_at(const json_t *, const char *path);
double number_at(const json_t *, const char *path);

double record_value(const json_t *record, const char *metric);
bool record_is(const json_t *record, const char *command);
bool record_ok(const json_t *record);

/* The words that repeat this record's case alone, or else those that made it. */
json_t *record_command(const json_t *record);

/* For tallies, kept as an object of rows by name. json_row creates {"name": name} if it is new. */
json_t *json_row(json_t *rows, const char *name);
void json_add(json_t *row, const char *key, double amount);
/* A new array of an object's or array's values, by falling `key`, or with NULL in their order. */
json_t *json_sorted_values(json_t *object, const char *key);

#define FOR_EACH(item, array)                                                                      \
    for (size_t item##_index = 0, item##_once = 1; item##_once; item##_once = 0)                   \
        for (json_t * item; (item = json_array_get((array), item##_index)); item##_index++)

/* Whether so many of its requests failed that the served ones do not stand for them. */
bool record_lost_requests(const json_t *record);
bool record_is_imported(const json_t *record);
