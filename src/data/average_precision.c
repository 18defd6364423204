#include "data/average_precision.h"

#include "base/memory.h"
#include "ops/plain/boxes.h"

#include <stdlib.h>

static const float LEAST_OVERLAP = 0.5F;
enum { RECALL_STEPS = 10 };

/* The object of its class that it overlaps most, even if that one is taken, or -1. */
static int64_t object_found(const float *detection, const float *objects, int64_t count)
{
    int64_t found = -1;
    float largest = 0;
    for (int64_t i = 0; i < count; i++) {
        const float overlap =
            overlap_of(corners_at(detection, 0), corners_at(objects, i * OBJECT_FLOATS));
        if (fabsf(objects[i * OBJECT_FLOATS + OBJECT_CLASS]) == detection[OBJECT_CLASS] &&
            overlap > largest) {
            largest = overlap;
            found = i;
        }
    }
    return largest >= LEAST_OVERLAP ? found : -1;
}

void detection_tally_add(struct detection_tally *tally, int64_t image, const float *detections,
                         int64_t room, const float *objects, int64_t most_objects)
{
    bool *is_taken = xcalloc((size_t)most_objects, sizeof *is_taken);
    for (int64_t i = 0; i < most_objects; i++)
        if (objects[i * OBJECT_FLOATS + OBJECT_CLASS] > 0)
            tally->objects[(int)objects[i * OBJECT_FLOATS + OBJECT_CLASS] - 1]++;
    for (const float *row = detections;
         row < detections + room * DETECTION_FLOATS && row[OBJECT_CLASS] > 0;
         row += DETECTION_FLOATS) {
        const int64_t found = object_found(row, objects, most_objects);
        if (found >= 0 && objects[found * OBJECT_FLOATS + OBJECT_CLASS] < 0)
            continue;
        APPEND(tally->verdicts, tally->count,
               (struct verdict){row[DETECTION_SCORE], (int32_t)row[OBJECT_CLASS] - 1,
                                found >= 0 && !is_taken[found], (int32_t)image});
        if (found >= 0)
            is_taken[found] = true;
    }
    free(is_taken);
}

static int by_class_and_falling_score(const void *first, const void *second)
{
    const struct verdict *a = first, *b = second;
    if (a->label != b->label)
        return a->label - b->label;
    if (a->score != b->score)
        return a->score > b->score ? -1 : 1;
    return a->image != b->image ? a->image - b->image : b->is_right - a->is_right;
}

/* From the last, so that a recall gets the best precision at that recall or any higher. */
static struct precisions of_class(const struct verdict *verdicts, size_t count, double objects)
{
    struct precisions sums = {0};
    double right = 0, best = 0, best_at_step[RECALL_STEPS + 1] = {0};
    for (size_t i = 0; i < count; i++)
        right += verdicts[i].is_right;
    for (size_t taken = count; taken > 0; right -= verdicts[--taken].is_right) {
        best = fmax(best, right / (double)taken);
        sums.over_all_points += verdicts[taken - 1].is_right * best / objects;
        for (int step = 0; step <= RECALL_STEPS && step * objects <= RECALL_STEPS * right; step++)
            best_at_step[step] = best;
    }
    for (int step = 0; step <= RECALL_STEPS; step++)
        sums.over_eleven_points += best_at_step[step] / (RECALL_STEPS + 1);
    return sums;
}

struct precisions mean_average_precision(struct detection_tally *tally)
{
    struct precisions sums = {0};
    double present = 0;
    if (tally->count)
        qsort(tally->verdicts, tally->count, sizeof *tally->verdicts, by_class_and_falling_score);
    size_t first = 0, end = 0;
    for (int label = 0; label < tally->classes; label++, first = end) {
        while (end < tally->count && tally->verdicts[end].label == label)
            end++;
        present += tally->objects[label] > 0;
        if (tally->objects[label] == 0 || first == end)
            continue;
        const struct precisions own =
            of_class(tally->verdicts + first, end - first, tally->objects[label]);
        sums.over_all_points += own.over_all_points;
        sums.over_eleven_points += own.over_eleven_points;
    }
    return (struct precisions){sums.over_all_points / present, sums.over_eleven_points / present};
}
