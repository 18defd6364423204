#include "base/options.h"

#include "base/memory.h"
#include "base/rates.h"
#include "base/text.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum { HELP_COLUMN = 26, HELP_WIDTH = 100 };

const struct option_def *option_find(const struct option_def *table, const char *name)
{
    for (; table->name; table++)
        if (strcmp(table->name, name) == 0)
            return table;
    return NULL;
}

static struct phrase list_choices(const struct option_def *option)
{
    struct phrase list = {""};
    for (const char *const *choice = option->choices; *choice; choice++) {
        const char *before = choice == option->choices ? "" : choice[1] ? ", " : " or ";
        text_append(list.text, sizeof list.text, "%s%s", before, *choice);
    }
    return list;
}

/* NaN for a unit that the option does not have. */
static double unit_factor(const struct option_def *option, const char *unit)
{
    static const struct {
        const char *name;
        unsigned kind;
        double factor;
    } units[] = {
        {"b", OPTION_BYTES, 1},    {"k", OPTION_BYTES, 0x1p10},  {"kib", OPTION_BYTES, 0x1p10},
        {"kb", OPTION_BYTES, 1e3}, {"m", OPTION_BYTES, 0x1p20},  {"mib", OPTION_BYTES, 0x1p20},
        {"mb", OPTION_BYTES, 1e6}, {"g", OPTION_BYTES, 0x1p30},  {"gib", OPTION_BYTES, 0x1p30},
        {"gb", OPTION_BYTES, 1e9}, {"us", OPTION_SECONDS, 1e-6}, {"ms", OPTION_SECONDS, 1e-3},
        {"s", OPTION_SECONDS, 1},
    };
    for (size_t i = 0; i < sizeof units / sizeof units[0]; i++)
        if (option->flags & units[i].kind && strcasecmp(unit + (*unit == ' '), units[i].name) == 0)
            return units[i].factor;
    return *unit ? NAN : 1;
}

static enum status parse_number(const struct option_def *option, const char *text, void *field,
                                struct error *error)
{
    if (option->flags & OPTION_RATE)
        return parse_byte_rate(text, field, error) == ST_OK
                   ? ST_OK
                   : error_prefix(error, "--%s", option->name);
    char *end;
    const bool whole = option->type == OPTION_INT, is_size = option->flags & OPTION_BYTES;
    double value = whole && !is_size ? (double)strtoll(text, &end, 10) : strtod(text, &end);
    value *= unit_factor(option, end);
    if (end == text || isnan(value))
        return FAIL(error, ST_INVALID, "--%s: '%s' is not a %s", option->name, text,
                    is_size ? "size, such as 4096 or 64MiB"
                    : whole ? "whole number"
                            : "number");
    if (option->flags & OPTION_BRIEF && !*end && value >= 1)
        return FAIL(error, ST_INVALID, "--%s: %s needs a unit, as in %sms", option->name, text,
                    text);
    if (value < option->min || value > option->max)
        return FAIL(error, ST_INVALID, "--%s: %s is outside the range %.16g to %.16g", option->name,
                    text, option->min, option->max);
    if (whole)
        *(int64_t *)field = (int64_t)value;
    else
        *(double *)field = value;
    return ST_OK;
}

static enum status parse_choice(const struct option_def *option, const char *text, int *field,
                                struct error *error)
{
    struct suggestion suggestion = {.typed = text};
    for (int i = 0; option->choices[i]; i++) {
        if (strcasecmp(option->choices[i], text) == 0) {
            *field = i;
            return ST_OK;
        }
        suggestion_consider(&suggestion, option->choices[i]);
    }
    return FAIL(error, ST_INVALID, "%s%s: '%s' is not one of %s.%s",
                option->flags & OPTION_POSITIONAL ? "" : "--", option->name, text,
                list_choices(option).text, suggestion_phrase(&suggestion, "").text);
}

