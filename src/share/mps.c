#include "share/mps.h"

#include "base/clock.h"
#include "base/file.h"
#include "base/scratch.h"
#include "share/channel.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

static const char CONTROL[] = "nvidia-cuda-mps-control";
static const double PATIENCE = 10;
enum { NOT_FOUND = 127, POLL_MICROSECONDS = 20000 };

void mps_choose_daemon(const char *folder)
{
    /* A client that finds no daemon there runs without one. */
    setenv("CUDA_MPS_PIPE_DIRECTORY", folder ? folder : "/dev/null", 1);
    unsetenv("CUDA_MPS_ACTIVE_THREAD_PERCENTAGE");
}

/* closefrom would need glibc 2.34. */
static void pass_on_only_standard_streams(void)
{
    DIR *open_files = opendir("/proc/self/fd");
    if (!open_files)
        return;
    for (const struct dirent *entry; (entry = readdir(open_files));) {
        const int descriptor = (int)strtol(entry->d_name, NULL, 10);
        if (descriptor > STDERR_FILENO)
            fcntl(descriptor, F_SETFD, FD_CLOEXEC);
    }
    closedir(open_files);
}

/* In a process group of its own, with `line` as its input and output. */
static pid_t start_control(const char *folder, const char *flag, int line)
{
    const pid_t child = fork();
    if (child != 0)
        return child;
    prctl(PR_SET_PDEATHSIG, SIGTERM);
    setpgid(0, 0);
    mps_choose_daemon(folder);
    setenv("CUDA_MPS_LOG_DIRECTORY", folder, 1);
    for (int descriptor = 0; descriptor <= STDERR_FILENO; descriptor++)
        dup2(line, descriptor);
    pass_on_only_standard_streams();
    execlp(CONTROL, CONTROL, flag, NULL);
    _exit(NOT_FOUND);
}

/* Its wait status, or -1 if it is still there after so long. */
static int await_exit(pid_t child, double seconds)
{
    int status;
    for (const double deadline = clock_seconds() + seconds;
         waitpid(child, &status, WNOHANG) != child;) {
        if (clock_seconds() >= deadline)
            return -1;
        usleep(POLL_MICROSECONDS);
    }
    return status;
}

/* Whether the daemon took the command. */
static bool ask(const char *folder, const char *command, char *answer, size_t size)
{
    int ends[2];
    size_t length = 0;
    *answer = '\0';
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
        return false;
    dprintf(ends[0], "%s\n", command);
    shutdown(ends[0], SHUT_WR);
    const pid_t child = start_control(folder, NULL, ends[1]);
    close(ends[1]);
    for (ssize_t got = 1; got > 0 && channel_is_ready(ends[0], PATIENCE);
         length += got > 0 ? (size_t)got : 0)
        got = read(ends[0], answer + length, size - 1 - length);
    answer[length] = '\0';
    close(ends[0]);
    const int status = child > 0 ? await_exit(child, 1) : 1;
    if (status == -1 && kill(child, SIGKILL) == 0)
        waitpid(child, NULL, 0);
    return status == 0;
}

enum status mps_start(struct mps *mps, const char *uuid, struct error *error)
{
    /* Not in TMPDIR: the path of a socket must be short. */
    struct phrase folder = {"/tmp/trainmark-mps-XXXXXX"}, said = {""};
    if (!mkdtemp(folder.text))
        return FAIL(error, ST_IO, "cannot make a folder for MPS in /tmp: %s", strerror(errno));
    mps->folder = folder;
    const struct phrase log_name = format_phrase("%.200s/output", folder.text);
    const int log = open(log_name.text, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    setenv("CUDA_VISIBLE_DEVICES", uuid, 1);
    mps->daemon = start_control(folder.text, "-f", log);
    close(log);
    for (const double deadline = clock_seconds() + PATIENCE;
         mps->daemon > 0 && clock_seconds() < deadline;) {
        const int status = await_exit(mps->daemon, 1e-6 * POLL_MICROSECONDS);
        if (status == -1 && ask(folder.text, "get_server_list", said.text, sizeof said.text))
            return ST_OK;
        mps->daemon = status == -1 ? mps->daemon : 0;
        if (status != -1 && WIFEXITED(status) && WEXITSTATUS(status) == NOT_FOUND)
            return FAIL(error, ST_UNSUPPORTED, "%s is not in PATH. It comes with NVIDIA's driver",
                        CONTROL);
    }
    read_first_line(log_name.text, said.text, sizeof said.text);
    return FAIL(error, ST_UNSUPPORTED, "the daemon of MPS does not start. %s", said.text);
}

void mps_stop(struct mps *mps)
{
    struct phrase said;
    if (mps->daemon > 0) {
        ask(mps->folder.text, "quit", said.text, sizeof said.text);
        /* Unreaped, the daemon keeps its group's number from being used again. */
        siginfo_t end = {0};
        for (const double deadline = clock_seconds() + PATIENCE / 2;
             !end.si_pid && clock_seconds() < deadline; usleep(POLL_MICROSECONDS))
            waitid(P_PID, (id_t)mps->daemon, &end, WEXITED | WNOHANG | WNOWAIT);
        kill(-mps->daemon, SIGKILL);
        waitpid(mps->daemon, NULL, 0);
    }
    if (*mps->folder.text)
        remove_tree(mps->folder.text);
    *mps = (struct mps){0};
}

/* The next line that is a process id, or 0. */
static long next_process(char **rest)
{
    for (const char *line; (line = strsep(rest, "\n"));)
        if (*line && !line[strspn(line, "0123456789 \r")])
            return strtol(line, NULL, 10);
    return 0;
}

int mps_count_clients(const char *folder)
{
    char servers[1024], clients[4096], *rest = servers;
    int count = 0;
    ask(folder, "get_server_list", servers, sizeof servers);
    for (long server; (server = next_process(&rest));) {
        ask(folder, format_phrase("get_client_list %ld", server).text, clients, sizeof clients);
        for (char *others = clients; next_process(&others);)
            count++;
    }
    return count;
}
