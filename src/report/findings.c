#include "report/findings.h"

#include "analysis/convergence.h"
#include "base/memory.h"
#include "report/phrases.h"
#include "report/serving_tables.h"
#include "system/telemetry.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* So that a report of thousands of records still opens with a few lines. */
enum { MOST_OF_A_KIND = 6, MOST_TROUBLES = 10 };

void add_sentence(json_t *sentences, const char *format, ...)
{
    char text[1024];
    FORMAT_INTO(text, format);
    json_array_append_new(sentences, json_text(text));
}

/* All groups of one subject: the fastest, the slowest, and how many there are. */
struct range_of_groups {
    const struct run_group *fastest, *slowest;
    int count;
};

/* A subject's ceilings are alike only on one kind of device and in one precision. */
static struct phrase ceiling_kind(const json_t *record)
{
    const bool is_compute = strcmp(text_at(record, "config.probe"), "compute") == 0;
    const char *precision = text_at(record, "config.precision");
    return format_phrase("%s%s%s", record_subject(record).text,
                         *record_gpu_name(record) ? " on a GPU" : "",
                         is_compute && (*record_gpu_name(record) || strcmp(precision, "bf16") == 0)
                             ? format_phrase(" in %s", precision).text
                             : "");
}

static struct range_of_groups range_of(const struct run_groups *groups,
                                       struct phrase (*kind_of)(const json_t *), const char *kind)
{
    struct range_of_groups range = {0};
    for (const struct run_group *group = groups->all; group < groups->all + groups->count;
         group++) {
        if (is_estimate(group->latest) || record_is_served(group->latest) ||
            strcmp(kind_of(group->latest).text, kind) != 0 ||
            (kind_of == ceiling_kind && record_is_imported(group->latest)))
            continue;
        if (!range.count++)
            range.fastest = range.slowest = group;
        range.fastest = group->figure.value > range.fastest->figure.value ? group : range.fastest;
        range.slowest = group->figure.value < range.slowest->figure.value ? group : range.slowest;
    }
    return range;
}

static void describe_ceiling(json_t *sentences, struct range_of_groups range, const char *what,
                             const char *unit, bool names_machines)
{
    const char *gpu = range.count ? record_gpu_name(range.fastest->latest) : "";
    if (range.count == 1)
        add_sentence(
            sentences, "%s%s %s%s.", machine_prefix(names_machines, range.fastest->latest).text,
            what, rate_phrase(range.fastest->figure.value, unit).text,
            *gpu ? format_phrase(" (%s)", record_gpu_label(range.fastest->latest).text).text : "");
    else if (range.count > 1)
        add_sentence(sentences, "%s between %s (%s) and %s (%s).", what,
                     rate_phrase(range.slowest->figure.value, unit).text,
                     group_phrase(range.slowest, names_machines).text,
                     rate_phrase(range.fastest->figure.value, unit).text,
                     group_phrase(range.fastest, names_machines).text);
}

static void describe_training(json_t *sentences, struct range_of_groups range, bool names_machines)
{
    if (!range.fastest)
        return;
    const double share = group_mean(range.fastest, "ceiling_share");
    char text[900] = "";
    text_append(text, sizeof text, "%s, %s at %s", group_phrase(range.fastest, names_machines).text,
                record_is(range.fastest->latest, "train") ? "trains" : "runs",
                rate_phrase(range.fastest->figure.value, "samples/s").text);
    if (!isnan(share))
        text_append(text, sizeof text, ", %s of the arithmetic ceiling",
                    percent_phrase(share).text);
    if (range.count > 1)
        text_append(text, sizeof text,
                    ". That is the fastest of its %d cases; the slowest gives %s (%s)", range.count,
                    format_number(range.slowest->figure.value).text,
                    group_phrase(range.slowest, names_machines).text);
    add_sentence(sentences, "%s.", text);
}

