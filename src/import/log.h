/* A log that is being read, and the formats that it may have. */
#pragma once

#include "base/memory.h"
#include "base/text.h"
#include "import/import.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <zlib.h>

enum { MOST_LINE_BYTES = 1 << 20, MOST_IMPORTED = 10000, MOST_LOGGED_VALUES = 100000 };

struct tool_log {
    const char *path;
    const struct import_hints *hints;
    json_t *records;
    const struct log_format *format, *other_format; /* of which only the first is read */
    gzFile file;

    /* Without colours or its end. A launcher's prefix stays, so formats search within it. */
    char *line;
    long line_number, overlong_lines;
    bool is_whole; /* or else it is the last, and may have been cut anywhere */
};

struct log_format {
    const char *name, *title;
    bool (*recognises)(const char *line);
    enum status (*read)(struct tool_log *, struct error *);
};
extern const struct log_format nccl_tests_format, horovod_format, tf_cnn_format, mlperf_format,
    migperf_format, fio_format, nvbandwidth_format, trace_format;

/* Ends with NULL. */
extern const struct log_format *const log_formats[];

/* False at the end. Notes the first two formats that lines have. */
bool log_next_line(struct tool_log *);
void log_rewind(struct tool_log *);
/* The rest of the log from its first brace, up to 16 MiB, to be freed. */
enum status log_gather_json(struct tool_log *, char **text, struct error *);
/* The first exception of a log, such as "RuntimeError: ...". Empty until there is one. */
struct phrase python_error(const char *line, struct phrase so_far);
/* What follows `mark` in the text, past any blanks. NULL if it is not there. */
const char *text_after(const char *text, const char *mark);
struct phrase first_word(const char *text);
/* NaN if there is none. */
double number_after(const char *text, const char *mark);

/* It belongs to the log's records. */
json_t *log_add_record(struct tool_log *, const char *command);
/* These two do nothing for what is not known. */
void set_count(json_t *record, const char *setting, double value);
void set_started(json_t *record, double seconds_since_1970);
/* By trainmark's name for it, where it has one. */
void set_model(json_t *record, const char *name);
/* The mean of the series, with its interval. */
void record_mean_of(json_t *record, const char *metric, const char *series, const char *unit);

#define FAIL_IMPORT(record, status, ...)                                                           \
    do {                                                                                           \
        struct error shown_;                                                                       \
        error_set(&shown_, (status), __VA_ARGS__);                                                 \
        record_fail((record), &shown_);                                                            \
    } while (0)
