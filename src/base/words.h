/* A command or an environment, as exec takes it. */
#pragma once

#include "base/error.h"

struct words {
    char **all; /* ends with NULL */
    int count;
};

void words_add(struct words *, const char *format, ...) PRINTF_LIKE(2);
void words_release(struct words *);
