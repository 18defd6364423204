#include "report/terminal.h"

#include "base/memory.h"
#include "report/answers.h"
#include "report/data_tables.h"
#include "report/findings.h"
#include "report/framework_tables.h"
#include "report/gpu_tables.h"
#include "report/phrases.h"
#include "report/rank_tables.h"
#include "report/report.h"
#include "report/serving_tables.h"
#include "report/tables.h"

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

void print_sentences(FILE *stream, const char *prefix, const json_t *sentences)
{
    FOR_EACH (sentence, sentences)
        print_line(stream, "%s%s", prefix, string_of(sentence));
}

static FILE *new_paragraph(struct screen *screen)
{
    if (screen->has_output)
        fputc('\n', screen->stream);
    screen->has_output = true;
    screen->header = NULL;
    return screen->stream;
}

static void print_table(struct screen *screen, struct table table)
{
    if (table.cell_count)
        table_print(&table, new_paragraph(screen));
}

static void flush_ceilings(struct screen *screen)
{
    if (*screen->ceilings.text)
        print_line(new_paragraph(screen), "Ceilings%s%s%s", *screen->gpu.text ? " of " : "",
                   screen->gpu.text, screen->ceilings.text);
    *screen->ceilings.text = '\0';
}

/* What is gathered under one heading must be of one device. */
static void follow_device(struct screen *screen, const json_t *record)
{
    if (!record_ok(record) || strcmp(screen->gpu.text, record_gpu_label(record).text) == 0)
        return;
    flush_ceilings(screen);
    screen->header = NULL;
    screen->gpu = record_gpu_label(record);
}

static void add_ceiling(struct screen *screen, const char *name, const json_t *record)
{
    const bool is_memory = strcmp(text_at(record, "config.probe"), "memory") == 0;
    const bool fills_line = *screen->ceilings.text;
    const char *settings = strchr(name + strlen("probe "), ' ');
    /* The precision is shown in any case. */
    if (settings && starts_with(settings, " precision="))
        settings = strchr(settings + 1, ' ');
    const struct phrase rate =
        rate_phrase(record_value(record, is_memory ? "bandwidth" : "peak_flop_rate"),
                    is_memory ? "B/s" : "FLOP/s");
    text_append(
        screen->ceilings.text, sizeof screen->ceilings.text, "     %s%s %s",
        is_memory ? "memory"
                  : format_phrase("arithmetic (%s)", text_at(record, "config.precision")).text,
        settings ? settings : "", record_ok(record) ? rate.text : text_at(record, "status"));
    if (fills_line)
        flush_ceilings(screen);
}

static void print_probe(struct screen *screen, const char *name, const json_t *record)
{
    const struct phrase title =
        *screen->gpu.text
            ? format_phrase("%s (%s, %s)", name, text_at(record, "config.precision"),
                            screen->gpu.text)
            : format_phrase("%s (%s, threads: %.0f)", name, text_at(record, "config.precision"),
                            number_at(record, "config.threads"));
    struct table summary = traffic_table(record);
    summary.headings[0] = title.text;
    print_table(screen, summary);
    print_table(screen, matmul_table(record));
    print_table(screen, soak_table(record));
    print_table(screen, working_set_table(record));
    print_table(screen, numa_table(record));
}

static void print_profile(struct screen *screen, const json_t *record)
{
    const json_t *profile = json_at(record, "profile");
    print_table(screen, passes_table(profile));
    print_table(screen, operators_table(profile));
    print_table(screen, layers_table(profile));
    print_table(screen, laggards_table(profile));
    print_table(screen, layer_memory_table(profile));
    print_line(new_paragraph(screen),
               "Kernels keep the device busy for %.1f%% of a step. The ceilings are %s and %s.",
               100 * record_value(record, "device_busy"),
               rate_phrase(record_value(record, "ceiling_flop_rate"), "FLOP/s").text,
               rate_phrase(record_value(record, "ceiling_bandwidth"), "B/s").text);
    if (*text_at(profile, "trace"))
        print_line(screen->stream, "Trace for Perfetto, in the results folder: %s",
                   text_at(profile, "trace"));
}

