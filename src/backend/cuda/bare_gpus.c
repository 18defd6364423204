#include "backend/cuda/bare_gpus.h"

#include "backend/cuda/gpu.h"

static enum status open_bare(int index, struct device **device, struct error *error)
{
    struct gpu *gpu;
    TRY(gpu_open_bare(index, &gpu, error));
    *device = &gpu->device;
    return ST_OK;
}

static void turn_to(struct device *device)
{
    gpu_make_current((struct gpu *)device);
}

static bool connect_peer(struct device *from, struct device *to)
{
    struct gpu *gpu = (struct gpu *)from, *peer = (struct gpu *)to;
    int is_possible = 0;
    gpu_make_current(gpu);
    if (!DRIVER(gpu, cuDeviceCanAccessPeer, &is_possible, gpu->handle, peer->handle) ||
        !is_possible)
        return false;
    const CUresult result = gpu->driver->cuCtxEnablePeerAccess(peer->context, 0);
    if (result == CUDA_ERROR_TOO_MANY_PEERS || result == CUDA_ERROR_PEER_ACCESS_UNSUPPORTED)
        return false;
    return result == CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED ||
           gpu_accept(gpu, "cuCtxEnablePeerAccess", result);
}

static void copy_to_peer(struct device *from, struct device *to, void *destination,
                         const void *source, size_t bytes)
{
    struct gpu *gpu = (struct gpu *)from;
    DRIVER(gpu, cuMemcpyPeerAsync, (CUdeviceptr)destination, ((struct gpu *)to)->context,
           (CUdeviceptr)source, gpu->context, bytes, gpu->streams[STREAM_COMPUTE]);
}

const struct bare_gpus bare_gpus = {open_bare, turn_to, connect_peer, copy_to_peer};
