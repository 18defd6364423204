#include "analysis/compare.h"

#include "analysis/matching.h"

#include <math.h>
#include <string.h>

/* Only this many cases have their details loaded, to find their operators. */
enum { MOST_EXPLAINED = 24 };

static json_t *describe_side(const struct run_group *group, double price)
{
    const struct figure *figure = &group->figure;
    json_t *side = json_pack("{s:o, s:o, s:o, s:i, s:O}", "value", json_number(figure->value),
                             "low", json_number(figure->low), "high", json_number(figure->high),
                             "runs", group->pooled.runs, "command", record_command(group->latest));
    record_set(side, "ceiling_share", json_number(group_mean(group, "ceiling_share")));
    record_set(side, "power", json_number(group_mean(group, "power")));
    if (*record_gpu_name(group->latest)) {
        record_set(side, "gpu", json_text(record_gpu_name(group->latest)));
        record_set(side, "gpu_power", json_number(group_mean(group, "gpu_power")));
    }
    if (!isnan(price))
        record_set(side, "per_price", json_number(figure->value / price));
    return side;
}

/* The cases share their machine's good and bad minutes, so their margins are averaged, and not
 * shrunk as those of independent measurements would be. */
struct mean_ratio {
    struct log_ratio mean;
    int count;
};

static void add_ratio(struct mean_ratio *all, struct log_ratio ratio)
{
    all->count++;
    all->mean.value += (ratio.value - all->mean.value) / all->count;
    all->mean.margin += (ratio.margin - all->mean.margin) / all->count;
    all->mean.assumes_spread |= ratio.assumes_spread;
}

struct total {
    struct mean_ratio speed, per_joule;
    bool some_faster, some_slower;
};

static json_t *describe_ratio(struct log_ratio ratio)
{
    return json_pack("{s:o, s:o, s:o}", "value", json_number(exp(ratio.value)), "low",
                     json_number(exp(ratio.value - ratio.margin)), "high",
                     json_number(exp(ratio.value + ratio.margin)));
}

static void record_ratio(json_t *record, const char *name, struct log_ratio ratio)
{
    record_interval(record, name, exp(ratio.value), exp(ratio.value - ratio.margin),
                    exp(ratio.value + ratio.margin), "1");
}

/* A GPU's energy leaves out its host's, so it is not set against a processor's. */
static void compare_energy(const struct run_group *a, const struct run_group *b, json_t *pair,
                           struct total *total)
{
    const struct pooled first = group_per_joule(a), second = group_per_joule(b);
    if (!first.runs || !second.runs || !*record_gpu_name(a->latest) != !*record_gpu_name(b->latest))
        return;
    const struct log_ratio ratio = ratio_of(&first, &second);
    record_set(json_at(pair, "a"), "per_joule", json_number(exp(first.mean)));
    record_set(json_at(pair, "b"), "per_joule", json_number(exp(second.mean)));
    record_set(pair, "ratio_per_joule", describe_ratio(ratio));
    add_ratio(&total->per_joule, ratio);
}

static void name_devices(struct phrase *name, const json_t *a, const json_t *b)
{
    const char *first = record_gpu_name(a), *second = record_gpu_name(b);
    if (*first || *second)
        text_append(name->text, sizeof name->text, ", on %s", *first ? first : "the CPU");
    if (strcmp(first, second) != 0)
        text_append(name->text, sizeof name->text, " and %s", *second ? second : "the CPU");
}