static struct phrase lengths_phrase(const json_t *record)
{
    const bool is_audio = json_at(record, "metrics.audio_rate");
    const double rate = record_value(record, is_audio ? "audio_rate" : "token_rate"),
                 padding = record_value(record, "padding_share");
    if (isnan(rate))
        return (struct phrase){""};
    return format_phrase(
        "   %s%s", sequence_rate_phrase(rate, is_audio).text,
        padding > 0 ? format_phrase(", %s padding", percent_phrase(padding).text).text : "");
}

/* A row of a table that grows as cases end. `rest` follows the throughput. */
static void print_row(struct screen *screen, const char *title, const char *headings,
                      const char *name, const json_t *record, const char *rest)
{
    const int width = MAX(screen->name_width, 14);
    if (screen->header != title) {
        new_paragraph(screen);
        if (*screen->gpu.text)
            print_line(screen->stream, "On %s:", screen->gpu.text);
        print_line(screen->stream, "%-*s  %5s   %-22s %s", width + 2, title, "batch",
                   "samples/s (95%)", headings);
    }
    screen->header = title;

    const struct phrase start =
        format_phrase("  %-*s  %5.0f", width, name, number_at(record, "config.batch"));
    const struct figure throughput = figure_at(record, "metrics.throughput");
    if (record_ok(record))
        print_line(screen->stream, "%s   %-6s %-15s %s%s", start.text,
                   format_number(throughput.value).text, interval_phrase(throughput, 1).text, rest,
                   lengths_phrase(record).text);
    else
        print_line(screen->stream, "%s   %s", start.text, text_at(record, "status"));
}

static void print_training_row(struct screen *screen, const char *name, const json_t *record)
{
    static const char title[] = "Training";
    print_row(screen, title, "of ceiling     memory", name, record,
              format_phrase("%10s  %9s", percent_phrase(record_value(record, "ceiling_share")).text,
                            format_bytes(record_value(record, "peak_memory")).text)
                  .text);
}

static void print_scaling_row(struct screen *screen, const char *name, const json_t *record)
{
    static const char title[] = "Scaling";
    print_row(screen, title, "efficiency  all-reduce    exposed     memory", name, record,
              format_phrase("%10s  %10s  %9s  %9s",
                            percent_phrase(record_value(record, "scaling_efficiency")).text,
                            format_seconds(record_value(record, "communication")).text,
                            format_seconds(record_value(record, "communication_exposed")).text,
                            format_bytes(record_value(record, "peak_memory")).text)
                  .text);
    if (screen->is_single && record_ok(record))
        print_table(screen, ranks_table(record));
}

static void print_network(struct screen *screen, const char *name, const json_t *record)
{
    if (!record_ok(record)) {
        print_line(new_paragraph(screen), "%s   %s", name, text_at(record, "status"));
        return;
    }
    print_line(new_paragraph(screen), "%s: latency %s, one way %s, all-reduce %s.",
               team_phrase(record).text, format_seconds(record_value(record, "latency")).text,
               rate_phrase(record_value(record, "bandwidth"), "B/s").text,
               rate_phrase(record_value(record, "busbw"), "B/s").text);
    if (screen->is_brief)
        return;
    print_table(screen, network_sizes_table(record));
    print_table(screen, network_summary_table(record));
    print_table(screen, pairs_table(record));
}

static void print_bus(struct screen *screen, const char *name, const json_t *record)
{
    if (!record_ok(record)) {
        print_line(new_paragraph(screen), "%s   %s", name, text_at(record, "status"));
        return;
    }
    print_line(new_paragraph(screen), "The bus gives %s to %s and %s back, over %s.",
               rate_phrase(record_value(record, "bandwidth"), "B/s").text,
               record_gpu_label(record).text,
               rate_phrase(record_value(record, "to_host_bandwidth"), "B/s").text,
               link_phrase(json_at(record, "bus")).text);
    if (screen->is_brief)
        return;
    print_table(screen, bus_summary_table(record));
    print_table(screen, bus_sizes_table(record));
    print_table(screen, bus_nodes_table(record));
    print_table(screen, bus_gpus_table(record));
    print_table(screen, bus_peers_table(record));
}

