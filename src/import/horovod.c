/* Horovod's synthetic benchmarks, of which only the first rank prints. */
#include "import/log.h"

static bool recognises(const char *line)
{
    return strstr(line, "Number of GPUs:") || strstr(line, "Number of CPUs:") ||
           strstr(line, " img/sec per ") || strstr(line, "Total img/sec on");
}

static void finish(json_t *record, double total, struct phrase failure)
{
    if (!record)
        return;
    const double ranks = number_at(record, "config.ranks");
    json_t *rates = json_at(record, "series.throughput");
    FOR_EACH (rate, rates)
        json_real_set(rate, json_number_value(rate) * fmax(ranks, 1));
    record_unknown(record, "throughput", "samples/s", "the log does not have it");
    if (total > 0)
        record_metric(record, "throughput", total, "samples/s");
    record_mean_of(record, "throughput", "throughput", "samples/s");
    if (*failure.text && isnan(total))
        FAIL_IMPORT(record, ST_CRASHED, "the benchmark failed: %s", failure.text);
    else if (isnan(ranks))
        FAIL_IMPORT(record, ST_CRASHED,
                    "the log does not say how many ranks there were. Give --ranks");
    else if (!(record_value(record, "throughput") > 0))
        FAIL_IMPORT(record, ST_CRASHED, "the log ends before its first result");
    else if (isnan(total))
        record_warn(record, "The log is cut short after %zu iterations, and this is their mean.",
                    json_array_size(rates));
}

static enum status read_runs(struct tool_log *log, struct error *error)
{
    (void)error;
    json_t *record = NULL;
    double total = NAN;
    struct phrase failure = {""};
    while (log_next_line(log)) {
        const char *line = log->line, *model = text_after(line, "Model:"),
                   *last = text_after(line, "Total img/sec on");
        if ((model && log->is_whole) || (!record && recognises(line))) {
            finish(record, total, failure);
            record = log_add_record(log, "train");
            total = NAN;
            *failure.text = '\0';
            set_model(record, model ? first_word(model).text : "");
            set_count(record, "ranks", (double)log->hints->ranks);
            record_set_config(record, "framework", json_string("horovod"));
            record_set_config(record, "data", json_string("synthetic"));
        }
        if (!record)
            continue;
        failure = python_error(line, failure);
        if (log->is_whole) {
            set_count(record, "batch", number_after(line, "Batch size:"));
            set_count(
                record, "ranks",
                fmax(number_after(line, "Number of GPUs:"), number_after(line, "Number of CPUs:")));
        }
        if (recognises(line) && (strstr(line, "GPU") || strstr(line, "CPU")))
            record_set_config(record, "device", json_string(strstr(line, "GPU") ? "cuda" : "cpu"));
        const double rate =
            strstr(line, " img/sec per") ? number_after(text_after(line, "Iter #"), ":") : NAN;
        if (rate > 0 && json_array_size(json_at(record, "series.throughput")) < MOST_LOGGED_VALUES)
            record_append(record, "throughput", rate);
        if (last && strstr(last, " +-")) {
            set_count(record, "ranks", strtod(last, NULL));
            total = number_after(last, ":");
        }
    }
    finish(record, total, failure);
    return ST_OK;
}

const struct log_format horovod_format = {"horovod", "Horovod's synthetic benchmark", recognises,
                                          read_runs};