/* `total` points at two: one for workloads, and one for probes. */
static void add_pair(const struct comparison *request, const struct run_group *a,
                     const struct run_group *b, json_t *pairs, struct total *total)
{
    const struct log_ratio ratio = ratio_of(&a->pooled, &b->pooled);
    const char *verdict = verdict_of(ratio, request->tolerance);
    struct phrase name = strlen(b->name.text) > strlen(a->name.text) ? b->name : a->name;
    const struct phrase batches[] = {value_phrase(json_at(a->latest, "config.batch")),
                                     value_phrase(json_at(b->latest, "config.batch"))};
    if (json_at(a->latest, "config.batch"))
        text_append(name.text, sizeof name.text, ", batch %s%s%s", batches[0].text,
                    strcmp(batches[0].text, batches[1].text) != 0 ? " and " : "",
                    strcmp(batches[0].text, batches[1].text) != 0 ? batches[1].text : "");
    name_devices(&name, a->latest, b->latest);
    json_t *pair = json_pack(
        "{s:o, s:s, s:s, s:s, s:o, s:o, s:o, s:s, s:b, s:o}", "name", json_text(name.text),
        "command", text_at(a->latest, "command"), "metric", a->metric, "unit",
        text_at(json_object_get(json_at(a->latest, "metrics"), a->metric), "unit"), "a",
        describe_side(a, request->a.price), "b", describe_side(b, request->b.price), "ratio",
        describe_ratio(ratio), "verdict", verdict, "assumes_spread", ratio.assumes_spread,
        "differences", setting_differences(a->latest, b->latest));
    if (json_at(a->latest, "config.precision"))
        record_set(pair, "precision", json_text(text_at(a->latest, "config.precision")));
    record_set(pair, "is_estimate", json_boolean(is_estimate(a->latest) || is_estimate(b->latest)));
    if (json_at(a->latest, "config.model") && json_array_size(pairs) < MOST_EXPLAINED) {
        bool is_profiled;
        record_set(pair, "operators", operator_gaps(a, b, &is_profiled));
        record_set(pair, "operators_from", json_string(is_profiled ? "profile" : "trials"));
    }
    json_array_append_new(pairs, pair);

    total += record_is(a->latest, "probe");
    add_ratio(&total->speed, ratio);
    compare_energy(a, b, pair, total);
    total->some_faster |= strcmp(verdict, "faster") == 0;
    total->some_slower |= strcmp(verdict, "slower") == 0;
}

static void record_overall(const struct comparison *request, const struct total *total,
                           json_t *record)
{
    const struct log_ratio mean = total->speed.mean;
    const char *verdict = verdict_of(mean, request->tolerance);
    const bool conflicts = (total->some_faster && strcmp(verdict, "faster") != 0) ||
                           (total->some_slower && strcmp(verdict, "slower") != 0);
    record_set(record, "verdict",
               json_string(conflicts || json_array_size(json_at(record, "failures"))
                               ? "inconclusive"
                               : verdict));
    record_set(record, "assumes_spread", json_boolean(mean.assumes_spread));
    record_ratio(record, "ratio", mean);
    const double cheaper = log(request->a.price / request->b.price);
    if (!isnan(cheaper))
        record_ratio(record, "ratio_per_price",
                     (struct log_ratio){mean.value + cheaper, mean.margin});
    if (total->per_joule.count)
        record_ratio(record, "ratio_per_joule", total->per_joule.mean);
    else
        record_unknown(record, "ratio_per_joule", "1",
                       "no case has the energy of the same kind of device on both sides");
}

/* NVIDIA's libraries are in the records of the runs that loaded them. */
static json_t *system_with_gpu_libraries(const json_t *first, const json_t *records)
{
    json_t *system = json_deep_copy(json_at(first, "system"));
    FOR_EACH (member, records)
        FOR_EACH (library, json_at(member, "gpu.libraries"))
            if (*text_at(library, "version"))
                json_object_set(json_at(system, "libraries"), text_at(library, "name"),
                                json_at(library, "version"));
    return system;
}

/* Like hosts of a fleet are repeats of one machine, but unlike ones have no common speed. */
static enum status describe_machine(const struct side *side, const char *key, json_t *record,
                                    struct error *error)
{
    const json_t *first = NULL;
    bool pools = false;
    FOR_EACH (member, side->records) {
        if (!record_is_timed(member) || !record_ok(member))
            continue;
        first = first ? first : member;
        pools |= strcmp(record_machine(member).text, record_machine(first).text) != 0;
        if (strcmp(text_at(member, "system.cpu"), text_at(first, "system.cpu")) != 0)
            return FAIL(error, ST_INVALID,
                        "%s holds runs of unlike machines: %s has %s, and %s has %s. Give each its "
                        "own folder or label",
                        side->name, record_machine(first).text, text_at(first, "system.cpu"),
                        record_machine(member).text, text_at(member, "system.cpu"));
    }
    if (!first)
        return FAIL(error, ST_INVALID, "%s holds no finished measurement", side->name);
    if (pools)
        record_warn(record, "%s holds runs of several hosts or labels, and they were pooled.",
                    side->name);
    record_set(record, key,
               json_pack("{s:o, s:o, s:o, s:o}", "name", json_text(side->name), "machine",
                         json_text(record_machine(first).text), "price", json_number(side->price),
                         "system", system_with_gpu_libraries(first, side->records)));
    return ST_OK;
}

