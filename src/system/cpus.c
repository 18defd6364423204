#include "system/cpus.h"

#include "base/error.h"
#include "base/memory.h"
#include "base/text.h"
#include "system/cgroup.h"

#include <hwloc.h>
#include <math.h>
#include <omp.h>
#include <stdlib.h>

static hwloc_topology_t load_topology(void)
{
    hwloc_topology_t topology;
    if (hwloc_topology_init(&topology) != 0 ||
        hwloc_topology_set_flags(topology, HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED) != 0 ||
        hwloc_topology_load(topology) != 0)
        BUG("hwloc cannot read the machine's topology");
    return topology;
}

/* OpenMP's places, if it has any, are what the process was allowed before it was pinned. */
static hwloc_bitmap_t usable_cpus(hwloc_topology_t topology)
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
        hwloc_get_cpubind(topology, usable, HWLOC_CPUBIND_THREAD) != 0)
        hwloc_bitmap_copy(usable, hwloc_topology_get_allowed_cpuset(topology));
    return usable;
}

static const char *model_name(hwloc_topology_t topology)
{
    hwloc_obj_t part = hwloc_get_obj_by_type(topology, HWLOC_OBJ_PU, 0);
    for (; part; part = part->parent)
        if (hwloc_obj_get_info_by_name(part, "CPUModel"))
            return hwloc_obj_get_info_by_name(part, "CPUModel");
    return "unknown processor";
}

void cpus_detect(struct cpus *cpus)
{
    hwloc_topology_t topology = load_topology();
    hwloc_bitmap_t usable = usable_cpus(topology);
    *cpus = (struct cpus){.present = hwloc_get_nbobjs_by_type(topology, HWLOC_OBJ_PU),
                          .usable = hwloc_bitmap_weight(usable),
                          .quota = cgroup_cpu_quota("")};
    text_append(cpus->model, sizeof cpus->model, "%s", model_name(topology));

    /* A core's second thread shares its arithmetic units, and only adds contention. */
    const int depth = hwloc_get_type_or_below_depth(topology, HWLOC_OBJ_CORE);
    for (hwloc_obj_t core = NULL; (core = hwloc_get_next_obj_by_depth(topology, depth, core));)
        cpus->usable_cores += hwloc_bitmap_intersects(core->cpuset, usable);
    /* Rounded down: a throttled thread stalls all the others at the next barrier. */
    cpus->threads = (int)fmax(fmin(cpus->usable_cores, floor(cpus->quota)), 1);

    hwloc_bitmap_free(usable);
    hwloc_topology_destroy(topology);
}

void cpus_unpin_main_thread(void)
{
    if (omp_get_num_places() == 0)
        return;
    hwloc_topology_t topology = load_topology();
    hwloc_bitmap_t usable = usable_cpus(topology);
    hwloc_set_cpubind(topology, usable, HWLOC_CPUBIND_THREAD);
    hwloc_bitmap_free(usable);
    hwloc_topology_destroy(topology);
}
