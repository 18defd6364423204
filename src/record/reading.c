#include "record/reading.h"

#include "base/file.h"
#include "base/memory.h"
#include "base/text.h"

#include <dirent.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

enum { FILES_WORTH_THREADS = 200, MOST_DAMAGED_LINES = 20 };

/* Where in which file a loaded record's text lies. */
static const char SOURCE[] = " source";

static const char *const BULKY_KEYS[] = {"\"series\"", "\"kernels\"", "\"profile\"",
                                         "\"generated\"", "\"pairs\""};

static const char *past_string(const char *at, const char *end)
{
    for (at++; at < end && *at != '"'; at++)
        at += *at == '\\' && at + 1 < end;
    return at < end ? at + 1 : end;
}

static bool is_bulky_key(const char *key, const char *end)
{
    for (size_t i = 0; i < COUNT_OF(BULKY_KEYS); i++)
        if ((size_t)(end - key) == strlen(BULKY_KEYS[i]) &&
            memcmp(key, BULKY_KEYS[i], (size_t)(end - key)) == 0)
            return true;
    return false;
}

/* From an opening bracket to just past its partner, or to the end if it has none. */
static const char *past_brackets(const char *at, const char *end)
{
    static const signed char steps[256] = {['{'] = 1, ['['] = 1, ['}'] = -1, [']'] = -1};
    ptrdiff_t depth = 0;
    unsigned in_string = 0;
    /* Without branches on the text's structure, which would be mispredicted at every key. */
    do {
        const unsigned char letter = (unsigned char)*at++;
        if (letter == '\\' && at < end)
            at++;
        in_string ^= letter == '"';
        depth += steps[letter] & ((int)in_string - 1);
    } while (depth > 0 && at < end);
    return at;
}

/* Copies one JSON object with its bulky members emptied, and returns where it ends. This follows
 * only strings and brackets: jansson judges all that is kept. */
static const char *copy_without_bulk(const char *at, const char *end, char *copy, size_t *length)
{
    bool bulky = false, closed = *at != '{';
    *length = 0;
    for (copy[(*length)++] = *at++; at < end && !closed;) {
        const bool opens = *at == '{' || *at == '[';
        const char *next = opens        ? past_brackets(at, end)
                           : *at == '"' ? past_string(at, end)
                                        : at + 1;
        const size_t kept = opens && bulky && next - at > 2 ? 1 : (size_t)(next - at);
        memcpy(copy + *length, at, kept);
        *length += kept;
        if (kept < (size_t)(next - at))
            copy[(*length)++] = next[-1];
        bulky = *at == '"' ? is_bulky_key(at, next) : bulky;
        closed = *at == '}';
        at = next;
    }
    return at;
}

static const char *flaw_of(const json_t *record)
{
    static const char *const objects[] = {"run", "config", "system", "metrics"};
    if (!json_is_integer(json_object_get(record, "schema")) || number_at(record, "schema") < 1 ||
        !*text_at(record, "command"))
        return "not a trainmark record";
    for (size_t i = 0; i < COUNT_OF(objects); i++)
        if (!json_is_object(json_object_get(record, objects[i])))
            return "a record with parts missing";
    return *text_at(record, "status") ? NULL : "a record with no status";
}

/* Another tool's JSON, such as a trace, could take all memory to parse. A check of a large fleet
 * has as many values, and starts as every record does. */
static bool is_large_and_foreign(const char *text, size_t length)
{
    const struct phrase start = format_phrase("%.*s", (int)MIN(length, 64), text);
    char digit[2];
    return sscanf(start.text, "{ \"schema\" : %1[1-9]", digit) != 1 &&
           json_is_too_large(text, length);
}

static void pass_over(struct stored_records *records, const char *path, const char *reason)
{
    char *sentence = xformat("%s was passed over: %s.", path, reason);
    json_array_append_new(records->passed_over, json_text(sentence));
    free(sentence);
}

static const char *past_blanks(const char *at, const char *end)
{
    at += byte_order_mark_size(at, (size_t)(end - at));
    while (at < end && (*at == ' ' || *at == '\n' || *at == '\r' || *at == '\t'))
        at++;
    return at;
}

