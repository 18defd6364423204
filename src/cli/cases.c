#include "cli/cases.h"

#include "analysis/groups.h"
#include "base/interruption.h"
#include "base/memory.h"
#include "base/random.h"
#include "probes/probe.h"
#include "record/mistakes.h"
#include "share/share.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

const struct workload *const workloads[] = {&train_workload,
                                            &infer_workload,
                                            &share_workload,
                                            &explain_workload,
                                            &probe_workload,
                                            &data_workload,
                                            NULL};

const struct workload *workload_find(const char *name)
{
    for (size_t i = 0; workloads[i]; i++)
        if (strcmp(workloads[i]->name, name) == 0)
            return workloads[i];
    return NULL;
}

void cases_release(struct cases *cases)
{
    for (int i = 0; i < cases->count; i++) {
        settings_release(&cases->all[i].settings);
        free(cases->all[i].config);
        json_decref(cases->all[i].description);
    }
    free(cases->all);
    *cases = (struct cases){0};
}

static bool belongs_to(const struct workload *workload, const struct setting *setting)
{
    return option_find(workload->options, setting->option->name) == setting->option;
}

static size_t text_bytes(const struct settings *settings)
{
    size_t bytes = 0;
    for (int i = 0; i < settings->count; i++)
        bytes += strlen(settings->all[i].text);
    return bytes;
}

static bool tells_apart(const struct settings *sweep, const struct setting *setting, int64_t values,
                        const char *value)
{
    const char *name = setting->option->name;
    /* The batch has a column of its own. Cases about the cache are about their data too. */
    if (strcmp(name, "batch") == 0 || (strcmp(name, "shards") == 0 && strcmp(value, "0") == 0))
        return false;
    return values > 1 || (strcmp(name, "data") == 0 && settings_get(sweep, "cache"));
}

static void pick_values(struct bench_case *picked, const struct settings *sweep, int64_t index,
                        int64_t combinations)
{
    struct phrase swept = {""};
    picked->name = format_phrase("%s", picked->workload->name);
    for (int i = 0; i < sweep->count; i++) {
        const struct setting *setting = &sweep->all[i];
        if (!belongs_to(picked->workload, setting))
            continue;
        const int64_t values = setting_value_count(setting);
        /* What is left of the index picks among the later lists. */
        index *= values;
        char *value = setting_value(setting, index / combinations);
        index %= combinations;
        settings_put(&picked->settings, setting->option, value);
        if (setting->option == picked->workload->options)
            picked->name = option_find(picked->workload->options, "model")
                               ? format_phrase("%s", value)
                               : format_phrase("%s %s", picked->workload->name, value);
        else if (setting->option->flags & OPTION_POSITIONAL)
            text_append(picked->name.text, sizeof picked->name.text, " %s", value);
        else if (tells_apart(sweep, setting, values, value))
            text_append(swept.text, sizeof swept.text, " %s=%s", setting->option->name, value);
        free(value);
    }
    text_append(picked->name.text, sizeof picked->name.text, "%s", swept.text);
}

/* Takes over its settings. */
static enum status add_case(struct cases *cases, struct bench_case added, struct error *error)
{
    const struct workload *workload = added.workload;
    added.config = xcalloc(1, workload->config_size);
    const enum status status =
        settings_apply(&added.settings, workload->options, added.config, error);
    const int gpus =
        status == ST_OK && workload->gpus_in_turn ? workload->gpus_in_turn(added.config) : 0;
    if (status == ST_OK && !gpus) {
        APPEND(cases->all, cases->count, added);
        return ST_OK;
    }
    for (int gpu = 0; gpu < gpus; gpu++) {
        struct bench_case on_one = {workload, .name = added.name, .place = added.place};
        for (int i = 0; i < added.settings.count; i++)
            settings_put(&on_one.settings, added.settings.all[i].option,
                         added.settings.all[i].text);
        settings_put(&on_one.settings, option_find(workload->options, "device"),
                     format_phrase("cuda:%d", gpu).text);
        text_append(on_one.name.text, sizeof on_one.name.text, " device=cuda:%d", gpu);
        add_case(cases, on_one, error);
    }
    settings_release(&added.settings);
    free(added.config);
    return status;
}

enum status cases_add_sweep(struct cases *cases, const struct workload *workload,
                            const struct settings *sweep, const char *place, struct error *error)
{
    int64_t combinations = 1;
    for (int i = 0; i < sweep->count; i++) {
        TRY(setting_check(&sweep->all[i], error));
        combinations *=
            belongs_to(workload, &sweep->all[i]) ? setting_value_count(&sweep->all[i]) : 1;
        if (cases->count + combinations > MAX_CASES)
            return FAIL(error, ST_INVALID, "the lists make more than %d cases", MAX_CASES);
    }
    for (int64_t index = 0; index < combinations; index++) {
        struct bench_case picked = {workload, .place = format_phrase("%s", place)};
        pick_values(&picked, sweep, index, combinations);
        cases->text_bytes += text_bytes(&picked.settings);
        TRY(add_case(cases, picked, error));
        if (cases->text_bytes > MAX_CASES_TEXT)
            return FAIL(error, ST_INVALID, "the settings of all cases come to over %s",
                        format_bytes(MAX_CASES_TEXT).text);
    }
    return ST_OK;
}

