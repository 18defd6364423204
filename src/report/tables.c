#include "report/tables.h"

#include "analysis/compare.h"
#include "base/memory.h"
#include "report/gpu_tables.h"
#include "report/phrases.h"

#include <math.h>
#include <string.h>

enum { LONGEST_LIST = 8 };

const char *const memory_roles[MEMORY_ROLES] = {"weights", "gradients", "optimizer", "activations",
                                                "workspace"};

static void add_pairs(struct table *table, const char *title, json_t *object, const char *between)
{
    char line[1024] = "";
    const char *key;
    json_t *value;
    json_object_foreach (object, key, value)
        text_append(line, sizeof line, "%s%s%s%s", *line ? ", " : "", key, between,
                    string_of(value));
    table_cell(table, "%s", title);
    table_cell(table, "%s", *line ? line : "none");
}

static struct phrase part(const json_t *system, const char *key)
{
    return system_value_phrase(key, json_object_get(system, key));
}

struct table system_table(const json_t *system)
{
    struct table table = {{"Machine", ""}};
    const bool has_quota = !isnan(number_at(system, "cpu_quota"));
    table_cell(&table, "Host");
    table_cell(&table, "%s, Linux %s, %s", part(system, "host").text, part(system, "kernel").text,
               part(system, "architecture").text);
    table_cell(&table, "Processor");
    table_cell(&table, "%s, %s; sockets: %s; governor: %s", part(system, "cpu").text,
               part(system, "isa").text, part(system, "sockets").text,
               *text_at(system, "governor") ? text_at(system, "governor") : "not offered");
    table_cell(&table, "CPUs");
    table_cell(&table, "%s of %s usable, on %s cores%s%s; default threads: %s",
               part(system, "cpus_usable").text, part(system, "cpus_present").text,
               part(system, "cores_usable").text, has_quota ? ", with a quota of " : "",
               has_quota ? part(system, "cpu_quota").text : "",
               part(system, "default_threads").text);
    table_cell(&table, "Caches");
    table_cell(&table, "L1 %s, L2 %s, L3 %s in all", part(system, "l1_cache").text,
               part(system, "l2_cache").text, part(system, "l3_cache").text);
    table_cell(&table, "Memory");
    table_cell(&table, "%s available of %s; huge pages: %s", part(system, "memory_available").text,
               part(system, "memory").text, part(system, "huge_pages").text);
    static const char *const lists[][2] = {
        {"NUMA", "numa"}, {"Network", "network"}, {"InfiniBand", "infiniband"}};
    for (size_t i = 0; i < COUNT_OF(lists); i++) {
        table_cell(&table, "%s", lists[i][0]);
        table_cell(&table, "%s", part(system, lists[i][1]).text);
    }
    add_gpu_rows(&table, system);
    add_pairs(&table, "Libraries", json_at(system, "libraries"), " ");
    add_pairs(&table, "Environment", json_at(system, "environment"), "=");
    return table;
}

static void add_time(struct table *table, const char *name, double seconds, const json_t *profile)
{
    table_cell(table, "%s", name);
    table_cell(table, "%s", format_seconds(seconds).text);
    table_cell(table, "%s", percent_phrase(seconds / number_at(profile, "step_seconds")).text);
}

struct table passes_table(const json_t *profile)
{
    struct table table = {{"Pass", "#time", "#of step"}};
    const char *name;
    json_t *seconds;
    json_object_foreach (json_at(profile, "passes"), name, seconds)
        add_time(&table, name, json_number_value(seconds), profile);
    add_time(&table, "step", number_at(profile, "step_seconds"), profile);
    return table;
}

struct table operators_table(const json_t *profile)
{
    struct table table = {{"Operator", "#time", "#of step", "#calls", "#GFLOP/s", "#GB/s"}};
    double rest = number_at(profile, "step_seconds");
    FOR_EACH (row, json_at(profile, "operators")) {
        const double seconds = number_at(row, "seconds"), flops = number_at(row, "flops");
        if (row_index >= LONGEST_LIST)
            continue;
        rest -= seconds;
        add_time(&table, text_at(row, "name"), seconds, profile);
        table_cell(&table, "%.0f", number_at(row, "calls"));
        table_cell(&table, "%s", format_number(flops > 0 ? flops / seconds / 1e9 : NAN).text);
        table_cell(&table, "%s", format_number(number_at(row, "bytes") / seconds / 1e9).text);
    }
    add_time(&table, "the rest", rest, profile);
    for (int column = 0; column < 3; column++)
        table_cell(&table, "%s", "");
    return table;
}

/* A new array of the layers, by the falling sum of those keys. */
static json_t *layers_by(const json_t *profile, const char *const *keys, int count)
{
    json_t *rows = json_object();
    FOR_EACH (layer, json_at(profile, "layers")) {
        json_t *row = json_row(rows, text_at(layer, "name"));
        json_object_update(row, layer);
        for (int i = 0; i < count; i++)
            json_add(row, "total", fmax(number_at(layer, keys[i]), 0));
    }
    json_t *sorted = json_sorted_values(rows, "total");
    json_decref(rows);
    return sorted;
}

struct table layers_table(const json_t *profile)
{
    struct table table = {{"Layer", "#time", "#of step", "#forward", "#backward"}};
    json_t *layers = layers_by(profile, (const char *const[]){"seconds"}, 1);
    double rest = number_at(profile, "step_seconds");
    FOR_EACH (layer, layers) {
        if (layer_index >= LONGEST_LIST)
            continue;
        rest -= number_at(layer, "total");
        add_time(&table, text_at(layer, "name"), number_at(layer, "total"), profile);
        table_cell(&table, "%s", format_seconds(number_at(layer, "forward")).text);
        table_cell(&table, "%s", format_seconds(number_at(layer, "backward")).text);
    }
    add_time(&table, "the rest", rest, profile);
    table_cell(&table, "%s", "");
    table_cell(&table, "%s", "");
    json_decref(layers);
    return table;
}

