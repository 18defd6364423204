/* Versions and settings in which some nodes differ from most. */
#include "analysis/fleet/fleet.h"
#include "base/memory.h"

#include <math.h>
#include <string.h>

/* Firmware keeps a little more memory on one node than on another. */
static const double SAME_AMOUNT = 0.02;

static bool is_each_nodes_own(const char *key)
{
    return strstr(" host memory_available numa uuid bus_id index numa_node nvml_problem "
                  "CUDA_VISIBLE_DEVICES name ",
                  format_phrase(" %s ", key).text);
}

static void flatten(json_t *facts, const char *path, json_t *value, int depth)
{
    const char *key;
    json_t *member;
    if (depth > 4)
        return;
    json_object_foreach (value, key, member)
        if (!is_each_nodes_own(key) || (starts_with(path, "gpus") && strcmp(key, "name") == 0))
            flatten(facts, format_phrase("%s%s%s", path, *path ? "." : "", key).text, member,
                    depth + 1);
    FOR_EACH (item, value) {
        const bool is_gpu = strcmp(path, "gpus") == 0;
        /* Containers come and go with their interfaces, which have no rate. */
        if (is_gpu || !json_is_null(json_at(item, "rate")))
            flatten(facts,
                    (is_gpu ? format_phrase("gpus.%zu", item_index)
                            : format_phrase("%s.%s", path, text_at(item, "name")))
                        .text,
                    item, depth + 1);
    }
    if (json_is_array(value) && strcmp(path, "network") != 0)
        json_object_set_new_nocheck(facts, path, json_integer((json_int_t)json_array_size(value)));
    else if (!json_is_object(value) && !json_is_array(value))
        json_object_set_nocheck(facts, path, value);
}

json_t *facts_of(const json_t *record)
{
    json_t *facts = json_object();
    flatten(facts, "", json_at(record, "system"), 0);
    if (record_is_imported(record))
        json_object_del(facts, "cpu");
    else
        json_object_set(facts, "trainmark", json_at(record, "run.version"));
    return facts;
}

static void add_host(json_t *by_value, const char *value, json_t *host)
{
    json_t *row = json_row(by_value, value);
    if (!json_at(row, "hosts"))
        record_set(row, "hosts", json_array());
    json_array_append(json_at(row, "hosts"), host);
    json_add(row, "count", 1);
}

static void compare_fact(const struct fleet *fleet, const json_t *all_facts, const char *key)
{
    json_t *by_value = json_object();
    FOR_EACH (entry, all_facts) {
        const json_t *value = json_object_get(json_at(entry, "facts"), key);
        if (value ||
            (starts_with(key, "environment.") && json_object_get(json_at(entry, "facts"), "cpu")))
            add_host(by_value, value_phrase(value).text, json_at(entry, "host"));
    }
    json_t *falling = json_sorted_values(by_value, "count");
    const char *usual = text_at(json_array_get(falling, 0), "name");
    FOR_EACH (row, falling) {
        const bool is_near =
            ends_with(key, "memory") &&
            fabs(strtod(text_at(row, "name"), NULL) / strtod(usual, NULL) - 1) < SAME_AMOUNT;
        if (row_index && !is_near)
            json_array_append_new(json_at(fleet->record, "odd_settings"),
                                  json_pack("{s:o, s:s, s:s, s:O}", "name", json_text(key), "usual",
                                            usual, "value", text_at(row, "name"), "hosts",
                                            json_at(row, "hosts")));
    }
    json_decref(falling);
    json_decref(by_value);
}

void list_differences(const struct fleet *fleet)
{
    enum { MOST_FACTS = 2000 };
    json_t *all_facts = json_array(), *keys = json_object(), *unused;
    const char *key;
    FOR_EACH (host, json_at(fleet->record, "fleet.hosts")) {
        json_t *facts = facts_of(json_at(json_object_get(fleet->nodes, string_of(host)), "latest"));
        if (json_object_size(keys) < MOST_FACTS)
            json_object_update_missing(keys, facts);
        json_array_append_new(all_facts, json_pack("{s:O, s:o}", "host", host, "facts", facts));
    }
    json_object_foreach (keys, key, unused)
        compare_fact(fleet, all_facts, key);
    json_decref(keys);
    json_decref(all_facts);
}
