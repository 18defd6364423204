/* One pass of a job's scoring plans over a split, and how good the model is there. */
#pragma once

#include "data/row_writer.h"
#include "data/sequences/scores.h"
#include "record/quality.h"
#include "workloads/job.h"

/* Of the readable samples. All are doubles, so that ranks can add them up as an array. */
struct tally {
    double samples;
    double targets, right, in_top_five, loss; /* with attributes, `right` adds up shares */
    double edits, letters;
    struct bleu_tally bleu;
};

struct evaluation {
    struct loading loading;     /* if its shard has one rank, the others take no part */
    struct row_writer *outputs; /* optional: gets each readable sample's logits */
    FILE *decoded;              /* optional: gets each guess and its reference */
    struct tally tally;
    double translated, translating_seconds; /* of this rank's full batches */
};

enum status evaluate(struct job *, const struct engine *, struct evaluation *, struct progress *,
                     struct error *);

bool task_has_quality(enum task, enum quality);
/* The one that speaks for the task. */
enum quality task_quality(enum task);
/* NaN for one that the task does not have. */
double tally_quality(const struct tally *, enum task, enum quality);

/* Gives each of the task's qualities as unknown. */
void record_no_quality(json_t *record, enum task, const char *reason);
/* Says why a training run that finished has none. */
void record_untested(const struct job *, json_t *record);
