/* docs/explain.md gives the rules. */
#include "analysis/bottleneck.h"

#include "analysis/groups.h"
#include "base/memory.h"
#include "record/stages.h"

#include <math.h>
#include <string.h>

static const double WIDEST_MARGIN = 0.15, NO_GAIN = 1.03, STANDS_OUT = 1.1;

static double share_of(const json_t *record, enum stage stage, const char *member)
{
    return number_at(record,
                     format_phrase("metrics.exposed_%s.%s", stage_names[stage], member).text) /
           record_value(record, "step_time");
}

static double gain_of(const json_t *record, enum stage stage, const char *member)
{
    return number_at(record, format_phrase("metrics.gain_%s.%s", stage_names[stage], member).text);
}

/* The same case under another command, with `flag` in place of those that start with any of
 * `dropped`. */
static json_t *vary(const json_t *command, const char *verb, const char *dropped, const char *flag)
{
    json_t *words = json_pack("[ss]", "trainmark", verb);
    const struct phrase own = format_phrase(" %.*s %s ", (int)strcspn(flag, "="), flag, dropped);
    FOR_EACH (word, command) {
        const char *text = string_of(word);
        if (word_index > 1 &&
            !strstr(own.text, format_phrase(" %.*s ", (int)strcspn(text, "="), text).text))
            json_array_append(words, word);
    }
    if (*flag)
        json_array_append_new(words, json_text(flag));
    return words;
}

struct remedy {
    struct phrase advice;
    json_t *command;
};

static struct remedy for_compute(const json_t *record, const json_t *command, const json_t *system)
{
    const json_t *config = json_at(record, "config");
    const bool is_on_gpu = *record_gpu_name(record);
    if (is_on_gpu && strcmp(text_at(config, "precision"), "fp32") == 0)
        return (struct remedy){{"Tensor cores are faster in 16 bits."},
                               vary(command, "explain", "",
                                    number_at(record, "gpu.capability") >= 80
                                        ? "--precision=bf16"
                                        : "--precision=fp16")};
    if (!is_on_gpu && (strcmp(text_at(config, "device"), "cpu") != 0 ||
                       strcmp(text_at(config, "isa"), text_at(system, "isa")) != 0))
        return (struct remedy){{"The processor has faster kernels than these."},
                               vary(command, "explain", "--isa", "--device=cpu")};
    if (!is_on_gpu && number_at(config, "threads") * number_at(config, "ranks") <
                          number_at(system, "default_threads"))
        return (struct remedy){{"Some cores are idle."}, vary(command, "explain", "--threads", "")};
    return (struct remedy){{"Only more or faster devices would help much. A profile shows which "
                            "operators take the time."},
                           vary(command, "train", "", "--profile")};
}

/* At the pace of a step that has its batch in host memory. */
static json_t *pipeline_command(const json_t *record)
{
    const json_t *config = json_at(record, "config"), *side = json_at(config, "image_size");
    const double samples = number_at(config, "batch") * fmax(number_at(config, "accumulate"), 1);
    double seconds = 0;
    for (enum stage stage = STAGE_COMPUTE; stage < STAGE_INPUT; stage++)
        seconds += fmax(share_of(record, stage, "value"), 0) * record_value(record, "step_time");
    json_t *words =
        json_pack("[sssoss]", "trainmark", "data", "speed", json_text(text_at(config, "data")),
                  format_phrase("--batch=%.0f", samples).text,
                  format_phrase("--step-time=%.3g", seconds).text);
    if (json_is_integer(side))
        json_array_append_new(
            words, json_string(format_phrase("--image-size=%s", value_phrase(side).text).text));
    return words;
}

static struct remedy for_data(const json_t *record, enum stage stage, const json_t *command,
                              const json_t *system)
{
    const json_t *config = json_at(record, "config");
    const double workers = number_at(config, "workers"),
                 cpus =
                     floor(number_at(system, "cpus_usable") /
                           ceil(number_at(config, "ranks") / fmax(number_at(config, "nodes"), 1)));
    if (stage == STAGE_STORAGE)
        return (struct remedy){
            {"More reads at once hide a slow answer. If that fails, it takes faster storage, or "
             "memory for all of the data."},
            vary(command, "explain", "",
                 format_phrase("--workers=%.0f", fmin(fmax(4 * workers, 8), 4096)).text)};
    if (workers < cpus && (workers > 0 || *record_gpu_name(record)))
        return (struct remedy){
            {"There are more CPUs than loading threads."},
            vary(command, "explain", "", format_phrase("--workers=%.0f", cpus).text)};
    return (struct remedy){
        {"Every CPU is loading already, so it takes more cores, or smaller images. This shows how "
         "many each device needs, and what each stage of the pipeline gives."},
        pipeline_command(record)};
}

