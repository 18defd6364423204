/* A workload is a thing that gets timed in a worker: training, inference, data or a probe. */
#pragma once

#include "base/options.h"
#include "bench/progress.h"
#include "record/record.h"

/* What a case writes besides its record. The parent clears away what is left of it. */
struct footprint {
    const char *output, *output_flag; /* a file or folder, or NULL */
    const char *scratch[2];           /* the folders in which it may call scratch_open, or NULL */
};

struct workload {
    const char *name; /* the command */
    const struct option_def *options;
    size_t config_size;

    /* In the parent, before anything runs. Finds bad input, and fills in the record's config and
     * its headline metric as unknown, so that even a crash leaves a full record. */
    enum status (*describe)(const void *config, json_t *record, struct error *);
    /* In the worker. Does all that `describe` does, and then the work. */
    enum status (*run)(const void *config, json_t *record, struct progress *, struct error *);
    struct footprint (*footprint)(const void *config);
};

extern const struct workload train_workload, infer_workload, data_workload;
extern const struct option_def infer_options[], data_options[];
