/* The driver's calls that are used. Every driver from CUDA 12.0 on has them. */
#pragma once

#include "backend/cuda/cuda_backend.h"
#include "system/vendor_library.h"

#include <cuda.h>

/* Its second version came with 12.8, and differs only in reporting earlier errors. */
#undef cuEventElapsedTime
CUresult CUDAAPI cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end);

/* clang-format off */
#define DRIVER_CALLS(X)                                                                            \
    X(cuInit) X(cuDriverGetVersion) X(cuGetErrorName) X(cuGetErrorString)                          \
    X(cuDeviceGetCount) X(cuDeviceGet) X(cuDeviceGetName) X(cuDeviceGetUuid_v2)                    \
    X(cuDeviceGetPCIBusId) X(cuDeviceGetAttribute) X(cuDeviceTotalMem)                             \
    X(cuDevicePrimaryCtxRetain) X(cuDevicePrimaryCtxRelease) X(cuCtxSetCurrent)                    \
    X(cuCtxGetStreamPriorityRange)                                                                 \
    X(cuMemGetInfo) X(cuMemAlloc) X(cuMemFree) X(cuMemHostRegister) X(cuMemHostUnregister)         \
    X(cuMemcpyAsync) X(cuMemsetD8Async)                                                            \
    X(cuDeviceCanAccessPeer) X(cuCtxEnablePeerAccess) X(cuMemcpyPeerAsync)                         \
    X(cuStreamCreateWithPriority) X(cuStreamDestroy) X(cuStreamSynchronize) X(cuStreamWaitEvent)   \
    X(cuEventCreate) X(cuEventDestroy) X(cuEventRecord) X(cuEventElapsedTime)                      \
    X(cuStreamBeginCapture) X(cuStreamEndCapture) X(cuGraphInstantiateWithFlags)                   \
    X(cuGraphUpload) X(cuGraphLaunch) X(cuGraphDestroy) X(cuGraphExecDestroy)                      \
    X(cuOccupancyMaxActiveBlocksPerMultiprocessor)                                                 \
    X(cuModuleLoadData) X(cuModuleUnload) X(cuModuleGetFunction) X(cuLaunchKernel)
/* clang-format on */

struct driver_api {
    DRIVER_CALLS(VENDOR_POINTER)
    int version; /* the newest CUDA that it runs: 13000 for 13.0 */
};

/* Opens and initialises it. */
enum status driver_load(const struct driver_api **, struct error *);
json_t *driver_describe(void);

/* "CUDA_ERROR_OUT_OF_MEMORY (out of memory)" */
struct phrase driver_error_phrase(const struct driver_api *, CUresult);
