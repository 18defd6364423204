#include "system/nvml.h"

#include "base/memory.h"
#include "system/vendor_library.h"

#include <math.h>
#include <nvml.h>
#include <strings.h>
#include <unistd.h>

/* Two deprecated calls are the only ones of their kind in the drivers of CUDA 12. */
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

/* clang-format off */
#define NEEDED_CALLS(X)                                                                            \
    X(nvmlInit_v2) X(nvmlErrorString) X(nvmlSystemGetDriverVersion) X(nvmlSystemGetNVMLVersion)    \
    X(nvmlDeviceGetHandleByUUID) X(nvmlDeviceGetHandleByPciBusId_v2)

#define OTHER_CALLS(X)                                                                             \
    X(nvmlDeviceGetDeviceHandleFromMigDeviceHandle) X(nvmlDeviceGetGpuInstanceId)                  \
    X(nvmlDeviceGetMigMode) X(nvmlDeviceGetUtilizationRates) X(nvmlDeviceGetMemoryInfo_v2)         \
    X(nvmlDeviceGetPowerUsage) X(nvmlDeviceGetEnforcedPowerLimit)                                  \
    X(nvmlDeviceGetTotalEnergyConsumption) X(nvmlDeviceGetClockInfo) X(nvmlDeviceGetMaxClockInfo)  \
    X(nvmlDeviceGetTemperature) X(nvmlDeviceGetTemperatureV)                                       \
    X(nvmlDeviceGetCurrentClocksEventReasons) X(nvmlDeviceGetCurrentClocksThrottleReasons)         \
    X(nvmlDeviceGetTotalEccErrors) X(nvmlDeviceGetComputeRunningProcesses_v3)                      \
    X(nvmlDeviceGetCurrPcieLinkGeneration) X(nvmlDeviceGetCurrPcieLinkWidth)                       \
    X(nvmlDeviceGetMaxPcieLinkGeneration) X(nvmlDeviceGetMaxPcieLinkWidth)                         \
    X(nvmlDeviceGetNvLinkState) X(nvmlDeviceGetNvLinkRemoteDeviceType)                             \
    X(nvmlDeviceGetNvLinkRemotePciInfo_v2) X(nvmlDeviceGetFieldValues)                             \
    X(nvmlGpmQueryDeviceSupport) X(nvmlGpmSampleAlloc) X(nvmlGpmSampleFree) X(nvmlGpmSampleGet)    \
    X(nvmlGpmMigSampleGet) X(nvmlGpmMetricsGet)
/* clang-format on */

static struct nvml_api {
    NEEDED_CALLS(VENDOR_POINTER)
    OTHER_CALLS(VENDOR_POINTER)
} api;

#define NEEDED(name) VENDOR_SYMBOL(nvml_api, name)
#define OTHER(name) VENDOR_OPTIONAL(nvml_api, name)
static const struct vendor_symbol symbols[] = {NEEDED_CALLS(NEEDED) OTHER_CALLS(OTHER){0}};
static struct vendor_library library = {"NVML", true, "It comes with NVIDIA's driver"};

enum { ACTIVITIES = CHANGING_GAUGES - GAUGE_SM_ACTIVITY };

struct monitor {
    nvmlDevice_t card, instance; /* the second is NULL unless a MIG instance was matched */
    bool is_partitioned, has_claimed_card, is_lost;
    struct phrase latest_obstacle, obstacles[GAUGES];
    json_t *failures; /* by query */

    bool has_asked_for_gpm, has_gpm, has_mark;
    unsigned instance_id;
    nvmlGpmSample_t marks[2]; /* the earlier first */
    double activities[ACTIVITIES];

    json_t *nvlinks; /* their far ends, once they were asked for */
};

static struct phrase result_phrase(nvmlReturn_t result)
{
    return format_phrase("%s (code %d)", api.nvmlErrorString(result), (int)result);
}

enum status nvml_start(struct error *error)
{
    static bool has_started;
    TRY(vendor_library_open(&library, "libnvidia-ml.so.1", symbols, &api, error));
    const nvmlReturn_t result = has_started ? NVML_SUCCESS : api.nvmlInit_v2();
    if (result != NVML_SUCCESS)
        return vendor_library_refuse(&library, error, "NVML does not start: %s%s",
                                     result_phrase(result).text,
                                     result == NVML_ERROR_LIB_RM_VERSION_MISMATCH
                                         ? ". After an upgrade of the driver, the machine needs a "
                                           "restart"
                                         : "");
    if (!has_started)
        api.nvmlSystemGetNVMLVersion(library.version.text, sizeof library.version.text);
    has_started = true;
    return ST_OK;
}