struct table laggards_table(const json_t *profile)
{
    struct table table = {
        {"Below their ceiling", "#time", "#of step", "#calls", "first in", "#rate", "#of ceiling"}};
    FOR_EACH (kernel, json_at(profile, "below_ceiling")) {
        const bool on_memory = strcmp(text_at(kernel, "bound"), "memory") == 0;
        add_time(&table, text_at(kernel, "name"), number_at(kernel, "seconds"), profile);
        table_cell(&table, "%.0f", number_at(kernel, "calls"));
        table_cell(&table, "%s", text_at(kernel, "layer"));
        table_cell(&table, "%s",
                   rate_phrase(number_at(kernel, on_memory ? "bandwidth" : "flop_rate"),
                               on_memory ? "B/s" : "FLOP/s")
                       .text);
        table_cell(&table, "%s", percent_phrase(number_at(kernel, "ceiling_share")).text);
    }
    return table;
}

struct table layer_memory_table(const json_t *profile)
{
    struct table table = {
        {"Memory by layer", "#weights", "#gradients", "#optimiser", "#activations", "#workspace"}};
    json_t *layers = layers_by(profile, memory_roles, MEMORY_ROLES);
    double totals[MEMORY_ROLES] = {0};
    FOR_EACH (layer, layers) {
        if (layer_index < LONGEST_LIST)
            table_cell(&table, "%s", text_at(layer, "name"));
        for (int role = 0; role < MEMORY_ROLES; role++) {
            const double bytes = number_at(layer, memory_roles[role]);
            /* The layers share one workspace. */
            totals[role] = role == MEMORY_ROLES - 1 ? fmax(totals[role], bytes)
                                                    : totals[role] + fmax(bytes, 0);
            if (layer_index < LONGEST_LIST)
                table_cell(&table, "%s", format_bytes(bytes).text);
        }
    }
    table_cell(&table, "all layers");
    for (int role = 0; role < MEMORY_ROLES; role++)
        table_cell(&table, "%s", format_bytes(totals[role]).text);
    json_decref(layers);
    return table;
}

static double rate_at(const json_t *record, const char *series, size_t index)
{
    return json_number_value(
        json_array_get(json_object_get(json_at(record, "series"), series), index));
}

struct table matmul_table(const json_t *record)
{
    struct table table = {{"Matrix product", "#GFLOP/s", "#of peak"}};
    FOR_EACH (side, json_at(record, "series.matmul_size")) {
        const double rate = rate_at(record, "matmul_flop_rate", side_index);
        table_cell(&table, "%.0f x %.0f", json_number_value(side), json_number_value(side));
        table_cell(&table, "%s", format_number(rate / 1e9).text);
        table_cell(&table, "%s",
                   percent_phrase(rate / record_value(record, "peak_flop_rate")).text);
    }
    return table;
}

struct table working_set_table(const json_t *record)
{
    struct table table = {{"Working set", "#read, GB/s"}};
    FOR_EACH (bytes, json_at(record, "series.working_set")) {
        table_cell(&table, "%s", format_bytes(json_number_value(bytes)).text);
        table_cell(&table, "%s",
                   format_number(rate_at(record, "bandwidth", bytes_index) / 1e9).text);
    }
    return table;
}

struct table traffic_table(const json_t *record)
{
    static const char *const rows[][2] = {
        {"multiply-adds, sustained", "flop_rate"},   {"multiply-adds, at best", "peak_flop_rate"},
        {"best matrix product", "matmul_flop_rate"}, {"memory, read", "bandwidth"},
        {"memory, copy", "copy_bandwidth"},          {"memory, triad", "triad_bandwidth"}};
    struct table table = {{"Ceiling", "#rate", "(95%)"}};
    for (size_t i = 0; i < COUNT_OF(rows); i++) {
        const json_t *metrics = json_at(record, "metrics");
        const struct figure figure = figure_at(metrics, rows[i][1]);
        const char *unit = text_at(json_at(metrics, rows[i][1]), "unit");
        if (isnan(figure.value))
            continue;
        table_cell(&table, "%s%s",
                   !starts_with(rows[i][0], "memory") ? ""
                   : *record_gpu_name(record)         ? "GPU "
                                                      : "main ",
                   rows[i][0]);
        table_cell(&table, "%s", rate_phrase(figure.value, unit).text);
        table_cell(&table, "%s", interval_phrase(figure, rate_divisor(figure.value, unit)).text);
    }
    return table;
}

struct table numa_table(const json_t *record)
{
    struct table table = {{"NUMA", "#threads", "#read, GB/s"}};
    FOR_EACH (pair, json_at(record, "numa")) {
        table_cell(&table, "cores of node %.0f, memory of node %.0f", number_at(pair, "cpu_node"),
                   number_at(pair, "memory_node"));
        table_cell(&table, "%.0f", number_at(pair, "threads"));
        table_cell(&table, "%s", format_number(number_at(pair, "bandwidth") / 1e9).text);
    }
    return table;
}

struct table soak_table(const json_t *record)
{
    struct table table = {{"Soak, after", "#GFLOP/s"}};
    const json_t *ends = json_at(record, "series.soak_seconds");
    const size_t count = json_array_size(ends), stride = count / 10 + 1;
    FOR_EACH (end, ends) {
        if (end_index % stride != 0 && end_index + 1 != count)
            continue;
        table_cell(&table, "%s", format_seconds(json_number_value(end)).text);
        table_cell(&table, "%s",
                   format_number(rate_at(record, "soak_flop_rate", end_index) / 1e9).text);
    }
    return table;
}
