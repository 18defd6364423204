/* Option tables. One row gives a setting its parser, its limits, its default and its help. */
#pragma once

#include "base/error.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

enum option_type { OPTION_SWITCH, OPTION_INT, OPTION_REAL, OPTION_CHOICE, OPTION_TEXT };

enum {
    OPTION_SWEEP = 1,      /* a comma-separated list makes one case for each value */
    OPTION_POSITIONAL = 2, /* given without a flag */
    OPTION_BYTES = 4,      /* may have a unit: 4k and 4KiB are 4096, and 4kB is 4000 */
    OPTION_SECONDS = 8,    /* may have a unit, as in 50ms */
    OPTION_BRIEF = 16,     /* people think of it in ms, so 1 or more needs its unit */
    OPTION_RATE = 32,      /* of bytes, and must have a unit: 25Gbit or 3GB/s */
    OPTION_MANY = 64, /* the last positional takes all further words, each on a line of its text */
};

/* An option with no `initial` that nobody set holds UNSET, NaN or NULL, by its type. */
enum { UNSET = -1 };

struct option_def {
    const char *name, *value_name, *initial, *help;
    enum option_type type;
    size_t offset;
    double min, max;
    const char *const *choices; /* ends with NULL; the field holds an index */
    unsigned flags;
    const char *implied;  /* the value of the bare flag, if it may go without one */
    const char *replaces; /* options, between spaces, that it cancels in a weaker source */
};

/* Compilation fails if the field does not have the type that the option stores. */
#define OPTION_AT(kind, T, S, field)                                                               \
    .type = (kind), .offset = _Generic(((S *)0)->field, T : offsetof(S, field))
#define SWITCH_AT(S, field) OPTION_AT(OPTION_SWITCH, bool, S, field)
#define INT_AT(S, field) OPTION_AT(OPTION_INT, int64_t, S, field)
#define REAL_AT(S, field) OPTION_AT(OPTION_REAL, double, S, field)
#define CHOICE_AT(S, field) OPTION_AT(OPTION_CHOICE, int, S, field)
#define TEXT_AT(S, field) OPTION_AT(OPTION_TEXT, const char *, S, field)

/* Tables end with a row that has no name. */
const struct option_def *option_find(const struct option_def *table, const char *name);
void options_set_defaults(const struct option_def *table, void *config);

/* The flags of `tables`, which ends with NULL. A name that several have comes once. The list ends
 * with a row that has no name, and the caller frees it. */
struct option_def *options_list_flags(const struct option_def *const *tables);
struct option_help {
    char text[512];
};
/* The row's help, with its choices and default. */
struct option_help option_describe(const struct option_def *);
void options_print_help(const struct option_def *const *tables, bool marks_lists, FILE *);

/* Parses one value into its field. A text field borrows `text`. */
enum status option_parse(const struct option_def *, const char *text, void *config, struct error *);