static json_t *namesakes_of(json_t *by_name, const struct bench_case *of)
{
    return json_row(by_name, format_phrase("%s %s", of->workload->name, of->name.text).text);
}

static struct phrase setting_phrase(const struct setting *setting)
{
    return format_phrase(" %s=%s", setting->option->name, setting->text);
}

void cases_tell_apart(struct cases *cases)
{
    json_t *by_name = json_object();
    for (const struct bench_case *of = cases->all; of < cases->all + cases->count; of++) {
        json_t *namesakes = namesakes_of(by_name, of);
        const char *batch = settings_get(&of->settings, "batch");
        const struct phrase of_batch = format_phrase("batch %s", batch ? batch : "");
        json_add(namesakes, "clashes", json_object_get(namesakes, of_batch.text) != NULL);
        json_add(namesakes, of_batch.text, 1);
        json_add(namesakes, "cases", 1);
        for (int i = 0; i < of->settings.count; i++)
            json_add(namesakes, setting_phrase(&of->settings.all[i]).text, 1);
    }
    for (struct bench_case *of = cases->all; of < cases->all + cases->count; of++) {
        const json_t *namesakes = namesakes_of(by_name, of);
        for (int i = 0; i < of->settings.count && number_at(namesakes, "clashes") > 0; i++) {
            const struct phrase setting = setting_phrase(&of->settings.all[i]);
            if (!starts_with(setting.text, " batch=") &&
                json_number_value(json_object_get(namesakes, setting.text)) <
                    number_at(namesakes, "cases"))
                text_append(of->name.text, sizeof of->name.text, "%s", setting.text);
        }
    }
    json_decref(by_name);
}

struct ranks_wish case_wish(const struct bench_case *of)
{
    return of->workload->wish ? of->workload->wish(of->config) : (struct ranks_wish){0};
}

json_t *case_command(const struct bench_case *of)
{
    json_t *words = json_pack("[ss]", "trainmark", of->workload->name);
    size_t positionals = 0;
    for (int i = 0; i < of->settings.count; i++) {
        const struct option_def *option = of->settings.all[i].option;
        const char *text = of->settings.all[i].text;
        char *flag = xformat("--%s=%s", option->name, text);
        if (option->flags & OPTION_POSITIONAL)
            json_array_insert_new(words, option == of->workload->options ? 2 : 2 + positionals,
                                  json_text(text));
        else
            json_array_append_new(words, json_text(flag));
        positionals += (option->flags & OPTION_POSITIONAL) != 0;
        free(flag);
    }
    return words;
}

struct phrase case_key(const struct bench_case *of)
{
    /* These change what a run does, but are no settings of its record. */
    static const char *const others[] = {"warmup", "tune", "save", "outputs", "strict"};
    json_t *settings = json_copy(json_at(of->description, "config"));
    for (size_t i = 0; i < COUNT_OF(others); i++)
        record_set(settings, others[i], json_text(settings_get(&of->settings, others[i])));
    /* Data that is generated or packed for the run is not described until then, so its flags stand
     * in. */
    if (json_object_get(settings, "look_alike") || json_object_get(settings, "shards"))
        record_set(settings, "flags", case_command(of));
    char *text = json_dumps(settings, JSON_SORT_KEYS);
    json_decref(settings);
    const struct phrase key =
        format_phrase("%016" PRIx64, random_key(random_key(0, of->workload->name), text));
    free(text);
    return key;
}

static void check_output(const struct bench_case *of, int64_t repeats, json_t *outputs,
                         json_t *mistakes)
{
    const struct footprint footprint = of->workload->footprint(of->config);
    const char *path = footprint.output;
    if (path && (repeats > 1 || json_object_get(outputs, path)))
        mistakes_add(mistakes, of->place.text,
                     "--%s %s: several runs would overwrite each other there. Save one at a time",
                     footprint.output_flag, path);
    if (path)
        json_row(outputs, path);
}

enum status cases_describe(struct cases *cases, int64_t repeats, json_t *marks, json_t *mistakes,
                           struct error *error)
{
    json_t *outputs = json_object();
    for (int i = 0; i < cases->count && !mistakes_are_full(mistakes) && !interruption_requested();
         i++) {
        struct bench_case *next = &cases->all[i];
        next->description = record_new(next->workload->name);
        const enum status status =
            next->workload->describe(next->config, next->description, &next->obstacle);
        if (json_at(next->description, "mistakes"))
            json_object_update(mistakes, json_at(next->description, "mistakes"));
        else if (status == ST_INVALID)
            mistakes_add(mistakes, next->place.text, "%s", next->obstacle.text);
        json_object_update(json_at(next->description, "config"), marks);
        if (!strstr(next->name.text, " size="))
            text_append(next->name.text, sizeof next->name.text, "%s", size_tag(next->description));
        check_output(next, repeats, outputs, mistakes);
    }
    json_decref(outputs);
    if (interruption_requested())
        return FAIL(error, ST_INTERRUPTED, "interrupted before the first case");
    return mistakes_report(mistakes, error);
}
