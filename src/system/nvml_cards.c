#include "system/mig/card.h"

#include "base/memory.h"
#include "system/nvml.h"
#include "system/vendor_library.h"

#include <nvml.h>
#include <string.h>

/* clang-format off */
#define CARD_CALLS(X)                                                                              \
    X(nvmlErrorString) X(nvmlDeviceGetCount_v2) X(nvmlDeviceGetHandleByIndex_v2)                   \
    X(nvmlDeviceGetName) X(nvmlDeviceGetUUID) X(nvmlDeviceGetPciInfo_v3) X(nvmlDeviceGetMigMode)   \
    X(nvmlDeviceSetMigMode) X(nvmlDeviceGetMaxMigDeviceCount)                                      \
    X(nvmlDeviceGetMigDeviceHandleByIndex) X(nvmlDeviceGetAttributes_v2)                           \
    X(nvmlDeviceGetGpuInstanceId) X(nvmlDeviceGetGpuInstanceProfileInfoV)                          \
    X(nvmlDeviceGetGpuInstancePossiblePlacements_v2) X(nvmlDeviceGetGpuInstances)                  \
    X(nvmlDeviceCreateGpuInstanceWithPlacement) X(nvmlGpuInstanceGetInfo)                          \
    X(nvmlGpuInstanceDestroy) X(nvmlGpuInstanceGetComputeInstanceProfileInfo)                      \
    X(nvmlGpuInstanceGetComputeInstances) X(nvmlGpuInstanceCreateComputeInstance)                  \
    X(nvmlGpuInstanceCreateComputeInstanceWithPlacement) X(nvmlComputeInstanceGetInfo_v2)          \
    X(nvmlComputeInstanceDestroy) X(nvmlDeviceGetComputeRunningProcesses_v3)                       \
    X(nvmlDeviceGetGraphicsRunningProcesses_v3)
/* clang-format on */

static struct card_api {
    CARD_CALLS(VENDOR_POINTER)
} api;

#define SYMBOL(name) VENDOR_SYMBOL(card_api, name)
static const struct vendor_symbol symbols[] = {CARD_CALLS(SYMBOL){0}};
static struct vendor_library library = {"NVML", true, "It comes with NVIDIA's driver"};

/* Far above any card's, since NVML fills these arrays without asking for their size. */
enum { ROOM = 64 };

static enum status judge(const char *call, nvmlReturn_t result, struct error *error)
{
    if (result == NVML_SUCCESS)
        return ST_OK;
    const bool is_refusal =
        result == NVML_ERROR_NO_PERMISSION || result == NVML_ERROR_NOT_SUPPORTED;
    return FAIL(error, is_refusal ? ST_UNSUPPORTED : ST_DEVICE, "%s answers %s (code %d)%s", call,
                api.nvmlErrorString(result), (int)result,
                result == NVML_ERROR_NO_PERMISSION ? ". This needs root"
                : result == NVML_ERROR_IN_USE ? ". A job holds the GPU, or a monitor such as DCGM"
                : result == NVML_ERROR_RESET_REQUIRED
                    ? ". In a virtual machine, set the mode with 'nvidia-smi -mig' and restart"
                    : "");
}
#define ASK(call, ...) TRY(judge(#call, api.call(__VA_ARGS__), error))

enum status card_count(int *count, struct error *error)
{
    unsigned found;
    *count = 0;
    TRY(nvml_start(error));
    TRY(vendor_library_open(&library, "libnvidia-ml.so.1", symbols, &api, error));
    ASK(nvmlDeviceGetCount_v2, &found);
    *count = (int)found;
    return found ? ST_OK : FAIL(error, ST_UNSUPPORTED, "no NVIDIA GPU was found");
}