/* Returns where to go on: in a file of many records, at the next line that starts one. */
static const char *pass_over_part(struct stored_records *records, const char *path,
                                  const struct mapped_file *file, const char *at, const char *flaw,
                                  bool goes_on)
{
    const char *start = (const char *)file->bytes, *end = start + file->size;
    const char *next = goes_on ? memmem(at, (size_t)(end - at), "\n{", 2) : NULL;
    size_t line = 1;
    for (const char *before = start; before < at; before++)
        line += *before == '\n';
    char *place = line == 1 && !next ? xstrdup(path)
                                     : xformat("%s, %sline %zu,", path, next ? "" : "from ", line);
    pass_over(records, place, flaw);
    free(place);
    return next ? next : end;
}

static enum status read_objects(struct stored_records *records, const char *path,
                                const struct mapped_file *file, struct error *error)
{
    const char *start = (const char *)file->bytes, *end = start + file->size;
    int damaged = 0;
    char *copy = xrealloc(NULL, file->size, 1);
    enum status status = ST_OK;
    for (const char *at = past_blanks(start, end); at < end && status == ST_OK;) {
        size_t length;
        const char *next = copy_without_bulk(at, end, copy, &length);
        const bool is_foreign = is_large_and_foreign(copy, length);
        json_t *record = is_foreign ? NULL : json_loadb(copy, length, 0, NULL);
        const double schema = number_at(record, "schema");
        const char *flaw = record       ? flaw_of(record)
                           : is_foreign ? "not a trainmark record, and of over 2 million values"
                           : *at == '{' ? "damaged or cut short"
                                        : "not a record";
        if (schema > RECORD_SCHEMA && json_object_get(record, "command")) {
            status = FAIL(error, ST_INVALID,
                          "%s has schema %.0f, newer than the %d that this trainmark reads. Use a "
                          "newer trainmark, or move the file away",
                          path, schema, RECORD_SCHEMA);
        } else if (!flaw) {
            /* A path need not be UTF-8, and this string is never written out. */
            record_set(record, SOURCE,
                       json_pack("[oII]", json_string_nocheck(path), (json_int_t)(at - start),
                                 (json_int_t)(next - at)));
            json_array_append(records->all, record);
        }
        json_decref(record);
        if (flaw)
            next = pass_over_part(records, path, file, at, flaw, ++damaged < MOST_DAMAGED_LINES);
        at = past_blanks(next, end);
    }
    free(copy);
    return status;
}

static enum status read_file(struct stored_records *records, const char *path, struct error *error)
{
    struct mapped_file file;
    enum status status = ST_OK;
    /* The error starts with the path, and a very long one leaves no room for the cause. */
    if (mapped_file_open(&file, path, error) != ST_OK)
        pass_over(records, path,
                  strlen(error->text) > strlen(path) + 2 ? error->text + strlen(path) + 2
                                                         : "unreadable");
    else if (file.size == 0 || file.size > MAX_RECORD_FILE_BYTES)
        pass_over(records, path, file.size ? "larger than 1 GiB" : "empty");
    else
        status = read_objects(records, path, &file, error);
    mapped_file_release(&file);
    return status;
}

/* Hidden files are records still being written, or a file system's litter. */
static int may_hold_records(const struct dirent *entry)
{
    static const char *const own[] = {"report.html", "compare.html", "check.html", "report.csv"};
    for (size_t i = 0; i < COUNT_OF(own); i++)
        if (strcmp(entry->d_name, own[i]) == 0)
            return false;
    return entry->d_name[0] != '.' && !starts_with(entry->d_name, "mig-parted-");
}

struct file_result {
    struct stored_records found;
    char *refusal;
};

