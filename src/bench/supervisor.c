#include "bench/supervisor.h"

#include "base/clock.h"
#include "base/interruption.h"
#include "base/memory.h"
#include "base/text.h"
#include "bench/worker.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/utsname.h>
#include <sys/wait.h>
#include <unistd.h>

enum { POLL_MILLISECONDS = 200, READ_BYTES = 1 << 16, REAP_MICROSECONDS = 10000 };

const double SILENCE_LIMIT = 3600;
/* Ranks keep --timeout themselves, and can say who is to blame. They get this long to do it. */
static const double RANKS_MARGIN = 3;
/* For a launcher to exit by itself after the last word, and then after SIGTERM. */
static const double EXIT_SECONDS = 3, FAULT_SECONDS = 0.7;

/* Only async-signal-safe calls, between fork and exec. */
static _Noreturn void become_worker(char *const *arguments, int channel, pid_t parent)
{
    /* Also when the parent is killed outright. */
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || getppid() != parent)
        _exit(1);
    /* A terminal signals the whole group, and the parent alone decides what that means. */
    signal(SIGINT, SIG_IGN);
    signal(SIGHUP, SIG_IGN);
    /* Whatever a library prints must not end up among the records on standard output. */
    if (dup2(channel, WORKER_CHANNEL) >= 0 && fcntl(WORKER_CHANNEL, F_SETFD, 0) == 0 &&
        dup2(STDERR_FILENO, STDOUT_FILENO) >= 0)
        execv("/proc/self/exe", arguments);
    _exit(127);
}

static _Noreturn void become_launcher(const struct supervision *supervision, int channel, int log,
                                      pid_t parent)
{
    /* In a session of its own, so that the parent alone gets a terminal's signals. */
    if (prctl(PR_SET_PDEATHSIG, SIGTERM) != 0 || getppid() != parent || setsid() < 0)
        _exit(1);
    signal(SIGPIPE, SIG_DFL);
    if (dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO) >= 0 &&
        dup2(channel, STDOUT_FILENO) >= 0 && dup2(log, STDERR_FILENO) >= 0)
        execve(supervision->arguments[0], supervision->arguments,
               supervision->launcher_environment);
    _exit(127);
}

struct listener {
    struct supervision *supervision;
    char *pending; /* the start of a line */
    size_t length, capacity;
    struct phrase phase;
    json_t *last_word;
    double leave_at; /* once there is a last word */
    FILE *log;       /* a launcher's own words */
};

/* A launcher passes on what a site's scripts print too, which may be JSON with a status. */
static bool is_last_word(const json_t *message)
{
    const json_t *record = json_at(message, "record"), *status = json_at(message, "status");
    const json_int_t code = json_is_integer(status) ? json_integer_value(status) : -1;
    if (code == ST_OK)
        return json_is_object(record);
    return code > ST_OK && code <= ST_INTERRUPTED && *text_at(message, "message") &&
           (record ? json_is_object(record) : json_is_integer(json_at(message, "rank")));
}

static void take_last_word(struct listener *listener, json_t *message)
{
    const json_t *earlier = listener->last_word;
    if (json_at(earlier, "record") || number_at(earlier, "rank") <= number_at(message, "rank"))
        return;
    json_decref(listener->last_word);
    listener->last_word = json_incref(message);
    if (listener->log)
        listener->leave_at =
            clock_seconds() + (json_at(message, "record") ? EXIT_SECONDS : FAULT_SECONDS);
}

static void take_message(struct listener *listener, const char *line, size_t length)
{
    struct progress *progress = listener->supervision->progress;
    json_t *message = json_loadb(line, length, 0, NULL);
    struct utsname names;
    if (is_last_word(message)) {
        take_last_word(listener, message);
    } else if (json_at(message, "phase")) {
        listener->phase = format_phrase("%s", text_at(message, "phase"));
        progress->report(progress, listener->phase.text, number_at(message, "fraction"),
                         text_at(message, "note"));
    } else if (json_at(message, "process")) {
        if (uname(&names) == 0 && strcmp(names.nodename, text_at(message, "host")) == 0)
            listener->supervision->worker = (pid_t)json_integer_value(json_at(message, "process"));
    } else if (listener->log) {
        dprintf(fileno(listener->log), "%.*s\n", (int)MIN(length, READ_BYTES), line);
    }
    json_decref(message);
}