enum status card_open(int index, struct card *card, struct error *error)
{
    nvmlDevice_t handle;
    nvmlPciInfo_t pci;
    unsigned mode = 0, pending = 0;
    int count;
    TRY(card_count(&count, error));
    if (index >= count)
        return FAIL(error, ST_UNSUPPORTED, "there is no GPU %d: those here are numbered 0 to %d",
                    index, count - 1);
    ASK(nvmlDeviceGetHandleByIndex_v2, (unsigned)index, &handle);
    *card = (struct card){handle, index};
    ASK(nvmlDeviceGetName, handle, card->name, sizeof card->name);
    ASK(nvmlDeviceGetUUID, handle, card->uuid, sizeof card->uuid);
    if (api.nvmlDeviceGetPciInfo_v3(handle, &pci) == NVML_SUCCESS) {
        text_append(card->bus_id, sizeof card->bus_id, "%s", pci.busIdLegacy);
        card->pci_id = pci.pciDeviceId;
    }
    const nvmlReturn_t result = api.nvmlDeviceGetMigMode(handle, &mode, &pending);
    card->has_mig = result == NVML_SUCCESS;
    card->is_on = card->has_mig && mode == NVML_DEVICE_MIG_ENABLE;
    card->will_be_on = card->has_mig && pending == NVML_DEVICE_MIG_ENABLE;
    return result == NVML_ERROR_NOT_SUPPORTED ? ST_OK
                                              : judge("nvmlDeviceGetMigMode", result, error);
}

static const char *without_mig(const char *name)
{
    const char *mark = strstr(name, "MIG ");
    return mark ? mark + strlen("MIG ") : name;
}

static void find_starts(const struct card *card, const struct mig_geometry *table,
                        struct mig_profile *profile)
{
    nvmlGpuInstancePlacement_t places[ROOM];
    unsigned count = ROOM;
    const struct mig_profile *known = mig_find_profile(table, profile->name);
    if (api.nvmlDeviceGetGpuInstancePossiblePlacements_v2(card->handle, (unsigned)profile->id,
                                                          places, &count) != NVML_SUCCESS) {
        profile->starts = known ? known->starts : 0;
        profile->span = known ? known->span : 0;
        return;
    }
    for (unsigned i = 0; i < count; i++) {
        if (places[i].start + places[i].size > MOST_SLICES)
            continue;
        profile->starts |= 1U << places[i].start;
        profile->span = (int)places[i].size;
    }
}

enum status card_geometry(const struct card *card, struct mig_geometry *geometry,
                          struct error *error)
{
    struct mig_geometry table;
    mig_geometry_for(card->name, &table);
    *geometry = (struct mig_geometry){table.kind};
    /* These numbers are not the profiles' ids. */
    for (unsigned number = 0; number < ROOM && geometry->count < MOST_PROFILES && card->has_mig;
         number++) {
        nvmlGpuInstanceProfileInfo_v2_t info = {nvmlGpuInstanceProfileInfo_v2};
        const nvmlReturn_t result =
            api.nvmlDeviceGetGpuInstanceProfileInfoV(card->handle, number, &info);
        if (result == NVML_ERROR_INVALID_ARGUMENT || result == NVML_ERROR_NOT_SUPPORTED ||
            result == NVML_ERROR_NO_PERMISSION)
            continue;
        TRY(judge("nvmlDeviceGetGpuInstanceProfileInfoV", result, error));
        struct mig_profile *profile = &geometry->profiles[geometry->count++];
        *profile = (struct mig_profile){"",
                                        (int)info.id,
                                        (int)info.sliceCount,
                                        .most = (int)info.instanceCount,
                                        (int)info.multiprocessorCount,
                                        (double)info.memorySizeMB * 0x1p20};
        text_append(profile->name, sizeof profile->name, "%s", without_mig(info.name));
        find_starts(card, &table, profile);
    }
    mig_sort_profiles(geometry);
    if (!geometry->count && card->has_mig)
        *geometry = table;
    return ST_OK;
}

static enum status describe_device(nvmlDevice_t handle, const struct mig_geometry *geometry,
                                   struct mig_device *device, struct error *error)
{
    char name[NVML_DEVICE_NAME_V2_BUFFER_SIZE];
    nvmlDeviceAttributes_t has;
    unsigned slice_id;
    ASK(nvmlDeviceGetName, handle, name, sizeof name);
    ASK(nvmlDeviceGetAttributes_v2, handle, &has);
    ASK(nvmlDeviceGetGpuInstanceId, handle, &slice_id);
    const struct mig_profile *known = mig_find_profile(geometry, without_mig(name));
    *device = (struct mig_device){.profile = {"", -1, (int)has.computeInstanceSliceCount,
                                              .multiprocessors = (int)has.multiprocessorCount,
                                              (double)has.memorySizeMB * 0x1p20},
                                  (int)slice_id,
                                  has.computeInstanceSliceCount == has.gpuInstanceSliceCount};
    text_append(device->profile.name, sizeof device->profile.name, "%s", without_mig(name));
    if (known)
        device->profile = *known;
    ASK(nvmlDeviceGetUUID, handle, device->uuid, sizeof device->uuid);
    return ST_OK;
}

