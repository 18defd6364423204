#include "cli/suite.h"

#include "base/memory.h"
#include "bench/supervisor.h"
#include "record/document.h"
#include "workloads/devices.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* Where a case runs, given several nodes. */
enum case_scope { AS_PLACED, ON_EVERY_NODE, ON_ALL_NODES };

struct reader {
    struct document file;
    const struct suite_request *request;
};

/* The members of a mapping that are not settings. */
struct parts {
    const char *const *names; /* ends with NULL */
    const yaml_node_t *nodes[8];
};

/* A scalar as it is, or a list joined by commas. NULL after a complaint; else to be freed. */
static char *value_of(struct reader *reader, const yaml_node_t *node,
                      const struct option_def *option)
{
    if (scalar_of(node))
        return xstrdup(scalar_of(node));
    const size_t count = option->flags & OPTION_SWEEP ? item_count(node) : 0;
    char joined[1 << 14] = "";
    bool sound = count > 0;
    for (size_t i = 0; i < count && sound; i++) {
        const char *item = scalar_of(item_at(&reader->file, node, i));
        sound = item && !strchr(item, ',') && strlen(joined) + strlen(item) + 2 < sizeof joined;
        text_append(joined, sizeof joined, "%s%s", i ? "," : "", sound ? item : "");
    }
    if (!sound)
        COMPLAIN(&reader->file, node, "%s takes %s", option->name,
                 option->flags & OPTION_SWEEP
                     ? "one value, or a short list of values without commas, as in [8, 16]"
                     : "one value");
    return sound ? xstrdup(joined) : NULL;
}

static void read_setting(struct reader *reader, const struct option_def *option,
                         const yaml_node_t *node, struct settings *settings)
{
    struct error error;
    char *text = value_of(reader, node, option);
    if (text && setting_check(&(struct setting){option, text}, &error) != ST_OK)
        COMPLAIN(&reader->file, node, "%s", error.text + strspn(error.text, "-"));
    else if (text)
        settings_put(settings, option, text);
    free(text);
}

/* What a workload is run on stands after its name instead, and no file may repartition a GPU. */
static bool is_setting(const struct option_def *option)
{
    if (strcmp(option->name, "reconfigure") == 0)
        return false;
    for (const struct workload *const *workload = workloads; *workload; workload++)
        if (option == (*workload)->options)
            return false;
    return true;
}

static void complain_of_key(struct reader *reader, const yaml_node_t *key,
                            const struct option_def *const *tables, const struct parts *parts)
{
    const struct phrase name = key_of(key);
    struct suggestion suggestion = {.typed = name.text};
    for (const char *const *part = parts->names; *part; part++)
        suggestion_consider(&suggestion, *part);
    for (; *tables; tables++)
        for (const struct option_def *option = *tables; option->name; option++)
            if (is_setting(option))
                suggestion_consider(&suggestion, option->name);
    COMPLAIN(&reader->file, key, "'%s' is not a setting that can stand here.%s", name.text,
             suggestion.best ? suggestion_phrase(&suggestion, "").text
                             : " 'trainmark list quick --yaml' shows the form.");
}

static void read_mapping(struct reader *reader, const yaml_node_t *mapping,
                         const struct option_def *const *tables, struct parts *parts,
                         struct settings *settings)
{
    if (mapping->type != YAML_MAPPING_NODE) {
        COMPLAIN(&reader->file, mapping,
                 "expected lines of the form 'name: value'. 'trainmark list quick --yaml' shows "
                 "the form.");
        return;
    }
    json_t *seen = json_object();
    for (size_t i = 0; i < MIN(pair_count(mapping), 2UL * MOST_MISTAKES) &&
                       !mistakes_are_full(reader->file.mistakes);
         i++) {
        const yaml_node_t *key = key_at(&reader->file, mapping, i),
                          *value = value_at(&reader->file, mapping, i);
        const struct phrase name = key_of(key);
        const struct option_def *option;
        struct error unknown;
        int part = 0;
        while (parts->names[part] && strcmp(parts->names[part], name.text) != 0)
            part++;
        if (json_object_get(seen, name.text))
            COMPLAIN(&reader->file, key, "'%s' is given twice. Does a new case lack its '-'?",
                     name.text);
        else if (parts->names[part])
            parts->nodes[part] = value;
        else if (find_option(tables, name.text, "", &option, &unknown) == ST_OK &&
                 is_setting(option))
            read_setting(reader, option, value, settings);
        else
            complain_of_key(reader, key, tables, parts);
        json_object_set_new_nocheck(seen, name.text, json_true());
    }
    json_decref(seen);
}