/* Returns false at the end of the pipe. */
static bool listen_once(struct listener *listener, int channel)
{
    if (listener->length + READ_BYTES > listener->capacity) {
        listener->capacity = 2 * (listener->length + READ_BYTES);
        listener->pending = xrealloc(listener->pending, listener->capacity, 1);
    }
    char *start = listener->pending, *fresh = start + listener->length;
    const ssize_t got = read(channel, fresh, READ_BYTES);
    if (got <= 0)
        return got < 0 && errno == EINTR;
    const char *end = fresh + got;
    for (char *newline; (newline = memchr(fresh, '\n', (size_t)(end - fresh)));) {
        take_message(listener, start, (size_t)(newline - start));
        start = fresh = newline + 1;
    }
    listener->length = (size_t)(end - start);
    if (start != listener->pending)
        memmove(listener->pending, start, listener->length);
    return true;
}

/* Listens until the worker is gone, or must be stopped. */
static enum status listen_to(struct listener *listener, int channel, struct error *error)
{
    const double start = clock_seconds(), timeout = listener->supervision->timeout;
    for (double last_heard = start; clock_seconds() < listener->leave_at;) {
        struct pollfd request = {.fd = channel, .events = POLLIN};
        const bool ready = poll(&request, 1, POLL_MILLISECONDS) > 0;
        const char *phase = listener->phase.text;
        if (interruption_requested())
            return FAIL(error, ST_INTERRUPTED, "interrupted while %s", phase);
        if (isinf(listener->leave_at) &&
            clock_seconds() - start > timeout + (listener->log ? RANKS_MARGIN : 0))
            return FAIL(error, ST_TIMEOUT, "timed out after %g s (--timeout) while %s", timeout,
                        phase);
        if (isnan(timeout) && !ready && clock_seconds() - last_heard > SILENCE_LIMIT)
            return FAIL(error, ST_TIMEOUT, "timed out: no sign of life for %g s while %s",
                        SILENCE_LIMIT, phase);
        if (ready && !listen_once(listener, channel))
            break;
        last_heard = ready ? clock_seconds() : last_heard;
    }
    return ST_OK;
}

enum status explain_death(const char *who, int wait_status, const char *phase, struct error *error)
{
    if (!WIFSIGNALED(wait_status))
        return FAIL(error, ST_CRASHED, "%s exited with code %d while %s", who,
                    WEXITSTATUS(wait_status), phase);
    const int signal_number = WTERMSIG(wait_status);
    return FAIL(error, ST_CRASHED, "%s was killed by signal %d (%s) while %s%s", who, signal_number,
                strsignal(signal_number), phase,
                signal_number == SIGKILL ? ". The kernel does that when memory runs out" : "");
}

/* Its first lines with words in them, which is where launchers put the cause. */
static enum status explain_launcher(const struct listener *listener, int wait_status,
                                    struct error *error)
{
    enum { MOST_BYTES = 700 };
    char said[MOST_BYTES] = "", line[MOST_BYTES];
    rewind(listener->log);
    while (fgets(line, sizeof line, listener->log)) {
        const char *start = line + strspn(line, " \t-=*");
        if (isgraph((unsigned char)*start))
            text_append(said, sizeof said, " %.*s", (int)strcspn(start, "\r\n"), start);
    }
    return FAIL(error, ST_CRASHED, "%s ended with code %d while %s.%s%s",
                basename(listener->supervision->arguments[0]),
                WIFSIGNALED(wait_status) ? 128 + WTERMSIG(wait_status) : WEXITSTATUS(wait_status),
                listener->phase.text, *said ? " It said:" : "", said);
}

