#include "analysis/observations.h"

#include "analysis/compare.h"
#include "analysis/frameworks.h"
#include "base/memory.h"
#include "base/random.h"
#include "system/telemetry.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

const char *const judgement_names[] = {"cannot be told", "holds", "does not hold"};

enum { SEQ2SEQ = 2, TRANSFORMER, DEEPSPEECH2, AGENT = STUDY_MODELS - 1 };
static const char *const MODELS[STUDY_MODELS] = {"resnet50",    "inception_v3", "seq2seq",
                                                 "transformer", "deepspeech2",  "faster_rcnn",
                                                 "wgan_gp",     "a3c"};

static const double NOTABLE_GAIN = 1.05, SATURATED_GAIN = 1.1;

bool is_of_study(const struct run_group *group)
{
    return record_is(group->latest, "train") &&
           strcmp(text_at(group->latest, "config.suite"), "dnn-train") == 0;
}

static bool agree_in(const struct run_group *a, const struct run_group *b, const char *path)
{
    return strcmp(value_phrase(json_at(a->latest, path)).text,
                  value_phrase(json_at(b->latest, path)).text) == 0;
}

static bool share_a_device(const struct run_group *a, const struct run_group *b)
{
    return strcmp(a->machine.text, b->machine.text) == 0 && agree_in(a, b, "config.gpu");
}

bool study_covers(const struct study *study, const struct run_group *group)
{
    return is_of_study(group) && share_a_device(group, study->first) &&
           agree_in(group, study->first, "config.precision") &&
           agree_in(group, study->first, "config.small") &&
           strcmp(framework_phrase(group->latest).text,
                  framework_phrase(study->first->latest).text) == 0;
}

#define FOR_EACH_OF(group, groups)                                                                 \
    for (const struct run_group *group = (groups)->all; group < (groups)->all + (groups)->count;   \
         group++)

/* A name tells apart all settings but the batch. */
void study_init(struct study *study, const struct run_groups *groups, const struct run_group *first)
{
    *study = (struct study){groups, first};
    FOR_EACH_OF (group, groups) {
        for (int model = 0; model < STUDY_MODELS && study_covers(study, group); model++) {
            struct batch_sweep *sweep = &study->sweeps[model];
            if (strcmp(text_at(group->latest, "config.model"), MODELS[model]) == 0 &&
                sweep->count < MOST_STUDY_BATCHES &&
                (!sweep->count || strcmp(sweep->runs[0]->name.text, group->name.text) == 0))
                sweep->runs[sweep->count++] = group;
        }
    }
}

/* NVML watches the timed steps themselves, where a profile takes others, which are not captured. */
double busy_share(const struct run_group *group)
{
    const double watched = group_mean(group, "gpu_utilization");
    return isnan(watched) ? group_mean(group, "device_busy") : watched;
}

double fp32_utilization(const struct run_group *group)
{
    const bool is_fp32 = strcmp(text_at(group->latest, "config.precision"), "fp32") == 0;
    return is_fp32 ? group_mean(group, "ceiling_share") / busy_share(group) : NAN;
}

/* What one model says: a figure, and whether that bears the claim out. */
struct witness {
    enum judgement judgement;
    double figure;
};

static struct witness witness_of(double figure, bool agrees)
{
    return (struct witness){isnan(figure) ? CANNOT_BE_TOLD
                            : agrees      ? HOLDS
                                          : DOES_NOT_HOLD,
                            figure};
}

static const struct run_group *largest(const struct batch_sweep *sweep)
{
    return sweep->runs[sweep->count - 1];
}

static double batch_ratio(const struct run_group *from, const struct run_group *to)
{
    return number_at(to->latest, "config.batch") / number_at(from->latest, "config.batch");
}

/* Whether the gain is above the threshold, unless its interval reaches to both sides. */
static struct witness gain_above(struct log_ratio gain, double threshold, bool is_claimed)
{
    struct witness witness =
        witness_of(exp(gain.value), (gain.value > log(threshold)) == is_claimed);
    if (!(fabs(gain.value - log(threshold)) > gain.margin))
        witness.judgement = CANNOT_BE_TOLD;
    return witness;
}