void find_speeds(json_t *sentences, const struct run_groups *groups, bool names_machines)
{
    static const char *const ceilings[][3] = {
        {"probe compute", "The cores sustain", "FLOP/s"},
        {"probe compute in bf16", "In bf16 the cores sustain", "FLOP/s"},
        {"probe compute on a GPU in fp32", "In fp32 the GPU sustains", "FLOP/s"},
        {"probe compute on a GPU in tf32", "In TF32 the GPU sustains", "FLOP/s"},
        {"probe compute on a GPU in bf16", "In bf16 the GPU sustains", "FLOP/s"},
        {"probe compute on a GPU in fp16", "In fp16 the GPU sustains", "FLOP/s"},
        {"probe memory", "Main memory reads at", "B/s"},
        {"probe memory on a GPU", "The GPU's memory reads at", "B/s"},
        {"probe bus on a GPU", "The bus copies to the GPU at", "B/s"},
        {"probe network", "One rank sends to another at", "B/s"},
        {"probe network on a GPU", "One GPU sends to another at", "B/s"},
        {"probe storage", "The storage reads at", "B/s"}};
    json_t *models = json_object(), *unused;
    const char *model;
    int said = 0;
    for (const struct run_group *group = groups->all; group < groups->all + groups->count; group++)
        if (json_at(group->latest, "config.model") && !is_estimate(group->latest) &&
            !record_is(group->latest, "share") && !record_is(group->latest, "explain") &&
            !record_is_served(group->latest))
            json_row(models, record_subject(group->latest).text);
    json_object_foreach (models, model, unused)
        if (said++ < MOST_OF_A_KIND)
            describe_training(sentences, range_of(groups, record_subject, model), names_machines);
    if (said > MOST_OF_A_KIND)
        add_sentence(sentences, "%d more models are in the table.", said - MOST_OF_A_KIND);
    json_decref(models);
    for (size_t i = 0; i < COUNT_OF(ceilings); i++)
        describe_ceiling(sentences, range_of(groups, ceiling_kind, ceilings[i][0]), ceilings[i][1],
                         ceilings[i][2], names_machines);
}

/* Such a run trains for seconds, and nobody asked how well. */
static bool is_about_cache(const json_t *record)
{
    return record_is(record, "train") && json_at(record, "config.cache") &&
           !json_at(record, "config.epochs") && !json_at(record, "config.target_accuracy");
}

/* "91.2% accuracy", "a BLEU score of 23.4" */
static struct phrase standing_phrase(enum quality quality, struct phrase value)
{
    return quality == QUALITY_ACCURACY
               ? format_phrase("%s accuracy", value.text)
               : format_phrase("a %s of %s", qualities[quality].words, value.text);
}

static void describe_pass(json_t *sentences, const json_t *tested, enum quality quality,
                          const char *name)
{
    const struct phrase value =
        quality_phrase(quality, record_value(tested, qualities[quality].metric));
    const double top_five = record_value(tested, "accuracy_top5"),
                 decoded = record_value(tested, "decoding_throughput");
    struct phrase more = {""};
    if (!isnan(top_five))
        more = format_phrase(", and on %s within its top five", accuracy_phrase(top_five).text);
    if (!isnan(decoded))
        more =
            format_phrase(", which it translates at %s sentences/s", format_number(decoded).text);
    if (quality == QUALITY_ACCURACY)
        add_sentence(sentences, "%s is right on %s of the %.0f samples of %s%s.", name, value.text,
                     record_value(tested, "samples"), data_phrase(tested).text, more.text);
    else
        add_sentence(sentences, "%s has %s on the %.0f %s of %s%s.", name,
                     standing_phrase(quality, value).text, record_value(tested, "samples"),
                     quality == QUALITY_SCORE ? "rounds" : "samples", data_phrase(tested).text,
                     more.text);
}

static struct phrase olympic_phrase(struct convergence runs)
{
    if (runs.failed > 1)
        return (struct phrase){" With more than one failure there is no olympic mean."};
    if (isnan(runs.olympic))
        return (struct phrase){""};
    return format_phrase(" The olympic mean, without the fastest and the %s, is %s.%s",
                         runs.failed ? "failed run" : "slowest", format_seconds(runs.olympic).text,
                         runs.seeds == 1 ? " All had one seed: --seed 1,2,3 varies it." : "");
}

/* "90% accuracy on cifar10". Another tool's log may name neither. */
static struct phrase aim_phrase(const json_t *record, enum quality quality)
{
    const double target = number_at(json_at(record, "config"), qualities[quality].setting);
    if (isnan(target))
        return (struct phrase){"its target"};
    return format_phrase("%s on %s",
                         standing_phrase(quality, qualities[quality].is_share
                                                      ? format_phrase("%g%%", 100 * target)
                                                      : format_phrase("%g", target))
                             .text,
                         data_phrase(record).text);
}

