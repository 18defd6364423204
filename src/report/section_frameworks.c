/* The frameworks, ranked by their share of the ceiling and by memory. */
#include "base/memory.h"
#include "report/findings.h"
#include "report/framework_tables.h"
#include "report/phrases.h"
#include "report/report.h"

#include <math.h>

enum { MOST_CHARTED = 6, MOST_FINDINGS = 4, MOST_SETTINGS = 30 };

static void describe_contest(json_t *sentences, const struct contest *contest, bool with_machine)
{
    const struct run_group *first = contest->entrants[0], *leanest = first;
    char rest[512] = "";
    for (int i = 1; i < contest->count; i++) {
        const struct run_group *group = contest->entrants[i];
        if (group_mean(group, "peak_memory") < group_mean(leanest, "peak_memory"))
            leanest = group;
        text_append(rest, sizeof rest, "%s%s %s%s", i > 1 ? "; " : "",
                    framework_phrase(group->latest).text, i > 1 ? "" : "reaches ",
                    percent_phrase(group->figure.value / first->figure.value).text);
    }
    add_sentence(sentences, "For %s, %s is the fastest%s. Of its speed, %s. Least memory: %s.",
                 contest_phrase(contest, with_machine).text, framework_phrase(first->latest).text,
                 contest_is_decided(contest) ? "" : ", though within the noise", rest,
                 framework_phrase(leanest->latest).text);
}

void find_frameworks(json_t *sentences, const struct report *report)
{
    struct contests contests;
    contests_init(&contests, &report->groups);
    for (int i = 0; i < MIN(contests.count, MOST_FINDINGS); i++)
        describe_contest(sentences, &contests.all[i], report->names_machines);
    contests_release(&contests);
}

static void add_speeds(struct page *page, const struct contest *contest, const char *name)
{
    const bool has_ceiling = !isnan(contest_share(contest, contest->entrants[0]));
    struct bar_chart chart = {has_ceiling ? "% of the measured peak of multiply-adds" : "samples/s",
                              .mark = has_ceiling ? 100 : 0};
    for (int i = 0; i < contest->count; i++) {
        const struct run_group *group = contest->entrants[i];
        struct bar *bar = chart_add_bar(&chart, framework_phrase(group->latest).text);
        bar->parts[0] = has_ceiling ? 100 * contest_share(contest, group) : group->figure.value;
        bar->low = bar->parts[0] * group->figure.low / group->figure.value;
        bar->high = bar->parts[0] * group->figure.high / group->figure.value;
        bar->note = format_phrase("%s, %s", rate_phrase(group->figure.value, "samples/s").text,
                                  format_bytes(group_mean(group, "peak_memory")).text);
        page_cite(page, record_command(group->latest));
    }
    page_bar_chart(page, name, "Speed with its 95% interval, and the peak memory.", &chart);
}

static void add_settings(const struct report *report)
{
    struct table table = {{"Framework", "versions", "settings"}};
    json_t *seen = json_object();
    FOR_EACH_GROUP (group, report) {
        const json_t *framework = json_at(group->latest, "framework");
        const struct phrase name = framework_phrase(group->latest),
                            versions = pairs_phrase(json_at(framework, "versions"), " "),
                            settings = pairs_phrase(json_at(framework, "settings"), "=");
        char *key = xformat("%s %s %s", name.text, versions.text, settings.text);
        if (framework && !json_object_get(seen, key) && json_object_size(seen) < MOST_SETTINGS) {
            json_object_set_new_nocheck(seen, key, json_true());
            table_cell(&table, "%s", name.text);
            table_cell(&table, "%s", versions.text);
            table_cell(&table, "%s%s", settings.text,
                       !json_at(framework, "environment.MALLOC_MMAP_MAX_") ? ""
                       : *settings.text ? ", malloc keeps its pages"
                                        : "malloc keeps its pages");
        }
        free(key);
    }
    page_table(report->page, "How each was run", &table);
    json_decref(seen);
}

void report_frameworks(const struct report *report)
{
    struct page *page = report->page;
    struct contests contests;
    contests_init(&contests, &report->groups);
    page_heading(page, "Frameworks");
    const int charted = MIN(contests.count, MOST_CHARTED);
    for (int i = 0; i < charted; i++)
        add_speeds(page, &contests.all[i],
                   contest_phrase(&contests.all[i], report->names_machines).text);
    struct table ranking = contests_table(&contests, report->names_machines);
    page_table(page, "", &ranking);
    for (int i = 0, shown = 0; i < contests.count && shown < MOST_CHARTED; i++) {
        struct side_by_side sides;
        families_side_by_side(&sides, &contests.all[i]);
        shown += sides.table.cell_count > 0;
        page_table(page,
                   format_phrase("Operators side by side: %.200s",
                                 contest_phrase(&contests.all[i], report->names_machines).text)
                       .text,
                   &sides.table);
    }
    int listed = 0;
    FOR_EACH_GROUP (group, report) {
        if (!json_at(group->latest, "framework.profile") || listed++ >= MOST_FINDINGS)
            continue;
        struct table operators = framework_operators_table(group->latest);
        page_table(page, group_phrase(group, report->names_machines).text, &operators);
    }
    add_settings(report);
    contests_release(&contests);
}
