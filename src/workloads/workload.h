/* A workload is a thing that gets timed in a worker: training, or a probe. */
#pragma once

#include "base/options.h"
#include "bench/progress.h"
#include "record/record.h"

struct workload {
    const char *name; /* the command */
    const struct option_def *options;
    size_t config_size;

    /* In the parent, before anything runs. Finds bad input, and fills in the record's config and
     * its headline metric as unknown, so that even a crash leaves a full record. */
    enum status (*describe)(const void *config, json_t *record, struct error *);
    /* In the worker. Does all that `describe` does, and then the work. */
    enum status (*run)(const void *config, json_t *record, struct progress *, struct error *);
    /* Optional. The file that a case writes, or NULL. */
    const char *(*output_file)(const void *config);
};

extern const struct workload train_workload;
