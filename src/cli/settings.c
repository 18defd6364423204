#include "cli/settings.h"

#include "base/file.h"
#include "base/memory.h"
#include "base/text.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MAX_LIST_LENGTH = 1000 };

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

static void drop_replaced(struct settings *settings, const char *replaced)
{
    int kept = 0;
    for (int i = 0; i < settings->count; i++) {
        if (strstr(replaced, format_phrase(" %s ", settings->all[i].option->name).text))
            free(settings->all[i].text);
        else
            settings->all[kept++] = settings->all[i];
    }
    settings->count = kept;
}

void settings_overlay(struct settings *settings, const struct settings *stronger,
                      const struct option_def *table)
{
    for (int i = 0; i < stronger->count; i++) {
        const struct option_def *option = option_find(table, stronger->all[i].option->name);
        if (option && option->replaces)
            drop_replaced(settings, option->replaces);
    }
    for (int i = 0; i < stronger->count; i++) {
        const struct option_def *option = option_find(table, stronger->all[i].option->name);
        if (option)
            settings_put(settings, option, stronger->all[i].text);
    }
}

int64_t setting_value_count(const struct setting *setting)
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

char *setting_value(const struct setting *setting, int64_t index)
{
    const char *start = setting->text;
    if (setting_value_count(setting) == 1)
        return xstrdup(start);
    for (; index > 0; index--)
        start = strchr(start, ',') + 1;
    start += strspn(start, " ");
    size_t length = strcspn(start, ",");
    while (length && start[length - 1] == ' ')
        length--;
    return xformat("%.*s", (int)length, start);
}

enum status setting_check(const struct setting *setting, struct error *error)
{
    struct option_def option = *setting->option;
    union {
        int64_t whole;
        double real;
        const char *text;
    } field;
    const int64_t count = setting_value_count(setting);
    enum status status = ST_OK;
    option.offset = 0;
    if (count > MAX_LIST_LENGTH)
        return FAIL(error, ST_INVALID, "--%s: a list has %d values at most", option.name,
                    MAX_LIST_LENGTH);
    for (int64_t i = 0; i < count && status == ST_OK; i++) {
        char *value = setting_value(setting, i);
        status = option_parse(&option, value, &field, error);
        if (status == ST_OK && i > 0 && option.type != OPTION_TEXT && value[0] == '0' &&
            isdigit((unsigned char)value[1]))
            status = FAIL(error, ST_INVALID,
                          "--%s: a comma makes '%s' a list. Write a number without one",
                          option.name, setting->text);
        free(value);
    }
    return status;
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

/* Only a command's own table, which is its first, has arguments without a flag. */
static const struct option_def *next_positional(const struct settings *settings,
                                                const struct option_def *table)
{
    for (; table->name; table++)
        if (table->flags & OPTION_POSITIONAL &&
            (table->flags & OPTION_MANY || !settings_get(settings, table->name)))
            return table;
    return NULL;
}

static enum status read_positional(struct settings *settings,
                                   const struct option_def *const *tables, const char *word,
                                   struct error *error)
{
    const struct option_def *option = next_positional(settings, tables[0]);
    if (!option)
        return FAIL(error, ST_INVALID,
                    "unexpected argument '%s'. Write a list with commas and no spaces, as in 16,32",
                    word);
    const char *earlier = settings_get(settings, option->name);
    char *words = xformat("%s%s%s", earlier ? earlier : "", earlier ? "\n" : "", word);
    settings_put(settings, option, words);
    free(words);
    return ST_OK;
}

/* After a flag whose value is optional, a word is first of all the command's own argument. But a
 * flag that takes a number leaves only a missing first argument, or a folder. */
static bool is_own_argument(const struct settings *settings, const struct option_def *table,
                            const struct option_def *flag, const char *word)
{
    const struct option_def *next = next_positional(settings, table);
    char *end;
    if (!next || strcmp(word, "-") == 0)
        return false;
    if (flag->type != OPTION_REAL)
        return true;
    (void)strtod(word, &end);
    return *end && (next == table || is_folder(word));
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
    const bool is_followed = *at + 1 < count && !starts_with(arguments[*at + 1], "--");
    if (equals)
        settings_put(settings, option, equals + 1);
    else if (option->type == OPTION_SWITCH)
        settings_put(settings, option, "yes");
    else if (option->implied &&
             (!is_followed || is_own_argument(settings, tables[0], option, arguments[*at + 1])))
        settings_put(settings, option, option->implied);
    else if (is_followed)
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

void settings_remove(struct settings *settings, const char *name)
{
    drop_replaced(settings, format_phrase(" %s ", name).text);
}
