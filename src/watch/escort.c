#include "watch/escort.h"

#include "base/clock.h"
#include "base/memory.h"
#include "base/text.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    WITNESS_MILLISECONDS = 100,
    READY_MILLISECONDS = 5000,
    NOT_FOUND = 127,
    NOT_EXECUTABLE = 126
};
/* For the record to be written, after the job has ended. */
static const double CLOSING_SECONDS = 20;

static struct changed_signal {
    int number;
    void (*inherited)(int);
} changed_signals[4];
static size_t changed_count;

static void change_signal(int number, void (*handler)(int))
{
    if (changed_count == COUNT_OF(changed_signals))
        BUG("too many signals are changed");
    changed_signals[changed_count++] = (struct changed_signal){number, signal(number, handler)};
}

void ignore_signal_here(int signal_number)
{
    change_signal(signal_number, SIG_IGN);
}

/* A container ends with its first process, a batch job with its script, and a terminal hangs up
 * when the leader of its session leaves. */
bool escort_must_stay(void)
{
    bool has_terminal = false;
    for (int stream = STDIN_FILENO; stream <= STDERR_FILENO; stream++)
        has_terminal |= isatty(stream);
    return getpid() == 1 || getenv("SLURM_JOB_ID") || getenv("PBS_JOBID") || getenv("LSB_JOBID") ||
           (getsid(0) == getpid() && has_terminal);
}

/* With those that stop a process, a terminal stops the escort along with the job. */
static sigset_t passed_signals(void)
{
    sigset_t signals;
    sigfillset(&signals);
    sigdelset(&signals, SIGTSTP);
    sigdelset(&signals, SIGTTIN);
    sigdelset(&signals, SIGTTOU);
    return signals;
}

static void let_go_of(int stream)
{
    const int nothing = open("/dev/null", O_RDWR);
    dup2(nothing, stream);
    close(nothing);
}

/* A signal for the whole group has reached the job by itself, and nothing in a signal says that it
 * was one. So this member of the group reports each that it gets. */
static _Noreturn void become_witness(int channel, pid_t escort)
{
    const sigset_t signals = passed_signals();
    prctl(PR_SET_NAME, "watch-witness");
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    for (int stream = STDIN_FILENO; stream <= STDERR_FILENO; stream++)
        let_go_of(stream);
    while (getppid() == escort) {
        const unsigned char number = (unsigned char)sigwaitinfo(&signals, NULL);
        if (write(channel, &number, 1) != 1)
            break;
    }
    _exit(0);
}

static _Noreturn void become_job(const struct escort *escort, const sigset_t *mask, int channel)
{
    const char *path = getenv("PYTHONPATH");
    if (escort->python_folder)
        setenv("PYTHONPATH",
               xformat("%s%s%s", escort->python_folder, path && *path ? ":" : "", path ? path : ""),
               true);
    for (size_t i = 0; i < changed_count; i++)
        signal(changed_signals[i].number, changed_signals[i].inherited);
    sigprocmask(SIG_SETMASK, mask, NULL);
    execvp(escort->command[0], escort->command);
    const int cause = errno;
    _exit(write(channel, &cause, sizeof cause) < 0);
}

/* In a session of its own, so that it outlives a job that is killed and can still report on it. */
static _Noreturn void become_watcher(const struct escort *escort, struct watched watched)
{
    setsid();
    let_go_of(STDIN_FILENO);
    let_go_of(STDOUT_FILENO);
    watched.ours[0] = getpid();
    escort->watch(escort->context, &watched);
    fflush(stderr);
    _exit(0);
}

void escort_await_job(struct watched *watched)
{
    pid_t started[2];
    close(watched->ready);
    if (read(watched->ending, started, sizeof started) != sizeof started)
        _exit(0);
    watched->job = started[0];
    watched->ours[1] = started[1];
}

struct party {
    pid_t job, witness, watcher; /* each 0 once it has ended */
    int witnessed, ending;
    bool saw[NSIG];
};

/* Returns errno, or 0. */
static int start_job(const struct escort *escort, struct party *party, const sigset_t *mask)
{
    int ends[2], cause = 0;
    if (pipe2(ends, O_CLOEXEC) != 0)
        return errno;
    party->job = fork();
    if (party->job == 0)
        become_job(escort, mask, ends[1]);
    cause = party->job < 0 ? errno : 0;
    close(ends[1]);
    if (!cause && read(ends[0], &cause, sizeof cause) != sizeof cause)
        cause = 0;
    close(ends[0]);
    return cause;
}

static void start_witness(struct party *party)
{
    const pid_t escort = getpid();
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0)
        return;
    party->witness = fork();
    if (party->witness == 0) {
        close(party->ending);
        become_witness(ends[1], escort);
    }
    party->witness = MAX(party->witness, 0);
    party->witnessed = ends[0];
    close(ends[1]);
}