static struct remedy remedy_for(const json_t *record, enum stage stage, const json_t *command,
                                const json_t *system)
{
    const json_t *config = json_at(record, "config");
    switch (stage) {
    case STAGE_COMPUTE:
        return for_compute(record, command, system);
    case STAGE_INPUT:
    case STAGE_STORAGE:
        return for_data(record, stage, command, system);
    case STAGE_BUS:
        if (strcmp(text_at(config, "transfer"), "float32") == 0)
            return (struct remedy){{"Bytes are a quarter the size of floats."},
                                   vary(command, "explain", "", "--transfer=uint8")};
        return (struct remedy){{"The link may be slower than it should be."},
                               json_pack("[sss]", "trainmark", "probe", "bus")};
    case STAGE_NETWORK:
        if (strcmp(text_at(config, "compress"), "none") == 0)
            return (struct remedy){{"Gradients in 16 bits halve the traffic."},
                                   vary(command, "explain", "", "--compress=bf16")};
        return (struct remedy){
            {"Fewer, larger steps send less for each sample."},
            vary(command, "explain", "",
                 format_phrase("--accumulate=%.0f", 4 * fmax(number_at(config, "accumulate"), 1))
                     .text)};
    case STAGE_STRAGGLER:
        if (number_at(record, "slowest.factor") >= STANDS_OUT)
            return (struct remedy){
                format_phrase("Run this on %.200s, and look for other work there.",
                              text_at(record, "slowest.host")),
                json_pack("[ssss]", "trainmark", "probe", "compute",
                          *record_gpu_name(record) ? "--device=cuda:all" : "--soak=30")};
        break;
    default:
        break;
    }
    return (struct remedy){
        {"Longer steps make that a smaller part."},
        vary(command, "explain", "--global-batch",
             format_phrase("--batch=%.0f", 2 * number_at(config, "batch")).text)};
}

static struct phrase cause_of(const json_t *record, enum stage stage)
{
    static const char *const causes[STAGES] = {
        "arithmetic",           "the host, which launches the kernels",
        "the bus to the GPU",   "decoding and augmenting its input",
        "reading from storage", "ranks that take turns at being the slowest",
        "the network"};
    return stage == STAGE_STRAGGLER && number_at(record, "slowest.factor") >= STANDS_OUT
               ? format_phrase("waiting for rank %.0f on %.100s", number_at(record, "slowest.rank"),
                               text_at(record, "slowest.host"))
               : format_phrase("%s", causes[stage]);
}

/* Only where even the interval's upper end promises nothing. */
static struct phrase futile_purchases(const json_t *record)
{
    static const struct {
        enum stage stage;
        const char *words;
    } purchases[] = {{STAGE_BUS, "A faster bus"},
                     {STAGE_STORAGE, "Faster storage"},
                     {STAGE_NETWORK, "A faster network"}};
    struct phrase said = {""};
    for (size_t i = 0; i < COUNT_OF(purchases); i++) {
        const double gain = gain_of(record, purchases[i].stage, "value"),
                     most = gain_of(record, purchases[i].stage, "high");
        if (purchases[i].stage == STAGE_STORAGE &&
            strcmp(text_at(record, "config.cache"), "cold") != 0)
            continue;
        if (most <= NO_GAIN)
            text_append(said.text, sizeof said.text, " %s would change nothing.",
                        purchases[i].words);
        else if (gain <= NO_GAIN && !isnan(most))
            text_append(said.text, sizeof said.text, " %s would gain %.0f%% at most.",
                        purchases[i].words, 100 * (most - 1));
    }
    return said;
}

void name_bottleneck(json_t *record, const json_t *command, const json_t *system)
{
    enum stage worst = STAGE_COMPUTE;
    bool is_unclear = false;
    for (enum stage stage = STAGE_COMPUTE + 1; stage < STAGES; stage++) {
        const double share = share_of(record, stage, "value"),
                     high = share_of(record, stage, "high");
        if (share >= LIMITING_SHARE &&
            (worst == STAGE_COMPUTE || share > share_of(record, worst, "value")))
            worst = stage;
        is_unclear |= high - share > WIDEST_MARGIN && (high > 0.5 || share >= LIMITING_SHARE);
    }
    is_unclear &= worst == STAGE_COMPUTE || !(share_of(record, worst, "low") > LIMITING_SHARE);
    const double gain = gain_of(record, worst, "value");
    const struct remedy remedy =
        is_unclear ? (struct remedy){{"A longer run would tell."},
                                     vary(command, "explain", "",
                                          format_phrase("--duration=%g",
                                                        4 * number_at(record, "config.duration"))
                                              .text)}
                   : remedy_for(record, worst, command, system);
    const struct phrase name =
        format_phrase("%.60s%s", text_at(record, "config.model"), size_tag(record));
    char *finding =
        is_unclear
            ? xformat("%s has steps that vary too much to name what limits it.", name.text)
            : xformat("%s is limited by %s: that is %.0f%% of a step%s.%s", name.text,
                      cause_of(record, worst).text, 100 * share_of(record, worst, "value"),
                      isnan(gain)
                          ? ""
                          : format_phrase(", and without it training would be %s times as fast",
                                          format_number(gain).text)
                                .text,
                      futile_purchases(record).text);
    record_set(record, "verdict", json_string(is_unclear ? "inconclusive" : stage_names[worst]));
    record_set(record, "finding", json_text(finding));
    record_set(record, "advice", json_text(remedy.advice.text));
    record_set(record, "fix", remedy.command);
    if (strcmp(text_at(record, "config.data"), "synthetic") == 0)
        record_warn(record,
                    "Synthetic data is neither read nor decoded. Give --data to see those stages.");
    free(finding);
}