static enum status parse_switch(const struct option_def *option, const char *text, bool *field,
                                struct error *error)
{
    *field = strcasecmp(text, "yes") == 0 || strcasecmp(text, "true") == 0;
    if (*field || strcasecmp(text, "no") == 0 || strcasecmp(text, "false") == 0)
        return ST_OK;
    return FAIL(error, ST_INVALID, "--%s: '%s' is not yes or no", option->name, text);
}

enum status option_parse(const struct option_def *option, const char *text, void *config,
                         struct error *error)
{
    void *field = (char *)config + option->offset;
    if (!*text && option->flags & OPTION_POSITIONAL)
        return FAIL(error, ST_INVALID, "the %s's name is empty", option->name);
    if (!*text)
        return FAIL(error, ST_INVALID, "--%s: the value is empty", option->name);
    switch (option->type) {
    case OPTION_SWITCH:
        return parse_switch(option, text, field, error);
    case OPTION_INT:
    case OPTION_REAL:
        return parse_number(option, text, field, error);
    case OPTION_CHOICE:
        return parse_choice(option, text, field, error);
    case OPTION_TEXT:
        *(const char **)field = text;
        break;
    }
    return ST_OK;
}

static void set_unset(const struct option_def *option, void *field)
{
    switch (option->type) {
    case OPTION_SWITCH:
        *(bool *)field = false;
        break;
    case OPTION_INT:
        *(int64_t *)field = UNSET;
        break;
    case OPTION_REAL:
        *(double *)field = NAN;
        break;
    case OPTION_CHOICE:
        *(int *)field = UNSET;
        break;
    case OPTION_TEXT:
        *(const char **)field = NULL;
        break;
    }
}

void options_set_defaults(const struct option_def *table, void *config)
{
    struct error error;
    for (const struct option_def *option = table; option->name; option++) {
        if (!option->initial)
            set_unset(option, (char *)config + option->offset);
        else if (option_parse(option, option->initial, config, &error) != ST_OK)
            BUG("bad default: %s", error.text);
    }
}

static void print_wrapped(const char *text, FILE *stream)
{
    while (strlen(text) > HELP_WIDTH - HELP_COLUMN) {
        const char *space = memrchr(text, ' ', HELP_WIDTH - HELP_COLUMN + 1);
        if (!space)
            break;
        fprintf(stream, "%.*s\n%*s", (int)(space - text), text, HELP_COLUMN, "");
        text = space + 1;
    }
    fprintf(stream, "%s\n", text);
}

struct option_help option_describe(const struct option_def *option)
{
    struct option_help help = {""};
    text_append(help.text, sizeof help.text, "%s", option->help);
    if (option->choices)
        text_append(help.text, sizeof help.text, ": %s", list_choices(option).text);
    if (option->initial)
        text_append(help.text, sizeof help.text, " (default %s)", option->initial);
    return help;
}

struct option_def *options_list_flags(const struct option_def *const *tables)
{
    struct option_def *flags = NULL;
    int count = 0;
    for (int i = 0; tables[i]; i++) {
        for (const struct option_def *option = tables[i]; option->name; option++) {
            int first = 0;
            while (!option_find(tables[first], option->name))
                first++;
            if (first == i && !(option->flags & OPTION_POSITIONAL))
                APPEND(flags, count, *option);
        }
    }
    APPEND(flags, count, (struct option_def){0});
    return flags;
}

void options_print_help(const struct option_def *const *tables, bool marks_lists, FILE *stream)
{
    struct option_def *flags = options_list_flags(tables);
    for (const struct option_def *option = flags; option->name; option++) {
        const struct phrase flag =
            format_phrase("  --%s %s%s", option->name, option->value_name ? option->value_name : "",
                          marks_lists && option->flags & OPTION_SWEEP ? ",.." : "");
        fprintf(stream, "%-*s ", HELP_COLUMN - 1, flag.text);
        print_wrapped(option_describe(option).text, stream);
    }
    free(flags);
}
