/* Turns other tools' logs into records. docs/import.md says what each becomes. */
#pragma once

#include "base/options.h"
#include "record/record.h"

/* What a log may leave unsaid. */
struct import_hints {
    const char *host, *gpu, *model, *precision;
    int64_t batch, ranks, nodes;
    int task;
    bool shares_its_name; /* with a file in another folder */
};
extern const char *const import_task_names[];

/* Appends at least one record, or is bad input. Each has its own "system" and "run.started". */
enum status import_file(const char *path, const struct import_hints *, json_t *records,
                        struct error *);