static struct log_ratio overall_gain(const struct batch_sweep *sweep)
{
    return sweep->count < 2 ? (struct log_ratio){NAN}
                            : ratio_of(&sweep->runs[0]->pooled, &largest(sweep)->pooled);
}

static bool is_recurrent(int model)
{
    return model == SEQ2SEQ || model == DEEPSPEECH2;
}

static struct witness rises(const struct batch_sweep *sweep, int model)
{
    (void)model;
    return gain_above(overall_gain(sweep), NOTABLE_GAIN, true);
}

static struct witness saturates(const struct batch_sweep *sweep, int model)
{
    if (sweep->count < 3)
        return witness_of(NAN, false);
    const struct run_group *before = sweep->runs[sweep->count - 2];
    const struct log_ratio gain = ratio_of(&before->pooled, &largest(sweep)->pooled);
    const double doublings = log2(batch_ratio(before, largest(sweep)));
    return gain_above((struct log_ratio){gain.value / doublings, gain.margin / doublings},
                      SATURATED_GAIN, is_recurrent(model));
}

/* A CPU starts its own kernels, so it never idles between them as a GPU does. */
static double gpu_busy_share(const struct run_group *group)
{
    return *record_gpu_name(group->latest) ? busy_share(group) : NAN;
}

static struct witness gets_busier(const struct batch_sweep *sweep, int model)
{
    (void)model;
    const double gain =
        sweep->count < 2 ? NAN : gpu_busy_share(largest(sweep)) / gpu_busy_share(sweep->runs[0]);
    return witness_of(gain, gain > NOTABLE_GAIN);
}

static struct witness fp32_rises(const struct batch_sweep *sweep, int model)
{
    (void)model;
    struct log_ratio gain = overall_gain(sweep);
    gain.value = sweep->count < 2
                     ? NAN
                     : log(fp32_utilization(largest(sweep)) / fp32_utilization(sweep->runs[0]));
    return gain_above(gain, NOTABLE_GAIN, true);
}

static struct witness recurrence_is_slow(const struct batch_sweep *sweep, int model)
{
    const double share = is_recurrent(model) ? fp32_utilization(largest(sweep)) : NAN;
    return witness_of(share, share < 0.25);
}

/* The share of the kernels' time in operators that each take 5% of it, at under half the ceiling.
 */
static struct witness has_slow_kernels(const struct batch_sweep *sweep, int model)
{
    (void)model;
    const json_t *record = group_record_with(largest(sweep), "profile");
    const double ceiling = record_value(record, "ceiling_flop_rate"),
                 busy = number_at(record, "profile.step_seconds") *
                        record_value(record, "device_busy");
    double slow = isnan(ceiling) ? NAN : 0;
    FOR_EACH (row, json_at(record, "profile.operators")) {
        const double seconds = number_at(row, "seconds");
        slow += seconds >= 0.05 * busy && number_at(row, "flops") < 0.5 * ceiling * seconds
                    ? seconds
                    : 0;
    }
    return witness_of(slow / busy, slow > 0);
}

static struct witness spares_the_cpu(const struct batch_sweep *sweep, int model)
{
    const bool counts = model != AGENT && *record_gpu_name(largest(sweep)->latest);
    const double share = counts ? group_mean(largest(sweep), "cpu_utilization") : NAN;
    return witness_of(share, share < 0.15);
}

static struct witness activations_lead(const struct batch_sweep *sweep, int model)
{
    (void)model;
    const double share = group_mean(largest(sweep), "memory_activations") /
                         group_mean(largest(sweep), "planned_memory");
    return witness_of(share, share >= 0.62);
}

static struct witness activations_are_linear(const struct batch_sweep *sweep, int model)
{
    (void)model;
    const struct run_group *last = largest(sweep), *before = sweep->runs[MAX(sweep->count - 2, 0)];
    const double growth =
        group_mean(last, "memory_activations") / group_mean(before, "memory_activations");
    const double of_linear = before == last ? NAN : growth / batch_ratio(before, last);
    return witness_of(of_linear, fabs(of_linear - 1) <= 0.2);
}

