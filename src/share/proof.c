/* Each way of sharing can fail without a word, so none is taken on trust. */
#include "share/house.h"
#include "share/mps.h"
#include "system/topology.h"

#define REFUTE(resident, format, ...)                                                              \
    FAIL(error, ST_DEVICE, "--mode %s is not in force: %s " format, share_mode_names[house->mode], \
         (resident)->tenant->name.text, __VA_ARGS__)

/* Where any of its threads may run. To be freed. */
static hwloc_bitmap_t reach_of(pid_t process)
{
    struct topology topology;
    hwloc_bitmap_t reach = hwloc_bitmap_alloc();
    topology_init(&topology);
    hwloc_get_proc_cpubind(topology.machine, process, reach, HWLOC_CPUBIND_PROCESS);
    topology_release(&topology);
    return reach;
}

static enum status prove_cpus(const struct house *house, const struct resident *resident,
                              struct error *error)
{
    struct phrase list;
    hwloc_bitmap_t reach = reach_of(resident->process);
    const bool is_held =
        !hwloc_bitmap_iszero(reach) && hwloc_bitmap_isincluded(reach, resident->cpus);
    hwloc_bitmap_list_snprintf(list.text, sizeof list.text, reach);
    hwloc_bitmap_free(reach);
    return is_held
               ? ST_OK
               : REFUTE(
                     resident,
                     "may run on CPUs %s, and its own are %s. OMP_PROC_BIND and OMP_PLACES do that",
                     list.text, text_at(resident->entry, "seat.cpus"));
}

/* NVML starts a slice's UUID with "MIG-", where the driver has no prefix. */
static const char *bare(const char *uuid)
{
    return strchr(uuid, '-') ? strchr(uuid, '-') + 1 : uuid;
}

static enum status prove_gpu(const struct house *house, const struct resident *resident,
                             struct error *error)
{
    const json_t *entry = resident->entry, *uses_mps = json_at(entry, "driver.mps");
    if (strcmp(bare(text_at(entry, "gpu.uuid")), bare(text_at(entry, "seat.uuid"))) != 0)
        return REFUTE(resident, "opened %s in place of %s", text_at(entry, "gpu.uuid"),
                      text_at(entry, "seat.uuid"));
    if (uses_mps && json_is_true(uses_mps) != (house->mode == MODE_MPS))
        return REFUTE(resident, "runs %s MPS, the driver says",
                      json_is_true(uses_mps) ? "under" : "without");
    if (house->mode == MODE_GREEN &&
        number_at(entry, "driver.green_multiprocessors") != number_at(entry, "gpu.multiprocessors"))
        return REFUTE(resident, "does not run on its own %.0f multiprocessors",
                      number_at(entry, "gpu.multiprocessors"));
    return ST_OK;
}

enum status prove_mode(const struct house *house, struct phrase *proof, struct error *error)
{
    static const char *const proofs[] = {
        [MODE_MIG] = "The driver gave each tenant the UUID of its own MIG device",
        [MODE_MPS] = "The daemon of MPS listed as many clients as there are tenants",
        [MODE_GREEN] = "Each tenant's stream was in a green context with its own multiprocessors",
        [MODE_TIMESLICE] = "The driver gave each tenant's process the same UUID",
        [MODE_CORES] = "The kernel held every thread of a tenant to that tenant's cores"};
    for (int i = 0; i < house->count; i++)
        TRY((house->is_on_gpu ? prove_gpu : prove_cpus)(house, &house->residents[i], error));
    const int clients = house->mode == MODE_MPS
                            ? mps_count_clients(text_at(house->arrangement, "mps_folder"))
                            : house->count;
    if (clients != house->count)
        return FAIL(error, ST_DEVICE,
                    "--mode mps is not in force: its daemon lists %d of the %d tenants", clients,
                    house->count);
    const bool shares_cpus = !house->is_on_gpu && house->mode == MODE_TIMESLICE;
    *proof = format_phrase(
        "%s%s.", shares_cpus ? "The tenants were processes on the same cores" : proofs[house->mode],
        json_is_false(json_at(house->residents[0].entry, "driver.mps")) ? ", without MPS" : "");
    return ST_OK;
}