json_t *nvml_describe(void)
{
    struct error ignored;
    nvml_start(&ignored);
    return vendor_library_describe(&library);
}

struct phrase nvml_driver_version(void)
{
    struct error ignored;
    struct phrase version;
    if (nvml_start(&ignored) != ST_OK ||
        api.nvmlSystemGetDriverVersion(version.text, sizeof version.text) != NVML_SUCCESS)
        return (struct phrase){""};
    return version;
}

static bool accept_result(struct monitor *monitor, const char *query, nvmlReturn_t result)
{
    if (result == NVML_SUCCESS)
        return true;
    monitor->is_lost |= result == NVML_ERROR_GPU_IS_LOST;
    monitor->latest_obstacle = format_phrase("%s answers %s", query, result_phrase(result).text);
    if (!json_object_get(monitor->failures, query))
        record_set(monitor->failures, query,
                   json_pack("{s:s, s:i, s:o}", "query", query, "code", (int)result, "meaning",
                             json_text(api.nvmlErrorString(result))));
    return false;
}

#define CALL(call, ...) (api.call ? api.call(__VA_ARGS__) : NVML_ERROR_FUNCTION_NOT_FOUND)
#define ASK(monitor, call, ...) accept_result((monitor), #call, CALL(call, __VA_ARGS__))

static bool find_gpu(struct monitor *monitor, const char *uuid, const char *bus_id)
{
    /* Only a card's own UUID starts with "GPU-", and the driver gives no prefix. */
    const struct phrase as_instance = format_phrase("MIG-%s", uuid + strlen("GPU-"));
    if (api.nvmlDeviceGetHandleByUUID(uuid, &monitor->card) == NVML_SUCCESS)
        return true;
    if (api.nvmlDeviceGetHandleByUUID(as_instance.text, &monitor->instance) == NVML_SUCCESS &&
        ASK(monitor, nvmlDeviceGetDeviceHandleFromMigDeviceHandle, monitor->instance,
            &monitor->card))
        return true;
    monitor->instance = NULL;
    return ASK(monitor, nvmlDeviceGetHandleByPciBusId_v2, bus_id, &monitor->card);
}

enum status monitor_open(const char *uuid, const char *bus_id, struct monitor **opened,
                         struct error *error)
{
    *opened = NULL;
    TRY(nvml_start(error));
    struct monitor *monitor = xcalloc(1, sizeof *monitor);
    monitor->failures = json_object();
    if (!find_gpu(monitor, uuid, bus_id)) {
        error_set(error, monitor->is_lost ? ST_DEVICE : ST_UNSUPPORTED,
                  "NVML finds neither %s nor a GPU at %s: %s", uuid, bus_id,
                  monitor->latest_obstacle.text);
        monitor_close(monitor);
        return error->status;
    }
    for (int i = 0; i < ACTIVITIES; i++)
        monitor->activities[i] = NAN;
    monitor->is_partitioned = monitor_read(monitor, GAUGE_MIG_MODE) == 1 || monitor->instance;
    *opened = monitor;
    return ST_OK;
}

void monitor_close(struct monitor *monitor)
{
    if (!monitor)
        return;
    for (size_t i = 0; i < COUNT_OF(monitor->marks); i++)
        if (monitor->marks[i] && api.nvmlGpmSampleFree)
            api.nvmlGpmSampleFree(monitor->marks[i]);
    json_decref(monitor->failures);
    json_decref(monitor->nvlinks);
    free(monitor);
}

void monitor_claim_card(struct monitor *monitor)
{
    monitor->has_claimed_card = true;
}

bool monitor_is_lost(const struct monitor *monitor)
{
    return monitor->is_lost;
}

static bool refuse(struct monitor *monitor, const char *reason)
{
    monitor->latest_obstacle = format_phrase("%s", reason);
    return false;
}

/* For what must be of this process's part of the card. */
static bool find_own_part(struct monitor *monitor, nvmlDevice_t *part)
{
    *part = monitor->instance ? monitor->instance : monitor->card;
    return monitor->instance || !monitor->is_partitioned ||
           refuse(monitor, "NVML does not know which MIG instance this is");
}

static bool is_whole_card(struct monitor *monitor)
{
    return !monitor->is_partitioned || monitor->has_claimed_card ||
           refuse(monitor, "it is known only for the whole card, which MIG instances share");
}