static void read_settings(struct reader *reader, const yaml_node_t *mapping,
                          const struct option_def *const *tables, struct settings *settings)
{
    if (mapping)
        read_mapping(reader, mapping, tables, &(struct parts){(const char *const[]){NULL}},
                     settings);
}

static const struct workload *workload_of(struct reader *reader, const yaml_node_t *item)
{
    struct suggestion suggestion = {0};
    struct phrase first_key = {""};
    for (const struct workload *const *workload = workloads; *workload; workload++) {
        for (size_t i = pair_count(item); i-- > 0;) {
            first_key = key_of(key_at(&reader->file, item, i));
            /* "data" is also a setting, of a case whose own first word may be mistyped. */
            if (strcmp(first_key.text, (*workload)->name) == 0 &&
                (*workload != &data_workload || i == 0))
                return *workload;
        }
    }
    suggestion.typed = first_key.text;
    for (const struct workload *const *workload = workloads; *workload; workload++)
        suggestion_consider(&suggestion, (*workload)->name);
    COMPLAIN(&reader->file, item,
             "a case starts with 'train: MODEL', 'infer: MODEL', 'share: MODEL', 'explain: MODEL', "
             "'probe: NAME' or "
             "'data: ACTION'.%s",
             suggestion_phrase(&suggestion, "").text);
    return NULL;
}

/* Whether every device that the strongest layer names is a GPU. */
static bool runs_on_gpu(const struct settings *const *layers, size_t count,
                        const struct settings *left_out)
{
    const char *named = NULL;
    while (count-- > 0 && !named)
        named = layers[count] == left_out ? NULL : settings_get(layers[count], "device");
    char *list = xstrdup(named ? named : "auto"), *rest = list;
    bool all_are = true;
    for (const char *name; (name = strsep(&rest, ","));)
        all_are &= device_means_gpu(name);
    free(list);
    return all_are;
}

static enum case_scope read_scope(struct reader *reader, const yaml_node_t *node)
{
    static const char *const names[] = {"every-node", "all-nodes", NULL};
    static const struct option_def on = {"on", .type = OPTION_CHOICE, .choices = names};
    struct error error;
    int choice = UNSET;
    if (node && option_parse(&on, key_of(node).text, &choice, &error) != ST_OK)
        COMPLAIN(&reader->file, node, "%s", error.text + strspn(error.text, "-"));
    return choice == UNSET ? AS_PLACED : choice ? ON_ALL_NODES : ON_EVERY_NODE;
}

/* False if the case is not for this process. */
static bool fit_scope(const struct suite_request *request, enum case_scope scope,
                      const struct workload *workload, struct settings *settings,
                      struct suite *suite)
{
    static const char *const placing[] = {"hosts", "hostfile", "nodes", "ranks-per-node", "ranks"};
    const struct option_def *nodes = option_find(workload->options, "nodes");
    if (scope == ON_EVERY_NODE) {
        for (size_t i = 0; i < COUNT_OF(placing); i++)
            if (settings_get(request->overrides, placing[i]))
                settings_remove(settings, placing[i]);
        const char *soak = settings_get(settings, "soak"),
                   *duration = settings_get(settings, "duration");
        suite->has_node_step = true;
        suite->node_seconds +=
            SILENCE_LIMIT + strtod(soak ? soak : "", NULL) + strtod(duration ? duration : "", NULL);
        return request->nodes == 0;
    }
    if (scope == ON_ALL_NODES && nodes && !settings_get(settings, "nodes") &&
        !settings_get(settings, "hosts") && !settings_get(settings, "hostfile"))
        settings_put(settings, nodes, format_phrase("%d", request->nodes).text);
    return !request->is_node_step && (scope == AS_PLACED || request->nodes > 1);
}

/* Weakest first: the suite's defaults, the case and its `gpu`, the suite's and the case's `small`,
 * the flags. */
static void read_case(struct reader *reader, const yaml_node_t *item,
                      const struct settings *defaults, const struct settings *shrunk,
                      struct suite *suite, struct cases *cases)
{
    const struct workload *workload = workload_of(reader, item);
    if (!workload)
        return;
    const struct option_def *const tables[] = {workload->options, NULL};
    struct parts parts = {(const char *const[]){workload->name, "small", "gpu", "on", NULL}};
    struct settings own = {0}, small = {0}, on_gpu = {0}, all = {0};
    read_mapping(reader, item, tables, &parts, &own);
    if (parts.nodes[0])
        read_setting(reader, &workload->options[0], parts.nodes[0], &own);
    read_settings(reader, parts.nodes[1], tables, &small);
    read_settings(reader, parts.nodes[2], tables, &on_gpu);
    suite->can_shrink |= small.count > 0;

