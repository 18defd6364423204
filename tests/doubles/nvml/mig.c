/* NVML's calls about cards and MIG, for a first GPU that has the profiles of an H100. It keeps the
 * rules of nvml.h, and reports as a violation what only a careless caller would meet. */
#include "nvml/handles.h"

#include <signal.h>
#include <stdio.h>
#include <string.h>

/* A profile's number, by which it is asked for, is not its id. */
static const struct profile {
    unsigned number, id, compute, most, multiprocessors, mebibytes, span;
    const char *starts, *name;
} profiles[] = {{0, 19, 1, 7, 16, 9984, 1, "0123456", "1g.10gb"},
                {7, 20, 1, 1, 16, 9984, 1, "0123456", "1g.10gb+me"},
                {9, 15, 1, 4, 26, 20096, 2, "0246", "1g.20gb"},
                {1, 14, 2, 3, 32, 20096, 2, "024", "2g.20gb"},
                {2, 9, 3, 2, 60, 40448, 4, "04", "3g.40gb"},
                {3, 5, 4, 1, 64, 40448, 4, "0", "4g.40gb"},
                {4, 0, 7, 1, 132, 81152, 8, "0", "7g.80gb"}};
/* By the id of a compute instance's profile. */
static const unsigned part_sizes[] = {1, 2, 3, 4, 7};

enum { MOST_IDS = 16, MIG_SLOTS = 7 };

struct nvmlGpuInstance_st {
    struct nvmlDevice_st handle;
};
struct nvmlComputeInstance_st {
    struct nvmlDevice_st handle;
};

static void *handle_of(const struct double_instance *instance)
{
    static struct nvmlDevice_st handles[MOST_IDS][MOST_IDS + 1];
    struct nvmlDevice_st *handle = &handles[instance->slice][instance->part + 1];
    *handle = (struct nvmlDevice_st){0, true, *instance};
    return handle;
}

static const struct profile *profile_with(unsigned id)
{
    for (int i = 0; i < LENGTH(profiles); i++)
        if (profiles[i].id == id)
            return &profiles[i];
    return NULL;
}

static struct double_instance *find(struct double_mig *mig, int slice, int part)
{
    for (int i = 0; i < mig->count; i++)
        if (mig->instances[i].slice == slice && mig->instances[i].part == part)
            return &mig->instances[i];
    return NULL;
}

static const struct profile *profile_of_slice(int slice)
{
    struct double_mig mig;
    double_mig_read(&mig);
    const struct double_instance *found = find(&mig, slice, -1);
    return found ? profile_with((unsigned)found->profile) : NULL;
}

nvmlDevice_t find_mig_device(const char *uuid)
{
    struct double_mig mig;
    double_mig_read(&mig);
    for (int i = 0; i < mig.count; i++)
        if (mig.instances[i].part >= 0 &&
            strcmp(double_mig_device(&mig.instances[i]).uuid_text, uuid) == 0)
            return handle_of(&mig.instances[i]);
    return NULL;
}

static nvmlReturn_t open_state(const char *call, nvmlDevice_t handle, bool needs_root,
                               struct double_mig *mig)
{
    if (!double_mig_read(mig) || !mig->mode || handle->gpu > 0)
        return NVML_ERROR_NOT_SUPPORTED;
    if (needs_root && !double_setting("ROOT", 1))
        return NVML_ERROR_NO_PERMISSION;
    if (handle->is_instance && !find(mig, handle->instance.slice, handle->instance.part))
        return VIOLATION(NVML_ERROR_INVALID_ARGUMENT, "%s was given an instance that is gone",
                         call);
    return NVML_SUCCESS;
}

#define OPEN_STATE(handle, result, needs_root)                                                     \
    struct double_mig mig;                                                                         \
    ENTER_ANY(handle, result);                                                                     \
    const nvmlReturn_t opened = open_state(__func__, (handle), (needs_root), &mig);                \
    if (opened != NVML_SUCCESS)                                                                    \
    return opened

