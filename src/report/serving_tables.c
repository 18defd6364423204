#include "report/serving_tables.h"

#include "base/memory.h"
#include "report/phrases.h"

#include <math.h>
#include <string.h>

bool record_is_served(const json_t *record)
{
    return record_is(record, "infer") &&
           (json_at(record, "config.url") || json_at(record, "config.max_batch"));
}

struct phrase served_phrase(const json_t *record)
{
    struct phrase name =
        format_phrase("%.60s%s", text_at(record, "config.model"), size_tag(record));
    if (json_at(record, "config.url"))
        text_append(name.text, sizeof name.text, " at %s", text_at(record, "config.url"));
    else
        text_append(name.text, sizeof name.text, ", batches up to %.0f",
                    number_at(record, "config.max_batch"));
    if (*record_gpu_name(record))
        text_append(name.text, sizeof name.text, " on %s", record_gpu_label(record).text);
    return name;
}

struct phrase capacity_sentence(const json_t *record)
{
    if (isnan(record_value(record, "max_rate")))
        return (struct phrase){""};
    return format_phrase("%.150s: up to %s requests/s with 99%% answered within %s.",
                         served_phrase(record).text,
                         format_number(record_value(record, "max_rate")).text,
                         format_seconds(number_at(record, "config.p99")).text);
}

struct phrase seat_phrase(const json_t *tenant)
{
    const json_t *seat = json_at(tenant, "seat");
    const double cores = number_at(seat, "cores");
    if (json_at(tenant, "driver.green_multiprocessors"))
        return format_phrase("%.0f SMs", number_at(tenant, "driver.green_multiprocessors"));
    if (json_at(seat, "thread_percentage"))
        return format_phrase("%.0f%% of the SMs", number_at(seat, "thread_percentage"));
    if (!isnan(cores))
        return format_phrase("%.0f core%s", cores, cores == 1 ? "" : "s");
    return format_phrase("%s%s", json_is_true(json_at(seat, "is_shared")) ? "shared " : "",
                         json_at(seat, "slice") ? text_at(seat, "slice")
                         : seat                 ? "whole GPU"
                                                : "-");
}

struct phrase tenants_phrase(const json_t *record)
{
    const json_t *config = json_at(record, "config");
    const double count = number_at(config, "tenants");
    if (json_at(config, "mix")) {
        struct phrase names = {""};
        FOR_EACH (tenant, json_at(record, "tenants"))
            text_append(names.text, sizeof names.text, "%s%s", tenant_index ? ", " : "",
                        text_at(tenant, "name"));
        return *names.text && strlen(names.text) < 60 ? names
                                                      : format_phrase("%.0f tenants", count);
    }
    struct phrase name =
        format_phrase("%s%.60s%s %s", count > 1 ? format_phrase("%.0f x ", count).text : "",
                      text_at(config, "model"), size_tag(record),
                      strcmp(text_at(config, "task"), "train") == 0 ? "training" : "inference");
    if (json_at(config, "seq"))
        text_append(name.text, sizeof name.text, ", length %.0f", number_at(config, "seq"));
    if (json_at(config, "rate"))
        text_append(name.text, sizeof name.text, ", %g requests/s each", number_at(config, "rate"));
    else
        text_append(name.text, sizeof name.text, ", batch %.0f", number_at(config, "batch"));
    return name;
}

const char *mode_words(const json_t *record)
{
    static const char *const words[][2] = {{"mig", "MIG"},
                                           {"mps", "MPS"},
                                           {"green", "green contexts"},
                                           {"timeslice", "time slicing"},
                                           {"cores", "separate cores"}};
    for (size_t i = 0; i < COUNT_OF(words); i++)
        if (strcmp(text_at(record, "config.mode"), words[i][0]) == 0)
            return words[i][1];
    return "no mode";
}

double tenant_activity(const json_t *tenant)
{
    return fmax(record_value(tenant, "gpu_sm_activity"), record_value(tenant, "core_activity"));
}

static struct phrase times_phrase(double factor)
{
    return isnan(factor) ? (struct phrase){"-"} : format_phrase("%.2fx", factor);
}

struct table tenants_table(const json_t *record)
{
    struct table table = {{"Tenant", "on", "#alone/s", "#together/s", "#slowdown", "#p50",
                           "#p99 alone", "#p99", "#late", "#active", "#memory"}};
    FOR_EACH (tenant, json_at(record, "tenants")) {
        const json_t *alone = json_at(tenant, "alone");
        const double lost =
            record_value(tenant, "failed_requests") / record_value(tenant, "requests");
        table_cell(&table, "%s", text_at(tenant, "name"));
        table_cell(&table, "%s", seat_phrase(tenant).text);
        table_cell(&table, "%s", format_number(record_value(alone, "throughput")).text);
        table_cell(&table, "%s",
                   record_ok(tenant) ? format_number(record_value(tenant, "throughput")).text
                                     : text_at(tenant, "status"));
        table_cell(&table, "%s", times_phrase(record_value(tenant, "slowdown")).text);
        table_cell(&table, "%s", format_seconds(record_value(tenant, "latency_p50")).text);
        table_cell(&table, "%s", format_seconds(record_value(alone, "latency_p99")).text);
        table_cell(&table, "%s", format_seconds(record_value(tenant, "latency_p99")).text);
        table_cell(
            &table, "%s",
            percent_phrase(fmax(record_value(tenant, "late_share"), lost > 0 ? lost : NAN)).text);
        table_cell(&table, "%s", percent_phrase(tenant_activity(tenant)).text);
        table_cell(&table, "%s", format_bytes(record_value(tenant, "peak_memory")).text);
    }
    return table;
}

struct phrase sharing_sentence(const json_t *record)
{
    const double throughput = record_value(record, "throughput"),
                 goodput = record_value(record, "goodput"),
                 joules = record_value(record, "energy_per_sample"),
                 active = record_value(record, "gpu_sm_activity");
    struct phrase sentence = format_phrase("%s samples/s in all", format_number(throughput).text);
    if (goodput < throughput)
        text_append(sentence.text, sizeof sentence.text, ", %s of them in time",
                    format_number(goodput).text);
    if (!isnan(joules))
        text_append(sentence.text, sizeof sentence.text, ", at %s J each",
                    format_number(joules).text);
    if (!isnan(active))
        text_append(sentence.text, sizeof sentence.text, ", with the SMs %s active",
                    percent_phrase(active).text);
    const double slowdown = record_value(record, "slowdown");
    text_append(sentence.text, sizeof sentence.text, ". %s%s.",
                isnan(slowdown) ? "Requests were refused" : "The worst slowdown is ",
                isnan(slowdown) ? "" : times_phrase(slowdown).text);
    return sentence;
}