struct rule {
    const char *claim;
    struct witness (*ask)(const struct batch_sweep *, int model);
    const char *figure, *otherwise; /* what a witness's is; why there may be none */
    bool is_share, is_of_every_model, is_of_memory;
    void (*observe)(const struct study *, struct observation *); /* in place of all that */
};

static struct phrase figure_phrase(const struct rule *rule, double figure)
{
    return rule->is_share ? format_phrase("%.0f%%", 100 * figure) : format_phrase("%.2f", figure);
}

/* Other work slows a run by far more than any threshold here, and its interval need not show it. */
static bool shared_its_cores(const struct batch_sweep *sweep)
{
    for (int i = 0; i < sweep->count; i++)
        FOR_EACH (record, sweep->runs[i]->records)
            if (is_contended(record))
                return true;
    return false;
}

static void poll_models(const struct study *study, const struct rule *rule,
                        struct observation *result)
{
    int votes[COUNT_OF(judgement_names)] = {0}, disturbed = 0;
    double least = INFINITY, most = -INFINITY;
    struct phrase against = {""};
    for (int model = 0; model < STUDY_MODELS; model++) {
        const struct witness witness = study->sweeps[model].count
                                           ? rule->ask(&study->sweeps[model], model)
                                           : witness_of(NAN, false);
        if (isnan(witness.figure))
            continue;
        if (!rule->is_of_memory && shared_its_cores(&study->sweeps[model])) {
            disturbed++;
            continue;
        }
        votes[witness.judgement]++;
        least = fmin(least, witness.figure);
        most = fmax(most, witness.figure);
        if (witness.judgement == DOES_NOT_HOLD)
            text_append(against.text, sizeof against.text, "%s%s", *against.text ? ", " : " (",
                        MODELS[model]);
    }
    const int all = votes[HOLDS] + votes[DOES_NOT_HOLD] + votes[CANNOT_BE_TOLD] + disturbed;
    const int most_models = all / 2 + 1;
    result->evidence = format_phrase("%s", disturbed ? "Other work shared the cores with its runs."
                                                     : rule->otherwise);
    if (all == disturbed)
        return;
    if (votes[HOLDS] >= (rule->is_of_every_model ? all : most_models))
        result->judgement = HOLDS;
    if (votes[DOES_NOT_HOLD] >= (rule->is_of_every_model ? 1 : most_models))
        result->judgement = DOES_NOT_HOLD;
    struct phrase range = figure_phrase(rule, least);
    if (strcmp(range.text, figure_phrase(rule, most).text) != 0)
        text_append(range.text, sizeof range.text, " to %s", figure_phrase(rule, most).text);
    result->evidence = format_phrase(
        "%s: %s. Models for it: %d; against: %d%s%s%s%s.", rule->figure, range.text, votes[HOLDS],
        votes[DOES_NOT_HOLD], against.text, *against.text ? ")" : "",
        votes[CANNOT_BE_TOLD] ? format_phrase("; within the noise: %d", votes[CANNOT_BE_TOLD]).text
                              : "",
        disturbed ? format_phrase("; slowed by other work: %d", disturbed).text : "");
}

