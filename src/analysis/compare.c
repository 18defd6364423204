#include "analysis/compare.h"

#include "base/memory.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* Only this many cases have their details loaded, to find their operators. */
enum { MOST_EXPLAINED = 24 };

/* Varying the first cannot help varying the rest. */
static const char *const IMPLIED[][2] = {
    {"optimizer", "lr,momentum,nesterov,weight_decay,schedule"},
    {"data", "data_fingerprint,image_size,channels,classes"},
};

struct matcher {
    const struct comparison *request;
    json_t *varied; /* a set of keys */
    struct run_groups a, b;
    bool *b_used;
};

static void add_names(json_t *set, const char *list)
{
    char *copy = xstrdup(list), *rest = copy;
    for (char *name; (name = strsep(&rest, ", "));) {
        for (char *dash; (dash = strchr(name, '-'));)
            *dash = '_';
        if (*name)
            json_object_set_new_nocheck(set, name, json_true());
    }
    free(copy);
}

static enum status read_varied(struct matcher *matcher, struct error *error)
{
    json_t *known = json_pack("{s:b, s:b, s:b}", "origin", 1, "small", 1, "workers", 1), *unused;
    const char *name, *key;
    enum status status = ST_OK;
    add_names(matcher->varied, matcher->request->vary ? matcher->request->vary : "");
    for (int i = 0; i < matcher->a.count + matcher->b.count; i++) {
        const struct run_group *group =
            i < matcher->a.count ? &matcher->a.all[i] : &matcher->b.all[i - matcher->a.count];
        json_object_update_missing(known, json_at(group->latest, "config"));
    }
    json_object_foreach (matcher->varied, name, unused) {
        struct suggestion suggestion = {.typed = name};
        json_object_foreach (known, key, unused)
            suggestion_consider(&suggestion, key);
        if (!json_object_get(known, name) && setting_kind(name) == SETTING_OF_WORK)
            status = FAIL(error, ST_INVALID, "--vary: the records have no setting '%s'.%s", name,
                          suggestion_phrase(&suggestion, "").text);
    }
    json_decref(known);
    for (size_t i = 0; i < COUNT_OF(IMPLIED); i++)
        if (json_object_get(matcher->varied, IMPLIED[i][0]))
            add_names(matcher->varied, IMPLIED[i][1]);
    return status;
}

struct contrast {
    json_t *differences; /* rows of {name, a, b} */
    struct phrase blocking, blocking_names;
    int distance; /* what blocks outweighs what may vary, which outweighs the rest */
};

static void contrast_values(const struct matcher *matcher, struct contrast *contrast,
                            const char *key, const json_t *a, const json_t *b)
{
    if (json_equal(a, b))
        return;
    const struct phrase first = value_phrase(a), second = value_phrase(b);
    if (strcmp(first.text, second.text) == 0)
        return;
    const enum setting_kind kind = setting_kind(key);
    const bool blocks = kind == SETTING_OF_WORK && !json_object_get(matcher->varied, key);
    contrast->distance += blocks                    ? 1000000
                          : kind == SETTING_OF_WORK ? 1000
                                                    : kind == SETTING_OF_MACHINE;
    json_array_append_new(contrast->differences,
                          json_pack("{s:s, s:o, s:o}", "name", key, "a", json_text(first.text), "b",
                                    json_text(second.text)));
    if (!blocks)
        return;
    const bool is_first = !*contrast->blocking.text;
    text_append(contrast->blocking.text, sizeof contrast->blocking.text,
                "%s%s is %s in A and %s in B", is_first ? "" : "; ", key, first.text, second.text);
    text_append(contrast->blocking_names.text, sizeof contrast->blocking_names.text, "%s%s",
                is_first ? "" : ",", key);
}

static struct contrast contrast_of(const struct matcher *matcher, const json_t *a, const json_t *b)
{
    struct contrast contrast = {json_array()};
    json_t *first = json_at(a, "config"), *second = json_at(b, "config"), *value;
    const char *key;
    json_object_foreach (first, key, value)
        contrast_values(matcher, &contrast, key, value, json_object_get(second, key));
    json_object_foreach (second, key, value)
        if (!json_object_get(first, key))
            contrast_values(matcher, &contrast, key, NULL, value);
    contrast_values(matcher, &contrast, "origin", json_at(a, "origin"), json_at(b, "origin"));
    return contrast;
}

static bool is_same_kind(const struct matcher *matcher, const struct run_group *a,
                         const struct run_group *b)
{
    return a->metric == b->metric && record_is(a->latest, text_at(b->latest, "command")) &&
           (json_object_get(matcher->varied, "model") ||
            strcmp(text_at(a->latest, "config.model"), text_at(b->latest, "config.model")) == 0);
}

