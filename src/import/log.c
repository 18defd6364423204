#include "import/log.h"

#include "base/statistics.h"

#include <ctype.h>
#include <time.h>

/* For the first line of any format. */
enum { MOST_BYTES_SEARCHED = 256 << 20 };
enum { MOST_JSON_BYTES = 16 << 20 };

const struct log_format *const log_formats[] = {
    &nccl_tests_format,  &horovod_format, &tf_cnn_format,
    &mlperf_format,      &migperf_format, &fio_format,
    &nvbandwidth_format, &trace_format,   NULL};

static void strip_escapes(char *line)
{
    char *kept = line;
    for (const char *at = line + byte_order_mark_size(line, strlen(line)); *at; at++) {
        if (at[0] != '\033' || at[1] != '[') {
            *kept++ = *at;
            continue;
        }
        at += 2 + strspn(at + 2, "0123456789;?");
        if (!*at)
            break;
    }
    *kept = '\0';
}

static void note_formats(struct tool_log *log)
{
    for (const struct log_format *const *format = log_formats; *format && !log->other_format;
         format++)
        if (*format != &trace_format && *format != log->format && (*format)->recognises(log->line))
            *(log->format ? &log->other_format : &log->format) = *format;
}

bool log_next_line(struct tool_log *log)
{
    size_t length = 0;
    int letter = -1;
    int64_t room = log->format ? INT64_MAX : MOST_BYTES_SEARCHED - gztell(log->file);
    if (room <= 0 || json_array_size(log->records) > MOST_IMPORTED)
        return false;
    while (room-- > 0 && (letter = gzgetc(log->file)) >= 0 && letter != '\n' && letter != '\r')
        if (letter && length++ < MOST_LINE_BYTES - 1)
            log->line[length - 1] = (char)letter;
    const int next = letter == '\r' ? gzgetc(log->file) : -1;
    if (next >= 0 && next != '\n')
        gzungetc(next, log->file);
    log->overlong_lines += length >= MOST_LINE_BYTES;
    log->line[length < MOST_LINE_BYTES ? length : 0] = '\0';
    log->is_whole = letter >= 0;
    log->line_number++;
    strip_escapes(log->line);
    note_formats(log);
    return log->is_whole || length;
}

void log_rewind(struct tool_log *log)
{
    gzrewind(log->file);
    log->line_number = log->overlong_lines = 0;
}

/* A tool's notes may come before it. Whatever stands before its first brace is on every line. */
enum status log_gather_json(struct tool_log *log, char **whole, struct error *error)
{
    char *text = NULL;
    size_t size = 0, prefix = 0;
    bool has_begun = false;
    while (size < MOST_JSON_BYTES && log_next_line(log)) {
        const char *brace = strchr(log->line, '{');
        if (!has_begun && brace && (!brace[1] || log->format->recognises(brace))) {
            prefix = (size_t)(brace - log->line);
            has_begun = true;
        }
        if (!has_begun)
            continue;
        for (const char *at = log->line + strnlen(log->line, prefix); *at; at++)
            APPEND(text, size, *at);
        APPEND(text, size, '\n');
    }
    APPEND(text, size, '\0');
    if (json_is_too_large(text, size - 1)) {
        free(text);
        return FAIL(error, ST_INVALID, "it is from %s, but has over %d values", log->format->name,
                    MAX_JSON_VALUES);
    }
    *whole = text;
    return ST_OK;
}

struct phrase python_error(const char *line, struct phrase so_far)
{
    const char *name = strstr(line, "Error: ");
    while (name && name > line && isalpha((unsigned char)name[-1]))
        name--;
    return name && !*so_far.text && !starts_with(name, "Error") ? format_phrase("%.200s", name)
                                                                : so_far;
}

const char *text_after(const char *text, const char *mark)
{
    const char *found = text ? strstr(text, mark) : NULL;
    return found ? found + strlen(mark) + strspn(found + strlen(mark), " \t") : NULL;
}

double number_after(const char *text, const char *mark)
{
    const char *start = text_after(text, mark);
    char *end = NULL;
    const double number = start ? strtod(start, &end) : NAN;
    return end != start && isfinite(number) ? number : NAN;
}

json_t *log_add_record(struct tool_log *log, const char *command)
{
    json_t *record = record_new(command);
    record_set(record, "origin", json_string("imported"));
    record_set(record, "system", json_pack("{s:s, s:{}}", "cpu", "unknown", "libraries"));
    record_set(record, "run", json_object());
    record_set_config(record, "tool", json_string(log->format->name));
    json_array_append_new(log->records, record);
    return record;
}

void set_count(json_t *record, const char *setting, double value)
{
    if (value >= 1 && value < 0x1p53)
        record_set_config(record, setting, json_integer((json_int_t)value));
}

void set_started(json_t *record, double seconds)
{
    static const double YEAR_9999 = 2.5e11;
    struct tm parts;
    char text[32];
    if (seconds > 0 && seconds < YEAR_9999 &&
        strftime(text, sizeof text, "%Y-%m-%dT%H:%M:%SZ",
                 gmtime_r(&(time_t){(time_t)seconds}, &parts)))
        record_set(json_at(record, "run"), "started", json_string(text));
}

struct phrase first_word(const char *text)
{
    return format_phrase("%.*s", (int)strcspn(text, " \t"), text);
}

void set_model(json_t *record, const char *name)
{
    static const char *const aliases[][2] = {{"resnet", "resnet50"},
                                             {"resnet50_v1.5", "resnet50"},
                                             {"inception3", "inception_v3"},
                                             {"inceptionv3", "inception_v3"},
                                             {"mobilenetv2", "mobilenet_v2"},
                                             {"bert-base-cased", "bert-base"},
                                             {"bert-base-uncased", "bert-base"},
                                             {"bert-large-cased", "bert-large"},
                                             {"bert-large-uncased", "bert-large"},
                                             {"distilbert-base-cased", "distilbert"},
                                             {"distilbert-base-uncased", "distilbert"}};
    struct phrase own = format_phrase("%.100s", name);
    for (char *letter = own.text; *letter; letter++)
        *letter = (char)tolower((unsigned char)*letter);
    for (size_t i = 0; i < COUNT_OF(aliases); i++)
        if (strcmp(own.text, aliases[i][0]) == 0)
            own = format_phrase("%s", aliases[i][1]);
    if (*own.text)
        record_set_config(record, "model", json_text(own.text));
}

void record_mean_of(json_t *record, const char *metric, const char *series, const char *unit)
{
    const json_t *given = json_object_get(json_at(record, "series"), series);
    const size_t count = json_array_size(given);
    if (!count)
        return;
    double *values = xcalloc(count, sizeof *values);
    FOR_EACH (value, given)
        values[value_index] = json_number_value(value);
    const struct estimate mean = estimate_series(values, count);
    const double factor = exp(mean.margin / mean.mean);
    record_interval(record, metric, mean.mean, mean.mean / factor, mean.mean * factor, unit);
    record_count(record, "timed_steps", (double)count, "1");
    free(values);
}
