#include "base/text.h"

#include "base/memory.h"

#include <ctype.h>
#include <locale.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <wchar.h>
#include <wctype.h>

char *xformat(const char *format, ...)
{
    char *text;
    va_list args;
    va_start(args, format);
    const int length = vasprintf(&text, format, args);
    va_end(args);
    if (length < 0)
        BUG("out of memory");
    return text;
}

struct phrase format_phrase(const char *format, ...)
{
    struct phrase phrase;
    FORMAT_INTO(phrase.text, format);
    return phrase;
}

void text_append(char *buffer, size_t size, const char *format, ...)
{
    const size_t used = strlen(buffer);
    va_list args;
    va_start(args, format);
    vsnprintf(buffer + used, size - used, format, args);
    va_end(args);
}

struct phrase format_number(double value)
{
    if (!isfinite(value))
        return (struct phrase){"-"};
    int decimals = 0;
    for (double scaled = fabs(value); scaled > 0 && scaled < 99.95 && decimals < 12; decimals++)
        scaled *= 10;
    return format_phrase("%.*f", decimals, value);
}

struct phrase format_bytes(double bytes)
{
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB"};
    if (!isfinite(bytes))
        return (struct phrase){"-"};
    size_t unit = 0;
    for (; bytes >= 1024 && unit + 1 < COUNT_OF(units); unit++)
        bytes /= 1024;
    if (unit == 0)
        return format_phrase("%.0f B", bytes);
    return format_phrase("%s %s", format_number(bytes).text, units[unit]);
}

struct phrase format_seconds(double seconds)
{
    if (!isfinite(seconds))
        return (struct phrase){"-"};
    if (seconds > 0 && seconds < 1e-4)
        return format_phrase("%s us", format_number(1e6 * seconds).text);
    if (seconds < 1)
        return format_phrase("%s ms", format_number(1000 * seconds).text);
    return format_phrase("%s s", format_number(seconds).text);
}

bool starts_with(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

size_t byte_order_mark_size(const void *bytes, size_t size)
{
    return size >= 3 && memcmp(bytes, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
}

bool ends_with(const char *text, const char *suffix)
{
    const size_t length = strlen(text), suffix_length = strlen(suffix);
    return length >= suffix_length && strcmp(text + length - suffix_length, suffix) == 0;
}

char *text_printable(const char *text)
{
    size_t plain = 0;
    while (text[plain] >= ' ' && text[plain] <= '~')
        plain++;
    if (!text[plain])
        return xstrdup(text);

    /* Records are UTF-8 whatever the user's locale, so this call decodes under its own. */
    const locale_t utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", (locale_t)0);
    const locale_t previous = uselocale(utf8);
    char *copy = xstrdup(text);
    for (size_t at = 0, size = strlen(copy); at < size;) {
        mbstate_t state = {0};
        wchar_t letter = 0;
        const size_t length = mbrtowc(&letter, copy + at, size - at, &state);
        /* XML has no U+FFFE or U+FFFF. */
        if (length > 4 || letter > 0x10ffff || (letter | 1) == 0xffff || iswcntrl((wint_t)letter))
            copy[at++] = '?';
        else
            at += length;
    }
    uselocale(previous);
    if (utf8)
        freelocale(utf8);
    return copy;
}

enum { LONGEST_WORD = 48 };

/* Lower case without separators, so that "MobileNet-V2" is no distance from "mobilenet_v2". */
static size_t fold_word(const char *word, char folded[LONGEST_WORD])
{
    size_t length = 0;
    for (; *word && length < LONGEST_WORD; word++)
        if (!strchr("-_. ", *word))
            folded[length++] = (char)tolower((unsigned char)*word);
    return length;
}

/* Edit distance in which swapping two neighbours is one edit. */
static size_t edit_distance(const char *a, size_t a_length, const char *b, size_t b_length)
{
    size_t cost[LONGEST_WORD + 1][LONGEST_WORD + 1];
    for (size_t i = 0; i <= a_length; i++) {
        for (size_t j = 0; j <= b_length; j++) {
            size_t best = i + j;
            if (i && j) {
                best = MIN(cost[i - 1][j], cost[i][j - 1]) + 1;
                best = MIN(best, cost[i - 1][j - 1] + (a[i - 1] != b[j - 1]));
            }
            if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
                best = MIN(best, cost[i - 2][j - 2] + 1);
            cost[i][j] = best;
        }
    }
    return cost[a_length][b_length];
}

void suggestion_consider(struct suggestion *suggestion, const char *known)
{
    char typed[LONGEST_WORD] = "", word[LONGEST_WORD] = "";
    const size_t typed_length = fold_word(suggestion->typed, typed);
    const size_t word_length = fold_word(known, word);
    const size_t distance = edit_distance(typed, typed_length, word, word_length);
    const size_t shorter = MIN(typed_length, word_length);
    const bool extends = shorter >= 3 && memcmp(typed, word, shorter) == 0;
    if (!extends && distance > MAX(typed_length / 3, 1))
        return;
    if (!suggestion->best || distance < suggestion->distance) {
        suggestion->best = known;
        suggestion->distance = distance;
    }
}

struct phrase suggestion_phrase(const struct suggestion *suggestion, const char *prefix)
{
    if (!suggestion->best)
        return (struct phrase){""};
    return format_phrase(" Did you mean %s%s?", prefix, suggestion->best);
}

char *text_base64(const void *bytes, size_t size)
{
    enum { PADDING = 64 };
    const unsigned char *from = bytes;
    char *text = xcalloc(size / 3 * 4 + 5, 1), *to = text;
    for (size_t at = 0; at < size; at += 3) {
        unsigned group = 0;
        for (size_t i = 0; i < 3; i++)
            group = group << 8 | (at + i < size ? from[at + i] : 0);
        for (size_t i = 0; i < 4; i++)
            *to++ = BASE64_LETTERS[at + i <= size ? group >> (18 - 6 * i) & 63 : PADDING];
    }
    return text;
}
