#include "bench/worker.h"
#include "base/memory.h"
#include "cli/cases.h"
#include "cli/commands.h"

#include <stdlib.h>

int worker_main(int count, char *const *arguments)
{
    struct worker worker;
    struct error error;
    if (worker_init(&worker, &error) != ST_OK)
        return (int)exit_with(&error);
    const struct workload *workload = count > 0 ? workload_find(arguments[0]) : NULL;
    if (!workload)
        BUG("the worker was not told what to run");

    const struct option_def *const tables[] = {workload->options, NULL};
    struct settings settings = {0};
    void *config = xcalloc(1, workload->config_size);
    json_t *record = record_new(workload->name);
    enum status status =
        settings_read_arguments(&settings, tables, count - 1, arguments + 1, &error);
    if (status == ST_OK)
        status = settings_apply(&settings, workload->options, config, &error);
    if (status == ST_OK)
        status = workload->run(config, record, &worker.progress, &error);
    worker_finish(status, &error, record);
    json_decref(record);
    free(config);
    settings_release(&settings);
    return EXIT_OK;
}
