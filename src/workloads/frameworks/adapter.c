#include "workloads/frameworks/adapter.h"

#include "base/clock.h"
#include "base/memory.h"
#include "base/text.h"
#include "bench/supervisor.h"
#include "system/process_tree.h"

#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

/* The child's own numbers for them. */
enum { CHANNEL = 3, LIFELINE, FIRST_FREE };
enum { POLL_MILLISECONDS = 100, MOST_REPLY_BYTES = 1 << 26, LAST_LINES = 40 };

/* Threads that only wait still wake now and then. */
static const double IDLE_SHARE = 0.02;
static const double TRACEBACK_SECONDS = 0.3, EXIT_SECONDS = 2;

/* Out of the way of the numbers that the child is to have. */
static int lifted(int descriptor)
{
    const int copy = fcntl(descriptor, F_DUPFD_CLOEXEC, FIRST_FREE);
    close(descriptor);
    return copy;
}

/* Not by fork, which the libraries of InfiniBand and of GPUs do not all survive. */
static int spawn(struct adapter *adapter, const struct words *command,
                 const struct words *environment, int channel, int output, int lifeline)
{
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    sigset_t all, none;
    sigfillset(&all);
    sigemptyset(&none);
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&actions, output, STDERR_FILENO);
    posix_spawn_file_actions_adddup2(&actions, channel, CHANNEL);
    posix_spawn_file_actions_adddup2(&actions, lifeline, LIFELINE);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigdefault(&attributes, &all);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGDEF |
                                              POSIX_SPAWN_SETSIGMASK);
    const int cause = posix_spawnp(&adapter->process, command->all[0], &actions, &attributes,
                                   command->all, environment->all);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    return cause;
}

/* However this process ends, its end of the pipe closes, and the kernel then kills the group. */
static void tie_lifeline(int far_end, pid_t group)
{
    fcntl(far_end, F_SETOWN, -group);
    fcntl(far_end, F_SETSIG, SIGKILL);
    fcntl(far_end, F_SETFL, O_ASYNC);
}

enum status adapter_start(struct adapter *adapter, const struct words *command,
                          const struct words *environment, struct error *error)
{
    int channel[2], output[2], lifeline[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, channel) != 0 ||
        pipe2(output, O_CLOEXEC) != 0 || pipe2(lifeline, O_CLOEXEC) != 0)
        return FAIL(error, ST_IO, "cannot start %s: %s", adapter->name, strerror(errno));
    const int theirs[] = {lifted(channel[1]), lifted(output[1]), lifted(lifeline[0])},
              ours[] = {channel[0], output[0], lifeline[1]};
    const int cause = spawn(adapter, command, environment, theirs[0], theirs[1], theirs[2]);
    if (!cause)
        tie_lifeline(theirs[2], adapter->process);
    for (size_t i = 0; i < COUNT_OF(theirs); i++) {
        close(theirs[i]);
        if (cause)
            close(ours[i]);
    }
    if (cause) {
        adapter->process = 0;
        return FAIL(error, ST_UNSUPPORTED, "cannot run %s: %s", command->all[0], strerror(cause));
    }
    adapter->channel = ours[0];
    adapter->output = ours[1];
    adapter->lifeline = ours[2];
    return ST_OK;
}

/* It stays to be waited for, so that its group's number cannot go to another. */
static bool has_ended(const struct adapter *adapter)
{
    siginfo_t facts = {0};
    return waitid(P_PID, (id_t)adapter->process, &facts, WEXITED | WNOHANG | WNOWAIT) != 0 ||
           facts.si_pid != 0;
}

/* Returns its wait status. */
static int end(struct adapter *adapter)
{
    int wait_status = 0;
    kill(-adapter->process, SIGKILL);
    waitpid(adapter->process, &wait_status, 0);
    close(adapter->channel);
    close(adapter->output);
    close(adapter->lifeline);
    adapter->process = 0;
    return wait_status;
}

static void keep_output(struct adapter *adapter)
{
    char fresh[ADAPTER_TAIL_BYTES / 2];
    const ssize_t got = read(adapter->output, fresh, sizeof fresh);
    if (got <= 0) {
        close(adapter->output);
        adapter->output = -1;
        return;
    }
    const size_t held = strlen(adapter->tail),
                 kept = MIN(held, sizeof adapter->tail - 1 - (size_t)got);
    memmove(adapter->tail, adapter->tail + held - kept, kept);
    for (size_t i = 0; i < (size_t)got; i++)
        adapter->tail[kept + i] = (char)(fresh[i] ? fresh[i] : ' ');
    adapter->tail[kept + (size_t)got] = '\0';
}

static void drain_output(struct adapter *adapter, double seconds)
{
    const double deadline = clock_seconds() + seconds;
    while (clock_seconds() < deadline && (adapter->output >= 0 || !has_ended(adapter)))
        if (poll(&(struct pollfd){adapter->output, POLLIN}, 1, POLL_MILLISECONDS / 10) > 0)
            keep_output(adapter);
}

