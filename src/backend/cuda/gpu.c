/* The back end's calls: memory, streams, events and capture. */
#include "backend/cuda/gpu.h"

#include "backend/cuda/candidates.h"
#include "backend/cuda/modules.h"
#include "base/memory.h"

#include <omp.h>

bool gpu_failed(const struct gpu *gpu)
{
    return gpu->device.error.status != ST_OK;
}

bool gpu_fail(struct gpu *gpu, enum status status, const char *format, ...)
{
    struct error *error = &gpu->device.error;
    /* A refusal is no fault of the device, and must not hide one. */
    if (gpu_failed(gpu) && !gpu->device.was_refused)
        return false;
    FORMAT_INTO(error->text, format);
    error->status = status;
    gpu->device.was_refused = false;
    error_prefix(error, "GPU %d (%s)", gpu->facts->index, gpu->facts->name);
    return false;
}

bool gpu_refuse(struct gpu *gpu, const char *call, const char *reason)
{
    if (!gpu_failed(gpu)) {
        gpu_fail(gpu, ST_DEVICE, "%s failed with %s", call, reason);
        gpu->device.was_refused = true;
    }
    return false;
}

enum status gpu_status(const struct gpu *gpu, struct error *error)
{
    if (gpu_failed(gpu))
        *error = gpu->device.error;
    return gpu->device.error.status;
}

bool gpu_accept(struct gpu *gpu, const char *call, CUresult result)
{
    return result == CUDA_SUCCESS ||
           gpu_fail(gpu, result == CUDA_ERROR_OUT_OF_MEMORY ? ST_NO_MEMORY : ST_DEVICE,
                    "%s failed with %s", call, driver_error_phrase(gpu->driver, result).text);
}

const struct gpu_facts *cuda_facts(const struct device *device)
{
    return device->backend == &cuda_backend ? ((const struct gpu *)device)->facts : NULL;
}

void gpu_make_current(struct gpu *gpu)
{
    DRIVER(gpu, cuCtxSetCurrent, gpu->context);
}

static void cuda_close(struct device *device)
{
    struct gpu *gpu = (struct gpu *)device;
    if (gpu->context)
        gpu_make_current(gpu);
    for (int i = 0; i < gpu->graph_count; i++)
        DRIVER(gpu, cuGraphExecDestroy, gpu->graphs[i]);
    if (gpu->cudnn)
        gpu->libraries->cudnnDestroy(gpu->cudnn);
    if (gpu->cublas)
        gpu->libraries->cublasLtDestroy(gpu->cublas);
    modules_release(gpu);
    for (int i = 0; i < DEVICE_EVENTS; i++)
        if (gpu->events[i])
            DRIVER(gpu, cuEventDestroy, gpu->events[i]);
    for (int i = 0; i < STREAMS && gpu->streams[i]; i++)
        DRIVER(gpu, cuStreamDestroy, gpu->streams[i]);
    if (gpu->context)
        DRIVER(gpu, cuDevicePrimaryCtxRelease, gpu->handle);
    free((void *)device->candidates);
    free(gpu->graphs);
    free(gpu);
}

static enum status keep_if_sound(struct gpu *gpu, struct error *error)
{
    const enum status status = gpu_status(gpu, error);
    if (status != ST_OK)
        cuda_close(&gpu->device);
    return status;
}

static bool enter_context(struct gpu *gpu, const struct gpu_part *part)
{
    if (part) {
        gpu->context = part->context;
        gpu->facts = &part->facts;
    }
    return DRIVER(gpu, cuCtxSetCurrent, gpu->context);
}

