#include "cli/cases.h"

#include "base/memory.h"
#include "bench/worker.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const struct workload *const workloads[] = {&train_workload};

const struct workload *workload_find(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(workloads); i++)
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

static int64_t value_count(const struct setting *setting)
{
    /* A path may have a comma in it. */
    if (!(setting->option->flags & OPTION_SWEEP) ||
        (setting->option->type == OPTION_TEXT && access(setting->text, F_OK) == 0))
        return 1;
    int64_t count = 1;
    for (const char *at = setting->text; *at; at++)
        count += *at == ',';
    return count;
}

static char *nth_value(const struct setting *setting, int64_t index)
{
    const char *start = setting->text;
    if (value_count(setting) == 1)
        return xstrdup(start);
    for (; index > 0; index--)
        start = strchr(start, ',') + 1;
    start += strspn(start, " ");
    size_t length = strcspn(start, ",");
    while (length && start[length - 1] == ' ')
        length--;
    return xformat("%.*s", (int)length, start);
}

static bool belongs_to(const struct workload *workload, const struct setting *setting)
{
    return option_find(workload->options, setting->option->name) == setting->option;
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
        const int64_t values = value_count(setting);
        /* What is left of the index picks among the later lists. */
        index *= values;
        char *value = nth_value(setting, index / combinations);
        index %= combinations;
        settings_put(&picked->settings, setting->option, value);
        /* The batch has a column of its own. */
        if (setting->option->flags & OPTION_POSITIONAL)
            picked->name = format_phrase("%s", value);
        else if (values > 1 && strcmp(setting->option->name, "batch") != 0)
            text_append(swept.text, sizeof swept.text, " %s=%s", setting->option->name, value);
        free(value);
    }
    text_append(picked->name.text, sizeof picked->name.text, "%s", swept.text);
}

enum status cases_add_sweep(struct cases *cases, const struct workload *workload,
                            const struct settings *sweep, struct error *error)
{
    int64_t combinations = 1;
    for (int i = 0; i < sweep->count; i++) {
        combinations *= belongs_to(workload, &sweep->all[i]) ? value_count(&sweep->all[i]) : 1;
        if (cases->count + combinations > MAX_CASES)
            return FAIL(error, ST_INVALID, "the lists make more than %d cases", MAX_CASES);
    }
    for (int64_t index = 0; index < combinations; index++) {
        APPEND(cases->all, cases->count,
               (struct bench_case){workload, .config = xcalloc(1, workload->config_size)});
        struct bench_case *added = &cases->all[cases->count - 1];
        pick_values(added, sweep, index, combinations);
        TRY(settings_apply(&added->settings, workload->options, added->config, error));
    }
    return ST_OK;
}

const char *case_output_file(const struct bench_case *of)
{
    return of->workload->output_file ? of->workload->output_file(of->config) : NULL;
}

static enum status check_outputs(const struct cases *cases, int64_t repeats, struct error *error)
{
    for (int i = 0; i < cases->count; i++) {
        const char *path = case_output_file(&cases->all[i]);
        bool repeated = repeats > 1;
        for (int other = 0; path && other < i; other++)
            repeated |= case_output_file(&cases->all[other]) &&
                        strcmp(case_output_file(&cases->all[other]), path) == 0;
        if (path && repeated)
            return FAIL(
                error, ST_INVALID,
                "--save %s: several runs would overwrite each other there. Save one at a time",
                path);
    }
    return ST_OK;
}

enum status cases_describe(struct cases *cases, int64_t repeats, struct error *error)
{
    TRY(check_outputs(cases, repeats, error));
    for (int i = 0; i < cases->count; i++) {
        struct bench_case *next = &cases->all[i];
        if (interruption_requested())
            return FAIL(error, ST_INTERRUPTED, "interrupted before the first case");
        next->description = record_new(next->workload->command);
        if (next->workload->describe(next->config, next->description, &next->obstacle) ==
            ST_INVALID) {
            *error = next->obstacle;
            return ST_INVALID;
        }
    }
    return ST_OK;
}