/* One that is not ready in time does not hold up the job. */
static void start_watcher(const struct escort *escort, struct party *party)
{
    int ends[2], ready[2];
    if (pipe2(ends, O_CLOEXEC) != 0 || pipe2(ready, O_CLOEXEC) != 0)
        return;
    const struct watched watched = {getpid(), .ready = ready[1], .ending = ends[0]};
    party->watcher = fork();
    if (party->watcher == 0) {
        close(ends[1]);
        become_watcher(escort, watched);
    }
    party->watcher = MAX(party->watcher, 0);
    party->ending = ends[1];
    close(ends[0]);
    close(ready[1]);
    poll(&(struct pollfd){ready[0], POLLIN}, 1, READY_MILLISECONDS);
    close(ready[0]);
}

static bool went_to_the_group(struct party *party, int number)
{
    unsigned char seen;
    while (!party->saw[number] &&
           poll(&(struct pollfd){party->witnessed, POLLIN}, 1, WITNESS_MILLISECONDS) > 0 &&
           read(party->witnessed, &seen, 1) == 1)
        party->saw[seen % NSIG] = true;
    const bool saw = party->saw[number];
    party->saw[number] = false;
    return saw;
}

static void pass_signal(struct party *party, const siginfo_t *signal_facts)
{
    const int number = signal_facts->si_signo;
    const bool has_arrived = went_to_the_group(party, number) && getpgid(party->job) == getpgrp();
    const bool is_from_within =
        signal_facts->si_pid == getpid() || signal_facts->si_pid == party->job;
    if (party->job && !has_arrived && !is_from_within)
        kill(party->job, number);
}

/* Orphans of the job become this process's children too. Returns false if the watcher failed. */
static bool reap(struct party *party, int *job_status)
{
    bool is_sound = true;
    int status;
    for (pid_t ended; (ended = waitpid(-1, &status, WNOHANG)) > 0;) {
        if (ended == party->job) {
            *job_status = status;
            party->job = 0;
            is_sound &= write(party->ending, &status, sizeof status) > 0 || !party->watcher;
        }
        party->witness = ended == party->witness ? 0 : party->witness;
        is_sound &= ended != party->watcher || status == 0;
        party->watcher = ended == party->watcher ? 0 : party->watcher;
    }
    return is_sound;
}

static void attend(struct party *party, bool stays, int *wait_status)
{
    const sigset_t signals = passed_signals();
    double deadline = 0;
    stays |= !party->watcher;
    while (party->job ? party->watcher || stays : party->watcher && clock_seconds() < deadline) {
        siginfo_t facts;
        const int number = sigtimedwait(&signals, &facts, &(struct timespec){1});
        deadline = party->job ? clock_seconds() + CLOSING_SECONDS : deadline;
        if (number > 0 && number != SIGCHLD)
            pass_signal(party, &facts);
        if (!reap(party, wait_status) && party->job) {
            fputs("trainmark: the watching has failed. The job goes on.\n", stderr);
            stays = true;
        }
    }
}

enum status escort_run(const struct escort *escort, int *wait_status, struct error *error)
{
    const sigset_t signals = passed_signals();
    struct party party = {.witnessed = -1, .ending = -1};
    sigset_t mask;
    change_signal(SIGCHLD, SIG_DFL);
    sigprocmask(SIG_BLOCK, &signals, &mask);
    prctl(PR_SET_CHILD_SUBREAPER, true);
    fflush(NULL);
    start_watcher(escort, &party);
    start_witness(&party);
    const int cause = start_job(escort, &party, &mask);
    *wait_status =
        cause ? W_EXITCODE(cause == ENOENT ? NOT_FOUND : NOT_EXECUTABLE, 0) : JOB_LEFT_RUNNING;
    if (!cause) {
        const pid_t started[] = {party.job, party.witness};
        const bool is_told = write(party.ending, started, sizeof started) > 0;
        attend(&party, escort->stays || !is_told, wait_status);
    }
    const pid_t helpers[] = {party.witness, party.watcher};
    for (size_t i = 0; i < COUNT_OF(helpers); i++)
        if (helpers[i])
            kill(helpers[i], SIGKILL);
    return cause ? FAIL(error, ST_INVALID, "cannot run %s: %s", escort->command[0], strerror(cause))
                 : ST_OK;
}

int escort_pass_on(int wait_status)
{
    if (wait_status == JOB_LEFT_RUNNING)
        return 0;
    if (!WIFSIGNALED(wait_status))
        return WEXITSTATUS(wait_status);
    const int number = WTERMSIG(wait_status);
    sigset_t only;
    sigemptyset(&only);
    sigaddset(&only, number);
    /* A core of this process would overwrite the job's. */
    prctl(PR_SET_DUMPABLE, false);
    signal(number, SIG_DFL);
    raise(number);
    sigprocmask(SIG_UNBLOCK, &only, NULL);
    return 128 + number;
}
