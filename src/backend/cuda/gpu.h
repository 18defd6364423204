/* An open GPU, for the files of this folder. */
#pragma once

#include "backend/cuda/libraries.h"
#include "backend/cuda/nccl_collectives.h"

enum { STREAMS = STREAM_COMMUNICATION + 1 };

struct gpu {
    struct device device;
    const struct driver_api *driver;
    const struct cuda_libraries *libraries; /* NULL if it was opened only to copy */
    const struct gpu_facts *facts;
    CUdevice handle;
    CUcontext context;
    CUstream streams[STREAMS];
    CUevent events[DEVICE_EVENTS]; /* each made when it is first recorded */
    size_t allocated;

    cudnnHandle_t cudnn;
    struct attention_engine *attention_engines; /* those in use */
    cublasLtHandle_t cublas;
    struct module *modules;
    int module_count;
    CUgraphExec *graphs;
    int graph_count;
    struct gpu_sums sums;
};

struct gpu_part {
    CUcontext context;
    struct gpu_facts facts; /* with its own multiprocessors */
};

static inline struct gpu *gpu_of(const struct kernel *kernel)
{
    return (struct gpu *)kernel->device;
}

/* With a context and streams but no kernels, so it needs only the driver. The back end's calls
 * work on it, and close it. Opening makes it current: see gpu_make_current. */
enum status gpu_open_bare(int index, struct gpu **, struct error *);
/* A thread calls this before it turns to another GPU than the one that it last used. */
void gpu_make_current(struct gpu *);

/* Keeps the first error, for sync to report. Returns false. */
bool gpu_fail(struct gpu *, enum status, const char *format, ...) PRINTF_LIKE(3);
/* The same for a library that would not run a kernel, after which another may be tried. A fault of
 * the GPU sticks to its context, so the next sync still reports that. */
bool gpu_refuse(struct gpu *, const char *call, const char *reason);
bool gpu_failed(const struct gpu *);
/* Gives the error that was kept. */
enum status gpu_status(const struct gpu *, struct error *);

/* Whether the driver's call succeeded. If not, the GPU has failed. */
bool gpu_accept(struct gpu *, const char *call, CUresult);
#define DRIVER(gpu, call, ...) gpu_accept((gpu), #call, (gpu)->driver->call(__VA_ARGS__))
