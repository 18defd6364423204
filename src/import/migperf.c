/* The CSV files of the MIGPerf study's profiler: a row for each model, batch and slice. */
#include "base/text_list.h"
#include "import/log.h"

enum column {
    MODEL,
    BATCH,
    LATENCY,
    THROUGHPUT,
    STARTED,
    PROFILE,
    LENGTH,
    MEMORY,
    ACTIVITY,
    SLICE_GB,
    OLD_SLICE_GB,
    COLUMNS
};
static const char *const column_names[COLUMNS] = {
    "model_name",      "batch_size",      "latency",    "throughput",
    "start_timestamp", "mig_profile",     "seq_length", "fb_used_mean",
    "gract_mean",      "instance_memory", "mig"};

struct layout_of_rows {
    char separator;
    int places[COLUMNS], count;
    const char *task;
    const char *model_marks; /* a name may have spaces, unless one ends the prefix */
};

static const char WORD_MARKS[] = " :\"";

static bool recognises(const char *line)
{
    return strcasestr(line, "batch_size") && strcasestr(line, "latency") &&
           strcasestr(line, "throughput") &&
           (strcasestr(line, "mig") || strcasestr(line, "instance_memory"));
}

/* What follows the last of the `marks`, since the first field has the launcher's prefix. */
static char *next_field(char **rest, char separator, const char *marks)
{
    char *field = cut_field(rest, separator);
    size_t length = strlen(field);
    while (length && strchr(" \"", field[length - 1]))
        field[--length] = '\0';
    while (length && !strchr(marks, field[length - 1]))
        length--;
    return field + length + strspn(field + length, " ");
}

/* Whether the text before `end` ends in anything but a colon, a quote or blanks. */
static bool ends_with_word(const char *start, const char *end)
{
    while (end > start && end[-1] == ' ')
        end--;
    return end > start && !strchr(WORD_MARKS, end[-1]);
}

static void read_header(struct layout_of_rows *layout, char *line)
{
    const char *after = strcasestr(line, "batch_size");
    after += strcspn(after, ",;\t|");
    layout->separator = *(*after ? after : ",");
    memset(layout->places, -1, sizeof layout->places);
    const char *start = line;
    for (layout->count = 0; line; layout->count++) {
        const char *name = next_field(&line, layout->separator, WORD_MARKS);
        if (strcasecmp(name, column_names[MODEL]) == 0)
            layout->model_marks =
                layout->count == 0 && ends_with_word(start, name) ? WORD_MARKS : ":\"";
        for (int column = 0; column < COLUMNS; column++)
            layout->places[column] = strcasecmp(name, column_names[column]) == 0
                                         ? layout->count
                                         : layout->places[column];
    }
}

static double number_in(char *field)
{
    char *comma = strchr(field, ','), *end;
    if (comma)
        *comma = '.';
    const double number = strtod(field, &end);
    return end != field && !*end && isfinite(number) ? number : NAN;
}

static void set_slice(json_t *record, char *const *fields)
{
    const double gigabytes = fmax(number_in(fields[SLICE_GB]), number_in(fields[OLD_SLICE_GB]));
    const char *name = *fields[PROFILE]  ? fields[PROFILE]
                       : gigabytes == 5  ? "1g.5gb"
                       : gigabytes == 10 ? "2g.10gb"
                       : gigabytes == 40 ? "7g.40gb"
                                         : NULL;
    record_set_config(record, "slice",
                      json_text(name ? name : format_phrase("%ggb", gigabytes).text));
    if (!name)
        record_warn(record,
                    "The file gives a slice only by its memory, which more than one profile has.");
}

