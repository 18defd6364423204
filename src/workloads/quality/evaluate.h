/* One pass of a job's scoring plans over a split, and how good the model is there. */
#pragma once

#include "data/average_precision.h"
#include "data/row_writer.h"
#include "data/sequences/scores.h"
#include "record/quality.h"
#include "workloads/job/job.h"

/* Of the readable samples. All are doubles, so that ranks can add them up as an array. */
struct tally {
    double samples;
    double targets, right, in_top_five, loss; /* with attributes, `right` adds up shares */
    double edits, letters;
    struct bleu_tally bleu;
    double points;
    /* Only rank 0 adds these. */
    struct precisions precisions;
    double random_score;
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

/* For evaluate, which adds up the ranks' tallies. */
enum status evaluate_detection(struct job *, const struct engine *, struct evaluation *,
                               struct progress *, struct error *);
enum status evaluate_play(struct job *, const struct engine *, struct evaluation *,
                          struct progress *, struct error *);
void report_testing(const struct job *, const struct loading *, int64_t done, struct progress *);

/* Whether the model has a quality, and the data a split to test it on. */
bool job_can_test(const struct job *);
bool task_has_quality(enum task, enum quality);
/* The one that speaks for the task. */
enum quality task_quality(enum task);
/* NaN for one that the task does not have. */
double tally_quality(const struct tally *, enum task, enum quality);

/* Why a test that finished gave no value, or NULL. */
const char *quality_obstacle(enum task, double value);
/* A test's value, or that reason. */
void record_tested(json_t *record, enum task, const char *metric, double value);
/* The figures that go with the task's quality, and are no target. */
void record_beside_quality(json_t *record, enum task, const struct tally *);
/* Gives each of the task's qualities as unknown. */
void record_no_quality(json_t *record, enum task, const char *reason);
/* Says why a training run that finished has none. */
void record_untested(const struct job *, json_t *record);