enum status card_devices(const struct card *card, struct mig_device *devices, int *count,
                         struct error *error)
{
    struct mig_geometry geometry;
    unsigned slots;
    *count = 0;
    if (!card->is_on)
        return ST_OK;
    TRY(card_geometry(card, &geometry, error));
    ASK(nvmlDeviceGetMaxMigDeviceCount, card->handle, &slots);
    for (unsigned slot = 0; slot < slots && *count < MOST_MIG_DEVICES; slot++) {
        nvmlDevice_t handle;
        const nvmlReturn_t result =
            api.nvmlDeviceGetMigDeviceHandleByIndex(card->handle, slot, &handle);
        if (result == NVML_ERROR_NOT_FOUND || result == NVML_ERROR_NO_PERMISSION)
            continue;
        TRY(judge("nvmlDeviceGetMigDeviceHandleByIndex", result, error));
        TRY(describe_device(handle, &geometry, &devices[(*count)++], error));
    }
    return ST_OK;
}

/* NVML's handles of a slice and of its parts. */
struct held {
    nvmlGpuInstance_t slice;
    nvmlComputeInstance_t parts[MOST_PARTS];
    nvmlComputeInstanceProfileInfo_t largest; /* of the parts that it can have */
};

static enum status read_parts(struct held *held, struct mig_slice *slice, struct error *error)
{
    for (unsigned number = 0; number < ROOM; number++) {
        nvmlComputeInstanceProfileInfo_t profile;
        nvmlComputeInstance_t found[ROOM];
        unsigned count = ROOM;
        const nvmlReturn_t result = api.nvmlGpuInstanceGetComputeInstanceProfileInfo(
            held->slice, number, NVML_COMPUTE_INSTANCE_ENGINE_PROFILE_SHARED, &profile);
        if (result == NVML_ERROR_INVALID_ARGUMENT)
            break;
        if (result == NVML_ERROR_NOT_SUPPORTED)
            continue;
        TRY(judge("nvmlGpuInstanceGetComputeInstanceProfileInfo", result, error));
        if (profile.multiprocessorCount > held->largest.multiprocessorCount)
            held->largest = profile;
        ASK(nvmlGpuInstanceGetComputeInstances, held->slice, profile.id, found, &count);
        for (unsigned i = 0; i < count && slice->part_count < MOST_PARTS; i++) {
            nvmlComputeInstanceInfo_t info;
            ASK(nvmlComputeInstanceGetInfo_v2, found[i], &info);
            held->parts[slice->part_count] = found[i];
            slice->parts[slice->part_count++] =
                (struct mig_part){(int)profile.id, (int)profile.sliceCount,
                                  (int)info.placement.start, (int)info.placement.size};
        }
    }
    return ST_OK;
}

/* Adds those of one profile. */
static enum status read_slices(const struct card *card, const struct mig_profile *profile,
                               struct mig_layout *layout, struct held *held, struct error *error)
{
    nvmlGpuInstance_t found[ROOM];
    unsigned count = ROOM;
    ASK(nvmlDeviceGetGpuInstances, card->handle, (unsigned)profile->id, found, &count);
    for (unsigned i = 0; i < count && layout->count < MOST_SLICES; i++) {
        nvmlGpuInstanceInfo_t info;
        ASK(nvmlGpuInstanceGetInfo, found[i], &info);
        struct mig_slice *slice = &layout->slices[layout->count];
        *slice = (struct mig_slice){*profile, (int)info.placement.start, .id = (int)info.id};
        slice->profile.span = (int)info.placement.size;
        held[layout->count] = (struct held){found[i]};
        TRY(read_parts(&held[layout->count++], slice, error));
    }
    return ST_OK;
}

