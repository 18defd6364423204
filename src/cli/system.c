#include "base/memory.h"
#include "cli/commands.h"
#include "report/gpu_tables.h"
#include "report/tables.h"
#include "workloads/devices.h"
#include "workloads/gpu_inventory.h"

#include <stdlib.h>
#include <string.h>

struct system_config {
    const char *required;
};

static const struct option_def system_options[] = {
    {"require", "LIST", TEXT_AT(struct system_config, required),
     .help = "exit 3 unless all of these can be used: cpu, cuda, nccl, mpi"},
    {0},
};

/* An unknown name outranks a missing feature, wherever it stands in the list. */
static enum status check_required(const char *list, struct error *error)
{
    char *copy = xstrdup(list), *rest = copy;
    *error = (struct error){0};
    for (const char *name; error->status != ST_INVALID && (name = strsep(&rest, ","));) {
        struct error cause;
        const enum status status = feature_check(name, &cause);
        if (status == ST_INVALID)
            error_set(error, status, "--require: %s", cause.text);
        else if (status != ST_OK && error->status == ST_OK)
            error_set(error, status, "--require %s: %s", name, cause.text);
    }
    free(copy);
    return error->status;
}

static void add_feature(struct table *table, const char *title, const char *feature)
{
    struct error cause;
    const bool usable = feature_check(feature, &cause) == ST_OK;
    table_cell(table, "%s", title);
    table_cell(table, "%s%s", usable ? "usable" : "not usable: ", usable ? "" : cause.text);
}

static enum exit_code show_system(const struct session *session)
{
    struct system_config config;
    struct error error, lack = {0};
    if (settings_apply(&session->settings, system_options, &config, &error) != ST_OK)
        return exit_with(&error);
    if (config.required && check_required(config.required, &lack) == ST_INVALID)
        return exit_with(&lack);
    if (session_prepare_output(session, &error) != ST_OK)
        return exit_with(&error);

    json_t *record = record_new("system");
    describe_gpus(session->system);
    /* Loading cuDNN takes a moment, which a machine with no GPU is spared unless it is asked. */
    if (cuda_gpu_is_present() ||
        (config.required && (strstr(config.required, "cuda") || strstr(config.required, "nccl"))))
        survey_gpu_software(record);
    if (!session->output.json) {
        struct table table = system_table(session->system);
        add_feature(&table, "CUDA", "cuda");
        add_feature(&table, "MPI", "mpi");
        table_print(&table, stdout);
        table = gpu_libraries_table(record);
        fputs(table.cell_count ? "\n" : "", stdout);
        table_print(&table, stdout);
    }
    if (lack.status != ST_OK)
        record_fail(record, &lack);
    const enum status status = session_emit(session, record, session_stamp(session), &error);
    json_decref(record);
    if (status != ST_OK)
        return exit_with(&error);
    return lack.status == ST_OK ? EXIT_OK : exit_with(&lack);
}

const struct command system_command = {
    .name = "system",
    .arguments = "",
    .summary = "Show what this machine has",
    .examples = "  trainmark system\n"
                "  trainmark system --require cuda,mpi\n",
    .options = (const struct option_def *const[]){system_options, output_options, NULL},
    .run = show_system,
};