static nvmlReturn_t commit(const struct double_mig *mig)
{
    static long changes;
    const long failing = double_fault("mig-fails", -1),
               failing_from = double_fault("mig-fails-from", -1);
    if (++changes == failing || (failing_from && changes >= failing_from))
        return NVML_ERROR_UNKNOWN;
    double_mig_write(mig);
    if (changes == double_fault("mig-kills", -1))
        raise(SIGKILL);
    if (changes == double_fault("mig-interrupts", -1))
        raise(SIGINT);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetCount_v2(unsigned *deviceCount)
{
    ENTER(card_handle(0), deviceCount);
    *deviceCount = (unsigned)double_machine()->count;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned index, nvmlDevice_t *device)
{
    if (index >= (unsigned)double_machine()->count)
        return VIOLATION(NVML_ERROR_INVALID_ARGUMENT, "there is no GPU %u", index);
    *device = card_handle((int)index);
    return NVML_SUCCESS;
}

static unsigned size_of_part(nvmlDevice_t device)
{
    return part_sizes[device->instance.profile];
}

nvmlReturn_t nvmlDeviceGetName(nvmlDevice_t device, char *name, unsigned length)
{
    ENTER_ANY(device, name);
    const struct profile *profile =
        device->is_instance ? profile_of_slice(device->instance.slice) : NULL;
    char text[96], part[16] = "";
    if (profile && size_of_part(device) < profile->compute)
        snprintf(part, sizeof part, "%uc.", size_of_part(device));
    snprintf(text, sizeof text, "%s%s%s%s",
             double_setting("KNOWN_CARD", 1) ? "test double of an H100 80GB" : "test double",
             profile ? " MIG " : "", part, profile ? profile->name : "");
    return give_text(name, length, text);
}

nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t device, char *uuid, unsigned length)
{
    ENTER_ANY(device, uuid);
    const struct double_gpu gpu = device->is_instance ? double_mig_device(&device->instance)
                                                      : double_machine()->gpus[device->gpu];
    return give_text(uuid, length, gpu.uuid_text);
}

nvmlReturn_t nvmlDeviceGetPciInfo_v3(nvmlDevice_t device, nvmlPciInfo_t *pci)
{
    ENTER(device, pci);
    *pci = (nvmlPciInfo_t){.pciDeviceId = 0x233010de};
    return give_text(pci->busIdLegacy, sizeof pci->busIdLegacy,
                     double_machine()->gpus[device->gpu].bus_id);
}

