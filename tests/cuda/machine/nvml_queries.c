/* Puts each of trainmark's NVML queries to the first GPU, and prints the code and the raw value.
 * None of them changes a setting. */
#include "backend/cuda/cuda_backend.h"
#include "base/memory.h"
#include "system/vendor_library.h"
#include "verdict.h"

#include <dlfcn.h>
#include <nvml.h>
#include <unistd.h>

#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

static struct vendor_library library = {"NVML", true, "It comes with NVIDIA's driver"};
static int answered, declined;
static struct phrase first_fault;

#define FOUND(call) ((__typeof__(call) *)dlsym(library.handle, #call))
#define CALL(call, ...) (FOUND(call) ? FOUND(call)(__VA_ARGS__) : NVML_ERROR_FUNCTION_NOT_FOUND)

/* A card, a container or an old driver may decline a query. Any other code is a fault. */
static bool show(const char *query, nvmlReturn_t code, const char *value)
{
    const bool declines = code == NVML_ERROR_NOT_SUPPORTED || code == NVML_ERROR_NO_PERMISSION ||
                          code == NVML_ERROR_FUNCTION_NOT_FOUND;
    const char *meaning = FOUND(nvmlErrorString)(code);
    printf("%3d  %s: %s\n", (int)code, query, code == NVML_SUCCESS ? value : meaning);
    answered += code == NVML_SUCCESS;
    declined += declines;
    if (code != NVML_SUCCESS && !declines && !*first_fault.text)
        first_fault = format_phrase("%s answers %s (code %d)", query, meaning, (int)code);
    return code == NVML_SUCCESS;
}

