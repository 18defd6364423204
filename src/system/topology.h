/* The machine's cores, caches and NUMA nodes, from hwloc, and which of them this process may use.
 */
#pragma once

#include <hwloc.h>
#include <stdbool.h>

struct topology {
    hwloc_topology_t machine;
    hwloc_bitmap_t usable;
};

enum { ANY_NODE = -1 };

void topology_init(struct topology *);
void topology_release(struct topology *);

int topology_count(const struct topology *, hwloc_obj_type_t);
/* Physical cores with a usable CPU, near one NUMA node or ANY_NODE. */
int topology_usable_cores(const struct topology *, int node);
/* The size of all data caches of a level, from 1 to 3, that usable CPUs have. */
size_t topology_cache_bytes(const struct topology *, int level);

/* Narrows `usable` to one of `shares` equal runs of cores, or with too few of them to one core. */
void topology_keep_share(struct topology *, int share, int shares);
/* The first CPU of each usable core. To be freed. */
hwloc_bitmap_t topology_core_leaders(const struct topology *);

/* Pins the calling thread, as one of `threads` that are spread evenly over those cores. */
bool topology_pin_thread(const struct topology *, int node, int thread, int threads);
/* For memory that has not been touched yet. */
bool topology_bind_memory(const struct topology *, void *, size_t bytes, int node);