static bool start_gpm(struct monitor *monitor)
{
    nvmlGpmSupport_t support = {NVML_GPM_SUPPORT_VERSION};
    nvmlDevice_t part;
    return find_own_part(monitor, &part) &&
           ASK(monitor, nvmlGpmQueryDeviceSupport, monitor->card, &support) &&
           (support.isSupportedDevice || refuse(monitor, "this GPU offers no GPM counters")) &&
           (!monitor->instance ||
            ASK(monitor, nvmlDeviceGetGpuInstanceId, part, &monitor->instance_id)) &&
           ASK(monitor, nvmlGpmSampleAlloc, &monitor->marks[0]) &&
           ASK(monitor, nvmlGpmSampleAlloc, &monitor->marks[1]);
}

static void lose_activities(struct monitor *monitor)
{
    for (int i = 0; i < ACTIVITIES; i++) {
        monitor->activities[i] = NAN;
        monitor->obstacles[GAUGE_SM_ACTIVITY + i] = monitor->latest_obstacle;
    }
}

static void compare_marks(struct monitor *monitor)
{
    static const nvmlGpmMetricId_t ids[ACTIVITIES] = {
        NVML_GPM_METRIC_SM_UTIL, NVML_GPM_METRIC_ANY_TENSOR_UTIL, NVML_GPM_METRIC_FP32_UTIL,
        NVML_GPM_METRIC_DRAM_BW_UTIL};
    /* This struct keeps growing while its version stays, so a later driver may expect more. */
    nvmlGpmMetricsGet_t *request = xcalloc(8, sizeof *request);
    request->version = NVML_GPM_METRICS_GET_VERSION;
    request->numMetrics = ACTIVITIES;
    request->sample1 = monitor->marks[0];
    request->sample2 = monitor->marks[1];
    for (int i = 0; i < ACTIVITIES; i++)
        request->metrics[i].metricId = ids[i];
    const bool was_answered = ASK(monitor, nvmlGpmMetricsGet, request);
    for (int i = 0; i < ACTIVITIES; i++) {
        const nvmlGpmMetric_t *metric = &request->metrics[i];
        const struct phrase query = format_phrase("nvmlGpmMetricsGet for metric %d", (int)ids[i]);
        const bool is_known =
            was_answered && accept_result(monitor, query.text, metric->nvmlReturn);
        monitor->activities[i] = is_known ? metric->value / 100 : NAN;
        if (!is_known)
            monitor->obstacles[GAUGE_SM_ACTIVITY + i] = monitor->latest_obstacle;
    }
    free(request);
}

void monitor_mark(struct monitor *monitor)
{
    if (!monitor->has_asked_for_gpm && !(monitor->has_gpm = start_gpm(monitor)))
        lose_activities(monitor);
    monitor->has_asked_for_gpm = true;
    if (!monitor->has_gpm)
        return;
    nvmlGpmSample_t next = monitor->marks[0];
    const bool had_mark = monitor->has_mark;
    monitor->marks[0] = monitor->marks[1];
    monitor->marks[1] = next;
    monitor->has_mark = monitor->instance ? ASK(monitor, nvmlGpmMigSampleGet, monitor->card,
                                                monitor->instance_id, next)
                                          : ASK(monitor, nvmlGpmSampleGet, monitor->card, next);
    if (!monitor->has_mark)
        lose_activities(monitor);
    else if (had_mark)
        compare_marks(monitor);
}

static double read_field(struct monitor *monitor, unsigned id)
{
    nvmlFieldValue_t field = {.fieldId = id};
    if (!ASK(monitor, nvmlDeviceGetFieldValues, monitor->card, 1, &field) ||
        !accept_result(monitor, format_phrase("nvmlDeviceGetFieldValues for field %u", id).text,
                       field.nvmlReturn))
        return NAN;
    switch (field.valueType) {
    case NVML_VALUE_TYPE_DOUBLE:
        return field.value.dVal;
    case NVML_VALUE_TYPE_UNSIGNED_INT:
    case NVML_VALUE_TYPE_SIGNED_INT:
        return field.value.uiVal;
    case NVML_VALUE_TYPE_UNSIGNED_SHORT:
        return field.value.usVal;
    default:
        return (double)field.value.ullVal;
    }
}

static double read_temperature(struct monitor *monitor)
{
    nvmlTemperature_t newer = {nvmlTemperature_v1, NVML_TEMPERATURE_GPU};
    unsigned degrees;
    if (api.nvmlDeviceGetTemperatureV)
        return ASK(monitor, nvmlDeviceGetTemperatureV, monitor->card, &newer)
                   ? (double)newer.temperature
                   : NAN;
    return ASK(monitor, nvmlDeviceGetTemperature, monitor->card, NVML_TEMPERATURE_GPU, &degrees)
               ? (double)degrees
               : NAN;
}

