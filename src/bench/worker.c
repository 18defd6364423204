#include "bench/worker.h"

#include "base/clock.h"
#include "base/memory.h"
#include "base/text.h"

#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

enum { CHANNEL = 3, POLL_MILLISECONDS = 200, READ_BYTES = 1 << 16 };

/* Without --timeout, a worker that says nothing for this long counts as hung. */
static const double SILENCE_LIMIT = 3600;
static const double REPORT_INTERVAL = 0.25;

static const int STOP_SIGNALS[] = {SIGINT, SIGTERM, SIGHUP};
static volatile sig_atomic_t interrupted; /* a signal handler has nowhere else to write */

static void note_interruption(int signal_number)
{
    (void)signal_number;
    interrupted = 1;
}

void interruption_watch(void)
{
    for (size_t i = 0; i < COUNT_OF(STOP_SIGNALS); i++) {
        struct sigaction action = {.sa_handler = note_interruption, .sa_flags = SA_RESTART}, old;
        /* nohup asks for SIGHUP to be ignored, and is obeyed. */
        sigaction(STOP_SIGNALS[i], NULL, &old);
        if (STOP_SIGNALS[i] != SIGHUP || old.sa_handler != SIG_IGN)
            sigaction(STOP_SIGNALS[i], &action, NULL);
    }
}

bool interruption_requested(void)
{
    return interrupted;
}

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
    if (dup2(channel, CHANNEL) >= 0 && fcntl(CHANNEL, F_SETFD, 0) == 0 &&
        dup2(STDERR_FILENO, STDOUT_FILENO) >= 0)
        execv("/proc/self/exe", arguments);
    _exit(127);
}

struct listener {
    struct progress *progress;
    char *pending; /* the start of a line */
    size_t length, capacity;
    struct phrase phase;
    json_t *last_word;
};

static void take_message(struct listener *listener, const char *line, size_t length)
{
    json_t *message = json_loadb(line, length, 0, NULL);
    if (json_object_get(message, "record")) {
        json_decref(listener->last_word);
        listener->last_word = message;
        return;
    }
    listener->phase = format_phrase("%s", text_at(message, "phase"));
    listener->progress->report(listener->progress, listener->phase.text,
                               number_at(message, "fraction"), text_at(message, "note"));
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
static enum status listen_to(const struct supervision *supervision, struct listener *listener,
                             int channel, struct error *error)
{
    const double start = clock_seconds();
    for (double last_heard = start;;) {
        struct pollfd request = {.fd = channel, .events = POLLIN};
        const bool ready = poll(&request, 1, POLL_MILLISECONDS) > 0;
        const char *phase = listener->phase.text;
        if (interrupted)
            return FAIL(error, ST_INTERRUPTED, "interrupted while %s", phase);
        if (clock_seconds() - start > supervision->timeout)
            return FAIL(error, ST_TIMEOUT, "timed out after %g s (--timeout) while %s",
                        supervision->timeout, phase);
        if (isnan(supervision->timeout) && !ready && clock_seconds() - last_heard > SILENCE_LIMIT)
            return FAIL(error, ST_TIMEOUT, "timed out: no sign of life for %g s while %s",
                        SILENCE_LIMIT, phase);
        if (ready && !listen_once(listener, channel))
            break;
        last_heard = ready ? clock_seconds() : last_heard;
    }
    return ST_OK;
}

static enum status explain_death(int wait_status, const char *phase, struct error *error)
{
    if (!WIFSIGNALED(wait_status))
        return FAIL(error, ST_CRASHED, "the worker exited with code %d while %s",
                    WEXITSTATUS(wait_status), phase);
    const int signal_number = WTERMSIG(wait_status);
    return FAIL(error, ST_CRASHED, "the worker was killed by signal %d (%s) while %s%s",
                signal_number, strsignal(signal_number), phase,
                signal_number == SIGKILL ? ". The kernel does that when memory runs out" : "");
}

enum status supervise(struct supervision *supervision, json_t **record, struct error *error)
{
    int ends[2];
    *record = NULL;
    if (pipe2(ends, O_CLOEXEC) != 0)
        return FAIL(error, ST_IO, "cannot start a worker: %s", strerror(errno));
    /* If it were inherited as ignored, the worker's exit status would be lost. */
    signal(SIGCHLD, SIG_DFL);
    const pid_t parent = getpid(), worker = supervision->worker = fork();
    if (worker == 0)
        become_worker(supervision->arguments, ends[1], parent);
    enum status status =
        worker < 0 ? FAIL(error, ST_IO, "cannot start a worker: %s", strerror(errno)) : ST_OK;
    close(ends[1]);

    struct listener listener = {.progress = supervision->progress, .phase = {"starting"}};
    if (status == ST_OK) {
        status = listen_to(supervision, &listener, ends[0], error);
        /* A worker that has already ended keeps the status that it ended with. */
        int wait_status = 0;
        kill(worker, SIGKILL);
        waitpid(worker, &wait_status, 0);
        if (status == ST_OK && (wait_status != 0 || !listener.last_word))
            status = explain_death(wait_status, listener.phase.text, error);
    }
    if (status == ST_OK) {
        const json_t *word = listener.last_word;
        *record = json_incref(json_object_get(word, "record"));
        status = (enum status)json_integer_value(json_object_get(word, "status"));
        error_set(error, status, "%s", text_at(word, "message"));
    }
    close(ends[0]);
    json_decref(listener.last_word);
    free(listener.pending);
    return status;
}

static void send_message(json_t *message)
{
    char *line = json_line(message);
    dprintf(CHANNEL, "%s\n", line);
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
    send_message(json_pack("{s:s, s:o, s:o}", "phase", phase, "fraction", json_number(fraction),
                           "note", json_text(note)));
}

enum status worker_init(struct worker *worker, struct error *error)
{
    struct stat channel;
    if (fstat(CHANNEL, &channel) != 0 || !S_ISFIFO(channel.st_mode))
        return FAIL(error, ST_INVALID, "'worker' is how trainmark starts itself, not a command");
    /* Started through /proc/self/exe, it would show as "exe" in ps and top. */
    prctl(PR_SET_NAME, "trainmark");
    *worker = (struct worker){.progress = {report_to_parent}, .last_phase = ""};
    return ST_OK;
}

void worker_finish(enum status status, const struct error *error, json_t *record)
{
    send_message(json_pack("{s:i, s:o, s:O}", "status", (int)status, "message",
                           json_text(status == ST_OK ? "" : error->text), "record", record));
}
