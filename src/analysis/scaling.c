#include "analysis/scaling.h"

#include "base/text.h"

#include <math.h>
#include <string.h>

static bool has_settings_of(const json_t *config, json_t *other)
{
    static const char free_keys[] =
        " batch ranks nodes hosts network bucket_size overlap compress global_batch threads "
        "workers lr "
        "lr_scaling lr_warmup schedule_steps steps duration profile data ";
    const char *key;
    const json_t *value;
    json_object_foreach (other, key, value)
        if (!json_equal(value, json_object_get(config, key)) &&
            !strstr(free_keys, format_phrase(" %s ", key).text))
            return false;
    return true;
}

bool is_same_job_at_any_batch(const json_t *a, const json_t *b)
{
    return strcmp(text_at(a, "command"), text_at(b, "command")) == 0 &&
           json_at(a, "config.model") &&
           has_settings_of(json_at(a, "config"), json_at(b, "config")) &&
           has_settings_of(json_at(b, "config"), json_at(a, "config"));
}

bool is_same_job(const json_t *a, const json_t *b)
{
    return number_at(a, "config.batch") == number_at(b, "config.batch") &&
           is_same_job_at_any_batch(a, b);
}

static double log_margin(const json_t *record)
{
    return log(number_at(record, "metrics.throughput.high") / record_value(record, "throughput"));
}

bool has_same_threads(const json_t *a, const json_t *b)
{
    return number_at(a, "config.threads") == number_at(b, "config.threads");
}

void scaling_relate(json_t *record, const json_t *earlier)
{
    const double ranks = number_at(record, "config.ranks");
    const json_t *base = NULL;
    FOR_EACH (other, ranks > 1 ? earlier : NULL)
        if (record_ok(other) && number_at(other, "config.ranks") == 1 &&
            is_same_job(other, record) && has_same_threads(other, record))
            base = other;
    if (!base)
        return;
    const double efficiency =
        record_value(record, "throughput") / (ranks * record_value(base, "throughput"));
    const double factor = exp(hypot(log_margin(record), log_margin(base)));
    record_set(json_at(record, "metrics"), "one_rank_throughput",
               json_deep_copy(json_at(base, "metrics.throughput")));
    record_interval(record, "scaling_efficiency", efficiency, efficiency / factor,
                    efficiency * factor, "1");
    record_set(json_at(record, "metrics.scaling_efficiency"), "denominator",
               json_string("one_rank_throughput"));
    record_set(record, "one_rank_run", json_incref(json_at(base, "run.id")));
}
