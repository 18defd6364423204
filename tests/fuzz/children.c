/* What other processes tell: a watched job's hooks, a worker or its launcher, and an adapter. Files
 * stand in for the pipes, and nothing is started. */
#include "fuzz.h"

#include "bench/supervisor.h"
#include "watch/watch.h"
#include "workloads/frameworks/adapter.h"

#include <fcntl.h>
#include <limits.h>
#include <math.h>
#include <string.h>

/* Linux numbers no process or group so high. */
enum { NO_PROCESS = INT_MAX };

void fuzz_steps(struct input input)
{
    json_t *record = record_new("watch");
    write_files(input);
    record_steps(record, read_rank_steps(INPUT_FOLDER));
    judge_job(record);
    EXPECT(*text_at(record, "verdict") && *text_at(record, "finding") &&
           *text_at(record, "advice"));
    expect_sane_figures(record);
    json_decref(record);
}

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker's --wrap chooses these names. */
pid_t __wrap_fork(void);
int __wrap_pipe2(int ends[2], int flags);

pid_t __wrap_fork(void)
{
    return NO_PROCESS;
}

int __wrap_pipe2(int ends[2], int flags)
{
    ends[0] = open(INPUT_FOLDER "/said", O_RDONLY | flags);
    ends[1] = open("/dev/null", O_WRONLY | flags);
    return 0;
}
/* NOLINTEND(bugprone-reserved-identifier) */

void fuzz_worker(struct input input)
{
    char *const command[] = {"mpirun", NULL};
    write_input("said", input);
    for (int is_launched = 0; is_launched < 2; is_launched++) {
        struct supervision supervision = {command, NAN, silent_progress(),
                                          is_launched ? command : NULL};
        struct error error = {0};
        json_t *record;
        const enum status status = supervise(&supervision, &record, &error);
        EXPECT(status <= ST_INTERRUPTED);
        EXPECT((!is_accepted(status, &error) && !record) || json_is_object(record));
        json_decref(record);
    }
}

/* The first line is the reply, and the rest is what it prints. After an empty one it dies. */
void fuzz_adapter(struct input input)
{
    const size_t line = strcspn(input.bytes, "\n") + (strchr(input.bytes, '\n') != NULL);
    struct adapter adapter = {"pytorch", INFINITY, NO_PROCESS, .lifeline = -1};
    struct error error = {0};
    adapter.channel =
        open(write_input("reply", (struct input){input.bytes, line > 1 ? line : 0}), O_RDONLY);
    adapter.output = open(
        write_input("printed", (struct input){input.bytes + line, input.size - line}), O_RDONLY);
    if (is_accepted(adapter_ask(&adapter, json_object(), "training", INFINITY, &error), &error))
        EXPECT(json_is_object(adapter.reply));
    else
        EXPECT(!adapter.process);
    adapter_release(&adapter);
}
