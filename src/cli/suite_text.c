#include "cli/suite_text.h"

#include "record/document.h"

#include <string.h>
#include <unistd.h>

enum status suite_text_open(struct suite_text *text, const char *name, struct error *error)
{
    struct suggestion suggestion = {.typed = name};
    for (const struct builtin_suite *suite = builtin_suites; suite->name; suite++) {
        *text = (struct suite_text){name, suite->yaml, strlen(suite->yaml)};
        if (strcmp(suite->name, name) == 0)
            return ST_OK;
        suggestion_consider(&suggestion, suite->name);
    }
    if (!strpbrk(name, "/.") && access(name, F_OK) != 0)
        return FAIL(error, ST_INVALID, "'%s' is neither a file nor a built-in suite.%s", name,
                    suggestion_phrase(&suggestion, "").text);
    TRY(mapped_file_open(&text->file, name, error));
    text->yaml = text->file.size ? (const char *)text->file.bytes : "";
    text->size = text->file.size;
    if (text->size <= MAX_DOCUMENT_BYTES)
        return ST_OK;
    suite_text_release(text);
    return FAIL(error, ST_INVALID, "%s: a suite may have %s at most", name,
                format_bytes(MAX_DOCUMENT_BYTES).text);
}

void suite_text_release(struct suite_text *text)
{
    mapped_file_release(&text->file);
}