static enum status open_streams(int index, const struct gpu_part *part, struct gpu **opened,
                                struct error *error)
{
    const struct driver_api *driver;
    const struct gpu_facts *gpus;
    int count, lowest, highest;
    TRY(driver_load(&driver, error));
    TRY(cuda_list_gpus(&gpus, &count, error));
    if (index >= count)
        return FAIL(error, ST_UNSUPPORTED, "there is no GPU %d", index);
    struct gpu *gpu = xcalloc(1, sizeof *gpu);
    gpu->device = (struct device){&cuda_backend, .threads = 1};
    gpu->driver = driver;
    gpu->facts = &gpus[index];
    /* The primary context is the one that the libraries use. Gradients leave ahead of other work.
     */
    if (DRIVER(gpu, cuDeviceGet, &gpu->handle, index) &&
        DRIVER(gpu, cuDevicePrimaryCtxRetain, &gpu->context, gpu->handle) &&
        enter_context(gpu, part) && DRIVER(gpu, cuCtxGetStreamPriorityRange, &lowest, &highest))
        for (int i = 0; i < STREAMS && !gpu_failed(gpu); i++)
            DRIVER(gpu, cuStreamCreateWithPriority, &gpu->streams[i], CU_STREAM_NON_BLOCKING,
                   i == STREAM_COMMUNICATION ? highest : lowest);
    TRY(keep_if_sound(gpu, error));
    *opened = gpu;
    return ST_OK;
}

enum status gpu_open_bare(int index, struct gpu **opened, struct error *error)
{
    return open_streams(index, NULL, opened, error);
}

static void start_libraries(struct gpu *gpu)
{
    const struct cuda_libraries *libraries = gpu->libraries;
    const cublasStatus_t made = libraries->cublasLtCreate(&gpu->cublas);
    if (made != CUBLAS_STATUS_SUCCESS)
        gpu_fail(gpu, ST_DEVICE, "cuBLASLt does not start: %s",
                 libraries->cublasLtGetStatusName(made));
    cudnnStatus_t status = libraries->cudnnCreate(&gpu->cudnn);
    if (status == CUDNN_STATUS_SUCCESS)
        status = libraries->cudnnSetStream(gpu->cudnn, gpu->streams[STREAM_COMPUTE]);
    if (status != CUDNN_STATUS_SUCCESS)
        gpu_fail(gpu,
                 status == CUDNN_STATUS_NOT_SUPPORTED_ARCH_MISMATCH ? ST_UNSUPPORTED : ST_DEVICE,
                 "cuDNN does not start: %s", libraries->cudnnGetErrorString(status));
}

/* Otherwise the libraries would compute in fp32, under another name. */
static bool has_precision(struct gpu *gpu)
{
    enum { AMPERE = 80 };
    const enum precision precision = gpu->device.precision;
    const char *override = getenv("NVIDIA_TF32_OVERRIDE");
    if (precision == PRECISION_TF32 && override && strcmp(override, "0") == 0)
        return gpu_fail(gpu, ST_UNSUPPORTED, "NVIDIA_TF32_OVERRIDE=0 turns TF32 off");
    if ((precision == PRECISION_TF32 || precision == PRECISION_BF16) &&
        gpu->facts->capability < AMPERE)
        return gpu_fail(gpu, ST_UNSUPPORTED,
                        "%s needs Ampere or a later GPU. This one has fp32 and fp16",
                        precision == PRECISION_TF32 ? "TF32" : "bf16");
    return true;
}

static bool cudnn_knows(struct gpu *gpu)
{
    enum { TURING = 75, FIRST_CUDNN_FROM_TURING_ON = 91100 };
    return gpu->facts->capability >= TURING ||
           gpu->libraries->cudnn_version < FIRST_CUDNN_FROM_TURING_ON ||
           gpu_fail(gpu, ST_UNSUPPORTED,
                    "cuDNN 9.10.2 is the last for GPUs before Turing. List its folder in "
                    "TRAINMARK_CUDA_PATH");
}

