/* Where a suite's YAML comes from: the program itself, or a user's file. */
#pragma once

#include "base/file.h"

struct builtin_suite {
    const char *name, *yaml;
};
/* Made from suites/ by the build. Ends with a row that has no name. */
extern const struct builtin_suite builtin_suites[];

struct suite_text {
    const char *name; /* as the user gave it */
    const char *yaml;
    size_t size;
    struct mapped_file file;
};

enum status suite_text_open(struct suite_text *, const char *name, struct error *);
void suite_text_release(struct suite_text *);
