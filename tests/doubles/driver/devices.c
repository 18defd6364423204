/* Starting the driver, and what it says of the GPUs that are visible. */
#include "driver/driver.h"

static int visible[DOUBLE_MAX_GPUS], visible_count;
static struct double_gpu own_slice;
static bool is_on_slice, uses_mps;

/* By number, or by a beginning that only one UUID has. -1 if there is none. */
static int gpu_named(const char *name, size_t length)
{
    const struct double_machine *machine = double_machine();
    char *end;
    const long number = strtol(name, &end, 10);
    if (length && end == name + length)
        return number >= 0 && number < machine->count ? (int)number : -1;
    int found = -1, matches = 0;
    for (int gpu = 0; gpu < machine->count; gpu++)
        if (length > strlen("GPU-") && strncmp(machine->gpus[gpu].uuid_text, name, length) == 0) {
            found = gpu;
            matches++;
        }
    return matches == 1 ? found : -1;
}

/* The list ends at its first bad entry. */
static CUresult list_visible(const char *list)
{
    bool is_listed[DOUBLE_MAX_GPUS] = {0};
    int count = 0;
    for (; !list && count < double_machine()->count; count++)
        visible[count] = count;
    for (int gpu; list && (gpu = gpu_named(list, strcspn(list, ","))) >= 0;) {
        if (is_listed[gpu])
            return CUDA_ERROR_INVALID_DEVICE;
        is_listed[gpu] = true;
        visible[count++] = gpu;
        list += strcspn(list, ",");
        list += *list == ',';
    }
    visible_count = count;
    return count ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

CUresult cuInit(unsigned flags)
{
    LOCK();
    REQUIRE(flags == 0);
    if (double_fault("driver-mismatch", -1))
        return CUDA_ERROR_SYSTEM_DRIVER_MISMATCH;
    struct double_mig mig;
    if (visible_count)
        return CUDA_SUCCESS;
    uses_mps = mps_join();
    if (!double_mig_read(&mig) || !mig.mode)
        return list_visible(getenv("CUDA_VISIBLE_DEVICES"));
    visible_count = is_on_slice = slice_take(getenv("CUDA_VISIBLE_DEVICES"), &own_slice);
    return is_on_slice ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

CUresult cuDriverGetVersion(int *version)
{
    REQUIRE(version);
    *version = double_machine()->driver_version;
    return CUDA_SUCCESS;
}

CUresult device_find(const char *call, CUdevice device, int *gpu)
{
    LOCK();
    if (!visible_count)
        return VIOLATION(CUDA_ERROR_NOT_INITIALIZED, "%s before cuInit succeeded", call);
    if (device < 0 || device >= visible_count)
        return VIOLATION(CUDA_ERROR_INVALID_DEVICE, "%s: there is no device %d", call, device);
    *gpu = visible[device];
    return CUDA_SUCCESS;
}

static CUresult describe(const char *call, CUdevice device, const struct double_gpu **facts)
{
    int gpu;
    CHECK(device_find(call, device, &gpu));
    *facts = is_on_slice ? &own_slice : &double_machine()->gpus[gpu];
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *count)
{
    int gpu;
    CHECK(device_find(__func__, 0, &gpu));
    REQUIRE(count);
    *count = visible_count;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal)
{
    int gpu;
    CHECK(device_find(__func__, ordinal, &gpu));
    REQUIRE(device);
    *device = ordinal;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int length, CUdevice device)
{
    const struct double_gpu *gpu;
    CHECK(describe(__func__, device, &gpu));
    REQUIRE(name && length > 0);
    snprintf(name, (size_t)length, "%s", gpu->name);
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetUuid_v2(CUuuid *uuid, CUdevice device)
{
    const struct double_gpu *gpu;
    CHECK(describe(__func__, device, &gpu));
    REQUIRE(uuid);
    *uuid = gpu->uuid;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetPCIBusId(char *id, int length, CUdevice device)
{
    const struct double_gpu *gpu;
    CHECK(describe(__func__, device, &gpu));
    REQUIRE(id && length >= (int)sizeof gpu->bus_id);
    memcpy(id, gpu->bus_id, sizeof gpu->bus_id);
    return CUDA_SUCCESS;
}

CUresult cuDeviceTotalMem(size_t *bytes, CUdevice device)
{
    const struct double_gpu *gpu;
    CHECK(describe(__func__, device, &gpu));
    REQUIRE(bytes);
    *bytes = gpu->memory;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device)
{
    const struct double_gpu *gpu;
    CHECK(describe(__func__, device, &gpu));
    REQUIRE(value);
    const struct {
        CUdevice_attribute name;
        int value;
    } known[] = {{CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, gpu->capability / 10},
                 {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, gpu->capability % 10},
                 {CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, gpu->multiprocessors},
                 {CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE, gpu->l2_bytes},
                 {CU_DEVICE_ATTRIBUTE_WARP_SIZE, 32},
                 {CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK, 1024},
                 {CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR, 2048},
                 {CU_DEVICE_ATTRIBUTE_ASYNC_ENGINE_COUNT, 2},
                 {CU_DEVICE_ATTRIBUTE_CLOCK_RATE, 1980000},
                 {CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE, 2619000},
                 {CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH, 5120},
                 {CU_DEVICE_ATTRIBUTE_MPS_ENABLED, uses_mps},
                 {CU_DEVICE_ATTRIBUTE_INTEGRATED, 0}};
    if (attribute == CU_DEVICE_ATTRIBUTE_MPS_ENABLED && double_fault("mps-untold", -1))
        return CUDA_ERROR_INVALID_VALUE;
    for (int i = 0; i < LENGTH(known); i++)
        if (known[i].name == attribute) {
            *value = known[i].value;
            return CUDA_SUCCESS;
        }
    return VIOLATION(CUDA_ERROR_INVALID_VALUE, "device attribute %d is not modelled", attribute);
}

CUresult cuDeviceCanAccessPeer(int *can, CUdevice device, CUdevice peer)
{
    int own, other;
    CHECK(device_find(__func__, device, &own));
    CHECK(device_find(__func__, peer, &other));
    REQUIRE(can);
    *can = own != other && double_setting("PEER_ACCESS", 1);
    return CUDA_SUCCESS;
}
