/* Splits the first GPU's multiprocessors between two green contexts, and has a kernel in each note
 * where it ran. The split belongs to this process alone. */
#include "backend/cuda/gpu.h"
#include "base/memory.h"
#include "verdict.h"

/* clang-format off */
#define GREEN_CALLS(X)                                                                             \
    X(cuDeviceGetDevResource) X(cuDevSmResourceSplitByCount) X(cuDevResourceGenerateDesc)          \
    X(cuGreenCtxCreate) X(cuGreenCtxDestroy) X(cuCtxFromGreenCtx) X(cuGreenCtxStreamCreate)
/* clang-format on */

static struct green_api {
    GREEN_CALLS(VENDOR_POINTER)
} api;

#define SYMBOL(name) VENDOR_SYMBOL(green_api, name)
static const struct vendor_symbol symbols[] = {GREEN_CALLS(SYMBOL){0}};
static struct vendor_library library = {"NVIDIA's driver", true, ""};

enum { PARTS = 2, BLOCKS = 1 << 14, THREADS = 256, MOST_PLACES = 1024 };

/* places[blockIdx.x] = the multiprocessor's number */
static const char KERNEL[] = ".version 7.0\n"
                             ".target sm_60\n"
                             ".address_size 64\n"
                             ".visible .entry note_place(.param .u64 places) {\n"
                             "  .reg .b32 place, block;\n"
                             "  .reg .b64 start, address;\n"
                             "  ld.param.u64 start, [places];\n"
                             "  mov.u32 place, %smid;\n"
                             "  mov.u32 block, %ctaid.x;\n"
                             "  mad.wide.u32 address, block, 4, start;\n"
                             "  st.u32 [address], place;\n"
                             "  ret;\n"
                             "}\n";

static bool accept_green(struct gpu *gpu, const char *call, CUresult result)
{
    if (result == CUDA_ERROR_NOT_SUPPORTED || result == CUDA_ERROR_NOT_PERMITTED)
        return gpu_fail(gpu, ST_UNSUPPORTED, "%s answers %s", call,
                        driver_error_phrase(gpu->driver, result).text);
    return gpu_accept(gpu, call, result);
}
#define GREEN(gpu, call, ...) accept_green((gpu), #call, api.call(__VA_ARGS__))

static bool note_places(struct gpu *gpu, CUgreenCtx green, unsigned *places)
{
    const size_t bytes = BLOCKS * sizeof *places;
    CUcontext context;
    CUstream stream;
    CUmodule module;
    CUfunction function;
    CUdeviceptr noted;
    return GREEN(gpu, cuCtxFromGreenCtx, &context, green) &&
           DRIVER(gpu, cuCtxSetCurrent, context) &&
           GREEN(gpu, cuGreenCtxStreamCreate, &stream, green, CU_STREAM_NON_BLOCKING, 0) &&
           DRIVER(gpu, cuModuleLoadData, &module, KERNEL) &&
           DRIVER(gpu, cuModuleGetFunction, &function, module, "note_place") &&
           DRIVER(gpu, cuMemAlloc, &noted, bytes) &&
           DRIVER(gpu, cuMemsetD8Async, noted, 0xff, bytes, stream) &&
           DRIVER(gpu, cuLaunchKernel, function, BLOCKS, 1, 1, THREADS, 1, 1, 0, stream,
                  (void *[]){&noted}, NULL) &&
           DRIVER(gpu, cuMemcpyAsync, (CUdeviceptr)places, noted, bytes, stream) &&
           DRIVER(gpu, cuStreamSynchronize, stream) && DRIVER(gpu, cuMemFree, noted) &&
           DRIVER(gpu, cuModuleUnload, module) && DRIVER(gpu, cuStreamDestroy, stream);
}

/* `owners` holds, for each multiprocessor, 1 more than the part that ran on it. */
static void check_part(struct gpu *gpu, int part, CUgreenCtx green, unsigned given, int *owners)
{
    static unsigned places[BLOCKS];
    unsigned used = 0;
    note_places(gpu, green, places);
    for (int i = 0; i < BLOCKS && !gpu_failed(gpu); i++) {
        if (places[i] >= MOST_PLACES) {
            gpu_fail(gpu, ST_WRONG_RESULT, "block %d did not run", i);
        } else if (!owners[places[i]]) {
            owners[places[i]] = part + 1;
            used++;
        } else if (owners[places[i]] != part + 1) {
            gpu_fail(gpu, ST_WRONG_RESULT, "both parts ran on multiprocessor %u", places[i]);
        }
    }
    printf("part %d was given %u multiprocessors, and ran on %u\n", part, given, used);
    if (used > given)
        gpu_fail(gpu, ST_WRONG_RESULT, "part %d ran on more multiprocessors than it has", part);
}

static void check_split(struct gpu *gpu)
{
    CUdevResource whole = {0}, parts[PARTS] = {0};
    CUgreenCtx contexts[PARTS] = {0};
    CUdevResourceDesc description;
    unsigned count = PARTS;
    int owners[MOST_PLACES] = {0};
    /* A quarter each, since halves may not survive the rounding to whole groups. */
    if (!GREEN(gpu, cuDeviceGetDevResource, gpu->handle, &whole, CU_DEV_RESOURCE_TYPE_SM) ||
        !GREEN(gpu, cuDevSmResourceSplitByCount, parts, &count, &whole, NULL, 0,
               whole.sm.smCount / 4))
        return;
    if (count < PARTS)
        gpu_fail(gpu, ST_UNSUPPORTED, "%u multiprocessors are too few to split", whole.sm.smCount);
    for (int i = 0; i < PARTS && !gpu_failed(gpu); i++)
        if (GREEN(gpu, cuDevResourceGenerateDesc, &description, &parts[i], 1))
            GREEN(gpu, cuGreenCtxCreate, &contexts[i], description, gpu->handle,
                  CU_GREEN_CTX_DEFAULT_STREAM);
    for (int i = 0; i < PARTS && !gpu_failed(gpu); i++)
        check_part(gpu, i, contexts[i], parts[i].sm.smCount, owners);
    gpu_make_current(gpu);
    for (int i = 0; i < PARTS && contexts[i]; i++)
        GREEN(gpu, cuGreenCtxDestroy, contexts[i]);
    if (!gpu_failed(gpu))
        printf("two parts, each with %u of %u multiprocessors, kept apart\n", parts[0].sm.smCount,
               whole.sm.smCount);
}

static enum status run(struct error *error)
{
    struct gpu *gpu;
    TRY(vendor_library_open(&library, "libcuda.so.1", symbols, &api, error));
    TRY(gpu_open_bare(0, &gpu, error));
    check_split(gpu);
    const enum status status = gpu_status(gpu, error);
    cuda_backend.close(&gpu->device);
    return status;
}

int main(void)
{
    struct error error;
    return exit_code_of(run(&error), &error);
}