static enum status cuda_open(const struct device_settings *settings, struct device **device,
                             struct error *error)
{
    const struct cuda_libraries *libraries;
    struct gpu *gpu;
    TRY(cuda_libraries_load(&libraries, error));
    TRY(open_streams(settings->gpu, settings->part, &gpu, error));
    /* The host's threads make initial weights, and what the checks expect. */
    omp_set_num_threads(settings->threads);
    gpu->libraries = libraries;
    gpu->device.threads = settings->threads;
    gpu->device.precision = settings->precision;
    gpu->device.is_eager = settings->is_eager;
    gpu->device.candidates = cuda_list_candidates();
    gpu->device.plain = &cuda_plain_kernel;
    if (has_precision(gpu) && cudnn_knows(gpu) && compiler_knows(gpu))
        start_libraries(gpu);
    TRY(keep_if_sound(gpu, error));
    *device = &gpu->device;
    return ST_OK;
}

static size_t cuda_available_bytes(struct device *device)
{
    size_t available, total;
    return DRIVER((struct gpu *)device, cuMemGetInfo, &available, &total) ? available : 0;
}

static void cuda_set(struct device *device, enum stream stream, void *memory, uint8_t byte,
                     size_t bytes)
{
    struct gpu *gpu = (struct gpu *)device;
    DRIVER(gpu, cuMemsetD8Async, (CUdeviceptr)memory, byte, bytes, gpu->streams[stream]);
}

static enum status cuda_sync(struct device *device, struct error *error)
{
    struct gpu *gpu = (struct gpu *)device;
    for (int i = 0; i < STREAMS; i++)
        DRIVER(gpu, cuStreamSynchronize, gpu->streams[i]);
    return gpu_status(gpu, error);
}

static enum status cuda_allocate(struct device *device, size_t bytes, void **memory,
                                 struct error *error)
{
    struct gpu *gpu = (struct gpu *)device;
    CUdeviceptr address = 0;
    const CUresult result = gpu->driver->cuMemAlloc(&address, MAX(bytes, 1));
    *memory = NULL;
    if (result == CUDA_ERROR_OUT_OF_MEMORY)
        return FAIL(error, ST_NO_MEMORY,
                    "GPU %d (%s) is out of memory: %s were asked for, and %s are free",
                    gpu->facts->index, gpu->facts->name, format_bytes((double)bytes).text,
                    format_bytes((double)cuda_available_bytes(device)).text);
    if (!gpu_accept(gpu, "cuMemAlloc", result))
        return gpu_status(gpu, error);
    memcpy(memory, &address, sizeof *memory);
    gpu->allocated += bytes;
    device->most_allocated = MAX(device->most_allocated, gpu->allocated);
    cuda_set(device, STREAM_COMPUTE, *memory, 0, MAX(bytes, 1));
    return cuda_sync(device, error);
}

static void cuda_deallocate(struct device *device, void *memory, size_t bytes)
{
    struct gpu *gpu = (struct gpu *)device;
    struct error ignored;
    cuda_sync(device, &ignored);
    if (memory && DRIVER(gpu, cuMemFree, (CUdeviceptr)memory))
        gpu->allocated -= bytes;
}

static void cuda_copy(struct device *device, enum stream stream, void *to, const void *from,
                      size_t bytes)
{
    struct gpu *gpu = (struct gpu *)device;
    if (bytes)
        DRIVER(gpu, cuMemcpyAsync, (CUdeviceptr)to, (CUdeviceptr)from, bytes, gpu->streams[stream]);
}

static enum status cuda_pin(struct device *device, void *memory, size_t bytes, struct error *error)
{
    struct gpu *gpu = (struct gpu *)device;
    const CUresult result =
        gpu->driver->cuMemHostRegister(memory, bytes, CU_MEMHOSTREGISTER_PORTABLE);
    if (result != CUDA_SUCCESS)
        return FAIL(error, ST_NO_MEMORY, "cannot pin %s of host memory: %s",
                    format_bytes((double)bytes).text,
                    driver_error_phrase(gpu->driver, result).text);
    return ST_OK;
}

