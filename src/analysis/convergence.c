#include "analysis/convergence.h"

#include "base/memory.h"
#include "base/statistics.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static struct phrase setting_of(const json_t *record, const char *setting)
{
    return value_phrase(json_at(json_at(record, "config"), setting));
}

struct convergence convergence_of(const struct run_group *group, const json_t *records,
                                  const char *setting)
{
    const struct phrase target = setting_of(group_latest_with(group, "time_to_target"), setting);
    struct convergence all = {.least = NAN, .most = NAN, .olympic = NAN};
    json_t *seeds = json_object();
    double *times = xcalloc(json_array_size(records), sizeof *times);
    FOR_EACH (record, records) {
        const double time = record_value(record, "time_to_target");
        const bool failed = strcmp(text_at(record, "status"), "failed") == 0;
        if ((!failed && !(record_ok(record) && time >= 0)) ||
            strcmp(setting_of(record, setting).text, target.text) != 0 ||
            !group_would_hold(group, record))
            continue;
        if (failed)
            all.failed++;
        else
            times[all.reached++] = time;
        if (json_at(record, "config.seed"))
            json_row(seeds, setting_of(record, "seed").text);
    }
    sort_rising(times, (size_t)all.reached);
    if (all.reached) {
        all.least = times[0];
        all.most = times[all.reached - 1];
    }
    if (all.failed <= 1 && all.reached + all.failed >= 3)
        all.olympic = mean_of(times + 1, (size_t)(all.reached + all.failed - 2));
    all.seeds = (int)json_object_size(seeds);
    json_decref(seeds);
    free(times);
    return all;
}
