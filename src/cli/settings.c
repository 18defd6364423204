#include "cli/settings.h"

#include "base/memory.h"
#include "base/text.h"

#include <stdlib.h>
#include <string.h>

void settings_release(struct settings *settings)
{
    for (int i = 0; i < settings->count; i++)
        free(settings->all[i].text);
    free(settings->all);
    *settings = (struct settings){0};
}

void settings_put(struct settings *settings, const struct option_def *option, const char *text)
{
    char *copy = xstrdup(text);
    for (int i = 0; i < settings->count; i++) {
        if (settings->all[i].option == option) {
            free(settings->all[i].text);
            settings->all[i].text = copy;
            return;
        }
    }
    APPEND(settings->all, settings->count, (struct setting){option, copy});
}

void settings_put_all(struct settings *settings, const struct settings *from)
{
    for (int i = 0; i < from->count; i++)
        settings_put(settings, from->all[i].option, from->all[i].text);
}

const char *settings_get(const struct settings *settings, const char *name)
{
    for (int i = 0; i < settings->count; i++)
        if (strcmp(settings->all[i].option->name, name) == 0)
            return settings->all[i].text;
    return NULL;
}

enum status settings_apply(const struct settings *settings, const struct option_def *table,
                           void *config, struct error *error)
{
    options_set_defaults(table, config);
    for (int i = 0; i < settings->count; i++) {
        const struct setting *setting = &settings->all[i];
        if (option_find(table, setting->option->name) == setting->option)
            TRY(option_parse(setting->option, setting->text, config, error));
    }
    return ST_OK;
}

enum status find_option(const struct option_def *const *tables, const char *name,
                        const char *prefix, const struct option_def **found, struct error *error)
{
    struct suggestion suggestion = {.typed = name};
    for (; *tables; tables++) {
        if ((*found = option_find(*tables, name)))
            return ST_OK;
        for (const struct option_def *option = *tables; option->name; option++)
            suggestion_consider(&suggestion, option->name);
    }
    return FAIL(error, ST_INVALID, "unknown %s '%s%s'.%s", *prefix ? "flag" : "setting", prefix,
                name, suggestion_phrase(&suggestion, prefix).text);
}

static enum status read_positional(struct settings *settings,
                                   const struct option_def *const *tables, const char *word,
                                   struct error *error)
{
    for (; *tables; tables++) {
        for (const struct option_def *option = *tables; option->name; option++) {
            if (option->flags & OPTION_POSITIONAL && !settings_get(settings, option->name)) {
                settings_put(settings, option, word);
                return ST_OK;
            }
        }
    }
    return FAIL(error, ST_INVALID,
                "unexpected argument '%s'. Write a list with commas and no spaces, as in 16,32",
                word);
}

/* Reads the flag at arguments[*at], and moves on past its value. */
static enum status read_flag(struct settings *settings, const struct option_def *const *tables,
                             int count, char *const *arguments, int *at, struct error *error)
{
    const char *word = arguments[*at] + strspn(arguments[*at], "-"), *equals = strchr(word, '=');
    const struct phrase name = format_phrase("%.*s", (int)strcspn(word, "="), word);
    const struct option_def *option;
    TRY(find_option(tables, name.text, "--", &option, error));
    if (word != arguments[*at] + 2)
        return FAIL(error, ST_INVALID, "unknown flag '%s'. Did you mean --%s?", arguments[*at],
                    name.text);
    if (equals)
        settings_put(settings, option, equals + 1);
    else if (option->type == OPTION_SWITCH)
        settings_put(settings, option, "yes");
    else if (*at + 1 < count && !starts_with(arguments[*at + 1], "--"))
        settings_put(settings, option, arguments[++*at]);
    else
        return FAIL(error, ST_INVALID, "--%s needs a value", option->name);
    return ST_OK;
}

enum status settings_read_arguments(struct settings *settings,
                                    const struct option_def *const *tables, int count,
                                    char *const *arguments, struct error *error)
{
    for (int at = 0; at < count; at++) {
        if (arguments[at][0] == '-')
            TRY(read_flag(settings, tables, count, arguments, &at, error));
        else
            TRY(read_positional(settings, tables, arguments[at], error));
    }
    return ST_OK;
}