/* The nearest group of the other side, or NULL if none has the same subject. */
static const struct run_group *nearest(const struct matcher *matcher, const struct run_group *to,
                                       bool to_is_a, struct contrast *best)
{
    const struct run_groups *others = to_is_a ? &matcher->b : &matcher->a;
    const struct run_group *found = NULL;
    *best = (struct contrast){0};
    for (const struct run_group *other = others->all; other < others->all + others->count;
         other++) {
        if (!is_same_kind(matcher, to, other))
            continue;
        struct contrast contrast =
            contrast_of(matcher, (to_is_a ? to : other)->latest, (to_is_a ? other : to)->latest);
        const bool is_nearer = !found || contrast.distance < best->distance;
        json_decref(is_nearer ? best->differences : contrast.differences);
        if (is_nearer) {
            *best = contrast;
            found = other;
        }
    }
    return found;
}

static json_t *describe_side(const struct run_group *group, double price)
{
    const struct figure *figure = &group->figure;
    json_t *side = json_pack("{s:o, s:o, s:o, s:i, s:O}", "value", json_number(figure->value),
                             "low", json_number(figure->low), "high", json_number(figure->high),
                             "runs", group->pooled.runs, "command", record_command(group->latest));
    record_set(side, "ceiling_share", json_number(group_mean(group, "ceiling_share")));
    record_set(side, "power", json_number(group_mean(group, "power")));
    if (!isnan(price))
        record_set(side, "per_price", json_number(figure->value / price));
    return side;
}

struct total {
    struct log_ratio sum;
    int count;
    bool some_faster, some_slower;
};

static void add_pair(const struct matcher *matcher, const struct run_group *a,
                     const struct run_group *b, json_t *differences, json_t *pairs,
                     struct total *total)
{
    const struct comparison *request = matcher->request;
    const struct log_ratio ratio = ratio_of(&a->pooled, &b->pooled);
    const char *verdict = verdict_of(ratio, request->tolerance);
    struct phrase name = strlen(b->name.text) > strlen(a->name.text) ? b->name : a->name;
    const struct phrase batches[] = {value_phrase(json_at(a->latest, "config.batch")),
                                     value_phrase(json_at(b->latest, "config.batch"))};
    if (json_at(a->latest, "config.batch"))
        text_append(name.text, sizeof name.text, ", batch %s%s%s", batches[0].text,
                    strcmp(batches[0].text, batches[1].text) != 0 ? " and " : "",
                    strcmp(batches[0].text, batches[1].text) != 0 ? batches[1].text : "");
    json_t *pair = json_pack(
        "{s:o, s:s, s:s, s:s, s:o, s:o, s:{s:o, s:o, s:o}, s:s, s:b, s:O}", "name",
        json_text(name.text), "command", text_at(a->latest, "command"), "metric", a->metric, "unit",
        text_at(json_object_get(json_at(a->latest, "metrics"), a->metric), "unit"), "a",
        describe_side(a, request->a.price), "b", describe_side(b, request->b.price), "ratio",
        "value", json_number(exp(ratio.value)), "low", json_number(exp(ratio.value - ratio.margin)),
        "high", json_number(exp(ratio.value + ratio.margin)), "verdict", verdict, "assumes_spread",
        ratio.assumes_spread, "differences", differences);
    record_set(pair, "is_estimate", json_boolean(is_estimate(a->latest) || is_estimate(b->latest)));
    if (record_is(a->latest, "train") && json_array_size(pairs) < MOST_EXPLAINED) {
        bool is_profiled;
        record_set(pair, "operators", operator_gaps(a, b, &is_profiled));
        record_set(pair, "operators_from", json_string(is_profiled ? "profile" : "trials"));
    }
    json_array_append_new(pairs, pair);

    total += record_is(a->latest, "probe");
    total->sum.value += ratio.value;
    total->sum.margin += ratio.margin;
    total->sum.assumes_spread |= ratio.assumes_spread;
    total->some_faster |= strcmp(verdict, "faster") == 0;
    total->some_slower |= strcmp(verdict, "slower") == 0;
    total->count++;
}

static void refuse(json_t *refused, const struct run_group *group, bool is_a,
                   const struct run_group *other, const struct contrast *contrast)
{
    const bool has_version = strstr(contrast->blocking_names.text, "workload_version");
    char *sentence = !other ? xformat("%s is only in %s.", group->name.text, is_a ? "A" : "B")
                            : xformat("%s was not compared: %s. %s%s.", group->name.text,
                                      contrast->blocking.text,
                                      has_version ? "The work changed between these releases"
                                                  : "To allow that, add --vary ",
                                      has_version ? "" : contrast->blocking_names.text);
    json_object_set_new_nocheck(refused, sentence, json_text(sentence));
    free(sentence);
}

/* Each of A's groups takes its nearest; then so does each of B's that none took. `totals` has
 * one for workloads and one for probes. */
