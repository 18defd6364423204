/* NVIDIA's nvbandwidth. Its text is first turned into what its --json would have printed. */
#include "import/log.h"

enum { MOST_GPUS = 64, MOST_TESTS = 1000 };

static const char VERSION_MARK[] = "nvbandwidth Version:", GPUS[] = "GPU Device list",
                  DRIVER[] = "Driver Version", MATRIX[] = "bandwidth_matrix";

static bool recognises(const char *line)
{
    const char *rest = text_after(line, "\"nvbandwidth\"");
    return strstr(line, VERSION_MARK) || (rest && *rest == ':');
}

/* Its number and then a cell for each GPU end the line. NULL for any other line. */
static json_t *read_row(const char *line, size_t number, size_t gpus)
{
    json_t *cells = json_array();
    const char *end = line + strlen(line), *start = end;
    for (size_t i = 0; i <= gpus; i++) {
        for (end = start; end > line && strchr(" \t", end[-1]);)
            end--;
        for (start = end; start > line && strchr("0123456789.N/A", start[-1]);)
            start--;
        const struct phrase word = format_phrase("%.*s", (int)(end - start), start);
        if (i == gpus && strcmp(word.text, format_phrase("%zu", number).text) == 0)
            return cells;
        if (!strpbrk(word.text, "./"))
            break;
        json_array_insert_new(cells, 0, json_string(word.text));
    }
    json_decref(cells);
    return NULL;
}

/* Newer versions name the host alone on the line before the first GPU. */
static void read_heading(json_t *run, const char *line, const char *before)
{
    json_t *gpus = json_at(run, GPUS);
    const size_t count = json_array_size(gpus);
    const struct phrase mark = format_phrase("Device %zu:", count);
    if (strstr(line, mark.text) && count < MOST_GPUS) {
        const size_t prefix = (size_t)(strstr(line, mark.text) - line);
        const struct phrase host = first_word(before + strnlen(before, prefix));
        json_array_append_new(
            gpus, json_text(format_phrase("%zu: %.120s: (%.100s)", count,
                                          text_after(line, mark.text), count ? "" : host.text)
                                .text));
    } else if (strstr(line, "Driver Version:") && !strstr(line, "CUDA")) {
        record_set(run, DRIVER, json_text(first_word(text_after(line, "Driver Version:")).text));
    } else if (strstr(line, "NOTE: You have chosen")) {
        record_set(run, "warning", json_text(format_phrase("%s", line).text));
    }
}

static void read_line(json_t *run, const struct tool_log *log, const char *before)
{
    json_t *tests = json_at(run, "testcases"),
           *test = json_array_get(tests, json_array_size(tests) - 1),
           *matrix = json_at(test, MATRIX);
    const size_t gpus = json_array_size(json_at(run, GPUS));
    const char *line = log->line, *failure = strstr(line, " in expression "), *started;
    char name[64];
    if (failure && !json_at(run, "error")) {
        record_set(run, "error",
                   json_text(format_phrase("%.*s", (int)(failure - line), line).text));
    } else if ((started = text_after(line, "Running ")) &&
               sscanf(started, "%63[a-z_]", name) == 1) {
        if (json_array_size(tests) < MOST_TESTS)
            json_array_append_new(
                tests, json_pack("{s:s, s:s, s:[]}", "name", name, "status", "Running", MATRIX));
    } else if (!test) {
        read_heading(run, line, before);
    } else if (strstr(line, "SUM ") || strstr(line, "&&&& PERF ")) {
        record_set(test, "status", json_string("Passed"));
    } else if (strcmp(text_at(test, "status"), "Running") == 0 && json_array_size(matrix) < gpus) {
        json_t *row = read_row(line, json_array_size(matrix), gpus);
        if (row)
            json_array_append_new(matrix, row);
    }
}

/* Of the latest such test that passed. */
static const json_t *matrix_of(const json_t *run, const char *name)
{
    const json_t *matrix = NULL;
    FOR_EACH (test, json_at(run, "testcases"))
        if (strcmp(text_at(test, "name"), name) == 0 &&
            strcmp(text_at(test, "status"), "Passed") == 0)
            matrix = json_at(test, MATRIX);
    return matrix;
}

/* In B/s, or NaN. */
static double rate_in(const json_t *cell)
{
    const double rate = 1e9 * number_after(string_of(cell), "");
    return rate >= 0 && isfinite(rate) ? rate : NAN;
}

static double host_rate(const json_t *run, const char *test, size_t gpu)
{
    return rate_in(json_array_get(json_array_get(matrix_of(run, test), 0), gpu));
}

static double sum_over_gpus(const json_t *run, const char *test)
{
    double sum = 0;
    FOR_EACH (gpu, json_at(run, GPUS))
        sum += host_rate(run, test, gpu_index);
    return sum;
}

static void add_rate(json_t *record, const char *name, double rate)
{
    if (isfinite(rate))
        record_metric(record, name, rate, "B/s");
}

