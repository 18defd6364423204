/* Which operators can take their samples in groups, and how. */
#pragma once

#include "graph/graph.h"

struct sample_rule {
    const struct op_def *op;
    unsigned by_sample; /* bit k: input k has a part for each sample, as the epilogue's have */
    bool sums;          /* its outputs are over the whole batch */
};

/* NULL if the node's operator mixes samples, or if it is not given a batch of images. */
const struct sample_rule *sample_rule_of(const struct graph *, const struct node *);
bool input_is_by_sample(const struct sample_rule *, const struct node *, int slot);

/* Makes the attributes of a node for `batch` samples those of one for `samples` of them. */
void attrs_for_group(struct node *, int64_t batch, int64_t samples);
