/* Each result and each node against what was promised. */
#include "analysis/fleet/fleet.h"
#include "base/memory.h"

#include <math.h>
#include <string.h>

/* "H100" names "NVIDIA H100 80GB HBM3", and "550" names "550.54.15". */
static bool is_named(const json_t *value, const char *wanted, bool by_part)
{
    const struct phrase own = value_phrase(value);
    const size_t length = strlen(wanted);
    for (const char *at = own.text;
         by_part && json_is_string(value) && length && (at = strcasestr(at, wanted)); at++)
        if ((at == own.text || at[-1] == ' ' || at[-1] == '-') && strchr(" .-", at[length]))
            return true;
    return strcasecmp(own.text, wanted) == 0 ||
           (json_is_boolean(value) &&
            strcasecmp(json_is_true(value) ? "true" : "false", wanted) == 0);
}

static bool is_meant(const json_t *item, const json_t *record)
{
    const char *key;
    json_t *wanted;
    json_object_foreach (json_at(item, "where"), key, wanted) {
        const json_t *own = json_object_get(json_at(record, "config"), key);
        const bool is_one = !own && strstr(" nodes ranks ", format_phrase(" %s ", key).text) &&
                            strcmp(string_of(wanted), "1") == 0;
        if (!is_one && !is_named(own, string_of(wanted), strcmp(key, "gpu") == 0))
            return false;
    }
    /* A figure for a node must not be met by all of them together. */
    return record_is(record, text_at(item, "command")) &&
           (is_of_one_node(record) || json_at(item, "where.nodes") ||
            json_at(item, "where.ranks") || strcmp(text_at(item, "where.probe"), "network") == 0);
}

static void judge_bound(const struct fleet *fleet, const json_t *runs, const char *name,
                        const char *metric, double bound, int side)
{
    const json_t *record = json_array_get(runs, 0);
    const struct figure figure = unit_figure(runs, metric);
    const double miss = side * (figure.value / bound - 1),
                 best = side < 0 ? figure.high : figure.low;
    const bool misses = miss > fleet->request.tolerance,
               is_sure = misses && !(side * (best - bound) <= 0);
    if (!misses && !is_too_vague(figure, bound, side))
        return;
    json_t *note = fleet_note(
        fleet, is_sure ? "problems" : "doubts", misses ? "spec" : "unjudged", place_of(record),
        record, "%s %s the specification%s%s", name,
        !misses ? "seems to meet"
        : isinf(miss)
            ? "is above"
            : format_phrase("is %.0f%% %s", 100 * miss, side < 0 ? "below" : "above").text,
        is_sure ? "" : ", but is ", is_sure ? "" : unsteady_phrase(figure, bound).text);
    record_set(note, "value", json_real(figure.value));
    record_set(note, "expected", json_real(bound));
    json_object_set(note, "unit",
                    json_at(json_object_get(json_at(record, "metrics"), metric), "unit"));
}

static enum status judge_case(const struct fleet *fleet, const json_t *item, const json_t *each,
                              double *judged, struct error *error)
{
    const char *key;
    json_t *runs;
    json_object_foreach (json_at(each, "units"), key, runs) {
        const json_t *record = json_array_get(runs, 0);
        const char *metric =
            json_at(item, "metric") ? text_at(item, "metric") : headline_metric(record);
        if (!metric || !is_meant(item, record) || isnan(unit_figure(runs, metric).value))
            continue;
        const char *unit = text_at(json_object_get(json_at(record, "metrics"), metric), "unit");
        if (json_at(item, "unit") && strcmp(unit, text_at(item, "unit")) != 0)
            return FAIL(error, ST_INVALID, "%s: %s is in %s, and the figure in %s",
                        text_at(item, "place"), metric, unit, text_at(item, "unit"));
        if (!json_at(item, "unit") && strstr(" B/s FLOP/s ", format_phrase(" %s ", unit).text))
            return FAIL(error, ST_INVALID, "%s: the figure for %s needs its unit, as in %s",
                        text_at(item, "place"), metric, *unit == 'B' ? "200GB/s" : "600 TFLOP/s");
        const struct phrase name =
            format_phrase("%s%s%s", text_at(each, "name"), json_at(item, "metric") ? ", " : "",
                          text_at(item, "metric"));
        judge_bound(fleet, runs, name.text, metric, number_at(item, "at_least"), -1);
        judge_bound(fleet, runs, name.text, metric, number_at(item, "at_most"), 1);
        ++*judged;
    }
    return ST_OK;
}

/* A record of the item's probe or model, which has that setting, and as it is wanted, if any does.
 */