static void record_rates(json_t *record, const json_t *run, size_t gpu)
{
    const json_t *peers = matrix_of(run, "device_to_device_memcpy_write_ce");
    double least = NAN, most = NAN;
    peers = peers ? peers : matrix_of(run, "device_to_device_memcpy_read_ce");
    /* Old versions write 0 for a pair that was not timed. */
    FOR_EACH (cell, json_array_get(peers, gpu)) {
        least = rate_in(cell) > 0 ? fmin(least, rate_in(cell)) : least;
        most = rate_in(cell) > 0 ? fmax(most, rate_in(cell)) : most;
    }
    add_rate(record, "bandwidth", host_rate(run, "host_to_device_memcpy_ce", gpu));
    add_rate(record, "to_host_bandwidth", host_rate(run, "device_to_host_memcpy_ce", gpu));
    /* Each of these times one direction while the other is busy. */
    add_rate(record, "both_ways_bandwidth",
             host_rate(run, "host_to_device_bidirectional_memcpy_ce", gpu) +
                 host_rate(run, "device_to_host_bidirectional_memcpy_ce", gpu));
    add_rate(record, "peer_bandwidth_least", least);
    add_rate(record, "peer_bandwidth_most", most);
    if (gpu)
        return;
    add_rate(record, "all_gpus_bandwidth", sum_over_gpus(run, "host_to_all_memcpy_ce"));
    add_rate(record, "all_gpus_to_host_bandwidth", sum_over_gpus(run, "all_to_host_memcpy_ce"));
}

/* A GPU is "NUMBER: NAME (BUS ID): (HOST)", without the last two in older versions. */
static json_t *begin(struct tool_log *log, const json_t *run, size_t gpu)
{
    json_t *record = log_add_record(log, "probe"), *system = json_at(record, "system");
    const json_t *gpus = json_at(run, GPUS);
    const char *name = text_after(string_of(json_array_get(gpus, gpu)), ":"),
               *host = text_after(string_of(json_array_get(gpus, 0)), ": (");
    record_set_config(record, "probe", json_string("bus"));
    record_set_config(record, "device", json_string("cuda"));
    if (name) {
        const char *end = strstr(name, " (0") ? strstr(name, " (0") : name + strcspn(name, ":");
        record_set_config(record, "gpu",
                          json_text(format_phrase("%.*s", (int)(end - name), name).text));
    }
    if (host && *host != ')' && !starts_with(host, "localhost"))
        record_set(system, "host",
                   json_text(format_phrase("%.*s", (int)strcspn(host, ")"), host).text));
    if (*text_at(run, DRIVER))
        record_set(system, "nvidia_driver",
                   json_text(format_phrase("%s", text_at(run, DRIVER)).text));
    return record;
}

static void add_records(struct tool_log *log, const json_t *run)
{
    const json_t *tests = json_at(run, "testcases");
    const char *last = text_at(json_array_get(tests, json_array_size(tests) - 1), "status");
    const size_t before = json_array_size(log->records);
    if (json_at(run, "is_wrong")) {
        FAIL_IMPORT(begin(log, run, 0), ST_WRONG_RESULT, "nvbandwidth found a copy that differed");
        return;
    }
    if (json_at(run, "error")) {
        FAIL_IMPORT(begin(log, run, 0), ST_CRASHED, "nvbandwidth failed: %.*s",
                    (int)strcspn(text_at(run, "error"), "\n"), text_at(run, "error"));
        return;
    }
    for (size_t gpu = 0; gpu < MIN(json_array_size(json_at(run, GPUS)), MOST_GPUS); gpu++) {
        json_t *record = begin(log, run, gpu);
        record_set_config(record, "gpu_number", json_integer((json_int_t)gpu));
        record_rates(record, run, gpu);
        if (strcmp(last, "Running") == 0)
            record_warn(record, "The log is cut short, and any later tests are lost.");
        if (strstr(text_at(run, "warning"), "buffer size"))
            record_warn(record, "Its copies were smaller than usual, and may be slower for that.");
        if (!json_object_size(json_at(record, "metrics")))
            json_array_remove(log->records, json_array_size(log->records) - 1);
    }
    if (json_array_size(log->records) == before && (!*last || strcmp(last, "Running") == 0))
        FAIL_IMPORT(begin(log, run, 0), ST_CRASHED, "the log ends before its first result");
}

static void read_text(struct tool_log *log)
{
    json_t *run = NULL;
    struct phrase before = {""};
    while (log_next_line(log)) {
        if (strstr(log->line, VERSION_MARK)) {
            if (run)
                add_records(log, run);
            json_decref(run);
            run = json_pack("{s:[], s:[]}", GPUS, "testcases");
        }
        if (run && strstr(log->line, "Invalid value when checking the pattern"))
            record_set(run, "is_wrong", json_true());
        else if (run)
            read_line(run, log, before.text);
        before = format_phrase("%s", log->line);
    }
    if (run)
        add_records(log, run);
    json_decref(run);
}

static enum status read_json(struct tool_log *log, struct error *error)
{
    char *text;
    TRY(log_gather_json(log, &text, error));
    json_error_t place;
    const char *rest = text;
    for (json_t *root; json_array_size(log->records) <= MOST_IMPORTED &&
                       (root = json_loads(rest, JSON_DISABLE_EOF_CHECK, &place));
         json_decref(root)) {
        add_records(log, json_at(root, "nvbandwidth"));
        rest += place.position;
    }
    const bool is_damaged = strstr(rest, "\"nvbandwidth\"");
    free(text);
    return is_damaged ? FAIL(error, ST_INVALID,
                             "it is from nvbandwidth, but is damaged, cut short or over 16 MiB")
                      : ST_OK;
}

static enum status read_runs(struct tool_log *log, struct error *error)
{
    while (log_next_line(log) && !recognises(log->line))
        continue;
    const bool is_text = strstr(log->line, VERSION_MARK);
    log_rewind(log);
    if (is_text)
        read_text(log);
    else
        TRY(read_json(log, error));
    return json_array_size(log->records)
               ? ST_OK
               : FAIL(error, ST_INVALID,
                      "it is from nvbandwidth, but has none of the tests that are read: those of "
                      "one node, such as host_to_device_memcpy_ce");
}

const struct log_format nvbandwidth_format = {"nvbandwidth", "nvbandwidth", recognises, read_runs};
