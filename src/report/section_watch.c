/* The user's own jobs. */
#include "base/memory.h"
#include "report/findings.h"
#include "report/report.h"
#include "report/watch_tables.h"

#include <math.h>

enum { MOST_JOBS = 4, MOST_RANKS = 16 };

struct curve {
    const char *series, *name;
};

static const struct course {
    const char *title, *caption, *axis;
    double divisor;
    struct curve curves[4];
} courses[] = {
    {"Steps", "Of the first rank.", "steps/s", 1, {{"step_rate", "steps"}}},
    {"CPU", "Of all the job's processes.", "cores", 1, {{"cpu_cores", "busy"}}},
    {"Memory",
     "Pages that processes share count once.",
     "MiB",
     0x1p20,
     {{"memory", "host"}, {"gpu_memory", "fullest GPU"}}},
    {"GPU", "The mean of those that the job took.", "% busy", 0.01, {{"gpu_busy", "busy"}}},
    {"Storage and network",
     "The storage is the job's, and the network the whole host's.",
     "MB/s",
     1e6,
     {{"read_rate", "read"},
      {"write_rate", "written"},
      {"receive_rate", "received"},
      {"send_rate", "sent"}}},
};

static void add_course(struct page *page, const json_t *record, const struct course *course)
{
    struct xy_chart chart = {{"seconds"}, {course->axis}};
    const json_t *times = json_at(record, "series.seconds");
    for (size_t i = 0; i < COUNT_OF(course->curves) && course->curves[i].series; i++) {
        const json_t *values = json_at(json_at(record, "series"), course->curves[i].series);
        bool has_any = false;
        FOR_EACH (value, values)
            has_any |= json_number_value(value) > 0;
        struct line *line = has_any && json_array_size(times) > 1
                                ? chart_add_line(&chart, course->curves[i].name, LINE_PLAIN)
                                : NULL;
        FOR_EACH (value, values)
            if (json_is_number(value))
                line_add(line, (struct point){json_number_value(json_array_get(times, value_index)),
                                              json_number_value(value) / course->divisor});
    }
    page_xy_chart(page, course->title, course->caption, &chart);
}

static void add_phases(struct page *page, const json_t *record)
{
    struct bar_chart chart = {"ms"};
    memcpy(chart.part_names, phase_titles, sizeof phase_titles);
    FOR_EACH (rank, json_at(record, "steps_by_rank")) {
        if (rank_index >= MOST_RANKS)
            continue;
        struct bar *bar =
            chart_add_bar(&chart, format_phrase("rank %.0f", number_at(rank, "rank")).text);
        bar->note = format_seconds(number_at(rank, "step_seconds"));
        for (int i = 0; i < STEP_PHASES; i++)
            bar->parts[i] = 1e3 * fmax(number_at(json_at(rank, "phases"), step_phases[i]), 0);
    }
    page_bar_chart(page, "Where a step goes", "The mean of all steps but the first three.", &chart);
}

/* The latest, newest first. */
static json_t *watched_jobs(const json_t *records)
{
    json_t *jobs = json_array();
    for (size_t i = json_array_size(records); i > 0 && json_array_size(jobs) < MOST_JOBS; i--)
        if (record_is(json_array_get(records, i - 1), "watch"))
            json_array_append(jobs, json_array_get(records, i - 1));
    return jobs;
}

void find_watched(json_t *sentences, const struct report *report)
{
    json_t *jobs = watched_jobs(report->records);
    FOR_EACH (record, jobs)
        add_sentence(sentences, "%s: %s", watched_job_phrase(record).text,
                     text_at(record, "finding"));
    json_decref(jobs);
}

void report_watched(const struct report *report)
{
    struct page *page = report->page;
    json_t *jobs = watched_jobs(report->records);
    FOR_EACH (record, jobs) {
        struct table use = watched_use_table(record), steps = watched_steps_table(record);
        page_heading(page, format_phrase("Your job: %.200s", watched_job_phrase(record).text).text);
        page_text(page, "trainmark %s Verdict: %s. %s %s", watched_phrase(record).text,
                  text_at(record, "verdict"), text_at(record, "finding"),
                  text_at(record, "advice"));
        add_phases(page, record);
        for (size_t i = 0; i < COUNT_OF(courses); i++)
            add_course(page, record_details(record), &courses[i]);
        page_table(page, "", &steps);
        page_cite(page, record_command(record));
        page_table(page, "", &use);
    }
    json_decref(jobs);
}
