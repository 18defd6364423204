#include "base/rates.h"

#include "base/text.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

/* 0 if it could be either. Only a capital prefix shows that the writer minded the case of a B. */
static double bytes_in_unit(const char *unit, bool minds_case)
{
    const struct phrase bare =
        format_phrase("%.*s", (int)(strlen(unit) - (ends_with(unit, "/s") ? 2 : 0)), unit);
    const struct phrase word = format_phrase(" %s ", bare.text);
    if (strcasestr(" bit bits bitps be ", word.text) || strcmp(bare.text, "bps") == 0 ||
        (minds_case && strcmp(bare.text, "b") == 0))
        return 1.0 / 8;
    if (strcasestr(" byte bytes ", word.text) || strstr(" B Bps ", word.text))
        return 1;
    return !*bare.text || strcasestr(" b bps ", word.text) ? 0 : NAN;
}

enum status parse_byte_rate(const char *text, double *rate, struct error *error)
{
    static const char prefixes[] = "KMGT";
    const size_t digits = strspn(text, "0123456789");
    const bool has_count = digits && text[digits] == 'x';
    const char *start = has_count ? text + digits + 1 : text;
    char *end;
    const double number = strtod(start, &end);
    const char *unit = end + (*end == ' '),
               *prefix = *unit ? strchr(prefixes, toupper((unsigned char)*unit)) : NULL;
    const bool is_binary = prefix && unit[1] == 'i';
    const double bytes =
        bytes_in_unit(unit + (prefix != NULL) + is_binary, prefix && isupper((unsigned char)*unit));
    *rate = (has_count ? strtod(text, NULL) : 1) * number * bytes *
            pow(is_binary ? 1024 : 1000, prefix ? (double)(prefix - prefixes + 1) : 0);
    if (end != start && bytes == 0)
        return FAIL(error, ST_INVALID, "'%s' could be bits or bytes. Write %g%cbit or %g%cB/s",
                    text, number, prefix ? *prefix : 'G', number, prefix ? *prefix : 'G');
    return *rate >= 1 && *rate <= 1e18
               ? ST_OK
               : FAIL(error, ST_INVALID, "'%s' is not a rate such as 25Gbit or 3GB/s", text);
}
