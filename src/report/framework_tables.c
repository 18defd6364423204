#include "report/framework_tables.h"

#include "base/memory.h"
#include "report/phrases.h"

#include <math.h>

enum { MOST_ROWS = 80, LONGEST_LIST = 10 };

/* Its group's name, without what tells the entrants apart. */
struct phrase contest_phrase(const struct contest *contest, bool with_machine)
{
    struct run_group common = *contest->entrants[0];
    struct phrase words = common.name;
    char *rest = words.text;
    *common.name.text = '\0';
    for (const char *word; (word = strsep(&rest, " "));)
        if (!strstr(" framework= untuned= compile= eager= isa= bucket_size= ",
                    format_phrase(" %.*s ", (int)strcspn(word, "=") + 1, word).text))
            text_append(common.name.text, sizeof common.name.text, "%s%s",
                        *common.name.text ? " " : "", word);
    return group_phrase(&common, with_machine);
}

/* Of the model's FLOPs, which are the same for all, whatever their kernels leave out. */
double contest_share(const struct contest *contest, const struct run_group *group)
{
    return group_mean(group, "flop_rate") / contest->ceiling;
}

static int place_by_memory(const struct contest *contest, const struct run_group *group)
{
    int place = 1;
    for (int i = 0; i < contest->count; i++)
        place += group_mean(contest->entrants[i], "peak_memory") < group_mean(group, "peak_memory");
    return place;
}

struct table contests_table(const struct contests *contests, bool with_machine)
{
    struct table table = {{"Frameworks, by speed", "", "#samples/s", "#of fastest", "#of ceiling",
                           "#peak memory", "#place by memory"}};
    for (int i = 0, rows = 0; i < contests->count && rows < MOST_ROWS; i++) {
        const struct contest *contest = &contests->all[i];
        for (int place = 0; place < contest->count; place++, rows++) {
            const struct run_group *group = contest->entrants[place];
            const double memory = group_mean(group, "peak_memory");
            table_cell(&table, "%s", place ? "" : contest_phrase(contest, with_machine).text);
            table_cell(&table, "%s", framework_phrase(group->latest).text);
            table_cell(&table, "%s", format_number(group->figure.value).text);
            table_cell(
                &table, "%s",
                percent_phrase(group->figure.value / contest->entrants[0]->figure.value).text);
            table_cell(&table, "%s", percent_phrase(contest_share(contest, group)).text);
            table_cell(&table, "%s", format_bytes(memory).text);
            table_cell(&table, "%s",
                       isnan(memory) ? "-"
                                     : format_phrase("%d", place_by_memory(contest, group)).text);
        }
    }
    return table;
}

struct table framework_operators_table(const json_t *record)
{
    struct table table = {{"PyTorch's operator", "family", "#time", "#of step", "#calls"}};
    const json_t *profile = json_at(record, "framework.profile");
    FOR_EACH (row, json_at(profile, "operators")) {
        const double seconds = number_at(row, "seconds");
        if (row_index >= LONGEST_LIST)
            continue;
        table_cell(&table, "%s", text_at(row, "name"));
        table_cell(&table, "%s", text_at(row, "family"));
        table_cell(&table, "%s", format_seconds(seconds).text);
        table_cell(&table, "%s", percent_phrase(seconds / number_at(profile, "step_seconds")).text);
        table_cell(&table, "%.0f", number_at(row, "calls"));
    }
    return table;
}

static int family_in(const json_t *row)
{
    int family = 0;
    if (!json_at(row, "family"))
        return family_of(text_at(row, "name"));
    while (family < FAMILIES - 1 && strcmp(family_names[family], text_at(row, "family")) != 0)
        family++;
    return family;
}

/* False if the group has no profile. */
static bool profiled_families(const struct run_group *group, double *seconds, double *step)
{
    const json_t *profile = json_at(group_record_with(group, "profile"), "profile");
    FOR_EACH (record, group->records)
        if (json_at(record, "framework.profile"))
            profile = json_at(record, "framework.profile");
    memset(seconds, 0, FAMILIES * sizeof *seconds);
    FOR_EACH (row, json_at(profile, "operators"))
        seconds[family_in(row)] += fmax(number_at(row, "seconds"), 0);
    *step = number_at(profile, "step_seconds");
    return *step > 0;
}

void families_side_by_side(struct side_by_side *sides, const struct contest *contest)
{
    struct table *table = &sides->table;
    struct phrase *headings = sides->headings;
    *table = (struct table){{"Operators"}};
    double seconds[TABLE_MAX_COLUMNS][FAMILIES], steps[TABLE_MAX_COLUMNS], all[FAMILIES] = {0};
    int columns = 0;
    for (int i = 0; i < contest->count && columns + 2 < TABLE_MAX_COLUMNS; i++) {
        if (!profiled_families(contest->entrants[i], seconds[columns], &steps[columns]))
            continue;
        for (int family = 0; family < FAMILIES; family++)
            all[family] += seconds[columns][family];
        headings[columns] =
            format_phrase("#%.200s", framework_phrase(contest->entrants[i]->latest).text);
        table->headings[columns + 1] = headings[columns].text;
        columns++;
    }
    if (columns < 2)
        return;
    for (int family = 0; family < FAMILIES; family++) {
        if (all[family] > 0)
            table_cell(table, "%s", family_names[family]);
        for (int i = 0; i < columns && all[family] > 0; i++)
            table_cell(table, "%s", format_seconds(seconds[i][family]).text);
    }
    table_cell(table, "whole step");
    for (int i = 0; i < columns; i++)
        table_cell(table, "%s", format_seconds(steps[i]).text);
}

struct phrase pairs_phrase(json_t *object, const char *between)
{
    struct phrase pairs = {""};
    const char *key;
    const json_t *value;
    json_object_foreach (object, key, value)
        text_append(pairs.text, sizeof pairs.text, "%s%s%s%s", *pairs.text ? ", " : "", key,
                    between, value_phrase(value).text);
    return pairs;
}
