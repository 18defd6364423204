#include "report/families.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

json_t *gather_families(const json_t *records, bool (*belongs)(const json_t *), const char *varying)
{
    json_t *families = json_object();
    for (size_t i = json_array_size(records); i-- > 0;) {
        json_t *record = json_array_get(records, i), *value;
        const char *name;
        if (!record_ok(record) || !belongs(record))
            continue;
        json_t *settings = json_pack("{s:o}", "machine", json_text(record_machine(record).text));
        json_object_foreach (json_at(record, "config"), name, value)
            if (setting_kind(name) != SETTING_OF_RUN &&
                !strstr(varying, format_phrase(" %s ", name).text))
                json_object_set(settings, name, value);
        char *key = json_dumps(settings, JSON_SORT_KEYS);
        if (!json_object_get(families, key))
            record_set(families, key, json_array());
        json_array_insert(json_object_get(families, key), 0, record);
        free(key);
        json_decref(settings);
    }
    json_t *all = json_sorted_values(families, NULL);
    json_decref(families);
    return all;
}

struct line *line_named(struct xy_chart *chart, const char *name, enum line_style style)
{
    for (int i = 0; i < chart->count; i++)
        if (strcmp(chart->lines[i].name.text, name) == 0)
            return &chart->lines[i];
    return chart_add_line(chart, name, style);
}

static int by_name(const void *first, const void *second)
{
    return strverscmp(((const struct line *)first)->name.text,
                      ((const struct line *)second)->name.text);
}

void tidy_lines(struct xy_chart *chart)
{
    qsort(chart->lines, (size_t)chart->count, sizeof *chart->lines, by_name);
    for (struct line *line = chart->lines; line < chart->lines + chart->count; line++) {
        int kept = 0, runs = 1;
        line_sort(line);
        for (int i = 0; i < line->count; i++) {
            const struct point next = line->points[i];
            if (kept == 0 || line->points[kept - 1].x != next.x) {
                line->points[kept++] = next;
                runs = 1;
                continue;
            }
            struct point *last = &line->points[kept - 1];
            *last = (struct point){next.x, last->y + (next.y - last->y) / ++runs,
                                   fmin(last->low, next.low), fmax(last->high, next.high)};
        }
        line->count = kept;
    }
}

void add_distribution(struct xy_chart *chart, const char *name, const json_t *measured)
{
    const json_t *shares = json_at(measured, "series.quantile_share");
    struct line *line =
        json_array_size(shares) > 1 ? chart_add_line(chart, name, LINE_PLAIN) : NULL;
    FOR_EACH (share, shares) {
        const double seconds = json_number_value(
            json_array_get(json_at(measured, "series.quantile_seconds"), share_index));
        line_add(line, (struct point){1e3 * seconds, 100 * json_number_value(share), NAN, NAN});
    }
}
