#include "report/report.h"

#include "base/memory.h"
#include "report/gpu_tables.h"

#include <stdlib.h>
#include <string.h>

static const char *const RECORD_COLUMNS[][2] = {
    {"id", "run.id"},
    {"started", "run.started"},
    {"label", "run.label"},
    {"host", "system.host"},
    {"command", "command"},
    {"status", "status"},
    {"model", "config.model"},
    {"probe", "config.probe"},
    {"batch", "config.batch"},
    {"device", "config.device"},
    {"threads", "config.threads"},
    {"ranks", "config.ranks"},
    {"precision", "config.precision"},
    {"data", "config.data"},
    {"data_format", "config.data_format"},
    {"cache", "config.cache"},
    {"workers", "config.workers"},
    {"gpu", "config.gpu"},
};

/* RFC 4180's quoting, and an apostrophe before what a spreadsheet would run as a formula. */
static void write_text(FILE *stream, const char *text)
{
    char *printable = text_printable(text);
    const char *first = printable + strspn(printable, " ");
    const char *quote = strpbrk(printable, ",;\"") ? "\"" : "";
    fprintf(stream, "%s%s", quote, *first && strchr("=+-@", *first) ? "'" : "");
    for (const char *at = printable; *at; at++) {
        if (*at == '"')
            fputc('"', stream);
        fputc(*at, stream);
    }
    fputs(quote, stream);
    free(printable);
}

static void write_cell(FILE *stream, const json_t *value, char after)
{
    if (json_is_number(value))
        fprintf(stream, "%.15g", json_number_value(value));
    else if (json_is_string(value))
        write_text(stream, json_string_value(value));
    fputc(after, stream);
}

static bool has_column(const char *setting)
{
    for (size_t i = 0; i < COUNT_OF(RECORD_COLUMNS); i++)
        if (strcmp(RECORD_COLUMNS[i][0], setting) == 0)
            return true;
    return false;
}

/* The cells that all rows of a record share. To be freed. */
static char *record_cells(const json_t *record)
{
    char *cells, others[1024] = "";
    size_t size;
    FILE *stream = open_memstream(&cells, &size);
    if (!stream)
        BUG("out of memory");
    for (size_t i = 0; i < COUNT_OF(RECORD_COLUMNS); i++)
        write_cell(stream, json_at(record, RECORD_COLUMNS[i][1]), ',');
    const char *key;
    json_t *value;
    json_object_foreach (json_at(record, "config"), key, value)
        if (!has_column(key))
            text_append(others, sizeof others, "%s%s=%s", *others ? " " : "", key,
                        value_phrase(value).text);
    write_text(stream, others);
    fclose(stream);
    return cells;
}

static void write_rate(FILE *stream, const json_t *record, const char *cells, struct phrase name,
                       const json_t *value)
{
    if (!json_is_number(value))
        return;
    fprintf(stream, "%s,", cells);
    write_text(stream, name.text);
    fprintf(stream, ",%.15g,,,B/s,", json_number_value(value));
    write_cell(stream, json_at(record, "origin"), ',');
    fputc('\n', stream);
}

/* Its curves and tables, as metrics that say in brackets where they hold. */
static void write_bus(FILE *stream, json_t *record, const char *cells)
{
    static const char *const rates[][2] = {{"bandwidth", "bandwidth"},
                                           {"to_host", "to_host_bandwidth"},
                                           {"nominal", "nominal_bandwidth"}};
    const json_t *series = json_at(record_details(record), "series");
    for (const struct bus_curve *curve = bus_curves; curve < bus_curves + BUS_CURVES; curve++)
        FOR_EACH (size, json_at(series, "size"))
            write_rate(stream, record, cells,
                       format_phrase("%s[size=%.0f]", curve->metric, json_number_value(size)),
                       json_array_get(json_at(series, curve->metric), size_index));
    for (const char *const *list =
             (const char *const[]){"bus.nodes", "bus.gpus", "bus.peers", NULL};
         *list; list++) {
        FOR_EACH (row, json_at(record, *list)) {
            const char *key = json_at(row, "node") ? "node" : "gpu";
            const struct phrase place =
                json_at(row, "from") ? format_phrase("from=%.0f to=%.0f", number_at(row, "from"),
                                                     number_at(row, "to"))
                                     : format_phrase("%s=%.0f", key, number_at(row, key));
            for (size_t i = 0; i < COUNT_OF(rates); i++)
                write_rate(stream, record, cells, format_phrase("%s[%s]", rates[i][1], place.text),
                           json_at(row, rates[i][0]));
        }
    }
}

void write_csv(FILE *stream, const json_t *records)
{
    for (size_t i = 0; i < COUNT_OF(RECORD_COLUMNS); i++)
        fprintf(stream, "%s,", RECORD_COLUMNS[i][0]);
    fputs("settings,metric,value,low,high,unit,origin,reason\n", stream);
    FOR_EACH (record, records) {
        char *cells = record_cells(record);
        const char *name;
        json_t *metric;
        json_object_foreach (json_at(record, "metrics"), name, metric) {
            const json_t *origin = json_object_get(metric, "origin");
            fprintf(stream, "%s,", cells);
            write_text(stream, name);
            fputc(',', stream);
            for (const char *const *key =
                     (const char *const[]){"value", "low", "high", "unit", NULL};
                 *key; key++)
                write_cell(stream, json_object_get(metric, *key), ',');
            write_cell(stream, origin ? origin : json_object_get(record, "origin"), ',');
            write_cell(stream, json_object_get(metric, "reason"), '\n');
        }
        if (record_ok(record) && json_at(record, "bus"))
            write_bus(stream, record, cells);
        free(cells);
    }
}
