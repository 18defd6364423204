/* The suite dnn-train: its figures by batch, and what they say of the study's observations. */
#include "analysis/frameworks.h"
#include "analysis/observations.h"
#include "base/memory.h"
#include "report/findings.h"
#include "report/phrases.h"
#include "report/report.h"

enum { MOST_STUDIES = 3 };

/* One for each machine, device, precision and framework. Returns their number. */
static int find_studies(const struct report *report, struct study studies[MOST_STUDIES])
{
    int count = 0;
    FOR_EACH_GROUP (group, report) {
        bool is_new = is_of_study(group) && count < MOST_STUDIES;
        for (int i = 0; i < count; i++)
            is_new &= !study_covers(&studies[i], group);
        if (is_new)
            study_init(&studies[count++], &report->groups, group);
    }
    return count;
}

static struct phrase place_of(const struct report *report, const struct study *study)
{
    const json_t *record = study->first->latest;
    return format_phrase("%s%s%s in %s%s%.60s%s",
                         report->names_machines ? study->first->machine.text : "",
                         report->names_machines ? "'s " : "",
                         *record_gpu_name(record) ? record_gpu_name(record)
                         : report->names_machines ? "CPU"
                                                  : "the CPU",
                         text_at(record, "config.precision"), is_native(record) ? "" : " with ",
                         is_native(record) ? "" : framework_phrase(record).text,
                         json_at(record, "config.small") ? ", shrunk" : "");
}

void find_observations(json_t *sentences, const struct report *report)
{
    struct study studies[MOST_STUDIES];
    const int count = find_studies(report, studies);
    for (const struct study *study = studies; study < studies + count; study++) {
        int tally[DOES_NOT_HOLD + 1] = {0};
        for (int i = 0; i < OBSERVATIONS; i++)
            tally[study_observe(study, i).judgement]++;
        add_sentence(
            sentences,
            "DNN-Train's %d observations, on %s: %d hold%s, %d do%s not, and %d cannot be told.",
            OBSERVATIONS, place_of(report, study).text, tally[HOLDS], tally[HOLDS] == 1 ? "s" : "",
            tally[DOES_NOT_HOLD], tally[DOES_NOT_HOLD] == 1 ? "es" : "", tally[CANNOT_BE_TOLD]);
    }
}

static void add_observations(const struct report *report, const struct study *study)
{
    struct table table = {{"#", "The study found", "Here it", "Because"}};
    for (int i = 0; i < OBSERVATIONS; i++) {
        const struct observation observation = study_observe(study, i);
        table_cell(&table, "%d", i + 1);
        table_cell(&table, "%s", observation.claim);
        table_cell(&table, "%s", judgement_names[observation.judgement]);
        table_cell(&table, "%s", observation.evidence.text);
    }
    page_table(report->page,
               format_phrase("The observations, on %.200s", place_of(report, study).text).text,
               &table);
}

static void add_figures(const struct report *report, const struct study *study)
{
    static const char *const roles[] = {"weights", "gradients", "optimizer", "activations",
                                        "workspace"};
    struct table table = {
        {"Model", "#batch", "#samples/s", "#busy", "#FP32", "#CPU", "#memory", "#activations"}};
    struct xy_chart use = {{"batch", .is_log = true, .is_whole = true}, {"% of the ceiling"}};
    struct bar_chart split = {"% of the memory",
                              {"weights", "gradients", "optimiser", "activations", "workspace"}};
    for (const struct batch_sweep *sweep = study->sweeps; sweep < study->sweeps + STUDY_MODELS;
         sweep++) {
        struct line *line = sweep->count
                                ? chart_add_line(&use, record_subject(sweep->runs[0]->latest).text,
                                                 LINE_WITH_MARKERS)
                                : NULL;
        for (int i = 0; i < sweep->count; i++) {
            const struct run_group *run = sweep->runs[i];
            const double batch = number_at(run->latest, "config.batch"),
                         memory = group_mean(run, "planned_memory");
            line_add(line, (struct point){batch, 100 * fp32_utilization(run)});
            table_cell(&table, "%s", i ? "" : record_subject(run->latest).text);
            table_cell(&table, "%.0f", batch);
            table_cell(&table, "%s", format_number(run->figure.value).text);
            table_cell(&table, "%s", percent_phrase(busy_share(run)).text);
            table_cell(&table, "%s", percent_phrase(fp32_utilization(run)).text);
            table_cell(&table, "%s", percent_phrase(group_mean(run, "cpu_utilization")).text);
            table_cell(&table, "%s", format_bytes(memory).text);
            table_cell(&table, "%s",
                       percent_phrase(group_mean(run, "memory_activations") / memory).text);
            page_cite(report->page, record_command(run->latest));
            if (i + 1 < sweep->count)
                continue;
            struct bar *bar = chart_add_bar(
                &split,
                format_phrase("%.200s, batch %.0f", record_subject(run->latest).text, batch).text);
            bar->note = format_bytes(memory);
            for (size_t role = 0; role < COUNT_OF(roles); role++)
                bar->parts[role] =
                    100 * group_mean(run, format_phrase("memory_%s", roles[role]).text) / memory;
        }
    }
    page_table(report->page, "By model and batch", &table);
    page_xy_chart(report->page, "FP32 utilisation by batch", "While a kernel runs.", &use);
    page_bar_chart(report->page, "What the memory holds", "At each model's largest batch.", &split);
}

void report_study(const struct report *report)
{
    struct study studies[MOST_STUDIES];
    const int count = find_studies(report, studies);
    page_heading(report->page, "DNN-Train");
    for (int i = 0; i < count; i++) {
        add_observations(report, &studies[i]);
        add_figures(report, &studies[i]);
    }
}