enum status card_layout(const struct card *card, struct mig_layout *layout, struct error *error)
{
    struct mig_geometry geometry;
    struct held held[MOST_SLICES];
    *layout = (struct mig_layout){card->is_on};
    TRY(card_geometry(card, &geometry, error));
    if (card->is_on && !geometry.count)
        return FAIL(error, ST_UNSUPPORTED, "NVML names no profile of GPU %d. This needs root",
                    card->index);
    for (int i = geometry.count; card->is_on && i-- > 0;)
        TRY(read_slices(card, &geometry.profiles[i], layout, held, error));
    return ST_OK;
}

/* `now` is the slice as it stands. */
static enum status find_slice(const struct card *card, const struct mig_slice *slice,
                              struct mig_slice *now, struct held *found, struct error *error)
{
    struct mig_layout alike = {0};
    struct held held[MOST_SLICES];
    TRY(read_slices(card, &slice->profile, &alike, held, error));
    for (int i = 0; i < alike.count; i++) {
        if (alike.slices[i].start == slice->start) {
            *now = alike.slices[i];
            *found = held[i];
            return ST_OK;
        }
    }
    return FAIL(error, ST_DEVICE, "the slice %s at %d has gone", slice->profile.name, slice->start);
}

enum status card_count_users(const struct card *card, int *processes, struct error *error)
{
    unsigned computing = 0, drawing = 0;
    /* With no room for them, NVML says how many there are. */
    const nvmlReturn_t result =
        api.nvmlDeviceGetComputeRunningProcesses_v3(card->handle, &computing, NULL);
    if (result != NVML_ERROR_INSUFFICIENT_SIZE)
        TRY(judge("nvmlDeviceGetComputeRunningProcesses", result, error));
    if (api.nvmlDeviceGetGraphicsRunningProcesses_v3(card->handle, &drawing, NULL) !=
        NVML_ERROR_INSUFFICIENT_SIZE)
        drawing = 0;
    *processes = (int)MAX(computing, drawing);
    return ST_OK;
}

enum status card_set_mode(struct card *card, bool is_on, struct error *error)
{
    nvmlReturn_t activation = NVML_SUCCESS;
    ASK(nvmlDeviceSetMigMode, card->handle,
        is_on ? NVML_DEVICE_MIG_ENABLE : NVML_DEVICE_MIG_DISABLE, &activation);
    /* It may have been reset, which ends its handle. */
    TRY(card_open(card->index, card, error));
    TRY(judge("nvmlDeviceSetMigMode", activation, error));
    return card->is_on == is_on
               ? ST_OK
               : FAIL(error, ST_DEVICE, "the mode changes only when the GPU is reset");
}

enum status card_create(const struct card *card, const struct mig_slice *slice,
                        const struct mig_part *part, struct error *error)
{
    struct mig_slice now;
    struct held held;
    nvmlComputeInstance_t made;
    if (!part) {
        const nvmlGpuInstancePlacement_t place = {(unsigned)slice->start,
                                                  (unsigned)slice->profile.span};
        ASK(nvmlDeviceCreateGpuInstanceWithPlacement, card->handle, (unsigned)slice->profile.id,
            &place, &held.slice);
        return ST_OK;
    }
    TRY(find_slice(card, slice, &now, &held, error));
    const unsigned id = part->id < 0 ? held.largest.id : (unsigned)part->id;
    const nvmlComputeInstancePlacement_t place = {(unsigned)part->start, (unsigned)part->span};
    if (part->compute == slice->profile.compute)
        ASK(nvmlGpuInstanceCreateComputeInstance, held.slice, id, &made);
    else
        ASK(nvmlGpuInstanceCreateComputeInstanceWithPlacement, held.slice, id, &place, &made);
    return ST_OK;
}

enum status card_destroy(const struct card *card, const struct mig_slice *slice,
                         const struct mig_part *part, struct error *error)
{
    struct mig_slice now;
    struct held held;
    TRY(find_slice(card, slice, &now, &held, error));
    if (!part)
        ASK(nvmlGpuInstanceDestroy, held.slice);
    for (int i = 0; part && i < now.part_count; i++)
        if (now.parts[i].start == part->start)
            ASK(nvmlComputeInstanceDestroy, held.parts[i]);
    return ST_OK;
}
