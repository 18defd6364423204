#include "base/file.h"
#include "import/log.h"

#include <sys/stat.h>
#include <unistd.h>

const char *const import_task_names[] = {"infer", "train", NULL};

static enum status find_format(struct tool_log *log, struct error *error)
{
    /* A trace may be one line of gigabytes. */
    const int size = gzread(log->file, log->line, MOST_LINE_BYTES - 1);
    log->line[MAX(size, 0)] = '\0';
    log->format = trace_format.recognises(log->line) ? &trace_format : NULL;
    gzrewind(log->file);
    while (!log->format && log_next_line(log))
        continue;
    log_rewind(log);
    if (log->format)
        return ST_OK;
    error_set(error, ST_INVALID, "its format is not known. The known ones are");
    for (size_t i = 0; log_formats[i]; i++)
        text_append(error->text, sizeof error->text, "%s %s",
                    !i                   ? ""
                    : log_formats[i + 1] ? ","
                                         : " and",
                    log_formats[i]->title);
    return ST_INVALID;
}

/* Takes over the value. What the log itself says stands. */
static void fill_in(json_t *record, const char *setting, json_t *value)
{
    const json_t *own = json_object_get(json_at(record, "config"), setting);
    const bool is_given = !json_is_null(value) && json_integer_value(value) != UNSET;
    if (is_given && !own)
        record_set_config(record, setting, json_incref(value));
    else if (is_given && !json_equal(own, value))
        record_warn(record, "--%s was not used: the log has its own.", setting);
    json_decref(value);
}

/* Vendors send a file or a folder for each node, named after it. */
static struct phrase host_in_path(const char *path, bool is_folder_of_node)
{
    char *folder = folder_of(path), *whole = real_name(folder);
    const char *name = basename(is_folder_of_node ? whole : path);
    const struct phrase host = format_phrase(
        "%.*s", (int)MIN(strcspn(name + (*name == '.'), ".") + (*name == '.'), 200), name);
    free(folder);
    free(whole);
    return host;
}

static void complete(const struct tool_log *log, json_t *record, const struct stat *facts)
{
    const struct import_hints *hints = log->hints;
    json_t *system = json_at(record, "system");
    fill_in(record, "gpu", json_text(hints->gpu));
    fill_in(record, "nodes", json_integer(hints->nodes));
    fill_in(record, "ranks", json_integer(hints->ranks));
    if (!record_is(record, "probe")) {
        fill_in(record, "model", json_text(hints->model));
        fill_in(record, "batch", json_integer(hints->batch));
        fill_in(record, "precision", json_text(hints->precision));
    }
    if (hints->host || !json_at(system, "host"))
        record_set(system, "host",
                   json_text(hints->host ? hints->host
                                         : host_in_path(log->path, hints->shares_its_name).text));
    json_object_set(system, "gpu", json_at(record, "config.gpu"));
    if (!json_at(record, "run.started"))
        set_started(record, (double)facts->st_mtime);
    record_set(record, "source", json_text(log->path));
    if (log->other_format)
        record_warn(record, "The file also has lines of %s. Import those from a file of their own.",
                    log->other_format->title);
    if (log->overlong_lines)
        record_warn(record, "%ld lines of over 1 MiB were passed over.", log->overlong_lines);
}

static enum status read_log(struct tool_log *log, struct error *error)
{
    TRY(find_format(log, error));
    TRY(log->format->read(log, error));
    if (json_array_size(log->records) > MOST_IMPORTED)
        return FAIL(error, ST_INVALID, "it has over %d runs, which is the most", MOST_IMPORTED);
    return json_array_size(log->records)
               ? ST_OK
               : FAIL(error, ST_INVALID, "it is from %s, but holds no run", log->format->title);
}

enum status import_file(const char *path, const struct import_hints *hints, json_t *records,
                        struct error *error)
{
    int descriptor;
    struct stat facts = {0};
    if (file_open_regular(path, &descriptor, &(size_t){0}, error) != ST_OK)
        return error->status = ST_INVALID;
    fstat(descriptor, &facts);
    struct tool_log log = {path, hints, json_array(), .file = gzdopen(descriptor, "rb"),
                           xcalloc(MOST_LINE_BYTES, 1)};
    if (!log.file)
        BUG("out of memory");
    const enum status status = read_log(&log, error);
    FOR_EACH (record, status == ST_OK ? log.records : NULL) {
        complete(&log, record, &facts);
        json_array_append(records, record);
    }
    json_decref(log.records);
    free(log.line);
    gzclose(log.file);
    return status == ST_OK ? ST_OK : error_prefix(error, "%s", path);
}
