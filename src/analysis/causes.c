/* Why two results differ: their operators, and their systems. */
#include "analysis/compare.h"

#include "base/memory.h"
#include "record/reading.h"

#include <math.h>
#include <string.h>

/* Adds one side's column, scaled so that it sums to the side's measured time for a sample. */
static void add_operators(json_t *rows, const char *side, const struct run_group *group,
                          bool is_profiled)
{
    const json_t *record = group_record_with(group, is_profiled ? "profile" : "kernels");
    const json_t *parts = json_at(record, is_profiled ? "profile.operators" : "kernels");
    double total = is_profiled ? number_at(record, "profile.step_seconds") : 0;
    FOR_EACH (part, is_profiled ? NULL : parts)
        total += number_at(part, "seconds") * number_at(part, "uses");
    FOR_EACH (part, total > 0 ? parts : NULL) {
        const char *name = text_at(part, is_profiled ? "name" : "op");
        const double seconds =
            number_at(part, "seconds") * (is_profiled ? 1 : number_at(part, "uses"));
        json_t *row = json_row(rows, format_phrase("%.*s", (int)strcspn(name, "+"), name).text);
        json_add(row, side, seconds / total / group->figure.value);
    }
}

json_t *operator_gaps(const struct run_group *a, const struct run_group *b, bool *is_profiled)
{
    json_t *rows = json_object();
    *is_profiled = group_record_with(a, "profile") && group_record_with(b, "profile");
    if (*is_profiled || (group_record_with(a, "kernels") && group_record_with(b, "kernels"))) {
        add_operators(rows, "a", a, *is_profiled);
        add_operators(rows, "b", b, *is_profiled);
    }
    const double gap = 1 / a->figure.value - 1 / b->figure.value;
    const char *name;
    json_t *row;
    json_object_foreach (rows, name, row) {
        json_add(row, "a", 0);
        json_add(row, "b", 0);
        record_set(row, "share_of_gap",
                   json_number((number_at(row, "a") - number_at(row, "b")) / gap));
    }
    json_t *sorted = json_sorted_values(rows, "share_of_gap");
    json_decref(rows);
    return sorted;
}

static void add_difference(json_t *rows, const char *name, const json_t *a, const json_t *b)
{
    const struct phrase first = system_value_phrase(name, a), second = system_value_phrase(name, b);
    if (strcmp(first.text, second.text) != 0)
        json_array_append_new(rows, json_pack("{s:o, s:o, s:o}", "name", json_text(name), "a",
                                              json_text(first.text), "b", json_text(second.text)));
}

static void add_differences(json_t *rows, const json_t *a, const json_t *b, bool descends)
{
    json_t *keys = json_object(), *value;
    const char *key;
    json_object_update(keys, (json_t *)a);
    json_object_update(keys, (json_t *)b);
    /* Free memory differs from minute to minute. */
    json_object_del(keys, "memory_available");
    json_object_foreach (keys, key, value) {
        if (descends && json_is_object(value))
            add_differences(rows, json_object_get(a, key), json_object_get(b, key), false);
        else
            add_difference(rows, key, json_object_get(a, key), json_object_get(b, key));
    }
    json_decref(keys);
}

json_t *system_differences(const json_t *a, const json_t *b)
{
    json_t *rows = json_array();
    add_differences(rows, a, b, true);
    return rows;
}

static struct phrase ports_phrase(const json_t *ports)
{
    struct phrase list = {""};
    FOR_EACH (port, ports) {
        const double rate = number_at(port, "rate");
        text_append(list.text, sizeof list.text, "%s%s %s%s", *list.text ? ", " : "",
                    text_at(port, "name"), text_at(port, "state"),
                    isnan(rate) ? "" : format_phrase(" at %g Gbit/s", rate * 8e-9).text);
    }
    return *list.text ? list : (struct phrase){"none"};
}

/* Neighbours of one kind are counted, and what tells single cards apart is left out. */
static struct phrase gpus_phrase(const json_t *gpus)
{
    struct phrase list = {""};
    size_t alike = 0;
    FOR_EACH (gpu, gpus) {
        const json_t *next = json_array_get(gpus, gpu_index + 1);
        alike++;
        if (next && strcmp(text_at(gpu, "name"), text_at(next, "name")) == 0)
            continue;
        text_append(list.text, sizeof list.text, "%s%s%s with %s", *list.text ? " and " : "",
                    alike > 1 ? format_phrase("%zu x ", alike).text : "", text_at(gpu, "name"),
                    format_bytes(number_at(gpu, "memory")).text);
        alike = 0;
    }
    return *list.text ? list : (struct phrase){"none"};
}

struct phrase system_value_phrase(const char *key, const json_t *value)
{
    if (strcmp(key, "gpus") == 0)
        return gpus_phrase(value);
    if (json_is_number(value) && (starts_with(key, "memory") || ends_with(key, "_cache")))
        return format_bytes(json_number_value(value));
    if (strcmp(key, "network") == 0 || strcmp(key, "infiniband") == 0)
        return ports_phrase(value);
    if (strcmp(key, "numa") != 0 || !json_is_array(value))
        return value_phrase(value);
    struct phrase list =
        format_phrase("%zu node%s", json_array_size(value), json_array_size(value) == 1 ? "" : "s");
    FOR_EACH (node, value)
        text_append(list.text, sizeof list.text, "%s CPUs %s with %s", node_index ? ";" : ":",
                    text_at(node, "cpus"), format_bytes(number_at(node, "memory")).text);
    return list;
}
