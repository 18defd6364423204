/* Opens the driver, and lists the GPUs that it shows. */
#include "backend/cuda/driver.h"

#include "base/memory.h"
#include "system/gpus.h"

enum { OLDEST_DRIVER = 12000 };

#define SYMBOL(name) VENDOR_SYMBOL(driver_api, name)
static const struct vendor_symbol symbols[] = {DRIVER_CALLS(SYMBOL){0}};

static struct vendor_library library = {"NVIDIA's driver", true,
                                        "Install it on a machine with a GPU"};
static struct driver_api api;
static struct gpu_facts *listed;
static int listed_count;

struct phrase driver_error_phrase(const struct driver_api *driver, CUresult result)
{
    const char *name, *meaning;
    if (driver->cuGetErrorName(result, &name) != CUDA_SUCCESS ||
        driver->cuGetErrorString(result, &meaning) != CUDA_SUCCESS)
        return format_phrase("CUDA error %d", (int)result);
    return format_phrase("%s (%s)", name, meaning);
}

static enum status start(struct error *error)
{
    const CUresult result = api.cuInit(0);
    if (result == CUDA_ERROR_NO_DEVICE)
        return vendor_library_refuse(&library, error, "no NVIDIA GPU was found%s",
                                     getenv("CUDA_VISIBLE_DEVICES") ? " in CUDA_VISIBLE_DEVICES"
                                                                    : "");
    if (result == CUDA_ERROR_SYSTEM_DRIVER_MISMATCH ||
        result == CUDA_ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE)
        return vendor_library_refuse(&library, error,
                                     "%s does not match the kernel's NVIDIA module: %s. After an "
                                     "upgrade of the driver, the machine needs a restart",
                                     library.path, driver_error_phrase(&api, result).text);
    if (result != CUDA_SUCCESS || api.cuDriverGetVersion(&api.version) != CUDA_SUCCESS)
        return vendor_library_refuse(&library, error, "NVIDIA's driver (%s) does not start: %s",
                                     library.path, driver_error_phrase(&api, result).text);
    library.version = format_phrase("%d.%d", api.version / 1000, api.version % 1000 / 10);
    if (api.version < OLDEST_DRIVER)
        return vendor_library_refuse(&library, error,
                                     "NVIDIA's driver goes up to CUDA %s, and 12.0 is needed",
                                     library.version.text);
    return ST_OK;
}

enum status driver_load(const struct driver_api **driver, struct error *error)
{
    *driver = &api;
    if (vendor_library_open(&library, "libcuda.so.1", symbols, &api, error) == ST_OK)
        return api.version ? ST_OK : start(error);
    if (!library.handle && nvidia_gpu_count() == 0)
        return FAIL(error, ST_UNSUPPORTED,
                    "no NVIDIA GPU was found, nor its driver (libcuda.so.1)");
    return ST_UNSUPPORTED;
}

json_t *driver_describe(void)
{
    const struct driver_api *driver;
    struct error ignored;
    driver_load(&driver, &ignored);
    return vendor_library_describe(&library);
}

static CUresult read_facts(struct gpu_facts *facts)
{
    int major = 0, minor = 0, l2_bytes = 0;
    const struct {
        CUdevice_attribute name;
        int *value;
    } attributes[] = {{CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, &major},
                      {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, &minor},
                      {CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, &facts->multiprocessors},
                      {CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE, &l2_bytes}};
    CUdevice device;
    CUuuid uuid = {0};
    CUresult result = api.cuDeviceGet(&device, facts->index);
    for (size_t i = 0; i < COUNT_OF(attributes) && !result; i++)
        result = api.cuDeviceGetAttribute(attributes[i].value, attributes[i].name, device);
    result = result ? result : api.cuDeviceGetName(facts->name, sizeof facts->name, device);
    result = result ? result : api.cuDeviceGetPCIBusId(facts->bus_id, sizeof facts->bus_id, device);
    result = result ? result : api.cuDeviceTotalMem(&facts->memory, device);
    result = result ? result : api.cuDeviceGetUuid_v2(&uuid, device);
    facts->capability = 10 * major + minor;
    facts->l2_bytes = (size_t)l2_bytes;
    for (size_t i = 0; i < sizeof uuid.bytes; i++)
        text_append(facts->uuid, sizeof facts->uuid, "%s%02x",
                    i == 0                            ? "GPU-"
                    : i >= 4 && i <= 10 && i % 2 == 0 ? "-"
                                                      : "",
                    (unsigned char)uuid.bytes[i]);
    return result;
}

enum status cuda_list_gpus(const struct gpu_facts **gpus, int *count, struct error *error)
{
    const struct driver_api *driver;
    *count = 0;
    TRY(driver_load(&driver, error));
    int present;
    CUresult result = api.cuDeviceGetCount(&present);
    while (result == CUDA_SUCCESS && listed_count < present) {
        struct gpu_facts facts = {listed_count};
        if ((result = read_facts(&facts)) == CUDA_SUCCESS)
            APPEND(listed, listed_count, facts);
    }
    if (result != CUDA_SUCCESS)
        return FAIL(error, ST_UNSUPPORTED, "GPU %d does not answer: %s", listed_count,
                    driver_error_phrase(&api, result).text);
    *gpus = listed;
    *count = listed_count;
    return listed_count ? ST_OK : FAIL(error, ST_UNSUPPORTED, "no NVIDIA GPU was found");
}

bool cuda_gpu_is_present(void)
{
    const struct gpu_facts *gpus;
    struct error ignored;
    int count;
    return nvidia_gpu_count() > 0 || cuda_list_gpus(&gpus, &count, &ignored) == ST_OK;
}
