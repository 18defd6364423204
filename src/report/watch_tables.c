#include "report/watch_tables.h"

#include "report/phrases.h"

#include <math.h>

enum { LONGEST_JOB = 80 };

const char *const phase_titles[STEP_PHASES] = {
    "loader", "copying", "forward", "backward", "optimiser", "communication", "other host"};

struct phrase watched_job_phrase(const json_t *record)
{
    struct phrase job = {""};
    FOR_EACH (word, json_at(record, "config.job"))
        text_append(job.text, sizeof job.text, "%s%s", word_index ? " " : "",
                    word_index ? string_of(word) : basename(string_of(word)));
    return strlen(job.text) > LONGEST_JOB ? format_phrase("%.*s...", LONGEST_JOB, job.text) : job;
}

struct phrase watched_phrase(const json_t *record)
{
    const double rate = record_value(record, "step_rate");
    return format_phrase("watched %.100s for %s%s.", watched_job_phrase(record).text,
                         format_seconds(record_value(record, "duration")).text,
                         isnan(rate) ? ", and saw no PyTorch steps"
                                     : format_phrase(": %s steps/s over %.0f steps",
                                                     format_number(rate).text,
                                                     record_value(record, "steps"))
                                           .text);
}

static struct phrase bytes_of(const json_t *record, const char *metric)
{
    return format_bytes(record_value(record, metric));
}

struct table watched_use_table(const json_t *record)
{
    struct table table = {{"Use", ""}};
    const double processes = record_value(record, "processes");
    table_cell(&table, "CPU");
    table_cell(&table, "%.2f cores, %s of those usable, in up to %.0f process%s",
               record_value(record, "cpu_cores"),
               percent_phrase(record_value(record, "cpu_utilization")).text, processes,
               processes == 1 ? "" : "es");
    table_cell(&table, "Memory");
    table_cell(&table, "%s at most", bytes_of(record, "peak_memory").text);
    table_cell(&table, "Storage");
    table_cell(&table, "%s/s read, %s/s written; waited for %s of the time",
               bytes_of(record, "read_rate").text, bytes_of(record, "write_rate").text,
               percent_phrase(record_value(record, "blocked_share")).text);
    table_cell(&table, "Network");
    table_cell(&table, "%s/s received, %s/s sent, by the whole host",
               bytes_of(record, "receive_rate").text, bytes_of(record, "send_rate").text);
    if (record_value(record, "gpus") > 0) {
        table_cell(&table, "GPUs");
        table_cell(&table, "%.0f, busy %s of the time, at %s W in all; %s at most on one",
                   record_value(record, "gpus"),
                   percent_phrase(record_value(record, "gpu_busy")).text,
                   format_number(record_value(record, "gpu_power")).text,
                   bytes_of(record, "gpu_memory").text);
    }
    return table;
}

struct table watched_steps_table(const json_t *record)
{
    struct table table = {{"Rank", "#step", "#loader", "#copying", "#forward", "#backward",
                           "#optimiser", "#communication", "#other host"}};
    FOR_EACH (rank, json_at(record, "steps_by_rank")) {
        const double step = number_at(rank, "step_seconds");
        table_cell(&table, "%.0f", number_at(rank, "rank"));
        table_cell(&table, "%s", format_seconds(step).text);
        for (int i = 0; i < STEP_PHASES; i++)
            table_cell(
                &table, "%s",
                percent_phrase(number_at(json_at(rank, "phases"), step_phases[i]) / step).text);
    }
    return table;
}