static double read_slowdowns(struct monitor *monitor)
{
    static const unsigned long long masks[SLOWDOWNS] = {
        [SLOWED_BY_POWER_CAP] = nvmlClocksEventReasonSwPowerCap,
        [SLOWED_BY_HEAT] =
            nvmlClocksEventReasonSwThermalSlowdown | nvmlClocksThrottleReasonHwThermalSlowdown,
        [SLOWED_BY_HARDWARE] =
            nvmlClocksThrottleReasonHwSlowdown | nvmlClocksThrottleReasonHwPowerBrakeSlowdown};
    unsigned long long reasons;
    unsigned bits = 0;
    if (api.nvmlDeviceGetCurrentClocksEventReasons
            ? !ASK(monitor, nvmlDeviceGetCurrentClocksEventReasons, monitor->card, &reasons)
            : !ASK(monitor, nvmlDeviceGetCurrentClocksThrottleReasons, monitor->card, &reasons))
        return NAN;
    for (int i = 0; i < SLOWDOWNS; i++)
        bits |= (reasons & masks[i] ? 1U : 0) << i;
    return bits;
}

static double count_processes(struct monitor *monitor)
{
    /* Twice the room, since the size of an entry has differed between drivers. */
    nvmlProcessInfo_t processes[256];
    unsigned count = COUNT_OF(processes) / 2;
    nvmlDevice_t part;
    return find_own_part(monitor, &part) &&
                   ASK(monitor, nvmlDeviceGetComputeRunningProcesses_v3, part, &count, processes)
               ? (double)count
               : NAN;
}

/* NVML gives NVLink's rate on the wire, such as 25,781 or 26,562 MB/s where 25,000 are data. */
static double without_line_code(double megabytes)
{
    const double data = 25000 * floor(megabytes / 25000);
    return megabytes <= 1.07 * data ? data : megabytes;
}

static double read_gauge(struct monitor *monitor, enum gauge gauge)
{
    nvmlDevice_t card = monitor->card, part;
    nvmlUtilization_t use;
    nvmlMemory_v2_t memory = {.version = nvmlMemory_v2}; /* the first counts the driver's reserve */
    unsigned small, pending;
    unsigned long long large;
#define READ(value, call, ...) (ASK(monitor, call, __VA_ARGS__) ? (double)(value) : NAN)
    switch (gauge) {
    case GAUGE_BUSY:
        return READ(use.gpu, nvmlDeviceGetUtilizationRates, card, &use) / 100;
    case GAUGE_MEMORY_BUSY:
        return READ(use.memory, nvmlDeviceGetUtilizationRates, card, &use) / 100;
    case GAUGE_POWER:
        return is_whole_card(monitor) ? READ(small, nvmlDeviceGetPowerUsage, card, &small) / 1e3
                                      : NAN;
    case GAUGE_ENERGY:
        return is_whole_card(monitor)
                   ? READ(large, nvmlDeviceGetTotalEnergyConsumption, card, &large) / 1e3
                   : NAN;
    case GAUGE_MEMORY_USED:
        return find_own_part(monitor, &part)
                   ? READ(memory.used, nvmlDeviceGetMemoryInfo_v2, part, &memory)
                   : NAN;
    case GAUGE_CLOCK:
        return 1e6 * READ(small, nvmlDeviceGetClockInfo, card, NVML_CLOCK_SM, &small);
    case GAUGE_MEMORY_CLOCK:
        return 1e6 * READ(small, nvmlDeviceGetClockInfo, card, NVML_CLOCK_MEM, &small);
    case GAUGE_TOP_CLOCK:
        return 1e6 * READ(small, nvmlDeviceGetMaxClockInfo, card, NVML_CLOCK_SM, &small);
    case GAUGE_TEMPERATURE:
        return read_temperature(monitor);
    case GAUGE_SLOWDOWNS:
        return read_slowdowns(monitor);
    case GAUGE_CORRECTED_ERRORS:
    case GAUGE_UNCORRECTED_ERRORS:
        return READ(large, nvmlDeviceGetTotalEccErrors, card,
                    gauge == GAUGE_CORRECTED_ERRORS ? NVML_MEMORY_ERROR_TYPE_CORRECTED
                                                    : NVML_MEMORY_ERROR_TYPE_UNCORRECTED,
                    NVML_VOLATILE_ECC, &large);
    case GAUGE_PROCESSES:
        return count_processes(monitor);
    case GAUGE_POWER_LIMIT:
        return READ(small, nvmlDeviceGetEnforcedPowerLimit, card, &small) / 1e3;
    case GAUGE_MIG_MODE:
        return READ(small == NVML_DEVICE_MIG_ENABLE, nvmlDeviceGetMigMode, card, &small, &pending);
    case GAUGE_PCIE_GENERATION:
        return READ(small, nvmlDeviceGetCurrPcieLinkGeneration, card, &small);
    case GAUGE_PCIE_WIDTH:
        return READ(small, nvmlDeviceGetCurrPcieLinkWidth, card, &small);
    case GAUGE_TOP_PCIE_GENERATION:
        return READ(small, nvmlDeviceGetMaxPcieLinkGeneration, card, &small);
    case GAUGE_TOP_PCIE_WIDTH:
        return READ(small, nvmlDeviceGetMaxPcieLinkWidth, card, &small);
    case GAUGE_NVLINK_RATE: {
        const double common = read_field(monitor, NVML_FI_DEV_NVLINK_SPEED_MBPS_COMMON);
        return 1e6 * without_line_code(
                         common > 0 ? common : read_field(monitor, NVML_FI_DEV_NVLINK_GET_SPEED));
    }
    case GAUGE_C2C_LINKS:
        return read_field(monitor, NVML_FI_DEV_C2C_LINK_COUNT);
    case GAUGE_C2C_RATE:
        return 1e6 * read_field(monitor, NVML_FI_DEV_C2C_LINK_GET_MAX_BW);
    default:
        BUG("gauge %d has no query", (int)gauge);
    }
}

