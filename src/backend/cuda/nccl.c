#include "backend/cuda/nccl_collectives.h"

#include "backend/cuda/kernels/arguments.h"
#include "backend/cuda/modules.h"
#include "base/memory.h"

#include <nccl.h>

/* clang-format off */
#define NCCL_CALLS(X)                                                                              \
    X(ncclGetVersion) X(ncclGetErrorString) X(ncclGetLastError) X(ncclGetUniqueId)                 \
    X(ncclCommInitRank) X(ncclCommDestroy) X(ncclCommAbort) X(ncclCommGetAsyncError)               \
    X(ncclAllReduce) X(ncclReduceScatter) X(ncclAllGather) X(ncclBroadcast) X(ncclSend) X(ncclRecv)
/* clang-format on */

static struct nccl_api {
    NCCL_CALLS(VENDOR_POINTER)
} api;

#define SYMBOL(name) VENDOR_SYMBOL(nccl_api, name)
static const struct vendor_symbol symbols[] = {NCCL_CALLS(SYMBOL){0}};

static struct vendor_library library = {
    "NCCL", false, "Install PyTorch for CUDA, whose wheels have it, or NVIDIA's own package"};

_Static_assert(sizeof(struct invitation) == sizeof(ncclUniqueId), "an invitation is NCCL's id");

static enum status load(struct error *error)
{
    int code = 0;
    TRY(vendor_library_open(&library, "libnccl.so.2", symbols, &api, error));
    if (api.ncclGetVersion(&code) == ncclSuccess)
        library.version = format_phrase("%d.%d.%d", code / 10000, code / 100 % 100, code % 100);
    return ST_OK;
}

json_t *nccl_describe(void)
{
    struct error ignored;
    load(&ignored);
    return vendor_library_describe(&library);
}

/* A result says little, and the last line that NCCL logged says the rest. */
static enum status explain(const char *call, ncclResult_t result, struct error *error)
{
    const char *logged = api.ncclGetLastError(NULL);
    return FAIL(error, ST_DEVICE, "%s failed with %s%s%s", call, api.ncclGetErrorString(result),
                logged && *logged ? ": " : "", logged ? logged : "");
}

static void accept_result(struct gpu *gpu, const char *call, ncclResult_t result)
{
    struct error error;
    if (result != ncclSuccess)
        gpu_fail(gpu, explain(call, result, &error), "%s", error.text);
}

static enum status invite(struct invitation *invitation, struct error *error)
{
    ncclUniqueId id = {0};
    const ncclResult_t result = api.ncclGetUniqueId(&id);
    memcpy(invitation, &id, sizeof id);
    return result == ncclSuccess ? ST_OK : explain("ncclGetUniqueId", result, error);
}

static void join(struct device *device, const struct invitation *invitation, int rank, int ranks)
{
    struct gpu *gpu = (struct gpu *)device;
    ncclUniqueId id;
    memcpy(&id, invitation, sizeof id);
    gpu->sums.rank = rank;
    accept_result(gpu, "ncclCommInitRank",
                  api.ncclCommInitRank(&gpu->sums.communicator, ranks, id, rank));
}

static void leave(struct device *device, bool is_orderly)
{
    struct gpu_sums *sums = &((struct gpu *)device)->sums;
    (is_orderly ? api.ncclCommDestroy : api.ncclCommAbort)(sums->communicator);
    sums->communicator = NULL;
}

static enum status check(struct device *device, struct error *error)
{
    ncclResult_t state = ncclSuccess;
    const ncclResult_t asked =
        api.ncclCommGetAsyncError(((struct gpu *)device)->sums.communicator, &state);
    if (asked != ncclSuccess)
        return explain("ncclCommGetAsyncError", asked, error);
    return state == ncclSuccess || state == ncclInProgress
               ? ST_OK
               : explain("a collective of NCCL", state, error);
}

