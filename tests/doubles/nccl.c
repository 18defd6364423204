/* NCCL between the processes of one machine, through shared memory. As the real one does, it waits
 * without end for a rank that does not come. */
#include "doubles.h"

#include "graph/plain.h"

#include <fcntl.h>
#include <nccl.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { CHUNK_BYTES = 256 << 10, NOBODY = 0 };
enum kind { ALL_REDUCE, REDUCE_SCATTER, ALL_GATHER, BROADCAST, SEND, RECEIVE, DESTROY };

/* What the ranks of one call must agree on. */
struct terms {
    int64_t kind, type, root;
    size_t count;
};

struct desk {
    _Atomic long meetings;
    _Atomic int addressee; /* of what a send has left here: that rank + 1, or NOBODY */
    int process, gpu;
    struct terms terms;
    char chunk[CHUNK_BYTES];
};

struct ncclComm {
    struct desk *desks; /* shared, by rank */
    int rank, ranks, gpu;
    long enqueued, begun, ended;
    _Atomic ncclResult_t state;
};

struct work {
    ncclComm_t comm;
    struct terms terms;
    const char *from;
    char *to;
};

static const size_t SHARED_BYTES = DOUBLE_MAX_GPUS * sizeof(struct desk);
static _Atomic(const char *) last_error = "";

static ncclResult_t fail(ncclResult_t result, const char *text)
{
    last_error = text;
    return result;
}

static void give_way(ncclComm_t comm, int awaited, int *turns)
{
    enum { SPINS = 200 };
    const int process = comm->desks[awaited].process;
    if (++*turns < SPINS) {
        sched_yield();
        return;
    }
    usleep(100);
    if (process && kill(process, 0) != 0)
        comm->state = fail(ncclRemoteError, "connection closed by remote peer");
}

static void meet(ncclComm_t comm)
{
    const long meeting = ++comm->desks[comm->rank].meetings;
    for (int rank = 0, turns = 0; rank < comm->ranks; rank++)
        while (comm->desks[rank].meetings < meeting)
            give_way(comm, rank, &turns);
}

static _Noreturn void hang(void)
{
    for (;;)
        pause();
}

static void compare_terms(const struct terms *own, const struct terms *other)
{
    if (memcmp(own, other, sizeof *own) == 0)
        return;
    double_violation("the ranks' calls of NCCL do not match");
    abort();
}

static void meet_on(ncclComm_t comm, const struct terms *terms)
{
    comm->desks[comm->rank].terms = *terms;
    meet(comm);
    for (int rank = 0; rank < comm->ranks; rank++)
        compare_terms(terms, &comm->desks[rank].terms);
}

static size_t size_of(int64_t type)
{
    return type == ncclFloat32 ? 4 : type == ncclUint8 ? 1 : 2;
}

/* In the type itself, and in the same order on every rank. */
static void add_chunks(ncclComm_t comm, int64_t type, void *to, size_t bytes)
{
    const enum dtype dtype = type == ncclFloat16 ? DT_F16 : type == ncclBfloat16 ? DT_BF16 : DT_F32;
    memcpy(to, comm->desks[0].chunk, bytes);
    for (int rank = 1; rank < comm->ranks; rank++)
        for (int64_t i = 0; i < (int64_t)(bytes / size_of(type)); i++)
            element_store(dtype, to, i,
                          element_load(dtype, to, i) +
                              element_load(dtype, comm->desks[rank].chunk, i));
}

static void share_chunk(const struct work *work, int block, size_t at, size_t bytes)
{
    ncclComm_t comm = work->comm;
    const struct terms *terms = &work->terms;
    const size_t block_bytes = terms->count * size_of(terms->type);
    if (terms->kind != BROADCAST || terms->root == comm->rank)
        memcpy(comm->desks[comm->rank].chunk, work->from + (size_t)block * block_bytes + at, bytes);
    meet_on(comm, terms);
    if (terms->kind == ALL_REDUCE || (terms->kind == REDUCE_SCATTER && block == comm->rank))
        add_chunks(comm, terms->type, work->to + at, bytes);
    if (terms->kind == BROADCAST)
        memcpy(work->to + at, comm->desks[terms->root].chunk, bytes);
    for (int rank = 0; terms->kind == ALL_GATHER && rank < comm->ranks; rank++)
        memcpy(work->to + (size_t)rank * block_bytes + at, comm->desks[rank].chunk, bytes);
    meet(comm);
}

/* A send does not end until it has been received. `root` is the other rank. */
static void pass_chunk(const struct work *work, size_t at, size_t bytes)
{
    ncclComm_t comm = work->comm;
    const int peer = (int)work->terms.root;
    const bool sends = work->terms.kind == SEND;
    const struct terms terms = {SEND, work->terms.type, .count = work->terms.count};
    struct desk *desk = &comm->desks[sends ? comm->rank : peer];
    if (sends) {
        desk->terms = terms;
        memcpy(desk->chunk, work->from + at, bytes);
        desk->addressee = peer + 1;
    }
    for (int turns = 0; desk->addressee != (sends ? NOBODY : comm->rank + 1);)
        give_way(comm, peer, &turns);
    if (!sends) {
        compare_terms(&terms, &desk->terms);
        memcpy(work->to + at, desk->chunk, bytes);
        desk->addressee = NOBODY;
    }
}

