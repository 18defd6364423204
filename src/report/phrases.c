#include "report/phrases.h"

#include "analysis/compare.h"

#include <math.h>
#include <string.h>

const char *const family_names[FAMILIES] = {"convolutions", "batch norm",     "matrix products",
                                            "pooling",      "attention",      "recurrent layers",
                                            "optimiser",    "other operators"};

int family_of(const char *name)
{
    const bool updates =
        strstr(" sgd adam rmsprop schedule sum_squares clip ", format_phrase(" %s ", name).text);
    const bool normalizes = starts_with(name, "batch_") || starts_with(name, "running_stats");
    const bool is[FAMILIES] = {starts_with(name, "conv"),
                               normalizes,
                               starts_with(name, "matmul"),
                               strstr(name, "_pool") != NULL,
                               starts_with(name, "attention"),
                               starts_with(name, "recurrent"),
                               updates,
                               true};
    int family = 0;
    while (!is[family])
        family++;
    return family;
}

struct phrase percent_phrase(double share)
{
    if (!isfinite(share))
        return (struct phrase){"-"};
    return format_phrase(fabs(share) < 0.0995 ? "%.1f%%" : "%.0f%%", 100 * share);
}

struct phrase accuracy_phrase(double share)
{
    return isfinite(share) ? format_phrase("%.1f%%", 100 * share) : (struct phrase){"-"};
}

struct phrase interval_phrase(struct figure figure, double divisor)
{
    if (isnan(figure.low) || isnan(figure.high))
        return (struct phrase){""};
    return format_phrase("(%s-%s)", format_number(figure.low / divisor).text,
                         format_number(figure.high / divisor).text);
}

double rate_divisor(double value, const char *unit)
{
    if (strcmp(unit, "FLOP/s") == 0)
        return value < 1e13 ? 1e9 : 1e12;
    return strcmp(unit, "B/s") == 0 ? 1e9 : 1;
}

struct phrase rate_phrase(double value, const char *unit)
{
    const double divisor = rate_divisor(value, unit);
    if (isnan(value))
        return (struct phrase){"-"};
    return format_phrase("%s %s%s", format_number(value / divisor).text,
                         divisor > 1e9 ? "T"
                         : divisor > 1 ? "G"
                                       : "",
                         unit);
}

struct phrase machine_phrase(const json_t *system)
{
    const double cores = number_at(system, "default_threads");
    const json_t *gpus = json_at(system, "gpus");
    const char *isa = text_at(system, "isa");
    if (strcmp(text_at(system, "cpu"), "unknown") == 0 && isnan(cores))
        return format_phrase("%s", json_at(system, "gpu")        ? text_at(system, "gpu")
                                   : json_at(system, "platform") ? text_at(system, "platform")
                                                                 : "hardware not known");
    return format_phrase("%s, %s core%s usable, %s, %s%s%s", text_at(system, "cpu"),
                         value_phrase(json_at(system, "default_threads")).text,
                         cores == 1 ? "" : "s",
                         strcmp(isa, "avx512") == 0 ? "AVX-512"
                         : strcmp(isa, "avx2") == 0 ? "AVX2"
                                                    : "128-bit vectors",
                         format_bytes(number_at(system, "memory")).text, gpus ? "; GPU: " : "",
                         gpus ? system_value_phrase("gpus", gpus).text : "");
}

struct phrase machine_prefix(bool is_wanted, const json_t *record)
{
    return is_wanted ? format_phrase("%.120s: ", record_machine(record).text) : (struct phrase){""};
}

struct phrase group_phrase(const struct run_group *group, bool with_machine)
{
    const json_t *batch = json_at(group->latest, "config.batch");
    return format_phrase("%s%s%s%s", machine_prefix(with_machine, group->latest).text,
                         group->name.text, batch ? ", batch " : "",
                         batch ? value_phrase(batch).text : "");
}

struct phrase threads_phrase(const json_t *record)
{
    return *record_gpu_name(record) ? (struct phrase){"-"}
                                    : value_phrase(json_at(record, "config.threads"));
}

struct figure figure_at(const json_t *json, const char *path)
{
    return figure_of(json_at(json, path));
}

struct figure figure_of(const json_t *figure)
{
    return (struct figure){number_at(figure, "value"), number_at(figure, "low"),
                           number_at(figure, "high")};
}

struct phrase sequence_rate_phrase(double rate, bool is_audio)
{
    return rate_phrase(rate, is_audio ? "s of audio/s" : "tokens/s");
}

enum quality group_quality(const struct run_group *group)
{
    const json_t *settings = json_at(group_latest_with(group, "time_to_target"), "config");
    enum quality found = QUALITIES;
    for (enum quality quality = 0; quality < QUALITIES; quality++) {
        if (!group_latest_with(group, qualities[quality].metric))
            continue;
        if (json_at(settings, qualities[quality].setting))
            return quality;
        found = quality;
    }
    return found;
}