static void match_all(struct matcher *matcher, json_t *pairs, json_t *refused,
                      struct total totals[2])
{
    for (int i = 0; i < matcher->a.count + matcher->b.count; i++) {
        const bool is_a = i < matcher->a.count;
        const struct run_group *group =
            is_a ? &matcher->a.all[i] : &matcher->b.all[i - matcher->a.count];
        if (!is_a && matcher->b_used[group - matcher->b.all])
            continue;
        struct contrast contrast;
        const struct run_group *other = nearest(matcher, group, is_a, &contrast);
        if (!other || *contrast.blocking.text) {
            refuse(refused, group, is_a, other, &contrast);
        } else {
            matcher->b_used[(is_a ? other : group) - matcher->b.all] = true;
            add_pair(matcher, is_a ? group : other, is_a ? other : group, contrast.differences,
                     pairs, totals);
        }
        json_decref(contrast.differences);
    }
}

/* The cases share their machine's good and bad minutes, so their margins are averaged, and not
 * shrunk as those of independent measurements would be. */
static void record_overall(const struct comparison *request, const struct total *total,
                           json_t *record)
{
    const struct log_ratio mean = {total->sum.value / total->count,
                                   total->sum.margin / total->count};
    const double ratio = exp(mean.value), factor = exp(mean.margin);
    const char *verdict = verdict_of(mean, request->tolerance);
    const bool conflicts = (total->some_faster && strcmp(verdict, "faster") != 0) ||
                           (total->some_slower && strcmp(verdict, "slower") != 0);
    record_set(record, "verdict", json_string(conflicts ? "inconclusive" : verdict));
    record_set(record, "assumes_spread", json_boolean(total->sum.assumes_spread));
    record_interval(record, "ratio", ratio, ratio / factor, ratio * factor, "1");
    const double per_price = ratio * request->a.price / request->b.price;
    if (!isnan(per_price))
        record_interval(record, "ratio_per_price", per_price, per_price / factor,
                        per_price * factor, "1");
}

static json_t *describe_machine(const struct side *side, const struct run_groups *groups,
                                json_t *record)
{
    const json_t *latest = groups->all[groups->count - 1].latest;
    const struct phrase machine = record_machine(latest);
    size_t others = 0, failed = 0;
    FOR_EACH (member, side->records) {
        const bool measures = record_is(member, "train") || record_is(member, "probe");
        others += measures && strcmp(record_machine(member).text, machine.text) != 0;
        failed += measures && strcmp(text_at(member, "status"), "failed") == 0;
    }
    if (others)
        record_warn(record, "%s holds runs of several hosts or labels, and they were pooled.",
                    side->name);
    if (failed)
        record_warn(record, "%s also holds %zu failed run%s.", side->name, failed,
                    failed == 1 ? "" : "s");
    return json_pack("{s:o, s:o, s:o, s:O}", "name", json_text(side->name), "machine",
                     json_text(machine.text), "price", json_number(side->price), "system",
                     json_at(latest, "system"));
}

static bool has_workloads(const struct run_groups *groups)
{
    for (int i = 0; i < groups->count; i++)
        if (!record_is(groups->all[i].latest, "probe"))
            return true;
    return false;
}

static enum status compare_groups(struct matcher *matcher, json_t *record, struct error *error)
{
    const struct comparison *request = matcher->request;
    if (!matcher->a.count || !matcher->b.count)
        return FAIL(error, ST_INVALID, "%s holds no finished measurement",
                    matcher->a.count ? request->b.name : request->a.name);
    TRY(read_varied(matcher, error));

    json_t *pairs = json_array(), *refused = json_object();
    struct total totals[2] = {0};
    match_all(matcher, pairs, refused, totals);
    record_set(record, "comparisons", pairs);
    record_set(record, "not_compared", json_sorted_values(refused, NULL));
    json_decref(refused);
    /* Probes decide only when there is no training to go by. */
    const struct total *deciding =
        &totals[!has_workloads(&matcher->a) || !has_workloads(&matcher->b)];
    if (!deciding->count) {
        error_set(error, ST_INVALID, "no case of %s (A) is like one of %s (B).", request->a.name,
                  request->b.name);
        FOR_EACH (sentence, json_at(record, "not_compared"))
            text_append(error->text, sizeof error->text, " %s", json_string_value(sentence));
        return ST_INVALID;
    }
    record_overall(request, deciding, record);
    record_set(record, "a", describe_machine(&request->a, &matcher->a, record));
    record_set(record, "b", describe_machine(&request->b, &matcher->b, record));
    record_set(record, "differences",
               system_differences(json_at(record, "a.system"), json_at(record, "b.system")));
    return ST_OK;
}

enum status compare(const struct comparison *request, json_t *record, struct error *error)
{
    struct matcher matcher = {request, json_object()};
    groups_init(&matcher.a, request->a.records, false);
    groups_init(&matcher.b, request->b.records, false);
    matcher.b_used = xcalloc((size_t)matcher.b.count, sizeof *matcher.b_used);
    record_set_config(record, "tolerance", json_real(request->tolerance));
    if (request->vary)
        record_set_config(record, "vary", json_text(request->vary));
    const enum status status = compare_groups(&matcher, record, error);
    free(matcher.b_used);
    json_decref(matcher.varied);
    groups_release(&matcher.a);
    groups_release(&matcher.b);
    return status;
}
