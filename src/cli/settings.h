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
/* Takes from a stronger source each setting whose name `table` has, dropping those it replaces. */
void settings_overlay(struct settings *, const struct settings *stronger,
                      const struct option_def *table);
void settings_remove(struct settings *, const char *name);
/* NULL if it was not given. */
const char *settings_get(const struct settings *, const char *name);

/* A setting that sweeps holds a list. Its values are to be freed. */
int64_t setting_value_count(const struct setting *);
char *setting_value(const struct setting *, int64_t index);
/* Whether each value would parse. */
enum status setting_check(const struct setting *, struct error *);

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
