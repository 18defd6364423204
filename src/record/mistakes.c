#include "record/mistakes.h"

#include "base/text.h"

#include <stdlib.h>

bool mistakes_are_full(const json_t *mistakes)
{
    return json_object_size(mistakes) >= MOST_MISTAKES;
}

void mistakes_add(json_t *mistakes, const char *place, const char *format, ...)
{
    struct error mistake;
    FORMAT_INTO(mistake.text, format);
    mistake.status = ST_INVALID;
    if (*place)
        error_prefix(&mistake, "%s", place);
    if (!mistakes_are_full(mistakes))
        json_object_set_new_nocheck(mistakes, mistake.text, json_true());
}

enum status mistakes_report(json_t *mistakes, struct error *error)
{
    const char *text;
    json_t *unused;
    error->status = ST_OK;
    json_object_foreach (mistakes, text, unused) {
        if (error->status != ST_OK) {
            char *earlier = text_printable(error->text);
            fprintf(stderr, "trainmark: %s\n", earlier);
            free(earlier);
        }
        error_set(error, ST_INVALID, "%s", text);
    }
    if (mistakes_are_full(mistakes))
        text_append(error->text, sizeof error->text, " (The search stopped after %d mistakes.)",
                    MOST_MISTAKES);
    return error->status;
}
