#include "backend/cuda/kernels/arguments.h"
#include "backend/cuda/kernels/load_arguments.h"
#include "backend/cuda/modules.h"

void cuda_run_load(struct device *device, const char *name, const struct load_arguments *arguments)
{
    struct gpu *gpu = (struct gpu *)device;
    const int64_t threads = (int64_t)gpu->facts->multiprocessors * LOAD_THREADS_PER_MULTIPROCESSOR;
    CUfunction function = gpu_function(gpu, "loads.h", name, (struct flavour){DT_F32, 1});
    LAUNCH(gpu, function, ((struct grid){{threads / BLOCK_THREADS}, BLOCK_THREADS}), *arguments);
}
