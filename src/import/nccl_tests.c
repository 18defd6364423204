/* NVIDIA's nccl-tests. Old versions name no collective, and give an error's size where new ones
 * count wrong values. */
#include "import/log.h"

enum { MOST_WORDS = 32, COLUMNS_OF_A_PASS = 4, MOST_HOSTS = 1 << 16, MOST_HOST_BYTES = 128 };

struct nccl_run {
    json_t *record, *hosts;
    struct phrase collective, failure;
    bool counts_wrong, has_end, sums_everywhere;
    double wrong, ranks;
};

static bool recognises(const char *line)
{
    return (strstr(line, "nThread") && strstr(line, "minBytes")) ||
           (strstr(line, "algbw") && strstr(line, "busbw") && strstr(line, "count"));
}

static bool is_number(const char *word, double *number)
{
    char *end;
    *number = strtod(word, &end);
    return end != word && !*end && isfinite(*number);
}

static void read_rank(struct nccl_run *run, const char *line)
{
    char host[MOST_HOST_BYTES];
    const char *on = text_after(text_after(line, " Pid"), " on "),
               *gpu = text_after(text_after(on, " device"), "]");
    if (!gpu || sscanf(on, "%127s", host) != 1 || json_object_size(run->hosts) >= MOST_HOSTS)
        return;
    run->ranks++;
    json_row(run->hosts, host);
    record_set_config(run->record, "gpu", json_text(gpu));
}

/* "size count type [redop] [root]", and then "time algbw busbw wrong" out of place and in place. */
static void read_row(struct nccl_run *run, char *line)
{
    static const char types[] =
        " int8 uint8 int32 uint32 int64 uint64 half float double bfloat16 f8e4m3 f8e5m2 ";
    const char *words[MOST_WORDS];
    int count = 0, type = 0;
    double size, root = -1, pass[3], wrong;
    for (const char *word; count < MOST_WORDS && (word = strsep(&line, " \t:"));)
        if (*word)
            words[count++] = word;
    for (int i = 2; i < count && !type; i++)
        type = strstr(types, format_phrase(" %s ", words[i]).text) ? i : 0;
    const int first = count - 2 * COLUMNS_OF_A_PASS;
    if (!type || first <= type || first > type + 3 || !is_number(words[type - 2], &size))
        return;
    for (int i = 0; i < 3; i++)
        if (!is_number(words[first + i], &pass[i]))
            return;
    /* Old versions allow the most for 16 bits: 0.01 for each other rank. */
    const double allowed = run->counts_wrong ? 0 : 0.01 * (run->ranks > 1 ? run->ranks - 1 : 100);
    for (int i = first + 3; i < count; i += COLUMNS_OF_A_PASS)
        run->wrong += is_number(words[i], &wrong) && wrong > allowed;
    if (first == type + 3)
        is_number(words[type + 2], &root);
    run->sums_everywhere = first > type + 1 && root < 0 && strcmp(words[type + 1], "none") != 0;
    const json_t *sizes = json_at(run->record, "series.size");
    if (size <= 0 || !(pass[0] > 0) || json_array_size(sizes) >= MOST_LOGGED_VALUES)
        return;
    record_append(run->record, "size", size);
    record_append(run->record, "seconds", 1e-6 * pass[0]);
    record_append(run->record, "algbw", 1e9 * pass[1]);
    record_append(run->record, "busbw", 1e9 * pass[2]);
}

static double value_at_row(const json_t *record, const char *series, size_t row)
{
    return json_number_value(
        json_array_get(json_object_get(json_at(record, "series"), series), row));
}

static void record_rates(struct nccl_run *run, double ranks)
{
    json_t *record = run->record;
    size_t largest = 0, smallest = 0;
    FOR_EACH (size, json_at(record, "series.size")) {
        largest =
            json_number_value(size) >= value_at_row(record, "size", largest) ? size_index : largest;
        smallest = json_number_value(size) < value_at_row(record, "size", smallest) ? size_index
                                                                                    : smallest;
    }
    const double algbw = value_at_row(record, "algbw", largest),
                 busbw = value_at_row(record, "busbw", largest);
    /* Only an all-reduce has this ratio, or with no list of ranks one above 1. */
    const bool has_its_ratio =
        ranks > 0 ? fabs(busbw - algbw * 2 * (ranks - 1) / ranks) <= 0.02 * busbw + 2e7
                  : busbw > 1.02 * algbw;
    if (!*run->collective.text)
        run->collective =
            format_phrase("%s", run->sums_everywhere && has_its_ratio ? "all_reduce" : "unnamed");
    const bool is_all_reduce = strcmp(run->collective.text, "all_reduce") == 0;
    const struct phrase prefix =
        is_all_reduce ? (struct phrase){""} : format_phrase("%.40s_", run->collective.text);
    const char *const names[] = {"algbw", "busbw"};
    record_set_config(record, "collective", json_text(run->collective.text));
    for (size_t i = 0; i < COUNT_OF(names); i++)
        record_metric(record, format_phrase("%s%s", prefix.text, names[i]).text, i ? busbw : algbw,
                      "B/s");
    record_count(record, "message_size", value_at_row(record, "size", largest), "B");
    record_metric(record, "collective_latency", value_at_row(record, "seconds", smallest), "s");
    set_count(record, "max_size", value_at_row(record, "size", largest));
    if (largest && busbw > 1.1 * value_at_row(record, "busbw", largest - 1))
        record_warn(record, "The rate was still rising at the largest message, %s.",
                    format_bytes(value_at_row(record, "size", largest)).text);
    for (size_t i = 0; i < COUNT_OF(names) && !is_all_reduce; i++) {
        json_t *series = json_at(record, "series");
        json_object_set(series, format_phrase("%s%s", prefix.text, names[i]).text,
                        json_at(series, names[i]));
        json_object_del(series, names[i]);
    }
}

