/* The steps of a PyTorch job, from the files that its hooks keep. */
#include "watch/watch.h"

#include "base/memory.h"
#include "base/text.h"

#include <dirent.h>
#include <math.h>

const char *const step_phases[STEP_PHASES] = {"loader",    "copy",          "forward", "backward",
                                              "optimizer", "communication", "host"};

/* NULL unless the file is sound. Its sums become the means of a step. */
static json_t *read_row(const char *folder, const char *name)
{
    static const char *const facts[] = {"torch", "on_gpu", "workers", "pins"};
    char *path = xformat("%s/%s", folder, name);
    json_t *sums = json_load_file(path, 0, NULL), *phases = json_object(), *row = NULL;
    const double steps = number_at(sums, "steps");
    double step = 0;
    bool is_sound = json_is_integer(json_at(sums, "steps")) && steps > 0;
    for (int i = 0; i < STEP_PHASES; i++) {
        record_set(phases, step_phases[i], json_number(number_at(sums, step_phases[i]) / steps));
        step += number_at(phases, step_phases[i]);
        is_sound &= number_at(phases, step_phases[i]) >= 0;
    }
    if (is_sound && step > 0 && json_is_integer(json_at(sums, "rank")))
        row = json_pack("{s:O, s:O, s:f, s:O}", "rank", json_at(sums, "rank"), "steps",
                        json_at(sums, "steps"), "step_seconds", step, "phases", phases);
    for (size_t i = 0; row && i < COUNT_OF(facts); i++)
        if (json_at(sums, facts[i]))
            record_set(row, facts[i], json_incref(json_at(sums, facts[i])));
    json_decref(phases);
    json_decref(sums);
    free(path);
    return row;
}

/* Of processes with the same rank, as after a restart, the one that took most steps counts. */
static void add_row(json_t *rows, json_t *row)
{
    size_t place = 0;
    while (number_at(json_array_get(rows, place), "rank") < number_at(row, "rank"))
        place++;
    const json_t *there = json_array_get(rows, place);
    if (number_at(there, "rank") != number_at(row, "rank"))
        json_array_insert(rows, place, row);
    else if (number_at(there, "steps") < number_at(row, "steps"))
        json_array_set(rows, place, row);
}

json_t *read_rank_steps(const char *folder)
{
    json_t *rows = json_array();
    DIR *listing = folder ? opendir(folder) : NULL;
    for (const struct dirent *entry; listing && (entry = readdir(listing));) {
        json_t *row = ends_with(entry->d_name, ".steps") ? read_row(folder, entry->d_name) : NULL;
        if (row)
            add_row(rows, row);
        json_decref(row);
    }
    if (listing)
        closedir(listing);
    return rows;
}

void record_steps(json_t *record, json_t *ranks)
{
    const double count = (double)json_array_size(ranks);
    if (count == 0) {
        record_unknown(record, "step_rate", "steps/s",
                       "no PyTorch optimiser was seen to take more than three steps");
        json_decref(ranks);
        return;
    }
    json_t *means = json_object();
    FOR_EACH (rank, ranks) {
        json_add(means, "step", number_at(rank, "step_seconds") / count);
        for (int i = 0; i < STEP_PHASES; i++)
            json_add(means, step_phases[i],
                     number_at(json_at(rank, "phases"), step_phases[i]) / count);
    }
    record_metric(record, "step_rate", 1 / number_at(means, "step"), "steps/s");
    record_count(record, "steps", number_at(json_array_get(ranks, 0), "steps"), "1");
    for (int i = 0; i < STEP_PHASES; i++)
        record_metric(record, format_phrase("%s_share", step_phases[i]).text,
                      number_at(means, step_phases[i]) / number_at(means, "step"), "1");
    record_set(record, "steps_by_rank", ranks);
    json_decref(means);
}
