#include "record/results.h"

#include "base/file.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/random.h>

struct phrase new_identifier(void)
{
    uint64_t bits;
    if (getrandom(&bits, sizeof bits, 0) != sizeof bits)
        BUG("the kernel gave no random numbers");
    return format_phrase("%016" PRIx64, bits);
}

enum status results_prepare(const char *folder, struct error *error)
{
    TRY(make_folders(folder, error));
    char *path = xformat("%s/%s.json", folder, new_identifier().text);
    const enum status status = atomic_file_probe(path, error);
    free(path);
    return status;
}

static struct phrase file_stem(const json_t *record)
{
    const char *const parts[] = {text_at(record, "run.started"),   text_at(record, "command"),
                                 text_at(record, "config.model"),  text_at(record, "config.probe"),
                                 text_at(record, "config.action"), text_at(record, "run.id")};
    struct phrase stem = {""};
    for (size_t i = 0; i < sizeof parts / sizeof parts[0]; i++) {
        if (i > 0 && *parts[i])
            text_append(stem.text, sizeof stem.text, "-");
        for (size_t at = 0; parts[i][at] && at < 40; at++)
            if (isalnum((unsigned char)parts[i][at]) || parts[i][at] == '_')
                text_append(stem.text, sizeof stem.text, "%c", parts[i][at]);
    }
    return stem;
}

static enum status save_json(const char *folder, const char *name, const json_t *value,
                             struct error *error)
{
    struct atomic_file file;
    char *path = xformat("%s/%s", folder, name);
    const enum status status = atomic_file_open(&file, path, error);
    free(path);
    TRY(status);
    char *line = json_line(value);
    fprintf(file.stream, "%s\n", line);
    free(line);
    return atomic_file_commit(&file, error);
}

static void move_trace_out(const char *folder, const char *name, json_t *record)
{
    struct error error;
    char *traces = xformat("%s/traces", folder);
    if (make_folders(traces, &error) == ST_OK &&
        save_json(traces, name, json_object_get(record, "trace"), &error) == ST_OK)
        record_set(json_at(record, "profile"), "trace", json_sprintf("traces/%s", name));
    else
        record_warn(record, "The trace was not saved: %s.", error.text);
    json_object_del(record, "trace");
    free(traces);
}

enum status results_save(const char *folder, json_t *record, struct error *error)
{
    const struct phrase name = format_phrase("%s.json", file_stem(record).text);
    if (json_object_get(record, "trace"))
        move_trace_out(folder, name.text, record);
    return save_json(folder, name.text, record, error);
}
