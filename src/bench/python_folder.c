#include "bench/python_folder.h"

#include "base/file.h"

#include <errno.h>

const char *temporary_folder(void)
{
    const char *named = getenv("TMPDIR");
    return named && *named ? named : "/tmp";
}

static enum status write_source(const char *folder, const char *name, const char *text,
                                struct error *error)
{
    char *path = xformat("%s/%s", folder, name);
    FILE *stream = fopen(path, "we");
    const bool is_written = stream && fputs(text, stream) != EOF;
    const enum status status =
        stream && fclose(stream) == 0 && is_written
            ? ST_OK
            : FAIL(error, ST_IO, "cannot write %s: %s", path, strerror(errno));
    free(path);
    return status;
}

enum status private_folder_make(const char *parent, char **folder, struct error *error)
{
    char *pattern = xformat("%s/trainmark-XXXXXX", parent);
    const int cause = mkdtemp(pattern) ? 0 : errno;
    *folder = cause ? NULL : real_name(pattern);
    free(pattern);
    if (cause)
        return FAIL(error, ST_IO, "cannot write in %s: %s. TMPDIR names another folder", parent,
                    strerror(cause));
    return ST_OK;
}

enum status python_folder_make(const char *parent, const char *part, char **folder,
                               struct error *error)
{
    TRY(private_folder_make(parent, folder, error));
    for (const struct python_source *source = python_sources; source->name; source++)
        if (starts_with(source->name, part) && !strchr(source->name + strlen(part), '/'))
            TRY(write_source(*folder, source->name + strlen(part), source->text, error));
    return ST_OK;
}