static void keep_last_lines(struct adapter *adapter)
{
    adapter->traceback = json_array();
    char *rest = adapter->tail;
    for (const char *line; (line = strsep(&rest, "\r\n"));)
        if (line[strspn(line, " \t")])
            json_array_append_new(adapter->traceback, json_text(line));
    while (json_array_size(adapter->traceback) > LAST_LINES)
        json_array_remove(adapter->traceback, 0);
}

static enum status explain_end(struct adapter *adapter, const char *phase, struct error *error)
{
    drain_output(adapter, TRACEBACK_SECONDS);
    const int wait_status = end(adapter);
    adapter->has_died = true;
    keep_last_lines(adapter);
    return explain_death(adapter->name, wait_status, phase, error);
}

/* On that signal, the adapter prints where it is. */
static enum status explain_hang(struct adapter *adapter, const char *how, double seconds,
                                const char *phase, struct error *error)
{
    *adapter->tail = '\0';
    kill(adapter->process, SIGUSR1);
    drain_output(adapter, TRACEBACK_SECONDS);
    end(adapter);
    keep_last_lines(adapter);
    return FAIL(error, ST_TIMEOUT, "%s %s for %s while %s. See --stall-timeout", adapter->name, how,
                format_seconds(seconds).text, phase);
}

struct vigil {
    double started, looked_at, cpu_seconds;
};

/* The first look comes late, since most answers are quick and a look reads all of /proc. */
static bool has_stalled(const struct adapter *adapter, struct vigil *vigil)
{
    const double waited = clock_seconds() - vigil->looked_at;
    if (waited < adapter->stall_seconds / (isnan(vigil->cpu_seconds) ? 10 : 1))
        return false;
    const double before = vigil->cpu_seconds;
    vigil->looked_at += waited;
    vigil->cpu_seconds = process_tree_use(adapter->process, NULL, 0).cpu_seconds;
    return vigil->cpu_seconds - before < IDLE_SHARE * waited;
}

static enum status await_line(struct adapter *adapter, FILE *line, const char *phase,
                              double patience, struct error *error)
{
    struct vigil vigil = {clock_seconds(), clock_seconds(), NAN};
    while (ftell(line) < MOST_REPLY_BYTES) {
        struct pollfd ends[] = {{adapter->channel, POLLIN}, {adapter->output, POLLIN}};
        poll(ends, COUNT_OF(ends), POLL_MILLISECONDS);
        if (ends[1].revents)
            keep_output(adapter);
        char bytes[1 << 14];
        const ssize_t got = ends[0].revents ? read(adapter->channel, bytes, sizeof bytes) : 0;
        if (got > 0 && fwrite(bytes, (size_t)got, 1, line) == 1 && bytes[got - 1] == '\n')
            break;
        /* Its loaders hold the socket too, so that may stay open. */
        if (got <= 0 && (ends[0].revents || has_ended(adapter)))
            return explain_end(adapter, phase, error);
        if (clock_seconds() - vigil.started > patience)
            return explain_hang(adapter, "gave no answer", patience, phase, error);
        if (has_stalled(adapter, &vigil))
            return explain_hang(adapter, "did nothing", adapter->stall_seconds, phase, error);
    }
    return ST_OK;
}

static enum status read_reply(struct adapter *adapter, const char *phase, struct error *error)
{
    const char *kind = text_at(adapter->reply, "failure");
    if (json_is_object(adapter->reply) && !*kind)
        return ST_OK;
    end(adapter);
    if (!*kind || !*text_at(adapter->reply, "message"))
        return FAIL(error, ST_CRASHED, "%s gave a garbled answer while %s", adapter->name, phase);
    adapter->traceback = json_incref(json_at(adapter->reply, "traceback"));
    const enum status status = strcmp(kind, "unsupported") == 0 ? ST_UNSUPPORTED
                               : strcmp(kind, "invalid") == 0   ? ST_INVALID
                               : strcmp(kind, "memory") == 0    ? ST_NO_MEMORY
                                                                : ST_CRASHED;
    return FAIL(error, status, "%s", text_at(adapter->reply, "message"));
}

enum status adapter_ask(struct adapter *adapter, json_t *request, const char *phase,
                        double patience, struct error *error)
{
    char *text = json_line(request), *answer;
    size_t length;
    /* If the adapter is gone, waiting for its answer finds out why. */
    dprintf(adapter->channel, "%s\n", text);
    free(text);
    json_decref(request);
    json_decref(adapter->reply);
    FILE *line = open_memstream(&answer, &length);
    if (!line)
        BUG("out of memory");
    const enum status status = await_line(adapter, line, phase, patience, error);
    fclose(line);
    adapter->reply = json_loadb(answer, length, 0, NULL);
    free(answer);
    return status == ST_OK ? read_reply(adapter, phase, error) : status;
}

void adapter_release(struct adapter *adapter)
{
    /* Given a moment, Python removes its own temporary files. */
    if (adapter->process) {
        shutdown(adapter->channel, SHUT_WR);
        drain_output(adapter, EXIT_SECONDS);
        end(adapter);
    }
    json_decref(adapter->reply);
    json_decref(adapter->traceback);
    *adapter = (struct adapter){0};
}
