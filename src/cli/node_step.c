#include "cli/node_step.h"

#include "analysis/groups.h"
#include "base/interruption.h"
#include "base/memory.h"
#include "bench/supervisor.h"
#include "comm/launcher.h"
#include "record/reading.h"
#include "report/meter.h"
#include "report/phrases.h"
#include "report/table.h"
#include "report/terminal.h"

#include <math.h>
#include <unistd.h>

static const char VARIABLE[] = "TRAINMARK_NODE_STEP";
/* How long NFS may take to show what another client wrote. */
enum { LISTING_SECONDS = 60, LISTING_PAUSE = 5 };

static enum status place_one_on_each(const struct settings *flags, struct placement *placement,
                                     struct error *error)
{
    const char *nodes = settings_get(flags, "nodes");
    int64_t most = nodes ? 0 : UNSET;
    for (char *rest; nodes && *nodes; nodes = rest + (*rest != '\0')) {
        const long count = strtol(nodes, &rest, 10);
        most = MIN(MAX(most, count), MAX_HOSTS);
    }
    return placement_resolve(placement,
                             &(struct placement_config){UNSET, most ? most : UNSET, 1,
                                                        settings_get(flags, "hosts"),
                                                        settings_get(flags, "hostfile")},
                             1, error);
}

enum status count_nodes(const struct settings *flags, int *nodes, struct error *error)
{
    struct placement placement;
    const enum status status = place_one_on_each(flags, &placement, error);
    *nodes = placement.nodes > 1 || settings_get(flags, "hosts") || settings_get(flags, "hostfile")
                 ? MAX(placement.nodes, 1)
                 : 0;
    placement_release(&placement);
    /* What the machine lacks is told when the step starts. */
    return status == ST_INVALID ? status : ST_OK;
}

bool node_step_enter(struct session *session)
{
    static const char *const launchers[] = {
        "OMPI_", "PMI_", "PMIX_", "MPI_LOCAL", "HYDRA_", "SLURM_STEP_NUM", "SLURM_JOB_NUM_NODES",
        VARIABLE};
    const char *invocation = getenv(VARIABLE);
    struct words names = {0};
    if (!invocation)
        return false;
    session->id = format_phrase("%.32s", invocation);
    session->output.json = false;
    for (char **entry = environ; *entry; entry++)
        for (size_t i = 0; i < COUNT_OF(launchers); i++)
            if (starts_with(*entry, launchers[i]))
                words_add(&names, "%.*s", (int)strcspn(*entry, "="), *entry);
    for (int i = 0; i < names.count; i++)
        unsetenv(names.all[i]);
    words_release(&names);
    /* What the launcher prints is kept for the message about a node that gave no record. */
    FILE *nowhere = fopen("/dev/null", "we");
    session->text = nowhere ? nowhere : stdout;
    return true;
}

/* `said` gets a status only if the launcher failed. */
static enum status launch(const struct runner *runner, const struct placement *placement,
                          double seconds, struct error *said, struct error *error)
{
    struct words command = {0};
    struct meter meter;
    json_t *none;
    setenv(VARIABLE, runner->session->id.text, 1);
    const enum status status = launcher_command(placement, &command, error);
    struct words environment = launcher_environment(placement);
    unsetenv(VARIABLE);
    for (char *const *word = runner->session->command_line + 1; *word; word++)
        words_add(&command, "%s", *word);
    if (status == ST_OK) {
        meter_init(&meter);
        meter_begin(&meter, format_phrase("%d nodes", placement->nodes).text);
        struct supervision supervision = {command.all, seconds, &meter.progress, environment.all};
        supervise(&supervision, &none, said);
        said->status = supervision.launcher_succeeded ? ST_OK : said->status;
        meter_clear(&meter);
    }
    words_release(&command);
    words_release(&environment);
    return status;
}

/* Each node's summary names its cases, also those that --resume left out. Gives how many nodes have
 * one. */
