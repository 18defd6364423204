/* fio --output-format=json. Jobs of one name and group ran side by side, so their rates add up. */
#include "import/log.h"

enum { MOST_OPTION_BYTES = 4096 };

static bool recognises(const char *line)
{
    return strstr(line, "\"fio version\"") != NULL;
}

/* Of a text that is cut short, all up to the end of its last whole job. */
static json_t *parse_whole_jobs(char *text)
{
    const char *jobs = strstr(text, "\"jobs\""), *at = jobs ? strchr(jobs, '[') : NULL, *end = NULL;
    json_error_t place;
    for (json_t *job; at && (job = json_loads(at + 1, JSON_DISABLE_EOF_CHECK, &place));
         json_decref(job)) {
        end = at + 1 + place.position;
        at = strchr(end, ',');
    }
    char *closed = end ? xformat("%.*s]}", (int)(end - text), text) : NULL;
    json_t *root = closed ? json_loads(closed, 0, NULL) : NULL;
    free(closed);
    return root;
}

static const char *option_of(const json_t *root, const json_t *job, const char *name,
                             const char *usual)
{
    const char *own = text_at(json_at(job, "job options"), name),
               *shared = text_at(json_at(root, "global options"), name);
    return *own ? own : *shared ? shared : usual;
}

static json_t *begin(struct tool_log *log, const json_t *root, const json_t *job)
{
    json_t *record = log_add_record(log, "probe");
    const bool is_direct = strcmp(option_of(root, job, "direct", "0"), "1") == 0;
    record_set_config(record, "probe", json_string("storage"));
    record_set_config(
        record, "pattern",
        json_text(option_of(root, job, "rw", option_of(root, job, "readwrite", "read"))));
    record_set_config(
        record, "blocks",
        json_text(option_of(root, job, "bs", option_of(root, job, "blocksize", "4k"))));
    set_count(record, "depth", strtod(option_of(root, job, "iodepth", "1"), NULL));
    set_count(record, "parallelism", strtod(option_of(root, job, "numjobs", "1"), NULL));
    record_set_config(
        record, "path",
        json_text(option_of(root, job, "directory", option_of(root, job, "filename", "."))));
    record_set(record, "direct_io", json_boolean(is_direct));
    set_started(record, number_at(root, "timestamp"));
    if (*text_at(job, "hostname"))
        record_set(json_at(record, "system"), "host", json_text(text_at(job, "hostname")));
    if (!is_direct)
        record_warn(record, "fio ran without direct=1, so it may have measured memory.");
    return record;
}

static void add_to(json_t *record, const char *metric, double value, const char *unit)
{
    if (value > 0)
        record_metric(record, metric, fmax(record_value(record, metric), 0) + value, unit);
}

static double rate_of(const json_t *direction)
{
    return json_at(direction, "bw_bytes") ? number_at(direction, "bw_bytes")
                                          : 1024 * number_at(direction, "bw");
}

static void add_job(json_t *record, const json_t *job)
{
    const bool is_random = starts_with(text_at(record, "config.pattern"), "rand");
    add_to(record, is_random ? "random_bandwidth" : "bandwidth", rate_of(json_at(job, "read")),
           "B/s");
    add_to(record, "random_read_rate", is_random ? number_at(job, "read.iops") : 0, "samples/s");
    add_to(record, "write_bandwidth", rate_of(json_at(job, "write")), "B/s");
    if (number_at(job, "error") > 0 && number_at(job, "error") < 4096)
        record_set(record, "fio_error", json_integer((json_int_t)number_at(job, "error")));
}

static void finish(json_t *record, bool is_cut, bool is_last)
{
    const int code = (int)json_integer_value(json_at(record, "fio_error"));
    json_object_del(record, "fio_error");
    if (code)
        FAIL_IMPORT(record, ST_IO, "fio failed: %s", strerror(code));
    else if (!json_object_size(json_at(record, "metrics")))
        FAIL_IMPORT(record, ST_IO, "fio neither read nor wrote anything");
    else if (is_cut && is_last &&
             number_at(record, "jobs") < number_at(record, "config.parallelism"))
        FAIL_IMPORT(record, ST_CRASHED,
                    "the file is cut short among jobs that ran together, so their sum is lost");
    else if (is_cut)
        record_warn(record, "The file is cut short, and any later jobs are lost.");
}

/* Every record gets a copy of these, and a list of files can be long. */
static void shorten_options(json_t *options)
{
    const char *name;
    json_t *value;
    json_object_foreach (options, name, value)
        if (json_string_length(value) > MOST_OPTION_BYTES)
            json_string_setn_nocheck(value, json_string_value(value), MOST_OPTION_BYTES);
}

static enum status read_jobs(struct tool_log *log, struct error *error)
{
    char *text;
    TRY(log_gather_json(log, &text, error));
    json_t *whole = json_loads(text, JSON_DISABLE_EOF_CHECK, NULL),
           *root = whole ? whole : parse_whole_jobs(text), *by_name = json_object();
    const bool is_cut = !whole, is_read = root;
    shorten_options(json_at(root, "global options"));
    FOR_EACH (job, json_at(root, json_at(root, "jobs") ? "jobs" : "client_stats")) {
        const struct phrase name =
            format_phrase("%.100s %.100s %.0f", text_at(job, "jobname"), text_at(job, "hostname"),
                          number_at(job, "groupid"));
        if (strcmp(text_at(job, "jobname"), "All clients") == 0 ||
            json_array_size(log->records) > MOST_IMPORTED)
            continue;
        if (!json_object_get(by_name, name.text))
            json_object_set_nocheck(by_name, name.text, begin(log, root, job));
        add_job(json_object_get(by_name, name.text), job);
        json_add(json_object_get(by_name, name.text), "jobs", 1);
    }
    FOR_EACH (record, log->records) {
        finish(record, is_cut, record_index + 1 == json_array_size(log->records));
        json_object_del(record, "jobs");
    }
    json_decref(by_name);
    json_decref(root);
    free(text);
    return is_read
               ? ST_OK
               : FAIL(error, ST_INVALID,
                      "it is from fio, but is damaged, over 16 MiB, or ends within its first job");
}

const struct log_format fio_format = {"fio", "fio's JSON", recognises, read_jobs};
