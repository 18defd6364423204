/* The programs of this folder ask what a machine allows, for scripts/gpu-check. Each ends with one
 * line that says what it found, and with trainmark's exit codes. */
#pragma once

#include "base/error.h"

/* With ST_OK, the program has printed that line itself. */
static inline int exit_code_of(enum status status, const struct error *error)
{
    if (status == ST_OK)
        return 0;
    printf("%s\n", error->text);
    return status == ST_UNSUPPORTED ? 3 : 1;
}
