#include "base/memory.h"
#include "report/phrases.h"
#include "report/report.h"
#include "report/tables.h"

#include <math.h>
#include <string.h>

enum { MOST_PROFILES = 4 };

/* A colour for each family that the model has. Any that find none count as the last. */
static void assign_parts(const json_t *profile, struct bar_chart *chart, int part_of[FAMILIES])
{
    bool is_present[FAMILIES] = {0};
    int used = 0;
    FOR_EACH (row, json_at(profile, "operators"))
        is_present[family_of(text_at(row, "name"))] = true;
    for (int family = 0; family < FAMILIES; family++) {
        if (!is_present[family] && family + 1 < FAMILIES)
            continue;
        part_of[family] = MIN(used, CHART_COLOURS - 3);
        chart->part_names[part_of[family]] = family_names[family];
        used++;
    }
}

static void add_breakdown(struct page *page, const json_t *record)
{
    const json_t *profile = json_at(record, "profile");
    static const char *const passes[] = {"input", "forward", "backward", "update"};
    struct bar_chart chart = {"% of a step"};
    const double step = number_at(profile, "step_seconds");
    int part_of[FAMILIES] = {0};
    assign_parts(profile, &chart, part_of);
    const int input = part_of[FAMILIES - 1] + 1, idle = input + 1;
    chart.part_names[input] = "input";
    const double waiting = fmax(
        number_at(profile, "passes.communication") + number_at(profile, "passes.slower_ranks"), 0);
    chart.part_names[idle] = waiting > 0 ? "waiting for ranks, or idle" : "idle";
    chart_add_bar(&chart, "whole step")->note = format_seconds(step);
    chart.bars[0].parts[input] = 100 * number_at(profile, "passes.input") / step;
    chart.bars[0].parts[idle] = 100 * (number_at(profile, "passes.idle") + waiting) / step;
    for (size_t i = 1; i < COUNT_OF(passes); i++) {
        struct bar *bar = chart_add_bar(&chart, passes[i]);
        bar->note = format_seconds(number_at(json_at(profile, "passes"), passes[i]));
        FOR_EACH (row, json_at(profile, "operators")) {
            const double share = 100 * fmax(number_at(row, passes[i]), 0) / step;
            bar->parts[part_of[family_of(text_at(row, "name"))]] += share;
            chart.bars[0].parts[part_of[family_of(text_at(row, "name"))]] += share;
        }
    }
    page_cite(page, record_command(record));
    page_bar_chart(
        page, "Where a step goes",
        format_phrase(
            "By pass and kind of operator. Kernels keep the device busy for %.1f%% of it.",
            100 * record_value(record, "device_busy"))
            .text,
        &chart);
}

static void add_roofline(struct page *page, const json_t *record)
{
    static const char *const names[][2] = {{"conv_grad_weight", "weight gradient"},
                                           {"conv_grad_input", "input gradient"},
                                           {"conv", "convolution"},
                                           {"attention", "attention"},
                                           {"recurrent", "recurrent layer"},
                                           {"", "matrix product"}};
    struct xy_chart chart = {{"FLOP for each byte moved", .is_log = true},
                             {"GFLOP/s", .is_log = true}};
    const double peak = record_value(record, "ceiling_flop_rate") / 1e9;
    const double bandwidth = record_value(record, "ceiling_bandwidth") / 1e9;
    double least = peak / bandwidth / 2, most = 2 * peak / bandwidth;
    for (size_t i = 0; i < COUNT_OF(names); i++)
        chart_add_line(&chart, names[i][1], LINE_MARKERS_ONLY);
    FOR_EACH (kernel, json_at(record, "profile.kernels")) {
        const double intensity = number_at(kernel, "intensity");
        size_t kind = 0;
        while (!starts_with(text_at(kernel, "name"), names[kind][0]))
            kind++;
        if (!(intensity > 0))
            continue;
        line_add(&chart.lines[kind],
                 (struct point){intensity, number_at(kernel, "flop_rate") / 1e9});
        least = fmin(least, intensity);
        most = fmax(most, intensity);
    }
    struct line *roof = chart_add_line(&chart, "roof", LINE_GUIDE);
    least = pow(10, floor(log10(least)));
    line_add(roof, (struct point){least, least * bandwidth});
    line_add(roof, (struct point){peak / bandwidth, peak});
    line_add(roof, (struct point){pow(10, ceil(log10(most))), peak});
    page_cite(page, record_command(record));
    page_xy_chart(
        page, "Roofline",
        format_phrase(
            "Each kernel that has FLOPs, under the measured %s and %s. One whose data stays in "
            "cache can lie above the slope.",
            rate_phrase(1e9 * bandwidth, "B/s").text, rate_phrase(1e9 * peak, "FLOP/s").text)
            .text,
        &chart);
}

static void add_profile(struct page *page, const json_t *record, const char *name)
{
    const json_t *profile = json_at(record, "profile");
    struct table operators = operators_table(profile), laggards = laggards_table(profile);
    struct table layers = layers_table(profile), memory = layer_memory_table(profile);
    laggards.headings[0] = "Kernel";
    memory.headings[0] = "Layer";
    page_heading(page, format_phrase("Profile: %s", name).text);
    add_breakdown(page, record);
    add_roofline(page, record);
    page_table(page, "Time by operator", &operators);
    page_table(page, "The longest kernels that run below their ceiling", &laggards);
    page_table(page, "The longest layers", &layers);
    page_cite(page, record_command(record));
    page_table(page, "The layers that hold most memory", &memory);
    if (*text_at(profile, "trace"))
        page_text(page, "The record has every kernel and layer, and %s opens in Perfetto.",
                  text_at(profile, "trace"));
}

void report_profiles(const struct report *report)
{
    int shown = 0;
    FOR_EACH_GROUP (group, report) {
        const json_t *record = shown < MOST_PROFILES ? group_record_with(group, "profile") : NULL;
        if (json_at(record, "profile.passes") && ++shown)
            add_profile(report->page, record, group_phrase(group, report->names_machines).text);
    }
}
