#include "system/topology.h"

#include "base/error.h"
#include "base/memory.h"

#include <omp.h>
#include <stdlib.h>

/* OpenMP's places, if it has any, are what the process was allowed before it was pinned. */
static hwloc_bitmap_t usable_cpus(hwloc_topology_t machine)
{
    hwloc_bitmap_t usable = hwloc_bitmap_alloc();
    for (int place = 0; place < omp_get_num_places(); place++) {
        const int count = omp_get_place_num_procs(place);
        int *ids = xcalloc((size_t)count, sizeof *ids);
        omp_get_place_proc_ids(place, ids);
        for (int i = 0; i < count; i++)
            hwloc_bitmap_set(usable, (unsigned)ids[i]);
        free(ids);
    }
    if (hwloc_bitmap_iszero(usable) &&
        hwloc_get_cpubind(machine, usable, HWLOC_CPUBIND_THREAD) != 0)
        hwloc_bitmap_copy(usable, hwloc_topology_get_allowed_cpuset(machine));
    return usable;
}

void topology_init(struct topology *topology)
{
    if (hwloc_topology_init(&topology->machine) != 0 ||
        hwloc_topology_set_flags(topology->machine, HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED) != 0 ||
        hwloc_topology_load(topology->machine) != 0)
        BUG("hwloc cannot read the machine's topology");
    topology->usable = usable_cpus(topology->machine);
}

void topology_release(struct topology *topology)
{
    hwloc_bitmap_free(topology->usable);
    hwloc_topology_destroy(topology->machine);
}

int topology_count(const struct topology *topology, hwloc_obj_type_t type)
{
    return hwloc_get_nbobjs_by_type(topology->machine, type);
}

static hwloc_obj_t numa_node(const struct topology *topology, int node)
{
    return hwloc_get_obj_by_type(topology->machine, HWLOC_OBJ_NUMANODE, (unsigned)node);
}

static hwloc_obj_t next_usable_core(const struct topology *topology, int node, hwloc_obj_t core)
{
    const int depth = hwloc_get_type_or_below_depth(topology->machine, HWLOC_OBJ_CORE);
    while ((core = hwloc_get_next_obj_by_depth(topology->machine, depth, core)))
        if (hwloc_bitmap_intersects(core->cpuset, topology->usable) &&
            (node == ANY_NODE ||
             hwloc_bitmap_intersects(core->cpuset, numa_node(topology, node)->cpuset)))
            break;
    return core;
}

int topology_usable_cores(const struct topology *topology, int node)
{
    int count = 0;
    for (hwloc_obj_t core = NULL; (core = next_usable_core(topology, node, core));)
        count++;
    return count;
}

void topology_keep_share(struct topology *topology, int share, int shares)
{
    const int cores = topology_usable_cores(topology, ANY_NODE), each = MAX(cores / shares, 1);
    const int first = (int)((int64_t)share * cores / shares);
    hwloc_bitmap_t kept = hwloc_bitmap_alloc();
    hwloc_obj_t core = NULL;
    for (int i = 0; i < first + each && (core = next_usable_core(topology, ANY_NODE, core)); i++)
        if (i >= first)
            hwloc_bitmap_or(kept, kept, core->cpuset);
    hwloc_bitmap_and(topology->usable, topology->usable, kept);
    hwloc_bitmap_free(kept);
}

hwloc_bitmap_t topology_core_leaders(const struct topology *topology)
{
    hwloc_bitmap_t leaders = hwloc_bitmap_alloc();
    for (hwloc_obj_t core = NULL; (core = next_usable_core(topology, ANY_NODE, core));)
        hwloc_bitmap_set(leaders, (unsigned)hwloc_bitmap_first(core->cpuset));
    return leaders;
}

size_t topology_cache_bytes(const struct topology *topology, int level)
{
    const hwloc_obj_type_t types[] = {HWLOC_OBJ_L1CACHE, HWLOC_OBJ_L2CACHE, HWLOC_OBJ_L3CACHE};
    size_t bytes = 0;
    for (hwloc_obj_t cache = NULL;
         (cache = hwloc_get_next_obj_by_type(topology->machine, types[level - 1], cache));)
        if (hwloc_bitmap_intersects(cache->cpuset, topology->usable))
            bytes += cache->attr->cache.size;
    return bytes;
}

bool topology_pin_thread(const struct topology *topology, int node, int thread, int threads)
{
    hwloc_obj_t core = next_usable_core(topology, node, NULL);
    for (int skip = thread * topology_usable_cores(topology, node) / threads; skip > 0; skip--)
        core = next_usable_core(topology, node, core);
    if (!core)
        return false;
    hwloc_bitmap_t cpus = hwloc_bitmap_alloc();
    hwloc_bitmap_and(cpus, core->cpuset, topology->usable);
    const bool pinned = hwloc_set_cpubind(topology->machine, cpus, HWLOC_CPUBIND_THREAD) == 0;
    hwloc_bitmap_free(cpus);
    return pinned;
}

bool topology_bind_memory(const struct topology *topology, void *memory, size_t bytes, int node)
{
    return hwloc_set_area_membind(topology->machine, memory, bytes,
                                  numa_node(topology, node)->nodeset, HWLOC_MEMBIND_BIND,
                                  HWLOC_MEMBIND_BYNODESET | HWLOC_MEMBIND_STRICT) == 0;
}
