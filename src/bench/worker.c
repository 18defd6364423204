#include "bench/worker.h"

#include "base/clock.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/utsname.h>
#include <unistd.h>

static const double REPORT_INTERVAL = 0.25;

static void send_message(const struct worker *worker, json_t *message)
{
    char *line = json_line(message);
    dprintf(worker->channel, "%s\n", line);
    free(line);
    json_decref(message);
}

static void report_to_parent(struct progress *progress, const char *phase, double fraction,
                             const char *note)
{
    struct worker *worker = (struct worker *)progress;
    const double now = clock_seconds();
    if (strcmp(phase, worker->last_phase) == 0 && now - worker->last_report < REPORT_INTERVAL)
        return;
    worker->last_phase = phase;
    worker->last_report = now;
    send_message(worker, json_pack("{s:s, s:o, s:o}", "phase", phase, "fraction",
                                   json_number(fraction), "note", json_text(note)));
}

enum status worker_init(struct worker *worker, struct error *error)
{
    struct stat channel;
    if (fstat(WORKER_CHANNEL, &channel) != 0 || !S_ISFIFO(channel.st_mode))
        return FAIL(error, ST_INVALID, "'worker' is how trainmark starts itself, not a command");
    /* Started through /proc/self/exe, it would show as "exe" in ps and top. */
    prctl(PR_SET_NAME, "trainmark");
    *worker = (struct worker){.progress = {report_to_parent}, WORKER_CHANNEL, .last_phase = ""};
    return ST_OK;
}

void worker_init_as_rank(struct worker *worker)
{
    /* A launcher that is killed cannot end its ranks, and a stopped one has no watchdog. */
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    *worker = (struct worker){
        {report_to_parent}, fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0), .last_phase = ""};
    dup2(STDERR_FILENO, STDOUT_FILENO);
}

void worker_introduce(const struct worker *worker)
{
    struct utsname names;
    uname(&names);
    send_message(worker, json_pack("{s:i, s:o}", "process", (int)getpid(), "host",
                                   json_text(names.nodename)));
}

void worker_finish(const struct worker *worker, enum status status, const struct error *error,
                   json_t *record)
{
    send_message(worker,
                 json_pack("{s:i, s:o, s:O}", "status", (int)status, "message",
                           json_text(status == ST_OK ? "" : error->text), "record", record));
}

void worker_tell_fault(const struct worker *worker, int rank, const struct error *error)
{
    send_message(worker, json_pack("{s:i, s:o, s:i}", "status", (int)error->status, "message",
                                   json_text(error->text), "rank", rank));
}
