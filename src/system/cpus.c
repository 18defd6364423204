#include "system/cpus.h"

#include "base/text.h"
#include "system/cgroup.h"
#include "system/topology.h"

#include <math.h>
#include <omp.h>

static const char *model_name(hwloc_topology_t machine)
{
    hwloc_obj_t part = hwloc_get_obj_by_type(machine, HWLOC_OBJ_PU, 0);
    for (; part; part = part->parent)
        if (hwloc_obj_get_info_by_name(part, "CPUModel"))
            return hwloc_obj_get_info_by_name(part, "CPUModel");
    return "unknown processor";
}

void cpus_detect(struct cpus *cpus)
{
    struct topology topology;
    topology_init(&topology);
    *cpus = (struct cpus){.present = topology_count(&topology, HWLOC_OBJ_PU),
                          .usable = hwloc_bitmap_weight(topology.usable),
                          .usable_cores = topology_usable_cores(&topology, ANY_NODE),
                          .quota = cgroup_cpu_quota("")};
    text_append(cpus->model, sizeof cpus->model, "%s", model_name(topology.machine));
    /* A core's second thread shares its arithmetic units, and only adds contention. The quota is
     * rounded down, since a throttled thread stalls all the others at the next barrier. */
    cpus->threads = (int)fmax(fmin(cpus->usable_cores, floor(cpus->quota)), 1);
    topology_release(&topology);
}

void cpus_unpin_this_thread(void)
{
    if (omp_get_num_places() == 0)
        return;
    struct topology topology;
    topology_init(&topology);
    hwloc_set_cpubind(topology.machine, topology.usable, HWLOC_CPUBIND_THREAD);
    topology_release(&topology);
}
