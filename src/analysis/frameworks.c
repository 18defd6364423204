#include "analysis/frameworks.h"

#include "analysis/compare.h"
#include "base/memory.h"
#include "system/telemetry.h"

#include <math.h>

bool is_native(const json_t *record)
{
    const char *framework = text_at(record, "config.framework");
    return !*framework || strcmp(framework, "native") == 0;
}

struct phrase framework_phrase(const json_t *record)
{
    return format_phrase("%.100s%s%s",
                         is_native(record) ? "native" : text_at(record, "config.framework"),
                         json_at(record, "config.untuned") ? ", untuned" : "",
                         json_at(record, "config.compile") ? ", compiled" : "");
}

/* To be freed. */
static char *work_of(const struct run_group *group)
{
    json_t *work = json_pack("{s:s, s:o}", "command", text_at(group->latest, "command"), "machine",
                             json_text(group->machine.text)),
           *value;
    const char *key;
    json_object_foreach (json_at(group->latest, "config"), key, value)
        if (setting_kind(key) != SETTING_OF_RUN &&
            !strstr(" framework untuned compile eager isa bucket_size ",
                    format_phrase(" %s ", key).text))
            record_set(work, key, json_text(value_phrase(value).text));
    char *text = json_dumps(work, JSON_SORT_KEYS);
    json_decref(work);
    return text;
}

static void enter(struct contest *contest, const struct run_group *group)
{
    contest->entrants = array_grow(contest->entrants, (size_t)contest->count, sizeof(void *));
    int place = contest->count++;
    for (; place > 0 && contest->entrants[place - 1]->figure.value < group->figure.value; place--)
        contest->entrants[place] = contest->entrants[place - 1];
    contest->entrants[place] = group;
    contest->ceiling = fmax(contest->ceiling, group_mean(group, "ceiling_flop_rate"));
}

static bool has_rivals(const struct contest *contest)
{
    bool differs = false;
    for (int i = 1; i < contest->count; i++)
        differs |= strcmp(framework_phrase(contest->entrants[i]->latest).text,
                          framework_phrase(contest->entrants[0]->latest).text) != 0;
    return differs;
}

/* The frameworks are shown fixed frames, which is less work. */
static bool plays_too(const json_t *record)
{
    return !isnan(record_value(record, "environment_share"));
}

void contests_init(struct contests *contests, const struct run_groups *groups)
{
    json_t *index_of = json_object();
    *contests = (struct contests){0};
    for (int i = 0; i < groups->count; i++) {
        const struct run_group *group = &groups->all[i];
        if (!json_at(group->latest, "config.framework") || is_estimate(group->latest) ||
            plays_too(group->latest))
            continue;
        char *work = work_of(group);
        if (!json_object_get(index_of, work)) {
            record_set(index_of, work, json_integer(contests->count));
            APPEND(contests->all, contests->count, (struct contest){.ceiling = NAN});
        }
        enter(&contests->all[json_integer_value(json_object_get(index_of, work))], group);
        free(work);
    }
    json_decref(index_of);
    int kept = 0;
    for (int i = 0; i < contests->count; i++) {
        if (has_rivals(&contests->all[i]))
            contests->all[kept++] = contests->all[i];
        else
            free(contests->all[i].entrants);
    }
    contests->count = kept;
}

void contests_release(struct contests *contests)
{
    for (int i = 0; i < contests->count; i++)
        free(contests->all[i].entrants);
    free(contests->all);
    *contests = (struct contests){0};
}

bool contest_is_decided(const struct contest *contest)
{
    const struct run_group *first = contest->entrants[0], *second = contest->entrants[1];
    const struct log_ratio lead = ratio_of(&second->pooled, &first->pooled);
    return lead.value > lead.margin && !is_contended(first->latest) &&
           !is_contended(second->latest);
}
