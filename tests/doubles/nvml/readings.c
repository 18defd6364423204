/* NVML, for the driver double's GPUs. Its readings are the constants below; README.md lists what
 * the environment changes. */
#include "nvml/handles.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <time.h>

enum { MILLIWATTS = 300000, LIMIT_MILLIWATTS = 700000, DEGREES = 61, NVLINK_MBPS = 25000 };
enum { SM_MHZ = 1500, TOP_SM_MHZ = 2000, MEMORY_MHZ = 2600, INSTANCE_ID = 3 };

struct nvmlGpmSample_st {
    double at;
};

static struct nvmlDevice_st handles[DOUBLE_MAX_GPUS][2];
static double started_at;

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

nvmlDevice_t card_handle(int gpu)
{
    return &handles[gpu][0];
}

static bool is_mig(void)
{
    struct double_mig mig;
    return double_mig_read(&mig) ? mig.mode : double_setting("MIG", 0);
}

/* A fault that is given as name=N starts N milliseconds after nvmlInit. */
static bool has_begun(const char *fault, int gpu)
{
    const long milliseconds = double_fault(fault, gpu);
    return milliseconds && 1e3 * (now() - started_at) >= (double)milliseconds;
}

static bool is_unsupported(const char *query)
{
    const char *list = getenv("GPU_DOUBLE_NVML_UNSUPPORTED"),
               *at = list ? strstr(list, query) : NULL;
    return at && (at[strlen(query)] == ',' || at[strlen(query)] == '\0');
}

nvmlReturn_t enter(const char *query, nvmlDevice_t device, const void *result)
{
    if (started_at == 0)
        return VIOLATION(NVML_ERROR_UNINITIALIZED, "%s came before nvmlInit", query);
    if (!device || !result)
        return VIOLATION(NVML_ERROR_INVALID_ARGUMENT, "%s was given NULL", query);
    const long milliseconds = double_setting("NVML_DELAY_MS", 0);
    if (milliseconds)
        nanosleep(&(struct timespec){.tv_nsec = milliseconds * 1000000}, NULL);
    if (has_begun("nvml-lost-gpu", device->gpu))
        return NVML_ERROR_GPU_IS_LOST;
    return is_unsupported(query) ? NVML_ERROR_NOT_SUPPORTED : NVML_SUCCESS;
}

#define NUMBER_QUERY(name, type, value)                                                            \
    nvmlReturn_t name(nvmlDevice_t device, __typeof__(type) *result)                               \
    {                                                                                              \
        ENTER(device, result);                                                                     \
        *result = (type)(value);                                                                   \
        return NVML_SUCCESS;                                                                       \
    }

nvmlReturn_t nvmlInit_v2(void)
{
    if (double_fault("nvml-mismatch", -1) || double_fault("driver-mismatch", -1))
        return NVML_ERROR_LIB_RM_VERSION_MISMATCH;
    for (int gpu = 0; gpu < DOUBLE_MAX_GPUS; gpu++)
        for (int i = 0; i < 2; i++)
            handles[gpu][i] = (struct nvmlDevice_st){gpu, i, {INSTANCE_ID}};
    started_at = now();
    return NVML_SUCCESS;
}

const char *nvmlErrorString(nvmlReturn_t result)
{
    return result == NVML_ERROR_NOT_SUPPORTED             ? "Not Supported"
           : result == NVML_ERROR_NO_PERMISSION           ? "Insufficient Permissions"
           : result == NVML_ERROR_IN_USE                  ? "In use by another client"
           : result == NVML_ERROR_NOT_FOUND               ? "Not Found"
           : result == NVML_ERROR_GPU_IS_LOST             ? "GPU is lost"
           : result == NVML_ERROR_LIB_RM_VERSION_MISMATCH ? "Driver/library version mismatch"
                                                          : "Unknown Error";
}

nvmlReturn_t give_text(char *buffer, unsigned length, const char *text)
{
    return snprintf(buffer, length, "%s", text) < (int)length ? NVML_SUCCESS
                                                              : NVML_ERROR_INSUFFICIENT_SIZE;
}

nvmlReturn_t nvmlSystemGetDriverVersion(char *version, unsigned length)
{
    return give_text(version, length, "580.0.0");
}