    const struct settings none = {0}, *layers[] = {&suite->for_runner,
                                                   defaults,
                                                   &own,
                                                   &on_gpu,
                                                   reader->request->small ? shrunk : &none,
                                                   reader->request->small ? &small : &none,
                                                   reader->request->overrides};
    if (on_gpu.count && !runs_on_gpu(layers, COUNT_OF(layers), &on_gpu))
        settings_release(&on_gpu);
    /* First in the list, so that it changes slowest in a sweep. */
    const char *subject = settings_get(&own, workload->options[0].name);
    if (subject)
        settings_put(&all, &workload->options[0], subject);
    for (size_t i = 0; i < COUNT_OF(layers); i++)
        settings_overlay(&all, layers[i], workload->options);
    struct error error;
    const struct phrase place = document_place(&reader->file, item);
    const enum case_scope scope = read_scope(reader, parts.nodes[3]);
    if (subject && fit_scope(reader->request, scope, workload, &all, suite) &&
        cases_add_sweep(cases, workload, &all, place.text, &error) != ST_OK)
        COMPLAIN(&reader->file, item, "%s", error.text);
    settings_release(&own);
    settings_release(&small);
    settings_release(&on_gpu);
    settings_release(&all);
}

static void read_heading(struct reader *reader, const struct parts *parts, struct suite *suite)
{
    static const struct option_def seconds = {"seconds", .type = OPTION_REAL, .min = 1, .max = 1e9};
    struct phrase *texts[] = {&suite->name, &suite->summary};
    struct settings estimate = {0};
    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        if (scalar_of(parts->nodes[i]))
            *texts[i] = format_phrase("%s", scalar_of(parts->nodes[i]));
        else if (parts->nodes[i])
            COMPLAIN(&reader->file, parts->nodes[i], "%s takes one line of text", parts->names[i]);
    }
    if (parts->nodes[2])
        read_setting(reader, &seconds, parts->nodes[2], &estimate);
    suite->seconds = estimate.count ? strtod(estimate.all[0].text, NULL) : NAN;
    settings_release(&estimate);
}

static void read_root(struct reader *reader, const yaml_node_t *root, struct suite *suite,
                      struct cases *cases)
{
    enum { DEFAULTS = 3, SMALL, CASES };
    struct parts parts = {
        (const char *const[]){"name", "summary", "seconds", "defaults", "small", "cases", NULL}};
    const struct option_def *const top[] = {reader->request->runner_options, NULL}, *any[8] = {0};
    struct settings defaults = {0}, shrunk = {0};
    for (int i = 0; workloads[i]; i++)
        any[i] = workloads[i]->options;
    read_mapping(reader, root, top, &parts, &suite->for_runner);
    read_heading(reader, &parts, suite);
    read_settings(reader, parts.nodes[DEFAULTS], any, &defaults);
    read_settings(reader, parts.nodes[SMALL], any, &shrunk);
    suite->can_shrink = shrunk.count > 0;

    const yaml_node_t *list = parts.nodes[CASES];
    const size_t count = item_count(list);
    if (count > MAX_CASES)
        COMPLAIN(&reader->file, list, "a suite has %d cases at most", MAX_CASES);
    else if (!count && root->type == YAML_MAPPING_NODE)
        COMPLAIN(&reader->file, list ? list : root,
                 "a suite needs 'cases:', and under it lines such as '- train: resnet50'");
    for (size_t i = 0; i < count && count <= MAX_CASES && !mistakes_are_full(reader->file.mistakes);
         i++)
        read_case(reader, item_at(&reader->file, list, i), &defaults, &shrunk, suite, cases);
    settings_release(&defaults);
    settings_release(&shrunk);
}

void suite_read(struct suite *suite, const struct suite_request *request, struct cases *cases,
                json_t *mistakes)
{
    const struct suite_text *text = request->text;
    struct reader reader = {
        {text->name, "suite", "'trainmark list quick --yaml' prints one to edit", mistakes},
        request};
    *suite = (struct suite){format_phrase("%s", basename(text->name)), .seconds = NAN};
    const yaml_node_t *root = document_parse(&reader.file, text->yaml, text->size);
    if (root)
        read_root(&reader, root, suite, cases);
    cases_tell_apart(cases);
    document_release(&reader.file);
}
