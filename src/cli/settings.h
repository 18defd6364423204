/* Flags as the user gave them, before they are parsed into any one config. */
#pragma once

#include "base/options.h"

struct setting {
    const struct option_def *option;
    char *text;
};

struct settings {
    struct setting *all;
    int count;
};

void settings_release(struct settings *);

/* Copies `text`, and replaces an earlier value of the same option. */
void settings_put(struct settings *, const struct option_def *, const char *text);
void settings_put_all(struct settings *, const struct settings *from);
/* NULL if it was not given. */
const char *settings_get(const struct settings *, const char *name);

/* Sets the table's defaults, then those of the settings that belong to it. The config borrows
 * their text. */
enum status settings_apply(const struct settings *, const struct option_def *table, void *config,
                           struct error *);

/* `tables` ends with NULL. An unknown name gets a suggestion, written with `prefix`. */
enum status find_option(const struct option_def *const *tables, const char *name,
                        const char *prefix, const struct option_def **, struct error *);

/* Reads "--name value", "--name=value", switches and positional words. */
enum status settings_read_arguments(struct settings *, const struct option_def *const *tables,
                                    int count, char *const *arguments, struct error *);
