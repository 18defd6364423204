/* How trainmark starts itself: as a lone worker, or through a launcher as one of several ranks. */
#include "bench/worker.h"
#include "base/file.h"
#include "base/memory.h"
#include "cli/commands.h"
#include "cli/runner.h"
#include "cli/together.h"

#include <signal.h>
#include <sys/utsname.h>
#include <unistd.h>

struct assignment {
    struct worker worker;
    const struct workload *workload;
    struct settings settings;
    void *config;
    struct runner_config limits;
    json_t *record;
    struct team *team;
};

static enum status assignment_read(struct assignment *task, int count, char *const *arguments,
                                   struct error *error)
{
    task->workload = count > 0 ? workload_find(arguments[0]) : NULL;
    if (!task->workload)
        return FAIL(error, ST_INVALID, "this is how trainmark starts itself, and not a command");
    const struct option_def *const tables[] = {task->workload->options, runner_options, NULL};
    task->config = xcalloc(1, task->workload->config_size);
    task->record = record_new(task->workload->name);
    TRY(settings_read_arguments(&task->settings, tables, count - 1, arguments + 1, error));
    TRY(settings_apply(&task->settings, runner_options, &task->limits, error));
    return settings_apply(&task->settings, task->workload->options, task->config, error);
}

static void assignment_release(struct assignment *task)
{
    json_decref(task->record);
    free(task->config);
    settings_release(&task->settings);
}

int worker_main(int count, char *const *arguments)
{
    struct assignment task = {0};
    struct error error;
    if (worker_init(&task.worker, &error) != ST_OK)
        return (int)exit_with(&error);
    enum status status = assignment_read(&task, count, arguments, &error);
    if (status == ST_OK)
        status = task.workload->run(task.config, task.record, &task.worker.progress, &error);
    worker_finish(&task.worker, status, &error, task.record);
    assignment_release(&task);
    return EXIT_OK;
}

/* The daemon that mpirun started here for this job alone. With the link down, it never ends. */
static void end_launchers_daemon(void)
{
    char name[32];
    const pid_t parent = getppid();
    if (read_first_line(format_phrase("/proc/%d/comm", (int)parent).text, name, sizeof name) &&
        strstr(" orted prted hydra_pmi_proxy ", format_phrase(" %s ", name).text))
        kill(parent, SIGKILL);
}

static void on_fault(void *context, const struct fault *fault)
{
    const struct assignment *task = context;
    if (fault->is_mine_to_tell)
        worker_tell_fault(&task->worker, team_rank(task->team), &fault->error);
    clear_footprint(task->workload->footprint(task->config), getpid());
    if (fault->is_cut_off && !fault->is_mine_to_tell)
        sleep(1);
    if (fault->is_cut_off)
        end_launchers_daemon();
}

static enum status join_team(struct assignment *task, struct error *error)
{
    const struct ranks_wish wish =
        task->workload->wish ? task->workload->wish(task->config) : (struct ranks_wish){0};
    if (!wish.config)
        return FAIL(error, ST_INVALID, "this case runs in one process");
    const struct team_request request = {wish.config->network,
                                         (int)wish.config->ranks,
                                         launch_facts_read().is_one_host,
                                         wish.config->silence_limit,
                                         task->limits.timeout,
                                         on_fault,
                                         task};
    struct utsname names;
    if (team_join(&task->team, &request, error) == ST_OK)
        return ST_OK;
    return task->team || uname(&names) != 0 ? error->status
                                            : error_prefix(error, "on %s", names.nodename);
}

int rank_main(int count, char *const *arguments)
{
    struct assignment task = {0};
    struct error error;
    worker_init_as_rank(&task.worker);
    enum status status = assignment_read(&task, count, arguments, &error);
    if (status == ST_OK)
        status = join_team(&task, &error);
    const bool has_joined = status == ST_OK;
    if (has_joined && task.team->rank == 0)
        worker_introduce(&task.worker);
    if (has_joined)
        status = run_together(task.team,
                              &(struct joint_case){task.workload, task.config, task.team->size},
                              task.record, &task.worker.progress, &error);
    if (!has_joined && team_rank(task.team) == 0)
        worker_tell_fault(&task.worker, 0, &error);
    if (has_joined && task.team->rank == 0) {
        record_set(task.record, "system", describe_system());
        worker_finish(&task.worker, status, &error, task.record);
    }
    team_leave(task.team);
    assignment_release(&task);
    return has_joined ? EXIT_OK : EXIT_FAILED;
}