static void print_inference_row(struct screen *screen, const char *name, const json_t *record)
{
    static const char title[] = "Inference";
    print_row(screen, title, "     p50       p95       p99     memory", name, record,
              format_phrase("%8s  %8s  %8s  %9s",
                            format_seconds(record_value(record, "latency_p50")).text,
                            format_seconds(record_value(record, "latency_p95")).text,
                            format_seconds(record_value(record, "latency_p99")).text,
                            format_bytes(record_value(record, "peak_memory")).text)
                  .text);
}

static void print_serving_row(struct screen *screen, const char *name, const json_t *record)
{
    static const char title[] = "Serving";
    const double failed = record_value(record, "failed_requests");
    print_row(screen, title, " offered       p50       p99     queue   service  mean batch  failed",
              name, record,
              format_phrase("%8s  %8s  %8s  %8s  %8s  %10s  %6.0f",
                            format_number(record_value(record, "offered_rate")).text,
                            format_seconds(record_value(record, "latency_p50")).text,
                            format_seconds(record_value(record, "latency_p99")).text,
                            format_seconds(record_value(record, "queue_time")).text,
                            format_seconds(record_value(record, "service_time")).text,
                            format_number(record_value(record, "mean_batch")).text, failed)
                  .text);
}

static void print_sharing(struct screen *screen, const char *name, const json_t *record)
{
    static const char title[] = "Sharing";
    const json_t *first = json_array_get(json_at(record, "tenants"), 0);
    if (screen->is_brief || json_array_size(json_at(record, "tenants")) < 2 || !record_ok(record)) {
        print_row(screen, title, "on          slowdown       p50       p99     memory", name,
                  record,
                  format_phrase("%-11s %8s  %8s  %8s  %9s",
                                json_at(record, "config.mix") ? "" : seat_phrase(first).text,
                                format_number(record_value(record, "slowdown")).text,
                                format_seconds(record_value(record, "latency_p50")).text,
                                format_seconds(record_value(record, "latency_p99")).text,
                                format_bytes(record_value(record, "peak_memory")).text)
                      .text);
        return;
    }
    print_line(new_paragraph(screen), "%s, with %s%s%s:", tenants_phrase(record).text,
               mode_words(record), *screen->gpu.text ? " on " : "", screen->gpu.text);
    struct table table = tenants_table(record);
    table_print(&table, screen->stream);
    print_line(screen->stream, "%s", sharing_sentence(record).text);
    print_line(screen->stream, "%s", text_at(record, "proof"));
}

static void print_pipeline_row(struct screen *screen, const char *name, const json_t *record)
{
    static const char title[] = "Pipeline";
    print_row(screen, title, "   reading   decoding augmenting", name, record,
              format_phrase("%10s %10s %10s",
                            format_number(record_value(record, "read_throughput")).text,
                            format_number(record_value(record, "decode_throughput")).text,
                            format_number(record_value(record, "augment_throughput")).text)
                  .text);
}

static void print_data(struct screen *screen, const json_t *record)
{
    json_t *sentences = json_array();
    if (json_at(record, "image_formats"))
        print_table(screen, scan_table(record));
    if (record_ok(record))
        print_table(screen, stages_table(record));
    json_array_extend(sentences, json_at(record, "unreadable"));
    describe_data(sentences, record);
    if (json_array_size(sentences))
        print_sentences(new_paragraph(screen), "", sentences);
    json_decref(sentences);
}

static void print_storage(struct screen *screen, const json_t *record)
{
    const struct phrase title = format_phrase("%.200s, %s, at best", text_at(record, "config.path"),
                                              text_at(record, "config.cache"));
    struct table summary = storage_summary_table(record);
    summary.headings[0] = title.text;
    print_table(screen, summary);
    if (!screen->is_brief)
        print_table(screen, storage_table(record));
}

