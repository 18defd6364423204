/* Training and inference by another framework, under the same settings, timing loop and record. */
#pragma once

#include "workloads/infer/infer_job.h"
#include "workloads/train/train_job.h"

/* For a job that has been opened: what its framework cannot do. These start no Python. */
enum status framework_can_train(const struct train_job *, json_t *record, struct error *);
enum status framework_can_infer(const struct infer_job *, json_t *record, struct error *);

/* On every rank. */
enum status framework_train(const struct train_job *, json_t *record, struct progress *,
                            struct error *);
enum status framework_infer(const struct infer_job *, json_t *record, struct progress *,
                            struct error *);

/* For a footprint: where the adapter's files lie, or NULL for the native engine. */
const char *framework_scratch_folder(const struct job_config *);
