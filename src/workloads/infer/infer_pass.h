/* One pass of an inference job over its data, for its quality and for the file that was asked for.
 */
#pragma once

#include "workloads/infer/infer_job.h"
#include "workloads/quality/evaluate.h"

/* Zeroed, it holds no file. */
struct pass_files {
    struct row_writer outputs;
    struct atomic_file decoded;
};

/* On all ranks. End with pass_files_finish even if this fails. */
enum status infer_pass(struct infer_job *, const struct engine *, struct pass_files *,
                       json_t *record, struct progress *, struct error *);

/* The file appears, whole, only if `status` is ST_OK. */
enum status pass_files_finish(struct pass_files *, enum status, struct error *);