static void record_hosts(const struct nccl_run *run)
{
    char *all = xcalloc(json_object_size(run->hosts) + 1, MOST_HOST_BYTES), *end = all;
    const char *host;
    json_t *unused;
    json_object_foreach (run->hosts, host, unused) {
        if (!*all && strcmp(host, "localhost") != 0)
            record_set(json_at(run->record, "system"), "host", json_text(host));
        end = stpcpy(stpcpy(end, *all ? "," : ""), host);
    }
    set_count(run->record, "nodes", (double)json_object_size(run->hosts));
    if (json_object_size(run->hosts) > 1)
        record_set_config(run->record, "hosts", json_text(all));
    free(all);
}

static void finish(struct nccl_run *run)
{
    json_t *record = run->record;
    if (!record)
        return;
    set_count(record, "ranks", run->ranks);
    record_hosts(run);
    if (json_at(record, "series.size"))
        record_rates(run, run->ranks);
    if (run->wrong > 0)
        FAIL_IMPORT(record, ST_WRONG_RESULT, "nccl-tests found wrong results");
    else if (*run->failure.text)
        FAIL_IMPORT(record, ST_CRASHED, "nccl-tests failed: %s", run->failure.text);
    else if (!json_at(record, "series.size"))
        FAIL_IMPORT(record, ST_CRASHED, "the log ends before its first result");
    else if (!run->has_end)
        record_warn(record,
                    "The log is cut short after messages of %s. Larger ones and its check of the "
                    "results are lost.",
                    format_bytes(record_value(record, "message_size")).text);
    json_decref(run->hosts);
    *run = (struct nccl_run){0};
}

static void begin(struct tool_log *log, struct nccl_run *run)
{
    finish(run);
    *run = (struct nccl_run){log_add_record(log, "probe"), json_object()};
    record_set_config(run->record, "probe", json_string("network"));
    record_set_config(run->record, "device", json_string("cuda"));
    record_set(run->record, "transport", json_string("NCCL"));
}

static void read_line(struct nccl_run *run, struct tool_log *log)
{
    const char *line = log->line, *failure = text_after(line, "Test NCCL failure");
    failure = failure ? failure : text_after(line, "Test CUDA failure");
    run->counts_wrong |= strstr(line, "#wrong") != NULL;
    run->has_end |= strstr(line, "Out of bounds values") != NULL;
    run->wrong += number_after(text_after(line, "Out of bounds values"), ":") > 0;
    if (strstr(line, "via NET/") || strstr(line, "Using network"))
        record_set(run->record, "transport",
                   json_string(strstr(line, "Socket") ? "NCCL (tcp)"
                               : strstr(line, "IB")   ? "NCCL (infiniband)"
                                                      : "NCCL"));
    if (failure)
        run->failure = format_phrase("%.200s", failure);
    else if (log->is_whole && strstr(line, " Rank "))
        read_rank(run, line);
    else if (log->is_whole)
        read_row(run, log->line);
}

static enum status read_runs(struct tool_log *log, struct error *error)
{
    (void)error;
    struct nccl_run run = {0};
    char named[41] = "";
    while (log_next_line(log)) {
        const char *starting = text_after(log->line, "Collective test starting:");
        if (starting && sscanf(starting, "%40[a-z_]", named) == 1 && ends_with(named, "_perf"))
            named[strlen(named) - strlen("_perf")] = '\0';
        if (recognises(log->line) &&
            (!run.record || json_at(run.record, "series.size") || strstr(log->line, "nThread"))) {
            begin(log, &run);
            run.collective = format_phrase("%s", named);
            *named = '\0';
        }
        if (run.record)
            read_line(&run, log);
    }
    finish(&run);
    return ST_OK;
}

const struct log_format nccl_tests_format = {"nccl-tests", "nccl-tests", recognises, read_runs};
