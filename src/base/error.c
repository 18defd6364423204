#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

void error_set(struct error *error, enum status status, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    error->status = status;
    vsnprintf(error->text, sizeof error->text, format, args);
    va_end(args);
}

enum status error_prefix(struct error *error, const char *format, ...)
{
    const struct error inner = *error;
    char prefix[sizeof error->text];
    FORMAT_INTO(prefix, format);
    return FAIL(error, inner.status, "%s: %s", prefix, inner.text);
}

void bug_at(const char *file, int line, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    fprintf(stderr, "trainmark: internal error at %s:%d: ", file, line);
    vfprintf(stderr, format, args);
    fputc('\n', stderr);
    va_end(args);
    abort();
}