static void observe_frameworks(const struct study *study, struct observation *result)
{
    struct contests contests;
    json_t *wins = json_object(), *row;
    const char *name;
    int decided = 0, open = 0;
    contests_init(&contests, study->groups);
    for (int i = 0; i < contests.count; i++) {
        const struct contest *contest = &contests.all[i];
        const struct run_group *winner = contest->entrants[0];
        bool has_rival = false;
        for (int place = 1; place < contest->count; place++)
            has_rival |= !agree_in(winner, contest->entrants[place], "config.framework");
        if (!has_rival || !is_of_study(winner) || !share_a_device(winner, study->first))
            continue;
        *(contest_is_decided(contest) ? &decided : &open) += 1;
        if (contest_is_decided(contest))
            json_add(json_row(wins, text_at(winner->latest, "config.framework")), "count", 1);
    }
    result->judgement = json_object_size(wins) > 1 ? HOLDS
                        : decided > 1 && !open     ? DOES_NOT_HOLD
                                                   : CANNOT_BE_TOLD;
    result->evidence = (struct phrase){"Cases won:"};
    json_object_foreach (wins, name, row)
        text_append(result->evidence.text, sizeof result->evidence.text, " %s %.0f;", name,
                    number_at(row, "count"));
    text_append(result->evidence.text, sizeof result->evidence.text, " within the noise: %d.",
                open);
    if (decided + open == 0)
        result->evidence = (struct phrase){"It needs several frameworks: see --framework."};
    json_decref(wins);
    contests_release(&contests);
}

static void observe_lstm(const struct study *study, struct observation *result)
{
    double busy[STUDY_MODELS], others = 0, count = 0;
    for (int model = 0; model < STUDY_MODELS; model++) {
        busy[model] =
            study->sweeps[model].count ? gpu_busy_share(largest(&study->sweeps[model])) : NAN;
        const bool is_other = !is_recurrent(model) && model != TRANSFORMER && !isnan(busy[model]);
        others += is_other ? busy[model] : 0;
        count += is_other;
    }
    others = count ? others / count : NAN;
    result->evidence = (struct phrase){"It needs seq2seq, transformer and another model on a GPU."};
    if (isnan(others + busy[SEQ2SEQ] + busy[TRANSFORMER]))
        return;
    result->judgement =
        2 * busy[SEQ2SEQ] <= others && 2 * busy[TRANSFORMER] > others ? HOLDS : DOES_NOT_HOLD;
    result->evidence = format_phrase("Busy: seq2seq %.0f%%, transformer %.0f%%, the others %.0f%%.",
                                     100 * busy[SEQ2SEQ], 100 * busy[TRANSFORMER], 100 * others);
}

static struct phrase work_of(const struct run_group *group)
{
    static const char *const paths[] = {
        "command",           "config.model",    "config.size",       "config.batch",
        "config.precision",  "config.ranks",    "config.image_size", "config.seq",
        "config.accumulate", "config.compress", "config.overlap",    "config.bucket_size",
        "config.framework",  "config.untuned",  "config.compile"};
    uint64_t key = 0;
    for (size_t i = 0; i < COUNT_OF(paths); i++)
        key = random_key(key, value_phrase(json_at(group->latest, paths[i])).text);
    return format_phrase("%016" PRIx64, key);
}

static void observe_faster_gpu(const struct study *study, struct observation *result)
{
    int pairs = 0, agreeing = 0;
    for (const struct batch_sweep *sweep = study->sweeps; sweep < study->sweeps + STUDY_MODELS;
         sweep++) {
        const struct run_group *own = sweep->count ? largest(sweep) : NULL;
        FOR_EACH_OF (other, study->groups) {
            if (!own || !*record_gpu_name(own->latest) || !*record_gpu_name(other->latest) ||
                agree_in(own, other, "config.gpu") ||
                strcmp(work_of(own).text, work_of(other).text) != 0)
                continue;
            const double use =
                group_mean(other, "ceiling_share") - group_mean(own, "ceiling_share");
            pairs += !isnan(use);
            agreeing += use * (other->figure.value - own->figure.value) < 0;
        }
    }
    result->judgement = !pairs ? CANNOT_BE_TOLD : 2 * agreeing > pairs ? HOLDS : DOES_NOT_HOLD;
    result->evidence =
        pairs
            ? format_phrase("The faster GPU is further from its ceiling in %d of %d pairs of runs.",
                            agreeing, pairs)
            : (struct phrase){"It needs the suite's records from two kinds of GPU."};
}

static struct phrase team_work_of(const struct run_group *group)
{
    return format_phrase("%.20s %g", work_of(group).text, number_at(group->latest, "config.nodes"));
}

