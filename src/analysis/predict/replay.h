/* A step of data-parallel training, replayed against a model of the all-reduce. docs/predict.md has
 * the equations and where each constant comes from. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* When the model's gradients are ready, in shares of one batch's forward and backward passes. */
struct gradient_schedule {
    struct planned_bucket {
        double bytes, ready;
    } * buckets;
    int count;
    double update;  /* the optimiser's time, in the same unit */
    double batches; /* that are summed in a step */
};

struct fabric {
    double rate, delay;             /* between nodes: bytes a second that one can send, and a hop */
    double local_rate, local_delay; /* between a node's ranks */
    bool has_trees;                 /* NCCL has, and trainmark's own collectives do not */
    bool overlaps;
    double wire_share; /* 0.5 for gradients in 16 bits */
    double spread;     /* the deviation of the ranks' speeds, as a share */
};

struct cluster {
    int64_t ranks, ranks_per_node;
};

/* What an all-reduce gets of a link's nominal rate, and the delay of a hop. */
double usable_rate(double nominal, bool is_tcp);
double usual_delay(bool is_tcp);
extern const double USUAL_SPREAD, USUAL_LOCAL_RATE, USUAL_LOCAL_DELAY;

/* How much longer than the mean the slowest of so many ranks takes. */
double slowest_factor(const struct fabric *, int64_t ranks);

struct replayed {
    double seconds, communication, exposed;
};
/* `pass` is the seconds of one batch's forward and backward passes, on a rank alone. */
struct replayed replay_step(const struct gradient_schedule *, const struct fabric *, struct cluster,
                            double pass, double update);
