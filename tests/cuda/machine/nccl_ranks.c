/*
 * The back end's collectives on one GPU or two, a process for each. It needs no MPI.
 *
 *   nccl_ranks 1|2
 */
#include "backend/collectives.h"
#include "backend/cuda/cuda_backend.h"
#include "base/memory.h"
#include "verdict.h"

#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum { BLOCK = 1 << 16, ELEMENTS = 2 * BLOCK };
enum collective { ALL_REDUCE, REDUCE_SCATTER, ALL_GATHER, BROADCAST, SEND, COLLECTIVES };
static const char *const names[] = {"all-reduce", "reduce-scatter", "all-gather", "broadcast",
                                    "send"};

static int rank, ranks;
static float host[ELEMENTS];

/* Whole numbers, whose sums are exact. */
static float given_by(int giver, int i)
{
    return (float)((giver + 1) * (i % 1009));
}

/* Each collective works in place, and leaves the rest of the buffer as it was. */
static float expected(enum collective collective, int i)
{
    const float sum = given_by(0, i) + (ranks == 2 ? given_by(1, i) : 0);
    switch (collective) {
    case ALL_REDUCE:
        return sum;
    case REDUCE_SCATTER:
        return i / BLOCK == rank ? sum : given_by(rank, i);
    case ALL_GATHER:
        return given_by(i / BLOCK, i);
    default:
        return given_by(0, i);
    }
}

static enum status check(struct device *device, enum collective collective, float *buffer,
                         struct error *error)
{
    const struct collectives *nccl = cuda_backend.collectives;
    const int count = ranks * BLOCK;
    const size_t bytes = (size_t)count * sizeof *host;
    for (int i = 0; i < count; i++)
        host[i] = given_by(rank, i);
    TRY(device_copy_now(device, buffer, host, bytes, error));
    if (collective == ALL_REDUCE)
        nccl->all_reduce(device, buffer, buffer, (size_t)count, DT_F32);
    else if (collective == REDUCE_SCATTER)
        nccl->reduce_scatter(device, buffer, buffer, BLOCK);
    else if (collective == ALL_GATHER)
        nccl->all_gather(device, buffer, buffer, BLOCK);
    else if (collective == BROADCAST)
        nccl->broadcast(device, buffer, buffer, bytes, 0);
    else if (rank == 0)
        nccl->send(device, buffer, bytes, 1);
    else
        nccl->receive(device, buffer, bytes, 0);
    TRY(cuda_backend.sync(device, error));
    TRY(nccl->check(device, error));
    TRY(device_copy_now(device, host, buffer, bytes, error));
    for (int i = 0; i < count; i++)
        if (host[i] != expected(collective, i))
            return FAIL(error, ST_WRONG_RESULT, "%s gives %.9g for element %d, not %g",
                        names[collective], host[i], i, expected(collective, i));
    return ST_OK;
}

static enum status pass_invitation(struct invitation *invitation, int pipe_end, struct error *error)
{
    if (rank == 0)
        TRY(cuda_backend.collectives->invite(invitation, error));
    const ssize_t passed = rank == 0 ? write(pipe_end, invitation, sizeof *invitation)
                                     : read(pipe_end, invitation, sizeof *invitation);
    return passed == sizeof *invitation ? ST_OK : FAIL(error, ST_IO, "NCCL's id did not arrive");
}

static enum status check_all(struct device *device, int pipe_end, struct error *error)
{
    struct invitation invitation;
    void *buffer;
    TRY(cuda_backend.collectives->load(error));
    TRY(pass_invitation(&invitation, pipe_end, error));
    cuda_backend.collectives->join(device, &invitation, rank, ranks);
    TRY(cuda_backend.sync(device, error));
    enum status status = cuda_backend.allocate(device, sizeof host, &buffer, error);
    const bool has_buffer = status == ST_OK;
    for (int i = 0; status == ST_OK && i < (ranks == 2 ? COLLECTIVES : SEND); i++)
        status = check(device, (enum collective)i, buffer, error);
    cuda_backend.collectives->leave(device, status == ST_OK);
    if (has_buffer)
        cuda_backend.deallocate(device, buffer, sizeof host);
    return status;
}

static enum status run_rank(int pipe_end, struct error *error)
{
    struct device *device;
    TRY(cuda_backend.open(&(struct device_settings){.threads = 1, .gpu = rank}, &device, error));
    const enum status status = check_all(device, pipe_end, error);
    cuda_backend.close(device);
    return status;
}

int main(int count, char **words)
{
    int ends[2], ending = 0;
    struct error error;
    if (count != 2 || (strcmp(words[1], "1") != 0 && strcmp(words[1], "2") != 0) || pipe(ends) != 0)
        return 2;
    ranks = words[1][0] - '0';
    setenv("NCCL_SOCKET_IFNAME", "=lo", false);
    /* Before CUDA starts, which does not outlive a fork. */
    const pid_t second = ranks == 2 ? fork() : getpid();
    if (second < 0)
        return exit_code_of(FAIL(&error, ST_IO, "the second rank does not start"), &error);
    if (second == 0) {
        rank = 1;
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        return exit_code_of(run_rank(ends[0], &error), &error);
    }
    enum status status = run_rank(ends[1], &error);
    if (status == ST_OK && ranks == 2 && (waitpid(second, &ending, 0) < 0 || ending != 0))
        status = FAIL(&error, ST_DEVICE, "the second rank failed");
    if (status == ST_OK)
        printf("%d collectives gave the right values\n", ranks == 2 ? COLLECTIVES : SEND);
    return exit_code_of(status, &error);
}
