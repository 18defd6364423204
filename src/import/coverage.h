/* How much time is covered by stretches that may overlap, and that come roughly in order. */
#pragma once

#include <stddef.h>

struct coverage {
    struct stretch {
        double start, end;
    } * open;
    size_t count;
    double closed; /* seconds of those that were dropped to save memory */
};

void coverage_add(struct coverage *, double start, double seconds);
/* Also releases it. */
double coverage_finish(struct coverage *);