static void cuda_unpin(struct device *device, void *memory)
{
    struct error ignored;
    cuda_sync(device, &ignored);
    DRIVER((struct gpu *)device, cuMemHostUnregister, memory);
}

static void cuda_record(struct device *device, enum stream stream, int event)
{
    struct gpu *gpu = (struct gpu *)device;
    if (gpu->events[event] || DRIVER(gpu, cuEventCreate, &gpu->events[event], CU_EVENT_DEFAULT))
        DRIVER(gpu, cuEventRecord, gpu->events[event], gpu->streams[stream]);
}

static void cuda_wait(struct device *device, enum stream stream, int event)
{
    struct gpu *gpu = (struct gpu *)device;
    if (gpu->events[event])
        DRIVER(gpu, cuStreamWaitEvent, gpu->streams[stream], gpu->events[event],
               CU_EVENT_WAIT_DEFAULT);
}

static double cuda_seconds(struct device *device, int from_event, int to_event)
{
    struct gpu *gpu = (struct gpu *)device;
    float milliseconds = NAN;
    DRIVER(gpu, cuEventElapsedTime, &milliseconds, gpu->events[from_event], gpu->events[to_event]);
    return 1e-3 * milliseconds;
}

/* Local to this thread, since NCCL's own threads make calls that would end a global capture. */
static void cuda_capture_begin(struct device *device)
{
    struct gpu *gpu = (struct gpu *)device;
    DRIVER(gpu, cuStreamBeginCapture, gpu->streams[STREAM_COMPUTE],
           CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
}

static void *cuda_capture_end(struct device *device)
{
    struct gpu *gpu = (struct gpu *)device;
    CUgraph graph;
    CUgraphExec ready = NULL;
    const CUresult ended = gpu->driver->cuStreamEndCapture(gpu->streams[STREAM_COMPUTE], &graph);
    if (ended != CUDA_SUCCESS) {
        gpu_refuse(gpu, "capture", driver_error_phrase(gpu->driver, ended).text);
        return NULL;
    }
    /* Or its first launch would be timed with the upload. */
    if (DRIVER(gpu, cuGraphInstantiateWithFlags, &ready, graph, 0)) {
        APPEND(gpu->graphs, gpu->graph_count, ready);
        DRIVER(gpu, cuGraphUpload, ready, gpu->streams[STREAM_COMPUTE]);
    }
    DRIVER(gpu, cuGraphDestroy, graph);
    return ready;
}

static void cuda_discard(struct device *device, void *captured)
{
    struct gpu *gpu = (struct gpu *)device;
    for (int i = 0; i < gpu->graph_count; i++) {
        if (gpu->graphs[i] == captured) {
            DRIVER(gpu, cuGraphExecDestroy, captured);
            gpu->graphs[i] = gpu->graphs[--gpu->graph_count];
        }
    }
}

static void cuda_replay(struct device *device, void *captured)
{
    struct gpu *gpu = (struct gpu *)device;
    DRIVER(gpu, cuGraphLaunch, captured, gpu->streams[STREAM_COMPUTE]);
}

const struct backend cuda_backend = {
    .name = "cuda",
    .epilogues = EPILOGUE_ALL,
    .class_multiple = 64,
    .collectives = &nccl_collectives,
    .open = cuda_open,
    .close = cuda_close,
    .available_bytes = cuda_available_bytes,
    .allocate = cuda_allocate,
    .deallocate = cuda_deallocate,
    .copy = cuda_copy,
    .set = cuda_set,
    .pin = cuda_pin,
    .unpin = cuda_unpin,
    .record = cuda_record,
    .wait = cuda_wait,
    .seconds = cuda_seconds,
    .sync = cuda_sync,
    .capture_begin = cuda_capture_begin,
    .capture_end = cuda_capture_end,
    .replay = cuda_replay,
    .discard = cuda_discard,
};