static nvmlReturn_t latest;
#define SHOW(format, value, call, ...)                                                             \
    (latest = CALL(call, __VA_ARGS__),                                                             \
     show(#call "(" #__VA_ARGS__ ")", latest, format_phrase(format, value).text))
#define NUMBER(value, call, ...) SHOW("%.0f", (double)(value), call, __VA_ARGS__)
#define DONE(call, ...) SHOW("%s", "done", call, __VA_ARGS__)

static void ask_gauges(nvmlDevice_t card, nvmlDevice_t part)
{
    static nvmlProcessInfo_t processes[256];
    nvmlTemperature_t heat = {nvmlTemperature_v1, NVML_TEMPERATURE_GPU};
    nvmlUtilization_t use = {0};
    nvmlMemory_v2_t memory = {.version = nvmlMemory_v2};
    unsigned n = 0, pending = 0, count = COUNT_OF(processes) / 2;
    unsigned long long large = 0;
    NUMBER(n, nvmlDeviceGetMigMode, card, &n, &pending);
    NUMBER(use.gpu, nvmlDeviceGetUtilizationRates, card, &use);
    NUMBER(memory.used, nvmlDeviceGetMemoryInfo_v2, part, &memory);
    NUMBER(count, nvmlDeviceGetComputeRunningProcesses_v3, part, &count, processes);
    NUMBER(n, nvmlDeviceGetPowerUsage, card, &n);
    NUMBER(n, nvmlDeviceGetEnforcedPowerLimit, card, &n);
    NUMBER(large, nvmlDeviceGetTotalEnergyConsumption, card, &large);
    NUMBER(n, nvmlDeviceGetClockInfo, card, NVML_CLOCK_SM, &n);
    NUMBER(n, nvmlDeviceGetClockInfo, card, NVML_CLOCK_MEM, &n);
    NUMBER(n, nvmlDeviceGetMaxClockInfo, card, NVML_CLOCK_SM, &n);
    NUMBER(n, nvmlDeviceGetTemperature, card, NVML_TEMPERATURE_GPU, &n);
    NUMBER(heat.temperature, nvmlDeviceGetTemperatureV, card, &heat);
    SHOW("%#llx", large, nvmlDeviceGetCurrentClocksEventReasons, card, &large);
    SHOW("%#llx", large, nvmlDeviceGetCurrentClocksThrottleReasons, card, &large);
    NUMBER(large, nvmlDeviceGetTotalEccErrors, card, NVML_MEMORY_ERROR_TYPE_CORRECTED,
           NVML_VOLATILE_ECC, &large);
    NUMBER(large, nvmlDeviceGetTotalEccErrors, card, NVML_MEMORY_ERROR_TYPE_UNCORRECTED,
           NVML_VOLATILE_ECC, &large);
    NUMBER(n, nvmlDeviceGetCurrPcieLinkGeneration, card, &n);
    NUMBER(n, nvmlDeviceGetCurrPcieLinkWidth, card, &n);
    NUMBER(n, nvmlDeviceGetMaxPcieLinkGeneration, card, &n);
    NUMBER(n, nvmlDeviceGetMaxPcieLinkWidth, card, &n);
}

static void ask_links(nvmlDevice_t card)
{
    static const unsigned fields[] = {NVML_FI_DEV_NVLINK_SPEED_MBPS_COMMON,
                                      NVML_FI_DEV_NVLINK_GET_SPEED, NVML_FI_DEV_C2C_LINK_COUNT,
                                      NVML_FI_DEV_C2C_LINK_GET_MAX_BW};
    nvmlEnableState_t state = NVML_FEATURE_DISABLED;
    nvmlIntNvLinkDeviceType_t type = NVML_NVLINK_DEVICE_TYPE_UNKNOWN;
    nvmlPciInfo_t far = {0};
    if (NUMBER(state, nvmlDeviceGetNvLinkState, card, 0, &state) && state == NVML_FEATURE_ENABLED) {
        NUMBER(type, nvmlDeviceGetNvLinkRemoteDeviceType, card, 0, &type);
        SHOW("%s", far.busId, nvmlDeviceGetNvLinkRemotePciInfo_v2, card, 0, &far);
    }
    for (size_t i = 0; i < COUNT_OF(fields); i++) {
        nvmlFieldValue_t field = {.fieldId = fields[i]};
        const nvmlReturn_t code = CALL(nvmlDeviceGetFieldValues, card, 1, &field);
        show(format_phrase("nvmlDeviceGetFieldValues for field %u", fields[i]).text,
             code ? code : field.nvmlReturn,
             format_phrase("%llu, of type %d", field.value.ullVal, (int)field.valueType).text);
    }
}

static bool take_sample(nvmlDevice_t card, nvmlDevice_t part, nvmlGpmSample_t *sample)
{
    unsigned id = 0;
    if (!DONE(nvmlGpmSampleAlloc, sample))
        return false;
    if (part == card)
        return DONE(nvmlGpmSampleGet, card, *sample);
    return NUMBER(id, nvmlDeviceGetGpuInstanceId, part, &id) &&
           DONE(nvmlGpmMigSampleGet, card, id, *sample);
}

static void ask_activities(nvmlDevice_t card, nvmlDevice_t part)
{
    enum { MICROSECONDS_BETWEEN_SAMPLES = 110000 };
    static const nvmlGpmMetricId_t ids[] = {
        NVML_GPM_METRIC_SM_UTIL, NVML_GPM_METRIC_ANY_TENSOR_UTIL, NVML_GPM_METRIC_FP32_UTIL,
        NVML_GPM_METRIC_DRAM_BW_UTIL};
    nvmlGpmSupport_t support = {NVML_GPM_SUPPORT_VERSION};
    if (!NUMBER(support.isSupportedDevice, nvmlGpmQueryDeviceSupport, card, &support) ||
        !support.isSupportedDevice)
        return;
    /* A later driver may expect a larger struct. */
    nvmlGpmMetricsGet_t *request = xcalloc(8, sizeof *request);
    request->version = NVML_GPM_METRICS_GET_VERSION;
    request->numMetrics = COUNT_OF(ids);
    for (size_t i = 0; i < COUNT_OF(ids); i++)
        request->metrics[i].metricId = ids[i];
    if (take_sample(card, part, &request->sample1) && usleep(MICROSECONDS_BETWEEN_SAMPLES) == 0 &&
        take_sample(card, part, &request->sample2) && DONE(nvmlGpmMetricsGet, request))
        for (size_t i = 0; i < COUNT_OF(ids); i++)
            show(format_phrase("nvmlGpmMetricsGet for metric %d", (int)ids[i]).text,
                 request->metrics[i].nvmlReturn,
                 format_phrase("%g", request->metrics[i].value).text);
    if (request->sample1)
        DONE(nvmlGpmSampleFree, request->sample1);
    if (request->sample2)
        DONE(nvmlGpmSampleFree, request->sample2);
    free(request);
}

static void ask_all(const struct gpu_facts *gpu)
{
    const struct phrase as_instance = format_phrase("MIG-%s", gpu->uuid + strlen("GPU-"));
    char text[NVML_SYSTEM_DRIVER_VERSION_BUFFER_SIZE] = "";
    nvmlDevice_t card = NULL, part = NULL;
    SHOW("%s", text, nvmlSystemGetDriverVersion, text, sizeof text);
    SHOW("%s", text, nvmlSystemGetNVMLVersion, text, sizeof text);
    DONE(nvmlDeviceGetHandleByPciBusId_v2, gpu->bus_id, &card);
    if (CALL(nvmlDeviceGetHandleByUUID, as_instance.text, &part) == NVML_SUCCESS) {
        DONE(nvmlDeviceGetDeviceHandleFromMigDeviceHandle, part, &card);
    } else {
        DONE(nvmlDeviceGetHandleByUUID, gpu->uuid, &card);
        part = card;
    }
    if (!card)
        return;
    ask_gauges(card, part);
    ask_links(card);
    ask_activities(card, part);
}

static enum status survey(struct error *error)
{
    const struct gpu_facts *gpus;
    int count;
    TRY(cuda_list_gpus(&gpus, &count, error));
    TRY(vendor_library_open(&library, "libnvidia-ml.so.1", &(struct vendor_symbol){0}, NULL,
                            error));
    if (show("nvmlInit_v2()", FOUND(nvmlInit_v2)(), "done"))
        ask_all(&gpus[0]);
    if (*first_fault.text)
        return FAIL(error, ST_DEVICE, "%s", first_fault.text);
    if (!answered)
        return FAIL(error, ST_UNSUPPORTED, "NVML declines to start");
    printf("%d queries were answered, and %d declined\n", answered, declined);
    return ST_OK;
}

int main(void)
{
    struct error error;
    setvbuf(stdout, NULL, _IOLBF, 0);
    return exit_code_of(survey(&error), &error);
}
