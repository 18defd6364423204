/* One pass of a plan with the output "output" over a split, and how much of it is right. */
#pragma once

#include "data/row_writer.h"
#include "workloads/job.h"

struct evaluation {
    struct loading loading;
    struct row_writer *outputs; /* optional: gets each readable sample's logits */
    /* Of the readable samples. With attributes, `right` adds up each sample's share. */
    int64_t samples;
    double right, in_top_five;
};

enum status evaluate(struct job *, const struct plan *, struct evaluation *, struct progress *,
                     struct error *);

/* Says why a training run that finished has no accuracy. */
void record_untested(const struct feed *, json_t *record);