/* Returns whether every child has ended. The ranks of a dead launcher count as children. */
static bool reap(pid_t launcher, int *wait_status, double seconds)
{
    for (const double deadline = clock_seconds() + seconds; clock_seconds() < deadline;) {
        int status;
        const pid_t ended = waitpid(-1, &status, WNOHANG);
        if (ended < 0)
            return true;
        *wait_status = ended == launcher ? status : *wait_status;
        if (ended == 0)
            usleep(REAP_MICROSECONDS);
    }
    return false;
}

/* With a link down, mpirun outlives SIGTERM. */
static int end_launcher(pid_t launcher, bool has_said_all)
{
    int wait_status = -1;
    if (reap(launcher, &wait_status, has_said_all ? FAULT_SECONDS : 0))
        return wait_status;
    if (wait_status == -1)
        kill(launcher, SIGTERM);
    if (reap(launcher, &wait_status, EXIT_SECONDS))
        return wait_status;
    kill(-launcher, SIGKILL);
    reap(launcher, &wait_status, EXIT_SECONDS);
    return wait_status;
}

static void await_end(struct listener *listener, int channel)
{
    const double deadline = clock_seconds() + listener->supervision->tidying_seconds;
    for (struct pollfd request = {channel, POLLIN}; clock_seconds() < deadline;)
        if (poll(&request, 1, POLL_MILLISECONDS) > 0 && !listen_once(listener, channel))
            return;
}

static enum status watch_over(struct listener *listener, pid_t child, int channel,
                              struct error *error)
{
    const enum status status = listen_to(listener, channel, error);
    if (listener->log) {
        const int wait_status =
            end_launcher(child, status == ST_OK && clock_seconds() < listener->leave_at);
        listener->supervision->launcher_succeeded = status == ST_OK && wait_status == 0;
        return status == ST_OK && !listener->last_word
                   ? explain_launcher(listener, wait_status, error)
                   : status;
    }
    /* A worker that has already ended keeps the status that it ended with. */
    int wait_status = 0;
    kill(child, SIGKILL);
    waitpid(child, &wait_status, 0);
    await_end(listener, channel);
    if (status == ST_OK && (wait_status != 0 || !listener->last_word))
        return explain_death("the worker", wait_status, listener->phase.text, error);
    return status;
}

static enum status start_and_watch(struct listener *listener, struct error *error)
{
    struct supervision *supervision = listener->supervision;
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0)
        return FAIL(error, ST_IO, "cannot start a worker: %s", strerror(errno));
    /* If it were inherited as ignored, the worker's exit status would be lost. */
    signal(SIGCHLD, SIG_DFL);
    const pid_t parent = getpid(), child = supervision->worker = fork();
    if (child == 0 && listener->log)
        become_launcher(supervision, ends[1], fileno(listener->log), parent);
    if (child == 0)
        become_worker(supervision->arguments, ends[1], parent);
    enum status status =
        child < 0 ? FAIL(error, ST_IO, "cannot start a worker: %s", strerror(errno)) : ST_OK;
    close(ends[1]);
    if (status == ST_OK)
        status = watch_over(listener, child, ends[0], error);
    close(ends[0]);
    return status;
}

enum status supervise(struct supervision *supervision, json_t **record, struct error *error)
{
    struct listener listener = {supervision, .phase = {"starting"}, .leave_at = INFINITY};
    *record = NULL;
    if (supervision->launcher_environment && !(listener.log = tmpfile()))
        return FAIL(error, ST_IO, "cannot make a temporary file: %s", strerror(errno));
    prctl(PR_SET_CHILD_SUBREAPER, listener.log != NULL);
    enum status status = start_and_watch(&listener, error);
    if (status == ST_OK) {
        const json_t *word = listener.last_word;
        *record = json_incref(json_object_get(word, "record"));
        status = (enum status)json_integer_value(json_object_get(word, "status"));
        error_set(error, status, "%s", text_at(word, "message"));
    }
    if (listener.log)
        fclose(listener.log);
    json_decref(listener.last_word);
    free(listener.pending);
    return status;
}