static void describe_quality(json_t *sentences, const json_t *records,
                             const struct run_group *group, const char *name)
{
    const enum quality quality = group_quality(group);
    const struct quality_def *def = &qualities[quality];
    const json_t *reached = group_latest_with(group, "time_to_target"),
                 *tested = group_latest_with(group, def->metric);
    const struct convergence runs =
        reached ? convergence_of(group, records, def->setting) : (struct convergence){0};
    if (record_is(tested, "infer"))
        describe_pass(sentences, tested, quality, name);
    else if (runs.reached + runs.failed > 1)
        add_sentence(sentences, "%s reached %s in %s%s, %s %d runs.%s", name,
                     aim_phrase(reached, quality).text, format_seconds(runs.least).text,
                     runs.reached > 1 ? format_phrase(" to %s", format_seconds(runs.most).text).text
                                      : "",
                     runs.failed ? format_phrase("in %d of", runs.reached).text : "over",
                     runs.reached + runs.failed, olympic_phrase(runs).text);
    else if (reached)
        add_sentence(sentences, "%s reached %s in %s, and ended at %s.", name,
                     aim_phrase(reached, quality).text, format_seconds(runs.least).text,
                     quality_phrase(quality, record_value(reached, def->metric)).text);
    else
        add_sentence(
            sentences, "%s ended %sat %s on %s.", name,
            group->pooled.runs > 1 ? "its latest run " : "",
            standing_phrase(quality, quality_phrase(quality, record_value(tested, def->metric)))
                .text,
            data_phrase(tested).text);
}

static void describe_limit(json_t *sentences, const json_t *profile, const char *name)
{
    const double step = number_at(profile, "step_seconds"),
                 input = number_at(profile, "passes.input");
    double by_bound[2][FAMILIES] = {0}, totals[2] = {0};
    FOR_EACH (kernel, json_at(profile, "kernels")) {
        const bool on_memory = strcmp(text_at(kernel, "bound"), "memory") == 0;
        /* Without the ceilings, nothing can be said. */
        if (json_is_null(json_at(kernel, "bound")))
            return;
        by_bound[on_memory][family_of(text_at(kernel, "name"))] += number_at(kernel, "seconds");
        totals[on_memory] += number_at(kernel, "seconds");
    }
    const bool on_memory = totals[1] > totals[0];
    int top = 0;
    for (int family = 1; family < FAMILIES; family++)
        top = by_bound[on_memory][family] > by_bound[on_memory][top] ? family : top;
    const double network = number_at(profile, "passes.communication"),
                 others = number_at(profile, "passes.slower_ranks");
    const double idle = number_at(profile, "passes.idle");
    if (idle > fmax(fmax(others, network), fmax(input, totals[on_memory])))
        add_sentence(sentences,
                     "%s runs no kernel for %s of a profiled step, while it waits for launches or "
                     "copies.",
                     name, percent_phrase(idle / step).text);
    else if (others > fmax(network, fmax(input, totals[on_memory])))
        add_sentence(sentences,
                     "%s is limited by its slowest rank: rank 0 waits for it for %s of a step.",
                     name, percent_phrase(others / step).text);
    else if (network > fmax(input, totals[on_memory]))
        add_sentence(sentences,
                     "%s is limited by communication: rank 0 waits for gradients for %s of a step.",
                     name, percent_phrase(network / step).text);
    else if (input > totals[on_memory])
        add_sentence(sentences, "%s is limited by its input: fetching batches takes %s of a step.",
                     name, percent_phrase(input / step).text);
    else if (on_memory)
        add_sentence(
            sentences,
            "%s is limited by memory: kernels that wait on it take %s of a step, led by %s.", name,
            percent_phrase(totals[1] / step).text, family_names[top]);
    else if (totals[0] > 0)
        add_sentence(sentences, "%s is limited by arithmetic: %s take %s of a step.", name,
                     family_names[top],
                     percent_phrase((by_bound[0][top] + by_bound[1][top]) / step).text);
}

static void describe_checks(json_t *sentences, const json_t *records)
{
    double kernels = 0, agreed = 0;
    bool passed_over = false, some_failed = false;
    FOR_EACH (record, records) {
        some_failed |= strcmp(text_at(record, "status"), "failed") == 0;
        if (!record_ok(record))
            continue;
        kernels += fmax(record_value(record, "kernels_checked"), 0);
        agreed += json_is_object(json_at(record, "framework.check"));
        passed_over |= record_value(record, "kernels_wrong") > 0;
    }
    if (agreed > 0)
        add_sentence(sentences, "In %s, the framework agreed with the native engine before timing.",
                     agreed > 1 ? format_phrase("%.0f runs", agreed).text : "one run");
    if (kernels > 0)
        add_sentence(sentences,
                     "All %.0f kernels%s%s matched the reference, before and after timing.",
                     kernels, passed_over ? " that were kept" : "",
                     some_failed ? " in the finished runs" : "");
}

/* With its batch, if nothing else tells it from another group. */
static struct phrase distinct_name(const struct run_groups *groups, const struct run_group *group,
                                   bool names_machines)
{
    for (const struct run_group *other = groups->all; other < groups->all + groups->count; other++)
        if (other != group && strcmp(other->name.text, group->name.text) == 0 &&
            strcmp(other->machine.text, group->machine.text) == 0)
            return format_phrase("%.250s,", group_phrase(group, names_machines).text);
    return format_phrase("%s%s", machine_prefix(names_machines, group->latest).text,
                         group->name.text);
}

