/* Mean average precision, as PASCAL VOC defines it. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* A detection, once it has been held against its image's objects. */
struct verdict {
    float score;
    int32_t label, is_right;
    int32_t image; /* which orders equal scores */
};

struct detection_tally {
    int classes;
    double *objects; /* by class: how many there were to find */
    struct verdict *verdicts;
    size_t count;
};

/* Rows as in ops/plain/boxes.h, the detections by falling score. A difficult object has its class
 * negated. It need not be found, and finding it counts neither way. */
void detection_tally_add(struct detection_tally *, int64_t image, const float *detections,
                         int64_t room, const float *objects, int64_t most_objects);

struct precisions {
    double over_all_points, over_eleven_points; /* since 2010, and until then */
};
/* Over the classes that have an object. It sorts the verdicts. */
struct precisions mean_average_precision(struct detection_tally *);
