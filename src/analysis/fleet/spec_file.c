/* What was promised, from YAML. */
#include "analysis/fleet/fleet.h"
#include "base/memory.h"
#include "base/rates.h"
#include "record/document.h"

#include <ctype.h>
#include <math.h>
#include <string.h>

static const char EXAMPLE[] =
    "Under 'results:', a line is such as '- {probe: memory, at-least: 200GB/s}'";

/* `*unit` stays NULL for a bare number, which is in the metric's own. */
static enum status parse_bound(const char *text, double *value, const char **unit,
                               struct error *error)
{
    static const struct {
        const char *word, *unit;
        double factor;
    } units[] = {{"", NULL, 1},
                 {"%", "1", 0.01},
                 {"samples/s", "samples/s", 1},
                 {"images/s", "samples/s", 1},
                 {"s", "s", 1},
                 {"ms", "s", 1e-3},
                 {"us", "s", 1e-6},
                 {"W", "W", 1},
                 {"GFLOP/s", "FLOP/s", 1e9},
                 {"TFLOP/s", "FLOP/s", 1e12},
                 {"PFLOP/s", "FLOP/s", 1e15},
                 {"GFLOPS", "FLOP/s", 1e9},
                 {"TFLOPS", "FLOP/s", 1e12},
                 {"PFLOPS", "FLOP/s", 1e15}};
    char *end;
    const double number = strtod(text, &end);
    for (size_t i = 0; i < COUNT_OF(units) && end != text && isfinite(number) && number >= 0; i++) {
        if (strcasecmp(end + (*end == ' '), units[i].word) == 0) {
            *value = number * units[i].factor;
            *unit = units[i].unit;
            return ST_OK;
        }
    }
    *unit = "B/s";
    if (parse_byte_rate(text, value, error) == ST_OK || strstr(error->text, "bits or bytes"))
        return error->status;
    return FAIL(error, ST_INVALID,
                "'%s' is not a figure such as 900, 600 TFLOP/s, 25Gbit, 5ms or 90%%", text);
}

static struct phrase field_name(struct phrase key)
{
    for (char *dash; (dash = strchr(key.text, '-'));)
        *dash = '_';
    return key;
}

static void read_pair(struct document *file, const yaml_node_t *key, const yaml_node_t *value,
                      json_t *item)
{
    const struct phrase name = field_name(key_of(key));
    const char *text = scalar_of(value), *unit = NULL;
    json_t *where = json_at(item, "where");
    struct error error = {0};
    double bound;
    if (isdigit((unsigned char)*name.text)) {
        COMPLAIN(file, key, "a figure has no comma: write it as 18000 or 3.5");
    } else if (!text || !*text) {
        COMPLAIN(file, value, "%s takes one value", key_of(key).text);
    } else if (json_object_get(item, name.text) || json_object_get(where, name.text)) {
        COMPLAIN(file, key, "'%s' is given twice. Does a new result lack its '-'?",
                 key_of(key).text);
    } else if (starts_with(name.text, "at_") &&
               strstr(" at_least at_most ", format_phrase(" %s ", name.text).text)) {
        if (parse_bound(text, &bound, &unit, &error) != ST_OK)
            COMPLAIN(file, value, "%s", error.text);
        record_set(item, name.text, json_number(error.status == ST_OK ? bound : NAN));
        if (unit)
            record_set(item, "unit", json_string(unit));
    } else if (strstr(" train infer probe share ", format_phrase(" %s ", name.text).text)) {
        record_set(item, "command", json_string(name.text));
        record_set(where, strcmp(name.text, "probe") == 0 ? "probe" : "model", json_text(text));
    } else {
        json_object_set_new_nocheck(strcmp(name.text, "metric") == 0 ? item : where, name.text,
                                    json_text(text));
    }
}

static json_t *read_item(struct document *file, const yaml_node_t *node)
{
    json_t *item =
        json_pack("{s:o, s:{}}", "place", json_text(document_place(file, node).text), "where");
    for (size_t i = 0; i < MIN(pair_count(node), 2UL * MOST_MISTAKES); i++)
        read_pair(file, key_at(file, node, i), value_at(file, node, i), item);
    if (!json_at(item, "command") || (!json_at(item, "at_least") && !json_at(item, "at_most")))
        COMPLAIN(
            file, node,
            "a result needs 'probe', 'train', 'infer' or 'share', and 'at-least' or 'at-most'");
    return item;
}

enum status spec_read(const char *path, json_t **spec, struct error *error)
{
    enum { MOST_ITEMS = 1000 };
    struct document file = {path, "specification", EXAMPLE, json_object()};
    const yaml_node_t *root = document_read_file(&file),
                      *results = value_named(&file, root, "results"),
                      *system = value_named(&file, root, "system");
    *spec = json_pack("{s:[], s:{}}", "results", "system");
    for (size_t i = 0; i < pair_count(root); i++)
        if (value_at(&file, root, i) != results && value_at(&file, root, i) != system)
            COMPLAIN(&file, key_at(&file, root, i),
                     "only 'results' and 'system' can stand here, each once");
    if (root && ((results ? !item_count(results) : !system) || (system && !pair_count(system))))
        COMPLAIN(&file, root, "it asks for nothing. %s", EXAMPLE);
    if (item_count(results) > MOST_ITEMS || pair_count(system) > MOST_ITEMS)
        COMPLAIN(&file, root, "it has over %d lines, which is the most", MOST_ITEMS);
    for (size_t i = 0; i < MIN(item_count(results), MOST_ITEMS); i++)
        json_array_append_new(json_at(*spec, "results"),
                              read_item(&file, item_at(&file, results, i)));
    for (size_t i = 0; i < MIN(pair_count(system), MOST_ITEMS); i++) {
        const char *key = scalar_of(key_at(&file, system, i)),
                   *value = scalar_of(value_at(&file, system, i));
        /* These two hold names that are not trainmark's. */
        const bool is_literal =
            key && (starts_with(key, "environment.") || starts_with(key, "network."));
        if (key && value && *value)
            json_object_set_new_nocheck(
                json_at(*spec, "system"),
                is_literal ? key : field_name(key_of(key_at(&file, system, i))).text,
                json_text(value));
        else
            COMPLAIN(&file, key_at(&file, system, i),
                     "expected a line such as 'nvidia_driver: 550.54'");
    }
    const enum status status = mistakes_report(file.mistakes, error);
    document_release(&file);
    json_decref(file.mistakes);
    return status;
}