static double efficiency_across_hosts(const struct run_group *group)
{
    return number_at(group->latest, "config.nodes") > 1 ? group_mean(group, "scaling_efficiency")
                                                        : NAN;
}

/* By work, and then by transport. */
static json_t *lowest_efficiencies(const struct run_groups *groups)
{
    json_t *lowest = json_object();
    FOR_EACH_OF (group, groups) {
        const double efficiency = efficiency_across_hosts(group);
        if (isnan(efficiency))
            continue;
        const struct phrase work = team_work_of(group);
        if (!json_object_get(lowest, work.text))
            json_object_set_new_nocheck(lowest, work.text, json_object());
        json_t *row =
            json_row(json_object_get(lowest, work.text), text_at(group->latest, "transport"));
        record_set(row, "efficiency", json_number(fmin(number_at(row, "efficiency"), efficiency)));
    }
    return lowest;
}

static void observe_links(const struct study *study, struct observation *result)
{
    json_t *lowest = lowest_efficiencies(study->groups), *row;
    double widest = NAN;
    result->evidence =
        (struct phrase){"It needs one training across hosts over two kinds of link."};
    FOR_EACH_OF (fast, study->groups) {
        const double best = efficiency_across_hosts(fast);
        const char *own = text_at(fast->latest, "transport"), *other;
        json_t *transports = isnan(best) ? NULL : json_object_get(lowest, team_work_of(fast).text);
        json_object_foreach (transports, other, row) {
            const double worst = number_at(row, "efficiency");
            if (strcmp(own, other) == 0 || isnan(best / worst) || best / worst <= widest)
                continue;
            widest = best / worst;
            result->judgement = widest >= 1.25 ? HOLDS : DOES_NOT_HOLD;
            result->evidence = format_phrase("%s scales at %.0f%% over %s, and at %.0f%% over %s.",
                                             record_subject(fast->latest).text, 100 * best, own,
                                             100 * worst, other);
        }
    }
    json_decref(lowest);
}

#define TWO_BATCHES "It needs a model at two batch sizes."
static const struct rule rules[OBSERVATIONS] = {
    {"Throughput rises with the batch", rises, "Largest batch over smallest", TWO_BATCHES},
    {"It levels off, except for recurrent models", saturates, "Gain of the last doubling",
     "It needs a model at three batch sizes."},
    {"No framework is the fastest everywhere", .observe = observe_frameworks},
    {"Only a large batch keeps the device busy", gets_busier,
     "Busy share, largest batch over smallest", "It needs a model at two batch sizes on a GPU."},
    {"LSTMs keep the device half as busy as the rest, and the Transformer does not",
     .observe = observe_lstm},
    {"FP32 utilisation needs a large batch too", fp32_rises, "Largest batch over smallest",
     "It needs a model in fp32 at two batch sizes."},
    {"Recurrent models stay under 25% FP32 utilisation", recurrence_is_slow, "At the largest batch",
     "It needs seq2seq or deepspeech2 in fp32.", true, true},
    {"Even tuned models have long kernels of low utilisation", has_slow_kernels,
     "Their share of the kernels' time", "It needs a profile.", true},
    {"The CPU is under 15% busy, except for A3C", spares_the_cpu, "At the largest batch",
     "It is about the host of a GPU, and here the CPU trains.", true, true},
    {"A faster GPU is less well used", .observe = observe_faster_gpu},
    {"Feature maps take 62% of the memory or more", activations_lead, "At the largest batch",
     "It needs a finished run.", true, .is_of_memory = true},
    {"Their memory grows in step with the batch", activations_are_linear,
     "Growth over that of the batch", TWO_BATCHES, .is_of_memory = true},
    {"Scaling needs bandwidth", .observe = observe_links},
};

struct observation study_observe(const struct study *study, int number)
{
    const struct rule *rule = &rules[number];
    struct observation result = {rule->claim};
    if (rule->observe)
        rule->observe(study, &result);
    else
        poll_models(study, rule, &result);
    return result;
}
