/* The files from which an adapter gets the native engine's weights, batches and results. */
#pragma once

#include "workloads/job/job.h"

/* Has the native engine take one small batch on the CPU, in fp32 and without dropout. Writes the
 * files "weights" and "trial". For training, `expected` gets the loss and the gradients' norm, and
 * for inference the trial holds the outputs. */
enum status hand_over_trial(const struct job *, const char *folder, json_t *expected,
                            struct error *);

/* If not, its data is synthetic. */
bool framework_reads_images(const struct job *);

/* Of one batch that is timed. */
struct batch_work {
    struct batch_flops flops;
    double tokens, padded_tokens;
};

/* Writes the file "batch" for synthetic data, and the list "images" for a folder. */
enum status hand_over_data(const struct job *, const char *folder, struct batch_work *,
                           struct error *);