static struct phrase case_name(const json_t *record)
{
    const json_t *batch = json_at(record, "config.batch");
    return format_phrase("%s%s%s", record_subject(record).text, batch ? ", batch " : "",
                         batch ? value_phrase(batch).text : "");
}

/* A case that a side only ever failed forbids a verdict. One that also succeeded is a warning. */
static void find_failures(const struct side *side, const char *letter, json_t *record)
{
    json_t *succeeded = json_object(), *said = json_object();
    FOR_EACH (member, side->records)
        if (record_ok(member))
            json_row(succeeded, case_name(member).text);
    FOR_EACH (member, side->records) {
        const struct phrase name = case_name(member);
        if (!record_is_timed(member) || strcmp(text_at(member, "status"), "failed") != 0 ||
            json_object_get(said, name.text))
            continue;
        const bool always = !json_object_get(succeeded, name.text);
        char *sentence = xformat("%s failed %s%s: %s.", letter, always ? "" : "some runs of ",
                                 name.text, text_at(member, "message"));
        json_array_append_new(json_at(record, always ? "failures" : "warnings"),
                              json_text(sentence));
        json_row(said, name.text);
        free(sentence);
    }
    json_decref(succeeded);
    json_decref(said);
}

static bool tried_workloads(const struct side *side)
{
    FOR_EACH (member, side->records)
        if (record_is_timed(member) && !record_is(member, "probe"))
            return true;
    return false;
}

static enum status compare_pairs(const struct comparison *request, const struct matching *matching,
                                 json_t *record, struct error *error)
{
    json_t *pairs = json_array();
    struct total totals[2] = {0};
    for (int i = 0; i < matching->a.count; i++)
        if (matching->partner_of_a[i] >= 0)
            add_pair(request, &matching->a.all[i], &matching->b.all[matching->partner_of_a[i]],
                     pairs, totals);
    record_set(record, "comparisons", pairs);
    record_set(record, "not_compared", explain_unpaired(matching));

    const struct total *deciding =
        &totals[!tried_workloads(&request->a) || !tried_workloads(&request->b)];
    if (deciding->speed.count) {
        record_overall(request, deciding, record);
        return ST_OK;
    }
    error_set(error, ST_INVALID, "no result of %s (A) is like one of %s (B).", request->a.name,
              request->b.name);
    for (const char *const *list = (const char *const[]){"failures", "not_compared", NULL}; *list;
         list++)
        FOR_EACH (sentence, json_at(record, *list))
            text_append(error->text, sizeof error->text, " %s", string_of(sentence));
    return ST_INVALID;
}

enum status compare(const struct comparison *request, json_t *record, struct error *error)
{
    record_set_config(record, "tolerance", json_real(request->tolerance));
    if (request->vary)
        record_set_config(record, "vary", json_text(request->vary));
    TRY(describe_machine(&request->a, "a", record, error));
    TRY(describe_machine(&request->b, "b", record, error));
    record_set(record, "differences",
               system_differences(json_at(record, "a.system"), json_at(record, "b.system")));
    record_set(record, "failures", json_array());
    find_failures(&request->a, "A", record);
    find_failures(&request->b, "B", record);

    struct matching matching;
    enum status status =
        matching_init(&matching, request->a.records, request->b.records, request->vary, error);
    if (status == ST_OK)
        status = compare_pairs(request, &matching, record, error);
    matching_release(&matching);
    return status;
}
