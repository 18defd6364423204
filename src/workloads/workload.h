/* A workload is a thing that gets timed in a worker: training, inference, data or a probe. */
#pragma once

#include "base/options.h"
#include "bench/progress.h"
#include "comm/placement.h"
#include "comm/team.h"
#include "record/record.h"

/* What a case writes besides its record. The parent clears away what is left of it. */
struct footprint {
    const char *output, *output_flag; /* a file or folder, or NULL */
    const char *scratch[2];           /* the folders in which it may call scratch_open, or NULL */
};

struct ranks_wish {
    const struct placement_config *config; /* NULL for a case that runs in one process */
    int usual_ranks;
    const char *device;
};

struct workload {
    const char *name; /* the command */
    const struct option_def *options;
    size_t config_size;

    /* In the parent, before anything runs. Finds bad input, and fills in the record's config and
     * its headline metric as unknown, so that even a crash leaves a full record. Several mistakes
     * in a file go into its "mistakes". */
    enum status (*describe)(const void *config, json_t *record, struct error *);
    /* In the worker. Does all that `describe` does, and then the work. */
    enum status (*run)(const void *config, json_t *record, struct progress *, struct error *);
    struct footprint (*footprint)(const void *config);
    double tidying_seconds; /* for a process that outlives a killed worker, to undo its changes */

    /* Optional. If this is not 0, the case stands for so many, each with its own --device cuda:N.
     */
    int (*gpus_in_turn)(const void *config);

    /* Optional, for workloads that can have several ranks. */
    struct ranks_wish (*wish)(const void *config);
    /* In place of `run`, on every rank. Rank 0's record counts. The caller has the last team_agree.
     */
    enum status (*run_together)(const void *config, struct team *, json_t *record,
                                struct progress *, struct error *);
};

extern const struct workload train_workload, explain_workload, infer_workload, data_workload;
extern const struct option_def infer_options[], data_options[];