nvmlReturn_t nvmlDeviceGetGraphicsRunningProcesses_v3(nvmlDevice_t device, unsigned *infoCount,
                                                      nvmlProcessInfo_t *infos)
{
    (void)infos;
    ENTER(device, infoCount);
    *infoCount = 0;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceSetMigMode(nvmlDevice_t device, unsigned mode,
                                  nvmlReturn_t *activationStatus)
{
    struct double_mig mig;
    ENTER(device, activationStatus);
    if (!double_mig_read(&mig) || device->gpu > 0)
        return NVML_ERROR_NOT_SUPPORTED;
    if (!double_setting("ROOT", 1))
        return NVML_ERROR_NO_PERMISSION;
    if (mig.count && (int)mode != mig.mode)
        return VIOLATION(NVML_ERROR_IN_USE, "MIG was turned off while it had instances");
    const bool must_wait = double_fault("mig-needs-reset", -1) && (int)mode != mig.mode;
    *activationStatus = must_wait ? NVML_ERROR_RESET_REQUIRED : NVML_SUCCESS;
    mig.pending = (int)mode;
    mig.mode = must_wait ? mig.mode : mig.pending;
    return commit(&mig);
}

nvmlReturn_t nvmlDeviceGetMaxMigDeviceCount(nvmlDevice_t device, unsigned *count)
{
    ENTER(device, count);
    *count = MIG_SLOTS;
    return NVML_SUCCESS;
}

/* From the last slot down, so that the first ones are empty. */
nvmlReturn_t nvmlDeviceGetMigDeviceHandleByIndex(nvmlDevice_t device, unsigned index,
                                                 nvmlDevice_t *migDevice)
{
    OPEN_STATE(device, migDevice, false);
    unsigned slot = MIG_SLOTS;
    for (int i = 0; i < mig.count; i++) {
        if (mig.instances[i].part >= 0 && --slot == index) {
            *migDevice = handle_of(&mig.instances[i]);
            return NVML_SUCCESS;
        }
    }
    return NVML_ERROR_NOT_FOUND;
}

nvmlReturn_t nvmlDeviceGetAttributes_v2(nvmlDevice_t device, nvmlDeviceAttributes_t *attributes)
{
    OPEN_STATE(device, attributes, false);
    const struct profile *profile = profile_of_slice(device->instance.slice);
    if (!device->is_instance || !profile)
        return VIOLATION(NVML_ERROR_NOT_SUPPORTED, "%s takes a MIG device", __func__);
    *attributes = (nvmlDeviceAttributes_t){
        profile->multiprocessors * size_of_part(device) / profile->compute,
        .gpuInstanceSliceCount = profile->compute, size_of_part(device), profile->mebibytes};
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetGpuInstanceProfileInfoV(nvmlDevice_t device, unsigned profile,
                                                  nvmlGpuInstanceProfileInfo_v2_t *info)
{
    OPEN_STATE(device, info, false);
    if (info->version != nvmlGpuInstanceProfileInfo_v2)
        return VIOLATION(NVML_ERROR_INVALID_ARGUMENT, "a bad version of a profile's struct");
    for (const struct profile *it = profiles; it < profiles + LENGTH(profiles); it++) {
        if (it->number != profile)
            continue;
        *info = (nvmlGpuInstanceProfileInfo_v2_t){info->version,
                                                  it->id,
                                                  0,
                                                  it->compute,
                                                  it->most,
                                                  it->multiprocessors,
                                                  .memorySizeMB = it->mebibytes};
        snprintf(info->name, sizeof info->name, "MIG %s", it->name);
        return NVML_SUCCESS;
    }
    return profile < NVML_GPU_INSTANCE_PROFILE_COUNT ? NVML_ERROR_NOT_SUPPORTED
                                                     : NVML_ERROR_INVALID_ARGUMENT;
}

#define REQUIRE_PROFILE(name, id)                                                                  \
    const struct profile *(name) = profile_with(id);                                               \
    if (!(name))                                                                                   \
    return VIOLATION(NVML_ERROR_INVALID_ARGUMENT, "%s: %u is no profile's id", __func__, id)

nvmlReturn_t nvmlDeviceGetGpuInstancePossiblePlacements_v2(nvmlDevice_t device, unsigned profileId,
                                                           nvmlGpuInstancePlacement_t *placements,
                                                           unsigned *count)
{
    OPEN_STATE(device, count, true);
    REQUIRE_PROFILE(profile, profileId);
    *count = (unsigned)strlen(profile->starts);
    for (unsigned i = 0; placements && i < *count; i++)
        placements[i] =
            (nvmlGpuInstancePlacement_t){(unsigned)(profile->starts[i] - '0'), profile->span};
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetGpuInstances(nvmlDevice_t device, unsigned profileId,
                                       nvmlGpuInstance_t *gpuInstances, unsigned *count)
{
    OPEN_STATE(device, gpuInstances, true);
    REQUIRE_PROFILE(profile, profileId);
    *count = 0;
    for (int i = 0; i < mig.count; i++)
        if (mig.instances[i].part < 0 && mig.instances[i].profile == (int)profileId)
            gpuInstances[(*count)++] = handle_of(&mig.instances[i]);
    return NVML_SUCCESS;
}

static bool overlap(int start, unsigned span, unsigned other_start, unsigned other_span)
{
    return (unsigned)start < other_start + other_span && other_start < (unsigned)start + span;
}

nvmlReturn_t nvmlDeviceCreateGpuInstanceWithPlacement(nvmlDevice_t device, unsigned profileId,
                                                      const nvmlGpuInstancePlacement_t *placement,
                                                      nvmlGpuInstance_t *gpuInstance)
{
    OPEN_STATE(device, gpuInstance, true);
    REQUIRE_PROFILE(profile, profileId);
    if (placement->size != profile->span || placement->start > 9 ||
        !strchr(profile->starts, '0' + (int)placement->start))
        return VIOLATION(NVML_ERROR_INVALID_ARGUMENT, "%s cannot lie at %u:%u", profile->name,
                         placement->start, placement->size);
    unsigned alike = 0;
    for (const struct double_instance *it = mig.instances; it < mig.instances + mig.count; it++) {
        const struct profile *other = it->part < 0 ? profile_with((unsigned)it->profile) : NULL;
        if (other && (overlap(it->start, other->span, placement->start, placement->size) ||
                      (other == profile && ++alike >= profile->most)))
            return VIOLATION(NVML_ERROR_INSUFFICIENT_RESOURCES, "there is no room for %s at %u",
                             profile->name, placement->start);
    }
    int id = 1;
    while (find(&mig, id, -1))
        id++;
    mig.instances[mig.count] =
        (struct double_instance){id, -1, (int)profileId, (int)placement->start};
    *gpuInstance = handle_of(&mig.instances[mig.count++]);
    return commit(&mig);
}

nvmlReturn_t nvmlGpuInstanceGetInfo(nvmlGpuInstance_t gpuInstance, nvmlGpuInstanceInfo_t *info)
{
    OPEN_STATE(&gpuInstance->handle, info, true);
    const struct double_instance *it = &gpuInstance->handle.instance;
    REQUIRE_PROFILE(profile, (unsigned)it->profile);
    *info = (nvmlGpuInstanceInfo_t){
        card_handle(0), (unsigned)it->slice, profile->id, {(unsigned)it->start, profile->span}};
    return NVML_SUCCESS;
}

static nvmlReturn_t destroy(struct double_mig *mig, const struct double_instance *doomed)
{
    struct double_instance *found = find(mig, doomed->slice, doomed->part);
    for (int i = 0; i < mig->count && doomed->part < 0; i++)
        if (mig->instances[i].slice == doomed->slice && mig->instances[i].part >= 0)
            return VIOLATION(NVML_ERROR_IN_USE,
                             "a GPU instance was destroyed before its compute instances");
    if (!found || double_mig_is_held(doomed->slice))
        return NVML_ERROR_IN_USE;
    *found = mig->instances[--mig->count];
    return commit(mig);
}

nvmlReturn_t nvmlGpuInstanceDestroy(nvmlGpuInstance_t gpuInstance)
{
    OPEN_STATE(&gpuInstance->handle, gpuInstance, true);
    return destroy(&mig, &gpuInstance->handle.instance);
}

nvmlReturn_t nvmlComputeInstanceDestroy(nvmlComputeInstance_t computeInstance)
{
    OPEN_STATE(&computeInstance->handle, computeInstance, true);
    return destroy(&mig, &computeInstance->handle.instance);
}

nvmlReturn_t nvmlGpuInstanceGetComputeInstanceProfileInfo(nvmlGpuInstance_t gpuInstance,
                                                          unsigned profile, unsigned engProfile,
                                                          nvmlComputeInstanceProfileInfo_t *info)
{
    OPEN_STATE(&gpuInstance->handle, info, true);
    REQUIRE_PROFILE(of_slice, (unsigned)gpuInstance->handle.instance.profile);
    if (profile >= NVML_COMPUTE_INSTANCE_PROFILE_COUNT ||
        engProfile != NVML_COMPUTE_INSTANCE_ENGINE_PROFILE_SHARED)
        return NVML_ERROR_INVALID_ARGUMENT;
    if (profile >= (unsigned)LENGTH(part_sizes) || part_sizes[profile] > of_slice->compute)
        return NVML_ERROR_NOT_SUPPORTED;
    *info = (nvmlComputeInstanceProfileInfo_t){
        profile, part_sizes[profile], of_slice->compute / part_sizes[profile],
        of_slice->multiprocessors * part_sizes[profile] / of_slice->compute};
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlGpuInstanceGetComputeInstances(nvmlGpuInstance_t gpuInstance, unsigned profileId,
                                                nvmlComputeInstance_t *computeInstances,
                                                unsigned *count)
{
    OPEN_STATE(&gpuInstance->handle, computeInstances, true);
    *count = 0;
    for (const struct double_instance *it = mig.instances; it < mig.instances + mig.count; it++)
        if (it->slice == gpuInstance->handle.instance.slice && it->part >= 0 &&
            it->profile == (int)profileId)
            computeInstances[(*count)++] = handle_of(it);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlComputeInstanceGetInfo_v2(nvmlComputeInstance_t computeInstance,
                                           nvmlComputeInstanceInfo_t *info)
{
    OPEN_STATE(&computeInstance->handle, info, true);
    const struct double_instance *it = &computeInstance->handle.instance;
    *info = (nvmlComputeInstanceInfo_t){.id = (unsigned)it->part,
                                        (unsigned)it->profile,
                                        {(unsigned)it->start, part_sizes[it->profile]}};
    return NVML_SUCCESS;
}

nvmlReturn_t
nvmlGpuInstanceCreateComputeInstanceWithPlacement(nvmlGpuInstance_t gpuInstance, unsigned profileId,
                                                  const nvmlComputeInstancePlacement_t *placement,
                                                  nvmlComputeInstance_t *computeInstance)
{
    OPEN_STATE(&gpuInstance->handle, computeInstance, true);
    const int slice = gpuInstance->handle.instance.slice;
    REQUIRE_PROFILE(of_slice, (unsigned)gpuInstance->handle.instance.profile);
    bool fits = profileId < (unsigned)LENGTH(part_sizes) &&
                placement->size == part_sizes[profileId] &&
                placement->start + placement->size <= of_slice->compute;
    for (const struct double_instance *it = mig.instances; it < mig.instances + mig.count; it++)
        fits &= it->slice != slice || it->part < 0 ||
                !overlap(it->start, part_sizes[it->profile], placement->start, placement->size);
    if (!fits)
        return VIOLATION(NVML_ERROR_INSUFFICIENT_RESOURCES,
                         "that compute instance does not fit in %s", of_slice->name);
    mig.instances[mig.count] = (struct double_instance){slice, (int)placement->start,
                                                        (int)profileId, (int)placement->start};
    *computeInstance = handle_of(&mig.instances[mig.count++]);
    return commit(&mig);
}

nvmlReturn_t nvmlGpuInstanceCreateComputeInstance(nvmlGpuInstance_t gpuInstance, unsigned profileId,
                                                  nvmlComputeInstance_t *computeInstance)
{
    const nvmlComputeInstancePlacement_t first = {
        0, profileId < (unsigned)LENGTH(part_sizes) ? part_sizes[profileId] : 0};
    return nvmlGpuInstanceCreateComputeInstanceWithPlacement(gpuInstance, profileId, &first,
                                                             computeInstance);
}
