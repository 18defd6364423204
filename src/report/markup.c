#include "report/markup.h"

#include "base/text.h"

#include <stdlib.h>
#include <string.h>

void write_escaped(FILE *stream, const char *text)
{
    char *printable = text_printable(text);
    for (const char *at = printable; *at; at++) {
        if (*at == '&')
            fputs("&amp;", stream);
        else if (*at == '<' || *at == '>')
            fputs(*at == '<' ? "&lt;" : "&gt;", stream);
        else if (*at == '"')
            fputs("&quot;", stream);
        else
            fputc(*at, stream);
    }
    free(printable);
}

void write_element(FILE *stream, const char *opening, const char *text)
{
    fprintf(stream, "<%s>", opening);
    write_escaped(stream, text);
    fprintf(stream, "</%.*s>\n", (int)strcspn(opening, " "), opening);
}