static bool is_due(const char *fault, ncclComm_t comm, long number)
{
    const long first = double_fault(fault, comm->gpu);
    return first && number >= first;
}

static void run(const void *arguments)
{
    const struct work *work = arguments;
    ncclComm_t comm = work->comm;
    const int64_t kind = work->terms.kind;
    const size_t bytes = work->terms.count * size_of(work->terms.type);
    const long number = ++comm->begun;
    if (is_due("nccl-kill", comm, number))
        raise(SIGKILL);
    if (is_due("nccl-async", comm, number))
        comm->state = fail(ncclSystemError, "a link went down");
    if (comm->state != ncclSuccess || is_due("nccl-hang", comm, number))
        hang();
    const long delay = double_fault(kind == SEND ? "nccl-slow-send" : "nccl-slow-sum", comm->gpu);
    if (delay && (kind == SEND || kind == ALL_REDUCE))
        usleep(1000 * (unsigned)delay);
    for (int block = 0; block < (kind == REDUCE_SCATTER ? comm->ranks : 1); block++) {
        for (size_t at = 0; at < bytes; at += CHUNK_BYTES) {
            const size_t some = bytes - at < CHUNK_BYTES ? bytes - at : CHUNK_BYTES;
            if (kind == SEND || kind == RECEIVE)
                pass_chunk(work, at, some);
            else
                share_chunk(work, block, at, some);
        }
    }
    if (kind == ALL_REDUCE && is_due("nccl-wrong-sum", comm, number))
        work->to[2] ^= 1;
    comm->ended++;
}

/* The buffers are apart, or the smaller is this rank's block of the larger. */
static bool has_sound_buffers(const struct work *work)
{
    const struct ncclComm *comm = work->comm;
    const int64_t kind = work->terms.kind;
    const size_t size = size_of(work->terms.type), block = work->terms.count * size;
    const size_t all = block * (size_t)comm->ranks, own = block * (size_t)comm->rank;
    const bool reads = kind != RECEIVE && (kind != BROADCAST || work->terms.root == comm->rank);
    const size_t read = kind == REDUCE_SCATTER ? all : block;
    const size_t written = kind == ALL_GATHER ? all : block;
    const uintptr_t from = (uintptr_t)work->from, to = (uintptr_t)work->to;
    if (reads && (from % size || !double_is_device_range(work->from, read)))
        return false;
    if (kind != SEND && (to % size || !double_is_device_range(work->to, written)))
        return false;
    return !reads || kind == SEND || from + read <= to || to + written <= from ||
           from + (kind == REDUCE_SCATTER ? own : 0) == to + (kind == ALL_GATHER ? own : 0);
}

static ncclResult_t enqueue(struct work work, ncclRedOp_t op, cudaStream_t stream)
{
    ncclComm_t comm = work.comm;
    const struct terms terms = work.terms;
    const bool adds = terms.kind == ALL_REDUCE || terms.kind == REDUCE_SCATTER;
    const bool is_float =
        terms.type == ncclFloat32 || terms.type == ncclFloat16 || terms.type == ncclBfloat16;
    if (!comm || comm->gpu != double_current_gpu())
        return VIOLATION(ncclInvalidArgument, "the communicator is not that of the current GPU");
    if (op != ncclSum || !(is_float || (terms.type == ncclUint8 && !adds)))
        return VIOLATION(ncclInvalidArgument, "that type or reduction is not modelled");
    if (terms.root < 0 || terms.root >= comm->ranks ||
        (terms.kind >= SEND && terms.root == comm->rank))
        return VIOLATION(ncclInvalidArgument, "rank %d is no fit root or peer", (int)terms.root);
    if (!terms.count || !has_sound_buffers(&work))
        return VIOLATION(ncclInvalidArgument, "NCCL's buffers are empty, out of range or overlap");
    if (double_is_capturing(stream))
        return VIOLATION(ncclInvalidUsage, "capturing NCCL is not modelled");
    if (is_due("nccl-call", comm, ++comm->enqueued))
        return fail(ncclInternalError, "no proxy thread");
    return double_enqueue(stream, run, &work, sizeof work) == CUDA_SUCCESS
               ? ncclSuccess
               : fail(ncclUnhandledCudaError, "a launch failed");
}

ncclResult_t ncclAllReduce(const void *sendbuff, void *recvbuff, size_t count,
                           ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
                           cudaStream_t stream)
{
    return enqueue((struct work){comm, {ALL_REDUCE, datatype, 0, count}, sendbuff, recvbuff}, op,
                   stream);
}

ncclResult_t ncclReduceScatter(const void *sendbuff, void *recvbuff, size_t recvcount,
                               ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
                               cudaStream_t stream)
{
    return enqueue(
        (struct work){comm, {REDUCE_SCATTER, datatype, 0, recvcount}, sendbuff, recvbuff}, op,
        stream);
}