nvmlReturn_t nvmlSystemGetNVMLVersion(char *version, unsigned length)
{
    return give_text(version, length, "13.580.0.0");
}

/* With MIG, the driver's UUID is the instance's, and the card has another. */
nvmlReturn_t nvmlDeviceGetHandleByUUID(const char *uuid, nvmlDevice_t *device)
{
    const struct double_machine *machine = double_machine();
    if ((*device = find_mig_device(uuid)))
        return NVML_SUCCESS;
    for (int gpu = 0; gpu < machine->count && !double_fault("nvml-other-uuids", gpu); gpu++) {
        if (strncmp(uuid, is_mig() ? "MIG-" : "GPU-", 4) == 0 &&
            strcmp(uuid + 4, machine->gpus[gpu].uuid_text + 4) == 0) {
            *device = &handles[gpu][is_mig()];
            return NVML_SUCCESS;
        }
    }
    return NVML_ERROR_NOT_FOUND;
}

nvmlReturn_t nvmlDeviceGetHandleByPciBusId_v2(const char *pciBusId, nvmlDevice_t *device)
{
    const struct double_machine *machine = double_machine();
    for (int gpu = 0; gpu < machine->count && !is_unsupported(__func__); gpu++) {
        if (strcasecmp(pciBusId, machine->gpus[gpu].bus_id) == 0) {
            *device = &handles[gpu][0];
            return NVML_SUCCESS;
        }
    }
    return NVML_ERROR_NOT_FOUND;
}

nvmlReturn_t nvmlDeviceGetDeviceHandleFromMigDeviceHandle(nvmlDevice_t migDevice,
                                                          nvmlDevice_t *device)
{
    ENTER_ANY(migDevice, device);
    *device = &handles[migDevice->gpu][0];
    return migDevice->is_instance ? NVML_SUCCESS : NVML_ERROR_INVALID_ARGUMENT;
}

nvmlReturn_t nvmlDeviceGetGpuInstanceId(nvmlDevice_t device, unsigned *id)
{
    ENTER_ANY(device, id);
    *id = (unsigned)device->instance.slice;
    return device->is_instance ? NVML_SUCCESS : NVML_ERROR_NOT_SUPPORTED;
}

nvmlReturn_t nvmlDeviceGetMigMode(nvmlDevice_t device, unsigned *currentMode, unsigned *pendingMode)
{
    ENTER(device, currentMode && pendingMode ? currentMode : NULL);
    struct double_mig mig;
    const bool has_state = double_mig_read(&mig);
    *currentMode = is_mig() ? NVML_DEVICE_MIG_ENABLE : NVML_DEVICE_MIG_DISABLE;
    *pendingMode = has_state ? (unsigned)mig.pending : *currentMode;
    return has_state && device->gpu > 0 ? NVML_ERROR_NOT_SUPPORTED : NVML_SUCCESS;
}

/* The second GPU differs, so that a wrong match shows. */
nvmlReturn_t nvmlDeviceGetUtilizationRates(nvmlDevice_t device, nvmlUtilization_t *utilization)
{
    ENTER(device, utilization);
    *utilization = (nvmlUtilization_t){.gpu = 90 - (unsigned)device->gpu, .memory = 40};
    return is_mig() ? NVML_ERROR_NOT_SUPPORTED : NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t device, nvmlMemory_v2_t *memory)
{
    ENTER_ANY(device, memory);
    if (memory->version != nvmlMemory_v2)
        return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
    memory->reserved = 0;
    memory->total = double_machine()->gpus[device->gpu].memory;
    memory->used = double_memory_in_use(device->gpu);
    memory->free = memory->total - memory->used;
    return device->is_instance == is_mig() ? NVML_SUCCESS : NVML_ERROR_NO_PERMISSION;
}

/* The meter reads a tenth high, so that a test can tell it from the counter. */
NUMBER_QUERY(nvmlDeviceGetPowerUsage, unsigned, MILLIWATTS + MILLIWATTS / 10)
NUMBER_QUERY(nvmlDeviceGetTotalEnergyConsumption, unsigned long long, now() * MILLIWATTS)
NUMBER_QUERY(nvmlDeviceGetEnforcedPowerLimit, unsigned, LIMIT_MILLIWATTS)
NUMBER_QUERY(nvmlDeviceGetCurrentClocksEventReasons, unsigned long long,
             double_setting("THROTTLE_REASONS", 0))