/* Among many cases, a sweep's last batch speaks for it, so that every model gets a sentence. */
static bool is_spoken_for(const struct run_groups *groups, const struct run_group *group,
                          const char *metric)
{
    const struct run_group *next = group + 1;
    return groups->count > MOST_OF_A_KIND && next < groups->all + groups->count &&
           strcmp(next->name.text, group->name.text) == 0 &&
           strcmp(next->machine.text, group->machine.text) == 0 && group_latest_with(next, metric);
}

void find_causes(json_t *sentences, const json_t *records, const struct run_groups *groups,
                 bool names_machines)
{
    int accuracies = 0, limits = 0, soaks = 0;
    for (const struct run_group *group = groups->all; group < groups->all + groups->count;
         group++) {
        const json_t *soaked = group_latest_with(group, "soak_drop");
        const double drop = record_value(soaked, "soak_drop");
        if (group_quality(group) != QUALITIES && !is_about_cache(group->latest) &&
            !is_spoken_for(groups, group, qualities[group_quality(group)].metric) &&
            accuracies++ < MOST_OF_A_KIND)
            describe_quality(sentences, records, group,
                             distinct_name(groups, group, names_machines).text);
        if (!isnan(drop) && soaks++ < MOST_OF_A_KIND)
            add_sentence(
                sentences,
                "%sOver a soak of %s the rate %s by %s, and all %.0f results%s were the same.",
                machine_prefix(names_machines, group->latest).text,
                format_seconds(number_at(soaked, "config.soak")).text, drop > 0 ? "fell" : "rose",
                percent_phrase(fabs(drop)).text, record_value(soaked, "soak_results_checked"),
                *record_gpu_name(soaked)
                    ? format_phrase(" compared on %s in %s", record_gpu_label(soaked).text,
                                    text_at(soaked, "config.precision"))
                          .text
                    : "");
        const json_t *profiled =
            limits < MOST_OF_A_KIND && !is_spoken_for(groups, group, "device_busy")
                ? group_record_with(group, "profile")
                : NULL;
        if (profiled && ++limits)
            describe_limit(sentences, json_at(profiled, "profile"),
                           distinct_name(groups, group, names_machines).text);
    }
    describe_checks(sentences, records);
}

static void tally(json_t *troubles, const json_t *record, const char *lead, const char *text)
{
    char sentence[1024] = "";
    text_append(sentence, sizeof sentence, "%s on %s%s: %s%s", record_subject(record).text,
                record_machine(record).text, lead, text, ends_with(text, ".") ? "" : ".");
    /* On a busy machine every run has its own percentage, and would crowd out all else. */
    const char *busy = strstr(text, CONTENTION_WARNING);
    const double contention = busy ? strtod(busy + strlen(CONTENTION_WARNING), NULL) : 0;
    /* What comes before it names the rank, unless that is the first. */
    json_t *trouble = json_row(
        troubles, busy ? format_phrase("%s\n%s\n%.*s", record_subject(record).text,
                                       record_machine(record).text, (int)(busy - text), text)
                             .text
                       : sentence);
    json_add(trouble, "count", 1);
    if (!(contention <= number_at(trouble, "contention"))) {
        record_set(trouble, "contention", json_real(contention));
        record_set(trouble, "name", json_text(sentence));
    }
}

void find_troubles(json_t *sentences, const json_t *records)
{
    json_t *troubles = json_object();
    /* Failures first, since the list is cut short. */
    for (int warnings = 0; warnings < 2; warnings++) {
        FOR_EACH (record, records) {
            if (record_is(record, "run") || record_is(record, "compare") ||
                record_is(record, "check") || record_is(record, "report"))
                continue;
            if (!warnings && !record_ok(record))
                tally(troubles, record, format_phrase(", %s", text_at(record, "status")).text,
                      text_at(record, "message"));
            FOR_EACH (warning, warnings ? json_at(record, "warnings") : NULL)
                tally(troubles, record, "", string_of(warning));
        }
    }
    json_t *all = json_sorted_values(troubles, NULL);
    FOR_EACH (trouble, all) {
        const double count = number_at(trouble, "count");
        if (trouble_index < MOST_TROUBLES)
            add_sentence(
                sentences, "%s%s", text_at(trouble, "name"),
                count > 1 ? format_phrase(
                                " (%s%.0f runs)",
                                number_at(trouble, "contention") > 0 ? "the worst of " : "", count)
                                .text
                          : "");
    }
    if (json_array_size(all) > MOST_TROUBLES)
        add_sentence(sentences, "The records hold more failures or warnings: %zu.",
                     json_array_size(all) - MOST_TROUBLES);
    json_decref(all);
    json_decref(troubles);
}
