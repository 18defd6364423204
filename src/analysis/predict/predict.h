/* Throughput on ranks and links that were not measured. */
#pragma once

#include "analysis/groups.h"
#include "analysis/predict/replay.h"
#include "workloads/train/train_config.h"

struct predict_config {
    struct train_config train; /* only some of its flags are offered */
    double throughput, node_throughput, link, measured_link, local_link, bus, storage;
    double price; /* of one node for an hour */
    int64_t samples, sample_bytes;
    const char *from;
};

/* `groups` are those of the stored records. Bad input if there is too little to go by. */
enum status predict(const struct predict_config *, const struct run_groups *groups, json_t *record,
                    struct error *);

/* For the files of this folder. */

/* A run that a prediction starts from. */
struct anchor {
    const struct run_group *group; /* NULL for a figure that was typed in */
    struct cluster cluster;
    double batch, accumulation;
    struct figure throughput;
    double exposed, data_wait; /* in a step; the first is NaN if it is not known */
    double one_rank;           /* throughput, or NaN */
};
enum status find_anchor(const struct predict_config *, const struct run_groups *, struct anchor *,
                        struct error *);

/* What a record says of the link between nodes, or within one. The rate is NaN if none does. */
struct measured_link {
    double rate, delay;
    const json_t *record;
};
struct measured_link find_link(const struct run_groups *, const struct anchor *,
                               bool is_between_nodes);

/* The model at that batch, without a device. Also records its settings. Free the buckets. */
enum status plan_gradients(const struct train_config *, struct gradient_schedule *,
                           double *input_bytes, json_t *record, struct error *);