NUMBER_QUERY(nvmlDeviceGetCurrPcieLinkGeneration, unsigned,
             double_setting("PCIE_GENERATION", double_setting("TOP_PCIE_GENERATION", 6)))
NUMBER_QUERY(nvmlDeviceGetCurrPcieLinkWidth, unsigned, double_setting("PCIE_WIDTH", 16))
NUMBER_QUERY(nvmlDeviceGetMaxPcieLinkGeneration, unsigned, double_setting("TOP_PCIE_GENERATION", 6))
NUMBER_QUERY(nvmlDeviceGetMaxPcieLinkWidth, unsigned, 16)

nvmlReturn_t nvmlDeviceGetClockInfo(nvmlDevice_t device, nvmlClockType_t type, unsigned *clock)
{
    ENTER(device, clock);
    *clock = type == NVML_CLOCK_MEM ? MEMORY_MHZ : SM_MHZ;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMaxClockInfo(nvmlDevice_t device, nvmlClockType_t type, unsigned *clock)
{
    ENTER(device, clock);
    *clock = type == NVML_CLOCK_MEM ? MEMORY_MHZ : TOP_SM_MHZ;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetTemperatureV(nvmlDevice_t device, nvmlTemperature_t *temperature)
{
    ENTER(device, temperature);
    if (temperature->version != nvmlTemperature_v1 ||
        temperature->sensorType != NVML_TEMPERATURE_GPU)
        return VIOLATION(NVML_ERROR_ARGUMENT_VERSION_MISMATCH, "a bad request for a temperature");
    temperature->temperature = DEGREES;
    return NVML_SUCCESS;
}

/* Both counters start above zero: old errors are no fault of a run. */
nvmlReturn_t nvmlDeviceGetTotalEccErrors(nvmlDevice_t device, nvmlMemoryErrorType_t errorType,
                                         nvmlEccCounterType_t counterType,
                                         unsigned long long *eccCounts)
{
    static int readings[NVML_MEMORY_ERROR_TYPE_COUNT];
    ENTER(device, eccCounts);
    const bool grows = double_fault(
        errorType == NVML_MEMORY_ERROR_TYPE_CORRECTED ? "ecc-corrected" : "ecc-uncorrected",
        device->gpu);
    *eccCounts = (counterType == NVML_VOLATILE_ECC ? 5U : 50U) +
                 (grows ? 2U * (unsigned)readings[errorType]++ : 0);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetComputeRunningProcesses_v3(nvmlDevice_t device, unsigned *infoCount,
                                                     nvmlProcessInfo_t *infos)
{
    ENTER_ANY(device, infoCount);
    const unsigned room = *infoCount;
    *infoCount = (unsigned)double_setting("PROCESSES", 1);
    if (room < *infoCount)
        return NVML_ERROR_INSUFFICIENT_SIZE;
    if (infos)
        memset(infos, 0, *infoCount * sizeof *infos);
    return NVML_SUCCESS;
}

static nvmlReturn_t check_link(unsigned link)
{
    const long links = double_setting("NVLINKS", 0);
    return !links         ? NVML_ERROR_NOT_SUPPORTED
           : link < links ? NVML_SUCCESS
                          : NVML_ERROR_INVALID_ARGUMENT;
}

nvmlReturn_t nvmlDeviceGetNvLinkState(nvmlDevice_t device, unsigned link,
                                      nvmlEnableState_t *isActive)
{
    ENTER(device, isActive);
    *isActive = NVML_FEATURE_ENABLED;
    return check_link(link);
}

nvmlReturn_t nvmlDeviceGetNvLinkRemoteDeviceType(nvmlDevice_t device, unsigned link,
                                                 nvmlIntNvLinkDeviceType_t *pNvLinkDeviceType)
{
    ENTER(device, pNvLinkDeviceType);
    *pNvLinkDeviceType =
        (nvmlIntNvLinkDeviceType_t)double_setting("NVLINK_FAR_END", NVML_NVLINK_DEVICE_TYPE_GPU);
    return check_link(link);
}

/* GPUs are bridged in pairs. */
nvmlReturn_t nvmlDeviceGetNvLinkRemotePciInfo_v2(nvmlDevice_t device, unsigned link,
                                                 nvmlPciInfo_t *pci)
{
    ENTER(device, pci);
    const char *partner = double_machine()->gpus[device->gpu ^ 1].bus_id;
    *pci = (nvmlPciInfo_t){.bus = (unsigned)strtoul(partner + strlen("0000:"), NULL, 16)};
    return check_link(link);
}

nvmlReturn_t nvmlDeviceGetFieldValues(nvmlDevice_t device, int valuesCount,
                                      nvmlFieldValue_t *values)
{
    ENTER(device, values);
    for (nvmlFieldValue_t *field = values; field < values + valuesCount; field++) {
        memset(&field->value, DOUBLE_GARBAGE, sizeof field->value);
        field->valueType = NVML_VALUE_TYPE_UNSIGNED_INT;
        field->value.uiVal = (unsigned)double_setting("NVLINK_MBPS", NVLINK_MBPS);
        field->nvmlReturn = field->fieldId == NVML_FI_DEV_NVLINK_SPEED_MBPS_COMMON
                                ? check_link(0)
                                : NVML_ERROR_NOT_SUPPORTED;
    }
    return NVML_SUCCESS;
}

static bool has_gpm(nvmlDevice_t device)
{
    return double_setting("GPM", double_machine()->gpus[device->gpu].capability >= 90);
}

nvmlReturn_t nvmlGpmQueryDeviceSupport(nvmlDevice_t device, nvmlGpmSupport_t *gpmSupport)
{
    ENTER(device, gpmSupport);
    if (gpmSupport->version != NVML_GPM_SUPPORT_VERSION)
        return VIOLATION(NVML_ERROR_ARGUMENT_VERSION_MISMATCH, "a bad version of nvmlGpmSupport_t");
    gpmSupport->isSupportedDevice = has_gpm(device);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlGpmSampleAlloc(nvmlGpmSample_t *gpmSample)
{
    *gpmSample = double_allocate(sizeof **gpmSample);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlGpmSampleFree(nvmlGpmSample_t gpmSample)
{
    free(gpmSample);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlGpmSampleGet(nvmlDevice_t device, nvmlGpmSample_t gpmSample)
{
    ENTER(device, gpmSample);
    gpmSample->at = now();
    return has_gpm(device) && !is_mig() ? NVML_SUCCESS : NVML_ERROR_NOT_SUPPORTED;
}

nvmlReturn_t nvmlGpmMigSampleGet(nvmlDevice_t device, unsigned gpuInstanceId,
                                 nvmlGpmSample_t gpmSample)
{
    ENTER(device, gpmSample);
    gpmSample->at = now();
    struct double_mig mig;
    bool exists = !double_mig_read(&mig) && is_mig() && gpuInstanceId == INSTANCE_ID;
    for (int i = 0; i < mig.count; i++)
        exists |= mig.instances[i].slice == (int)gpuInstanceId;
    if (!exists)
        return VIOLATION(NVML_ERROR_INVALID_ARGUMENT, "there is no GPU instance %u", gpuInstanceId);
    return has_gpm(device) ? NVML_SUCCESS : NVML_ERROR_NOT_SUPPORTED;
}

/* Each metric's percentage is five times its id. */
nvmlReturn_t nvmlGpmMetricsGet(nvmlGpmMetricsGet_t *metricsGet)
{
    if (metricsGet->version != NVML_GPM_METRICS_GET_VERSION ||
        metricsGet->numMetrics > NVML_GPM_METRIC_MAX)
        return VIOLATION(NVML_ERROR_INVALID_ARGUMENT, "a bad nvmlGpmMetricsGet_t");
    if (metricsGet->sample1->at == 0 || metricsGet->sample2->at - metricsGet->sample1->at <= 0.1)
        return VIOLATION(NVML_ERROR_INVALID_ARGUMENT,
                         "GPM samples must be in order, and over 100 ms apart");
    for (unsigned i = 0; i < metricsGet->numMetrics; i++) {
        nvmlGpmMetric_t *metric = &metricsGet->metrics[i];
        metric->value = 5.0 * metric->metricId;
        metric->nvmlReturn = metric->metricId == double_setting("GPM_LACKS", 0)
                                 ? NVML_ERROR_NOT_SUPPORTED
                                 : NVML_SUCCESS;
    }
    return NVML_SUCCESS;
}