static const json_t *find_kin(const struct fleet *fleet, const json_t *item, const char *setting)
{
    const json_t *kin = NULL;
    const char *subject = json_at(item, "where.probe") ? "probe" : "model";
    FOR_EACH (record, fleet->request.records) {
        const json_t *config = json_at(record, "config"), *own = json_object_get(config, setting);
        if (!record_ok(record) || !record_is(record, text_at(item, "command")) ||
            strcasecmp(text_at(config, subject), text_at(json_at(item, "where"), subject)) != 0)
            continue;
        if (is_named(own, string_of(json_object_get(json_at(item, "where"), setting)), true))
            return record;
        kin = own || !kin ? record : kin;
    }
    return kin;
}

/* Nothing was judged by the item. That is no doubt if it is mistyped, or the GPUs are others. */
static enum status find_cause(const struct fleet *fleet, const json_t *item, bool *is_found,
                              struct error *error)
{
    const char *key;
    json_t *wanted;
    json_object_foreach (json_at(item, "where"), key, wanted) {
        const json_t *kin = find_kin(fleet, item, key),
                     *own = json_object_get(json_at(kin, "config"), key);
        if (!kin || strstr(" nodes ranks ", format_phrase(" %s ", key).text))
            continue;
        if (strcmp(key, "gpu") != 0 && !own)
            return FAIL(error, ST_INVALID, "%s: no record of %s has a setting '%s'",
                        text_at(item, "place"), record_subject(kin).text, key);
        if (strcmp(key, "gpu") == 0 && (*is_found = !is_named(own, string_of(wanted), true)))
            fleet_note(fleet, "problems", "spec", NULL, NULL,
                       "%s asks for the GPU %s, and %s ran on %s", text_at(item, "place"),
                       string_of(wanted), record_subject(kin).text, own ? string_of(own) : "none");
    }
    return ST_OK;
}

static void note_unmeasured(const struct fleet *fleet, const json_t *item)
{
    json_t *words = json_pack("[sO]", "trainmark", json_at(item, "command")), *value;
    const char *key;
    json_object_foreach (json_at(item, "where"), key, value) {
        struct phrase flag = format_phrase("--%s", key);
        for (char *line; (line = strchr(flag.text, '_'));)
            *line = '-';
        if (strcmp(key, "probe") == 0 || strcmp(key, "model") == 0)
            json_array_insert(words, 2, value);
        else if (strcmp(key, "gpu") != 0)
            json_array_append_new(
                words, json_text(format_phrase("%s=%s", flag.text, string_of(value)).text));
    }
    json_array_append_new(words, json_text(format_phrase("--out=%s", fleet->request.folder).text));
    record_set(fleet_note(fleet, "doubts", "unjudged", NULL, NULL, "no record has what %s asks for",
                          text_at(item, "place")),
               "rerun", words);
}

static void judge_systems(const struct fleet *fleet)
{
    json_t *wanted_facts = json_at(fleet->request.spec, "system"), *known = json_object(), *wanted;
    const char *key;
    FOR_EACH (host, json_object_size(wanted_facts) ? json_at(fleet->record, "fleet.hosts") : NULL) {
        json_t *facts = facts_of(json_at(json_object_get(fleet->nodes, string_of(host)), "latest"));
        json_object_foreach (wanted_facts, key, wanted) {
            const json_t *own = json_object_get(facts, key);
            if (own)
                json_add(json_row(known, key), "count", 1);
            json_add(fleet->record, "judged", own != NULL);
            if (own && !is_named(own, string_of(wanted), true))
                fleet_note(fleet, "problems", "spec", string_of(host), NULL, "%s is %s, and not %s",
                           key, value_phrase(own).text, string_of(wanted));
        }
        json_decref(facts);
    }
    json_object_foreach (wanted_facts, key, wanted) {
        const double lacking = record_value(fleet->record, "nodes") -
                               fmax(number_at(json_object_get(known, key), "count"), 0);
        if (lacking > 0)
            fleet_note(
                fleet, "doubts", "unjudged", NULL, NULL,
                "%.0f nodes do not say what their %s is. 'trainmark system --json' shows the names",
                lacking, key);
    }
    json_decref(known);
}

enum status judge_by_spec(const struct fleet *fleet, struct error *error)
{
    FOR_EACH (item, json_at(fleet->request.spec, "results")) {
        const char *work;
        json_t *each;
        double judged = 0;
        json_object_foreach (fleet->cases, work, each)
            TRY(judge_case(fleet, item, each, &judged, error));
        json_add(fleet->record, "judged", judged);
        bool has_cause = false;
        if (judged == 0)
            TRY(find_cause(fleet, item, &has_cause, error));
        if (judged == 0 && !has_cause)
            note_unmeasured(fleet, item);
    }
    judge_systems(fleet);
    return ST_OK;
}