/* Every collective ends with these two arguments. */
#define ENQUEUE(device, call, ...)                                                                 \
    do {                                                                                           \
        struct gpu *gpu_ = (struct gpu *)(device);                                                 \
        if (!gpu_failed(gpu_))                                                                     \
            accept_result(gpu_, #call,                                                             \
                          api.call(__VA_ARGS__, gpu_->sums.communicator,                           \
                                   gpu_->streams[STREAM_COMMUNICATION]));                          \
    } while (0)

static void all_reduce(struct device *device, void *to, const void *from, size_t count,
                       enum dtype dtype)
{
    const ncclDataType_t type = dtype == DT_F16    ? ncclFloat16
                                : dtype == DT_BF16 ? ncclBfloat16
                                                   : ncclFloat32;
    ENQUEUE(device, ncclAllReduce, from, to, count, type, ncclSum);
}

static size_t own_block(const struct device *device, size_t count)
{
    return (size_t)((const struct gpu *)device)->sums.rank * count;
}

static void reduce_scatter(struct device *device, float *to, const float *from, size_t count)
{
    ENQUEUE(device, ncclReduceScatter, from, to + own_block(device, count), count, ncclFloat32,
            ncclSum);
}

static void all_gather(struct device *device, float *to, const float *from, size_t count)
{
    ENQUEUE(device, ncclAllGather, from + own_block(device, count), to, count, ncclFloat32);
}

static void broadcast(struct device *device, void *to, const void *from, size_t bytes, int root)
{
    ENQUEUE(device, ncclBroadcast, from, to, bytes, ncclUint8, root);
}

static void send_to(struct device *device, const void *from, size_t bytes, int peer)
{
    ENQUEUE(device, ncclSend, from, bytes, ncclUint8, peer);
}

static void receive_from(struct device *device, void *to, size_t bytes, int peer)
{
    ENQUEUE(device, ncclRecv, to, bytes, ncclUint8, peer);
}

static void prepare(struct device *device, enum dtype wire)
{
    struct gpu *gpu = (struct gpu *)device;
    const struct flavour flavour = {wire, PACK_BYTES / (int)dtype_bytes(wire)};
    gpu->sums.width = flavour.width;
    gpu->sums.add = gpu_function(gpu, "exchange.h", "add_gradients", flavour);
    gpu->sums.narrow = gpu_function(gpu, "exchange.h", "narrow_gradients", flavour);
    gpu->sums.widen = gpu_function(gpu, "exchange.h", "widen_gradients", flavour);
}

static void launch(struct device *device, enum stream stream, CUfunction function, void *to,
                   const void *from, size_t count)
{
    struct gpu *gpu = (struct gpu *)device;
    const struct exchange_arguments arguments = {to, from,
                                                 divide_up((int64_t)count, gpu->sums.width)};
    gpu_launch(gpu, stream, function, grid_over(gpu, arguments.packs), &arguments,
               sizeof arguments);
}

static void add(struct device *device, enum stream stream, float *to, const float *addend,
                size_t count)
{
    launch(device, stream, ((struct gpu *)device)->sums.add, to, addend, count);
}

static void narrow(struct device *device, enum stream stream, void *wire, const float *from,
                   size_t count)
{
    launch(device, stream, ((struct gpu *)device)->sums.narrow, wire, from, count);
}

static void widen(struct device *device, enum stream stream, float *to, const void *wire,
                  size_t count)
{
    launch(device, stream, ((struct gpu *)device)->sums.widen, to, wire, count);
}

const struct collectives nccl_collectives = {
    .prepare = prepare,
    .add = add,
    .narrow = narrow,
    .widen = widen,
    .load = load,
    .invite = invite,
    .join = join,
    .leave = leave,
    .check = check,
    .all_reduce = all_reduce,
    .reduce_scatter = reduce_scatter,
    .all_gather = all_gather,
    .broadcast = broadcast,
    .send = send_to,
    .receive = receive_from,
};
