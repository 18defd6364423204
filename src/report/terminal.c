#include "report/terminal.h"

#include "base/memory.h"

#include <math.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

void print_line(FILE *stream, const char *format, ...)
{
    char *line;
    va_list args;
    va_start(args, format);
    const int length = vasprintf(&line, format, args);
    va_end(args);
    if (length < 0)
        BUG("out of memory");
    char *printable = text_printable(line);
    fprintf(stream, "%s\n", printable);
    fflush(stream);
    free(printable);
    free(line);
}

static const char *isa_title(const char *isa)
{
    if (strcmp(isa, "avx512") == 0)
        return "AVX-512";
    return strcmp(isa, "avx2") == 0 ? "AVX2" : "128-bit vectors";
}

struct phrase machine_phrase(const json_t *system)
{
    const double cores = number_at(system, "default_threads");
    return format_phrase("%s, %.0f core%s usable, %s, %s", text_at(system, "cpu"), cores,
                         cores == 1 ? "" : "s", isa_title(text_at(system, "isa")),
                         format_bytes(number_at(system, "memory")).text);
}

static void print_pairs(FILE *stream, const char *title, json_t *object, const char *between)
{
    char line[1024] = "";
    const char *key;
    json_t *value;
    json_object_foreach (object, key, value)
        text_append(line, sizeof line, "%s%s%s%s", *line ? ", " : "", key, between,
                    json_string_value(value));
    if (*line)
        print_line(stream, "%-12s %s", title, line);
}

void print_system(FILE *stream, const json_t *system)
{
    const double quota = number_at(system, "cpu_quota");
    print_line(stream, "Host         %s, Linux %s, %s", text_at(system, "host"),
               text_at(system, "kernel"), text_at(system, "architecture"));
    print_line(stream, "Processor    %s, %s", text_at(system, "cpu"),
               isa_title(text_at(system, "isa")));
    print_line(stream, "CPUs         %.0f of %.0f usable, on %.0f cores%s; default --threads %.0f",
               number_at(system, "cpus_usable"), number_at(system, "cpus_present"),
               number_at(system, "cores_usable"),
               isnan(quota) ? "" : format_phrase(", with a quota of %g", quota).text,
               number_at(system, "default_threads"));
    print_line(stream, "Memory       %s available of %s",
               format_bytes(number_at(system, "memory_available")).text,
               format_bytes(number_at(system, "memory")).text);
    print_pairs(stream, "Libraries", json_at(system, "libraries"), " ");
    print_pairs(stream, "Environment", json_at(system, "environment"), "=");
}

void print_training_row(FILE *stream, struct training_table *table, const char *name,
                        const json_t *record)
{
    const int width = MAX(table->name_width, 14);
    if (!table->has_header)
        print_line(stream, "%-*s  %5s   %-22s %9s  %9s", width + 2, "Training", "batch",
                   "samples/s (95%)", "GFLOP/s", "memory");
    table->has_header = true;

    const struct phrase start =
        format_phrase("  %-*s  %5.0f", width, name, number_at(record, "config.batch"));
    if (!record_ok(record)) {
        print_line(stream, "%s   %s", start.text, text_at(record, "status"));
        return;
    }
    const double low = number_at(record, "metrics.throughput.low");
    const double high = number_at(record, "metrics.throughput.high");
    const struct phrase interval =
        isnan(low) ? (struct phrase){""}
                   : format_phrase("(%s-%s)", format_number(low).text, format_number(high).text);
    print_line(stream, "%s   %-6s %-15s %9s  %9s", start.text,
               format_number(record_value(record, "throughput")).text, interval.text,
               format_number(record_value(record, "flop_rate") / 1e9).text,
               format_bytes(record_value(record, "peak_memory")).text);
}

void print_training_findings(FILE *stream, const json_t *records)
{
    double kernels = 0;
    size_t passed_over = 0;
    FOR_EACH (record, records) {
        if (!record_ok(record) || !record_is(record, "train"))
            continue;
        kernels += record_value(record, "kernels_checked");
        FOR_EACH (kernel, json_at(record, "kernels"))
            FOR_EACH (rejection, json_at(kernel, "rejected"))
                passed_over += strcmp(text_at(rejection, "reason"), "wrong") == 0;
        const double accuracy = record_value(record, "accuracy");
        const double seconds = record_value(record, "time_to_target");
        if (!isnan(accuracy))
            print_line(
                stream, "%s reached %.1f%% accuracy on %s%s.", text_at(record, "config.model"),
                100 * accuracy, text_at(record, "config.data"),
                isnan(seconds) ? "" : format_phrase(" in %s", format_seconds(seconds).text).text);
    }
    if (kernels > 0)
        print_line(stream, "All %.0f kernels%s matched the reference, before and after timing.",
                   kernels, passed_over ? " that were kept" : "");
}
