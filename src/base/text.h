/* Small text helpers: formatting, suggestions, and keeping users' text harmless. */
#pragma once

#include "base/error.h"

#include <stdbool.h>
#include <stddef.h>

/* Returned by value, so that it can be used inside a printf call: format_bytes(n).text. */
struct phrase {
    char text[256];
};

char *xformat(const char *format, ...) PRINTF_LIKE(1);
struct phrase format_phrase(const char *format, ...) PRINTF_LIKE(1);

/* Appends to the string in `buffer`, cutting what does not fit. */
void text_append(char *buffer, size_t size, const char *format, ...) PRINTF_LIKE(3);

/* Three significant digits and never an exponent: 5.12, 48.3, 12345. Unknowns read as "-". */
struct phrase format_number(double);
/* "1.12 GiB" */
struct phrase format_bytes(double bytes);
/* "12.3 ms", "4.50 s" */
struct phrase format_seconds(double seconds);

bool starts_with(const char *text, const char *prefix);
bool ends_with(const char *text, const char *suffix);

/* How many of these bytes are the mark that Windows puts before UTF-8: three or none. */
size_t byte_order_mark_size(const void *bytes, size_t size);

/* A copy that is valid UTF-8 with no control characters: each offending byte becomes '?'. */
char *text_printable(const char *);

/* To be freed. */
char *text_base64(const void *bytes, size_t size);
#define BASE64_LETTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/="

/* Finds the known word that a mistyped one most likely meant. */
struct suggestion {
    const char *typed, *best;
    size_t distance;
};
void suggestion_consider(struct suggestion *, const char *known);
/* " Did you mean PREFIXword?", or nothing when no word was close. */
struct phrase suggestion_phrase(const struct suggestion *, const char *prefix);