static int collect(const struct session *session, json_t *records)
{
    struct stored_records stored;
    struct error ignored;
    json_t *wanted = json_object();
    int nodes = 0;
    records_read(&stored, session->output.out, &ignored);
    json_array_clear(records);
    FOR_EACH (record, stored.all) {
        if (!record_is(record, "run") ||
            strcmp(text_at(record, "run.invocation"), session->id.text) != 0)
            continue;
        nodes++;
        FOR_EACH (id, json_at(record, "cases"))
            json_row(wanted, string_of(id));
    }
    FOR_EACH (record, stored.all)
        if (json_object_get(wanted, text_at(record, "run.id")) ||
            (!record_is(record, "run") &&
             strcmp(text_at(record, "run.invocation"), session->id.text) == 0))
            json_array_append(records, record);
    json_decref(wanted);
    records_release(&stored);
    return nodes;
}

static void print_ranges(FILE *stream, const json_t *records)
{
    struct table table = {{"On every node", "#results", "#slowest", "on", "#fastest"}};
    struct run_groups groups;
    groups_init(&groups, records, false);
    for (const struct run_group *group = groups.all; group && group < groups.all + groups.count;
         group++) {
        const json_t *slowest = group->latest, *fastest = group->latest;
        const char *unit =
            text_at(json_object_get(json_at(slowest, "metrics"), group->metric), "unit");
        FOR_EACH (record, group->records) {
            slowest = record_value(record, group->metric) < record_value(slowest, group->metric)
                          ? record
                          : slowest;
            fastest = record_value(record, group->metric) > record_value(fastest, group->metric)
                          ? record
                          : fastest;
        }
        table_cell(&table, "%s", group->name.text);
        table_cell(&table, "%d", group->pooled.runs);
        table_cell(&table, "%s", rate_phrase(record_value(slowest, group->metric), unit).text);
        table_cell(&table, "%s", text_at(slowest, "system.host"));
        table_cell(&table, "%s", rate_phrase(record_value(fastest, group->metric), unit).text);
    }
    table_print(&table, stream);
    fputc('\n', stream);
    groups_release(&groups);
}

static enum status take_records(struct runner *runner, const json_t *records, struct error *error)
{
    print_ranges(runner->session->text, records);
    FOR_EACH (record, records) {
        json_array_append(runner->node_records, record_details(record));
        if (strcmp(text_at(record, "status"), "failed") == 0)
            print_line(stderr, "trainmark: %s on %s: %s", record_subject(record).text,
                       text_at(record, "system.host"), text_at(record, "message"));
        TRY(session_print_as_is(runner->session, record, error));
    }
    return ST_OK;
}

enum status node_step_run(struct runner *runner, const struct suite *suite, struct error *error)
{
    const struct session *session = runner->session;
    struct placement placement;
    struct error said = {0};
    json_t *records = json_array();
    enum status status = place_one_on_each(&session->settings, &placement, error);
    if (status == ST_OK)
        status = launch(runner, &placement, suite->node_seconds * (double)runner->config.repeat,
                        &said, error);
    int nodes = status == ST_OK ? collect(session, records) : 0;
    const bool ended_well = status == ST_OK && said.status == ST_OK;
    for (int waited = 0; ended_well && nodes < placement.nodes && waited < LISTING_SECONDS &&
                         !interruption_requested();
         waited += LISTING_PAUSE) {
        sleep(LISTING_PAUSE);
        nodes = collect(session, records);
    }
    if (status == ST_OK)
        status = take_records(runner, records, error);
    if (status == ST_OK && nodes < placement.nodes && !interruption_requested()) {
        error_set(&runner->node_failure, ST_CRASHED, "%d of %d nodes did not finish%s%s",
                  placement.nodes - nodes, placement.nodes,
                  ended_well ? ". Do they all share the folder of --out?" : ": ",
                  ended_well ? "" : said.text);
        print_line(stderr, "trainmark: %s", runner->node_failure.text);
    }
    json_decref(records);
    placement_release(&placement);
    return status;
}