double monitor_read(struct monitor *monitor, enum gauge gauge)
{
    if (gauge >= GAUGE_SM_ACTIVITY && gauge < CHANGING_GAUGES)
        return monitor->activities[gauge - GAUGE_SM_ACTIVITY];
    const double value = read_gauge(monitor, gauge);
    if (isnan(value))
        monitor->obstacles[gauge] = monitor->latest_obstacle;
    return value;
}

struct phrase monitor_obstacle(const struct monitor *monitor, enum gauge gauge)
{
    return monitor->obstacles[gauge];
}

static struct phrase far_end_of(struct monitor *monitor, unsigned link)
{
    nvmlIntNvLinkDeviceType_t type;
    nvmlPciInfo_t far;
    if (!ASK(monitor, nvmlDeviceGetNvLinkRemoteDeviceType, monitor->card, link, &type))
        type = NVML_NVLINK_DEVICE_TYPE_UNKNOWN;
    if (type == NVML_NVLINK_DEVICE_TYPE_IBMNPU || type == NVML_NVLINK_DEVICE_TYPE_SWITCH)
        return format_phrase("%s", type == NVML_NVLINK_DEVICE_TYPE_SWITCH ? "switch" : "host");
    if (!ASK(monitor, nvmlDeviceGetNvLinkRemotePciInfo_v2, monitor->card, link, &far))
        return (struct phrase){""};
    return format_phrase(NVML_DEVICE_PCI_BUS_ID_LEGACY_FMT, far.domain, far.bus, far.device);
}

static void list_nvlinks(struct monitor *monitor)
{
    monitor->nvlinks = json_array();
    for (unsigned link = 0; link < NVML_NVLINK_MAX_LINKS; link++) {
        nvmlEnableState_t state;
        const nvmlReturn_t result = CALL(nvmlDeviceGetNvLinkState, monitor->card, link, &state);
        /* That is how a GPU says that it has no more. */
        if (link > 0 &&
            (result == NVML_ERROR_INVALID_ARGUMENT || result == NVML_ERROR_NOT_SUPPORTED))
            continue;
        if (accept_result(monitor, "nvmlDeviceGetNvLinkState", result) &&
            state == NVML_FEATURE_ENABLED)
            json_array_append_new(monitor->nvlinks, json_text(far_end_of(monitor, link).text));
    }
}

int monitor_count_nvlinks(struct monitor *monitor, const char *far_end)
{
    int count = 0;
    if (!monitor->nvlinks)
        list_nvlinks(monitor);
    FOR_EACH (end, monitor->nvlinks)
        count += !far_end || strcasecmp(string_of(end), far_end) == 0;
    return count;
}

json_t *monitor_survey(struct monitor *monitor)
{
    enum { MICROSECONDS_BETWEEN_MARKS = 110000 };
    monitor_mark(monitor);
    if (monitor->has_mark) {
        usleep(MICROSECONDS_BETWEEN_MARKS);
        monitor_mark(monitor);
    }
    for (enum gauge gauge = 0; gauge < GAUGES; gauge++)
        monitor_read(monitor, gauge);
    monitor_count_nvlinks(monitor, NULL);
    return json_sorted_values(monitor->failures, NULL);
}