static enum status read_folder(struct stored_records *records, const char *folder,
                               struct error *error)
{
    struct dirent **entries = NULL;
    const int count = scandir(folder, &entries, may_hold_records, alphasort);
    enum status status =
        count < 0 ? FAIL(error, ST_INVALID, "%s: %s", folder, strerror(errno)) : ST_OK;
    struct file_result *files = xcalloc((size_t)MAX(count, 0), sizeof *files);
#pragma omp parallel for schedule(dynamic, 16) if (count > FILES_WORTH_THREADS)
    for (int i = 0; i < count; i++) {
        struct error cause;
        char *path = xformat("%s/%s", folder, entries[i]->d_name);
        files[i].found = (struct stored_records){json_array(), json_array()};
        if (!is_folder(path) && read_file(&files[i].found, path, &cause) != ST_OK)
            files[i].refusal = xstrdup(cause.text);
        free(path);
    }
    for (int i = 0; i < count; i++) {
        if (files[i].refusal && status == ST_OK)
            status = FAIL(error, ST_INVALID, "%s", files[i].refusal);
        json_array_extend(records->all, files[i].found.all);
        json_array_extend(records->passed_over, files[i].found.passed_over);
        records_release(&files[i].found);
        free(files[i].refusal);
        free(entries[i]);
    }
    free(files);
    free(entries);
    return status;
}

/* A file that was copied twice must not count as a second run. */
static json_t *without_copies(json_t *all)
{
    json_t *unique = json_array(), *by_id = json_object();
    FOR_EACH (record, all) {
        const char *id = text_at(record, "run.id");
        const json_t *twin = json_object_get(by_id, id);
        if (twin && record_is_imported(twin) && record_is_imported(record))
            continue;
        if (twin && json_equal(json_at(twin, "metrics"), json_at(record, "metrics")) &&
            json_equal(json_at(twin, "config"), json_at(record, "config")) &&
            json_equal(json_at(twin, "system"), json_at(record, "system")) &&
            json_equal(json_at(twin, "run"), json_at(record, "run")))
            continue;
        json_object_set(by_id, id, record);
        json_array_append(unique, record);
    }
    json_decref(by_id);
    json_decref(all);
    return unique;
}

enum status records_read(struct stored_records *records, const char *path, struct error *error)
{
    *records = (struct stored_records){json_array(), json_array()};
    struct stat facts;
    if (stat(path, &facts) != 0)
        return FAIL(error, ST_INVALID, "%s: %s", path, strerror(errno));
    TRY(is_folder(path) ? read_folder(records, path, error) : read_file(records, path, error));
    records->all = without_copies(records->all);
    return ST_OK;
}

void records_release(struct stored_records *records)
{
    json_decref(records->all);
    json_decref(records->passed_over);
    *records = (struct stored_records){0};
}

bool record_text_open(const json_t *record, struct mapped_file *file, const char **text,
                      size_t *length)
{
    const json_t *source = json_object_get(record, SOURCE);
    const size_t first = (size_t)json_integer_value(json_array_get(source, 1));
    struct error ignored;
    *file = (struct mapped_file){0};
    *length = (size_t)json_integer_value(json_array_get(source, 2));
    if (!source ||
        mapped_file_open(file, json_string_value(json_array_get(source, 0)), &ignored) != ST_OK ||
        first + *length > file->size)
        return false;
    *text = (const char *)file->bytes + first;
    return true;
}

json_t *record_details(json_t *record)
{
    struct mapped_file file;
    const char *text;
    size_t length;
    json_t *whole =
        record_text_open(record, &file, &text, &length) ? json_loadb(text, length, 0, NULL) : NULL;
    mapped_file_release(&file);
    /* Only these, since callers may hold pointers into the rest. */
    for (size_t i = 0; i < COUNT_OF(BULKY_KEYS); i++) {
        const struct phrase key =
            format_phrase("%.*s", (int)strlen(BULKY_KEYS[i]) - 2, BULKY_KEYS[i] + 1);
        if (json_object_get(whole, key.text))
            json_object_set(record, key.text, json_object_get(whole, key.text));
    }
    json_decref(whole);
    json_object_del(record, SOURCE);
    return record;
}

bool record_has(const json_t *record, const char *part)
{
    return json_object_get(record, part) != NULL;
}