ncclResult_t ncclAllGather(const void *sendbuff, void *recvbuff, size_t sendcount,
                           ncclDataType_t datatype, ncclComm_t comm, cudaStream_t stream)
{
    return enqueue((struct work){comm, {ALL_GATHER, datatype, 0, sendcount}, sendbuff, recvbuff},
                   ncclSum, stream);
}

ncclResult_t ncclBroadcast(const void *sendbuff, void *recvbuff, size_t count,
                           ncclDataType_t datatype, int root, ncclComm_t comm, cudaStream_t stream)
{
    return enqueue((struct work){comm, {BROADCAST, datatype, root, count}, sendbuff, recvbuff},
                   ncclSum, stream);
}

ncclResult_t ncclSend(const void *sendbuff, size_t count, ncclDataType_t datatype, int peer,
                      ncclComm_t comm, cudaStream_t stream)
{
    return enqueue((struct work){comm, {SEND, datatype, peer, count}, sendbuff}, ncclSum, stream);
}

ncclResult_t ncclRecv(void *recvbuff, size_t count, ncclDataType_t datatype, int peer,
                      ncclComm_t comm, cudaStream_t stream)
{
    return enqueue((struct work){comm, {RECEIVE, datatype, peer, count}, NULL, recvbuff}, ncclSum,
                   stream);
}

/* The memory has no name of its own, so a rank that is killed leaves nothing behind. */
ncclResult_t ncclGetUniqueId(ncclUniqueId *uniqueId)
{
    const int descriptor = memfd_create("nccl double", MFD_CLOEXEC);
    if (descriptor < 0 || ftruncate(descriptor, (off_t)SHARED_BYTES) != 0)
        return fail(ncclSystemError, "no shared memory");
    snprintf(uniqueId->internal, sizeof uniqueId->internal, "/proc/%d/fd/%d", (int)getpid(),
             descriptor);
    return ncclSuccess;
}

static void log_settings(void)
{
    FILE *log = getenv("NCCL_DEBUG_FILE") ? fopen(getenv("NCCL_DEBUG_FILE"), "a") : NULL;
    for (char **entry = environ; log && *entry; entry++)
        if (strncmp(*entry, "NCCL_", strlen("NCCL_")) == 0)
            fprintf(log, "%s\n", *entry);
    if (log)
        fclose(log);
}

ncclResult_t ncclCommInitRank(ncclComm_t *comm, int nranks, ncclUniqueId commId, int rank)
{
    const int gpu = double_current_gpu();
    if (gpu < 0 || rank < 0 || rank >= nranks || nranks > DOUBLE_MAX_GPUS)
        return VIOLATION(ncclInvalidArgument, "ncclCommInitRank needs a context and a sound rank");
    if (double_fault("nccl-init", gpu))
        return fail(ncclSystemError, "no socket interface found");
    const int descriptor = open(commId.internal, O_RDWR);
    struct desk *desks =
        mmap(NULL, SHARED_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
    if (desks == MAP_FAILED)
        return VIOLATION(ncclInvalidArgument, "that id is not from ncclGetUniqueId");
    close(descriptor);
    log_settings();
    *comm = double_allocate(sizeof **comm);
    **comm = (struct ncclComm){desks, rank, nranks, gpu};
    desks[rank].process = getpid();
    desks[rank].gpu = gpu;
    meet_on(*comm, &(struct terms){.count = (size_t)nranks});
    meet(*comm);
    for (int other = 0; other < nranks; other++)
        if (other != rank && desks[other].gpu == gpu)
            return VIOLATION(ncclInvalidUsage, "ranks %d and %d are on one GPU", rank, other);
    return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t comm)
{
    if (comm)
        munmap(comm->desks, SHARED_BYTES);
    free(comm);
    return ncclSuccess;
}

/* The real one too may wait for the other ranks of its host. */
ncclResult_t ncclCommDestroy(ncclComm_t comm)
{
    if (comm->ended != comm->enqueued)
        return VIOLATION(ncclInvalidUsage, "a communicator was destroyed with work in flight");
    meet_on(comm, &(struct terms){DESTROY});
    return ncclCommAbort(comm);
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *asyncError)
{
    if (!comm)
        return VIOLATION(ncclInvalidArgument, "ncclCommGetAsyncError has no communicator");
    *asyncError = comm->state;
    return ncclSuccess;
}

ncclResult_t ncclGetVersion(int *version)
{
    *version = NCCL_VERSION_CODE;
    return ncclSuccess;
}

const char *ncclGetErrorString(ncclResult_t result)
{
    static const char *const names[] = {
        "no error",          "a CUDA error",        "a system error",
        "an internal error", "an invalid argument", "invalid usage",
        "a remote error"};
    return (int)result < LENGTH(names) ? names[result] : "an unknown result";
}

const char *ncclGetLastError(ncclComm_t comm)
{
    (void)comm;
    return last_error;
}
