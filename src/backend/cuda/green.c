/* Green contexts, which came with CUDA 12.4. */
#include "backend/cuda/gpu.h"
#include "base/memory.h"
#include "base/statistics.h"

/* clang-format off */
#define GREEN_CALLS(X)                                                                             \
    X(cuDeviceGetDevResource) X(cuDevSmResourceSplitByCount) X(cuDevResourceGenerateDesc)          \
    X(cuGreenCtxCreate) X(cuCtxFromGreenCtx) X(cuStreamGetGreenCtx) X(cuGreenCtxGetDevResource)
/* clang-format on */

static struct green_api {
    GREEN_CALLS(VENDOR_POINTER)
} api;

#define SYMBOL(name) VENDOR_SYMBOL(green_api, name)
static const struct vendor_symbol symbols[] = {GREEN_CALLS(SYMBOL){0}};
static struct vendor_library library = {"NVIDIA's driver", true,
                                        "Green contexts need that of CUDA 12.4"};

static enum status judge(const struct driver_api *driver, const char *call, CUresult result,
                         struct error *error)
{
    const bool is_refusal =
        result == CUDA_ERROR_NOT_SUPPORTED || result == CUDA_ERROR_NOT_PERMITTED;
    return result == CUDA_SUCCESS
               ? ST_OK
               : FAIL(error, is_refusal ? ST_UNSUPPORTED : ST_DEVICE, "%s answers %s", call,
                      driver_error_phrase(driver, result).text);
}
#define GREEN(call, ...) TRY(judge(driver, #call, api.call(__VA_ARGS__), error))

/* The driver rounds a size up, and may then make fewer groups than division suggests. */
static unsigned largest_group(const CUdevResource *whole, unsigned wanted)
{
    for (unsigned size = whole->sm.smCount / wanted; size > 0; size--) {
        unsigned made = 0;
        if (api.cuDevSmResourceSplitByCount(NULL, &made, whole, NULL, 0, size) == CUDA_SUCCESS &&
            made >= wanted)
            return size;
    }
    return 0;
}

static enum status make_part(const struct driver_api *driver, CUdevice device,
                             CUdevResource *groups, int count, struct gpu_part *part,
                             struct error *error)
{
    CUdevResourceDesc description;
    CUgreenCtx green;
    GREEN(cuDevResourceGenerateDesc, &description, groups, (unsigned)count);
    GREEN(cuGreenCtxCreate, &green, description, device, CU_GREEN_CTX_DEFAULT_STREAM);
    GREEN(cuCtxFromGreenCtx, &part->context, green);
    part->facts.multiprocessors = count * (int)groups->sm.smCount;
    return ST_OK;
}

enum status cuda_split(const int *weights, int count, const struct gpu_part **parts,
                       struct error *error)
{
    enum { MOST_GROUPS = 128 };
    static struct gpu_part made[MOST_GROUPS];
    const struct driver_api *driver;
    const struct gpu_facts *gpus;
    CUdevResource whole = {0}, groups[MOST_GROUPS] = {0}, *next = groups;
    CUdevice device;
    int gpu_count, portions[MOST_GROUPS] = {0};
    TRY(cuda_list_gpus(&gpus, &gpu_count, error));
    TRY(driver_load(&driver, error));
    TRY(vendor_library_open(&library, "libcuda.so.1", symbols, &api, error));
    TRY(judge(driver, "cuDeviceGet", driver->cuDeviceGet(&device, 0), error));
    GREEN(cuDeviceGetDevResource, device, &whole, CU_DEV_RESOURCE_TYPE_SM);
    unsigned wanted = 0, size = 0;
    for (int most = MOST_GROUPS; !size && most >= count; most = (int)wanted - 1) {
        memcpy(portions, weights, (size_t)count * sizeof *portions);
        wanted = (unsigned)apportion(portions, count, most);
        size = largest_group(&whole, wanted);
    }
    unsigned split = wanted;
    if (size)
        GREEN(cuDevSmResourceSplitByCount, groups, &split, &whole, NULL, 0, size);
    if (!size || split < wanted)
        return FAIL(error, ST_UNSUPPORTED,
                    "the driver cannot split %u multiprocessors into %u equal groups",
                    whole.sm.smCount, wanted);
    for (int i = 0; i < count; next += portions[i++]) {
        made[i].facts = gpus[0];
        parts[i] = &made[i];
        TRY(make_part(driver, device, next, portions[i], &made[i], error));
    }
    return ST_OK;
}

json_t *cuda_describe_sharing(const struct device *device)
{
    const struct gpu *gpu = (const struct gpu *)device;
    json_t *sharing = json_object();
    CUgreenCtx green = NULL;
    CUdevResource own;
    int uses_mps;
    if (gpu->driver->cuDeviceGetAttribute(&uses_mps, CU_DEVICE_ATTRIBUTE_MPS_ENABLED,
                                          gpu->handle) == CUDA_SUCCESS)
        record_set(sharing, "mps", json_boolean(uses_mps));
    if (api.cuGreenCtxGetDevResource &&
        api.cuStreamGetGreenCtx(gpu->streams[STREAM_COMPUTE], &green) == CUDA_SUCCESS && green &&
        api.cuGreenCtxGetDevResource(green, &own, CU_DEV_RESOURCE_TYPE_SM) == CUDA_SUCCESS)
        record_set(sharing, "green_multiprocessors", json_integer(own.sm.smCount));
    return sharing;
}
