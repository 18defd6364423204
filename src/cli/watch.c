#include "watch/watch.h"

#include "base/scratch.h"
#include "bench/python_folder.h"
#include "cli/commands.h"
#include "report/terminal.h"
#include "report/watch_tables.h"
#include "system/cpus.h"

#include <math.h>

struct watch_config {
    double duration;
    bool stays;
};

static const struct option_def watch_options[] = {
    {"duration", "SECONDS", REAL_AT(struct watch_config, duration), .min = 1e-3, .max = 1e8,
     .help = "stop watching after this long, and leave the job running"},
    {"stay", SWITCH_AT(struct watch_config, stays),
     .help = "then wait for the job and pass on its code, as always in a batch job or container"},
    {0},
};

struct watching {
    const struct session *session;
    struct watch_config config;
    char *shelter, *folder; /* the second lies within the first */
    struct error obstacle;  /* to the hooks */
};

static void print_result(const struct watching *watching, const json_t *record)
{
    struct table steps = watched_steps_table(record), use = watched_use_table(record);
    print_line(stderr, "%s", "");
    print_line(stderr, "trainmark: %s", watched_phrase(record).text);
    table_print(&use, stderr);
    fputs(steps.cell_count ? "\n" : "", stderr);
    table_print(&steps, stderr);
    fputs("\n", stderr);
    print_sentences(stderr, "warning: ", json_at(record, "warnings"));
    print_line(stderr, "Verdict: %s. %s", text_at(record, "verdict"), text_at(record, "finding"));
    print_line(stderr, "%s", text_at(record, "advice"));
    if (json_is_null(json_at(record, "exit_code")))
        print_line(stderr, "The job goes on as process %.0f.", number_at(record, "process"));
    print_line(stderr, "For charts: trainmark report %s", watching->session->output.out);
}

/* Standard output stays the job's. */
static void watch_and_report(const void *context, struct watched *watched)
{
    const struct watching *watching = context;
    struct session quiet = *watching->session;
    const double duration = watching->config.duration;
    json_t *record = record_new("watch"), *stamp = session_stamp(&quiet), *words = json_array();
    for (char *const *word = quiet.job; *word; word++)
        json_array_append_new(words, json_text(*word));
    record_set_config(record, "job", words);
    if (!isnan(duration))
        record_set_config(record, "duration", json_real(duration));
    if (watching->obstacle.status != ST_OK)
        record_warn(record, "No steps could be watched: %s.", watching->obstacle.text);
    watch_job(watched, watching->folder, isnan(duration) ? INFINITY : duration, record);
    if (watching->folder)
        remove_tree(watching->folder);
    judge_job(record);

    struct error error;
    quiet.output.json = false;
    const enum status status = session_emit(&quiet, record, stamp, &error);
    char *line = json_line(record);
    if (watching->session->output.json)
        fprintf(stderr, "%s\n", line);
    else
        print_result(watching, record);
    if (status != ST_OK)
        print_line(stderr, "trainmark: %s", error.text);
    free(line);
    json_decref(record);
}

/* A job that is left running keeps the folder on its PYTHONPATH. Were the shelter removed too,
 * another user could then put code there. */
static enum status make_hooks(struct watching *watching)
{
    TRY(private_folder_make(temporary_folder(), &watching->shelter, &watching->obstacle));
    return python_folder_make(watching->shelter, "watch/", &watching->folder, &watching->obstacle);
}

static enum exit_code watch(const struct session *session)
{
    struct watching watching = {session};
    struct error error;
    if (settings_apply(&session->settings, watch_options, &watching.config, &error) != ST_OK ||
        session_prepare_output(session, &error) != ST_OK)
        return exit_with(&error);
    const bool has_hooks = make_hooks(&watching) == ST_OK;
    const struct escort escort = {session->job, has_hooks ? watching.folder : NULL,
                                  watching.config.stays || escort_must_stay(), watch_and_report,
                                  &watching};
    int wait_status;
    cpus_unpin_this_thread();
    if (escort_run(&escort, &wait_status, &error) != ST_OK)
        print_line(stderr, "trainmark: %s", error.text);
    if (watching.shelter && wait_status != JOB_LEFT_RUNNING)
        remove_tree(watching.shelter);
    free(watching.shelter);
    free(watching.folder);
    return (enum exit_code)escort_pass_on(wait_status);
}

const struct command watch_command = {
    .name = "watch",
    .arguments = "-- COMMAND",
    .summary = "Profile a job of your own, unchanged, and say what limits it",
    .examples = "  trainmark watch -- python train.py --epochs 1\n"
                "  trainmark watch --duration 60 -- torchrun --nproc-per-node 4 train.py\n",
    .options = (const struct option_def *const[]){watch_options, output_options, NULL},
    .run = watch,
    .takes_job = true,
};