static void add_row(struct tool_log *log, const char *task, char *const *fields)
{
    json_t *record = log_add_record(log, task);
    const double batch = number_in(fields[BATCH]), seconds = 1e-3 * number_in(fields[LATENCY]),
                 stated = number_in(fields[THROUGHPUT]);
    set_model(record, fields[MODEL]);
    set_count(record, "batch", batch);
    set_count(record, "seq", number_in(fields[LENGTH]));
    set_started(record, number_in(fields[STARTED]));
    set_slice(record, fields);
    record_set_config(record, "device", json_string("cuda"));
    const char *card = strcasestr(log->path, "A100-80g")   ? "A100-80GB"
                       : strcasestr(log->path, "A100-40g") ? "A100-40GB"
                                                           : NULL;
    if (card && !log->hints->gpu)
        record_set_config(record, "gpu", json_string(card));
    else if (!log->hints->gpu)
        record_warn(record, "The file names no GPU, so 'mig plan' takes it for any that has such "
                            "slices. See --gpu.");
    record_unknown(record, "throughput", "samples/s", "the run failed");
    if (!(seconds > 0 && stated > 0)) {
        FAIL_IMPORT(record, ST_CRASHED, "the row is all zeros, as when memory runs out");
        return;
    }
    /* The study's files of language models count 3 samples in every batch. */
    const bool is_sound = fabs(stated * seconds / batch - 1) < 0.1;
    record_metric(record, "throughput", is_sound ? stated : batch / seconds, "samples/s");
    record_metric(record, "latency_mean", seconds, "s");
    if (!is_sound)
        record_warn(record, "The file's throughput contradicts its latency, so the batch over the "
                            "latency stands in.");
    if (number_in(fields[MEMORY]) > 0)
        record_metric(record, "peak_memory", 0x1p20 * number_in(fields[MEMORY]), "B");
    if (number_in(fields[ACTIVITY]) > 0 && number_in(fields[ACTIVITY]) <= 1)
        record_metric(record, "gpu_utilization", number_in(fields[ACTIVITY]), "1");
}

/* False if it is damaged. */
static bool read_row(struct tool_log *log, const struct layout_of_rows *layout)
{
    char none[1] = "", *fields[COLUMNS], *rest = log->line;
    int count = 0, filled = 0;
    for (int column = 0; column < COLUMNS; column++)
        fields[column] = none;
    for (; rest; count++) {
        char *field = next_field(&rest, layout->separator,
                                 count == layout->places[MODEL] ? layout->model_marks : WORD_MARKS);
        filled += *field != '\0';
        for (int column = 0; column < COLUMNS; column++)
            fields[column] = layout->places[column] == count ? field : fields[column];
        if (!rest && !log->is_whole && !ends_with(field, "gb") && filled > 1)
            return false;
    }
    if (filled <= 1 && log->is_whole)
        return true;
    if (count < layout->count || !(number_in(fields[BATCH]) >= 1) ||
        isnan(number_in(fields[LATENCY]) + number_in(fields[THROUGHPUT])))
        return false;
    add_row(log, layout->task, fields);
    return true;
}

static const char *task_of(const struct tool_log *log)
{
    if (log->hints->task != UNSET)
        return import_task_names[log->hints->task];
    /* The nearest word to the file's own name. */
    for (const char *at = log->path + strlen(log->path); at-- > log->path;) {
        if (strncasecmp(at, "infer", 5) == 0)
            return "infer";
        if ((strncasecmp(at, "train", 5) == 0 && strncasecmp(at, "trainmark", 9) != 0) ||
            strncasecmp(at, "finetun", 7) == 0)
            return "train";
    }
    return NULL;
}

static enum status read_rows(struct tool_log *log, struct error *error)
{
    struct layout_of_rows layout = {.task = task_of(log)};
    long damaged = 0, first_damaged = 0;
    if (!layout.task)
        return FAIL(error, ST_INVALID,
                    "neither it nor its name says what was run. Give --task infer or --task train");
    while (log_next_line(log)) {
        if (recognises(log->line))
            read_header(&layout, log->line);
        else if (layout.count && !read_row(log, &layout) && !damaged++)
            first_damaged = log->line_number;
    }
    FOR_EACH (record, damaged ? log->records : NULL)
        record_warn(
            record,
            "%ld of the file's rows are damaged or cut short, and lost. The first is line %ld.",
            damaged, first_damaged);
    return ST_OK;
}

const struct log_format migperf_format = {"migperf", "MIGPerf's CSV", recognises, read_rows};