void screen_add(struct screen *screen, const char *name, const json_t *record)
{
    const bool is_storage = strcmp(text_at(record, "config.probe"), "storage") == 0;
    const bool is_network = strcmp(text_at(record, "config.probe"), "network") == 0;
    const bool is_bus = strcmp(text_at(record, "config.probe"), "bus") == 0;
    follow_device(screen, record);
    if (record_is(record, "probe") && !is_storage && !is_network && !is_bus) {
        if (screen->is_brief)
            add_ceiling(screen, name, record);
        else if (record_ok(record))
            print_probe(screen, name, record);
        return;
    }
    flush_ceilings(screen);
    if (is_network)
        print_network(screen, name, record);
    else if (is_bus)
        print_bus(screen, name, record);
    else if (is_storage && record_ok(record))
        print_storage(screen, record);
    else if (record_is(record, "data") && screen->is_brief && record_is_timed(record))
        print_pipeline_row(screen, name + strlen("data speed "), record);
    else if (record_is(record, "data"))
        print_data(screen, record);
    else if (record_is(record, "explain") && record_ok(record))
        print_explanation(new_paragraph(screen), record);
    else if (record_is(record, "share"))
        print_sharing(screen, name, record);
    else if (record_is_served(record))
        print_serving_row(screen, name, record);
    else if (record_is(record, "infer"))
        print_inference_row(screen, name, record);
    else if (record_is(record, "train") && screen->has_ranks)
        print_scaling_row(screen, name, record);
    else if (record_is(record, "train"))
        print_training_row(screen, name, record);
    if (!screen->is_brief && json_at(record, "profile"))
        print_profile(screen, record);
    if (!screen->is_brief)
        print_table(screen, framework_operators_table(record));
}

static struct table pooled_table(const struct run_groups *groups)
{
    struct table table = {{"Across processes", "#runs", "#mean", "(95%)"}};
    for (int i = 0; i < groups->count; i++) {
        const struct run_group *group = &groups->all[i];
        const char *unit =
            text_at(json_object_get(json_at(group->latest, "metrics"), group->metric), "unit");
        if (group->pooled.runs < 2)
            continue;
        table_cell(&table, "%s", group_phrase(group, false).text);
        table_cell(&table, "%d", group->pooled.runs);
        table_cell(&table, "%s", rate_phrase(group->figure.value, unit).text);
        table_cell(&table, "%s",
                   interval_phrase(group->figure, rate_divisor(group->figure.value, unit)).text);
    }
    return table;
}

static void print_contests(struct screen *screen, const struct run_groups *groups)
{
    struct contests contests;
    contests_init(&contests, groups);
    print_table(screen, contests_table(&contests, false));
    for (int i = 0; i < contests.count && !screen->is_brief; i++) {
        const struct phrase name = contest_phrase(&contests.all[i], false);
        struct side_by_side sides;
        families_side_by_side(&sides, &contests.all[i]);
        sides.table.headings[0] = name.text;
        print_table(screen, sides.table);
    }
    contests_release(&contests);
}

void screen_finish(struct screen *screen, const json_t *records)
{
    struct run_groups groups;
    json_t *findings = json_array();
    groups_init(&groups, records, true);
    flush_ceilings(screen);
    print_table(screen, pooled_table(&groups));
    print_contests(screen, &groups);
    print_table(screen, telemetry_table(&groups, false));
    find_data_limits(findings, &(struct report){.groups = groups}, false);
    find_bus_needs(findings, &(struct report){.groups = groups});
    find_scaling(findings, &(struct report){.groups = groups});
    find_capacities(findings, &(struct report){.records = records});
    find_best_modes(findings, &(struct report){.records = records});
    find_causes(findings, records, &groups, false);
    groups_sort(&groups);
    find_observations(findings, &(struct report){.groups = groups});
    if (json_array_size(findings))
        print_sentences(new_paragraph(screen), "", findings);
    new_paragraph(screen);
    json_decref(findings);
    groups_release(&groups);
}
