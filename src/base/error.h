/* Statuses, and the caller-owned error that carries one with its sentence. */
#pragma once

#include <stdarg.h>
#include <stdio.h>

enum status {
    ST_OK,
    ST_INVALID,     /* bad usage or input */
    ST_UNSUPPORTED, /* sound, but not possible on this machine or in this build */
    ST_NO_MEMORY,
    ST_IO,
    ST_DEVICE,
    ST_WRONG_RESULT,
    ST_MISSED_TARGET,
    ST_TIMEOUT,
    ST_CRASHED,
    ST_INTERRUPTED,
};

struct error {
    enum status status;
    char text[2048];
};

#define PRINTF_LIKE(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))

/* Inside such a function: formats its arguments into a char array, cutting what does not fit. */
#define FORMAT_INTO(array, format)                                                                 \
    do {                                                                                           \
        va_list args_;                                                                             \
        va_start(args_, format);                                                                   \
        vsnprintf((array), sizeof(array), (format), args_);                                        \
        va_end(args_);                                                                             \
    } while (0)

void error_set(struct error *, enum status, const char *format, ...) PRINTF_LIKE(3);

/* Puts "PREFIX: " before the text, and returns the error's status. */
enum status error_prefix(struct error *, const char *format, ...) PRINTF_LIKE(2);

#define FAIL(error, status, ...) (error_set((error), (status), __VA_ARGS__), (status))

/* Only for functions that hold nothing needing release. */
#define TRY(call)                                                                                  \
    do {                                                                                           \
        enum status tried_ = (call);                                                               \
        if (tried_ != ST_OK)                                                                       \
            return tried_;                                                                         \
    } while (0)

/* A broken invariant. Aborts in every build. */
_Noreturn void bug_at(const char *file, int line, const char *format, ...) PRINTF_LIKE(3);
#define BUG(...) bug_at(__FILE__, __LINE__, __VA_ARGS__)
