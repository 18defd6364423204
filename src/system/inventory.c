#include "system/inventory.h"

#include "base/memory.h"
#include "base/text.h"
#include "record/record.h"
#include "system/cpus.h"
#include "system/gpus.h"
#include "system/host_memory.h"
#include "system/sysfs.h"
#include "system/topology.h"

#include <gnu/libc-version.h>
#include <hwloc.h>
#include <stdlib.h>
#include <sys/utsname.h>
#include <zlib.h>

/* Records get mailed around, so they hold no variable but these, which change speed. */
static const char *const ALLOWED_VARIABLES[] = {
    "CUBLAS_EMULATE_SINGLE_PRECISION",
    "CUDA_DEVICE_MAX_CONNECTIONS",
    "CUDA_LAUNCH_BLOCKING",
    "CUDA_VISIBLE_DEVICES",
    "DNNL_MAX_CPU_ISA",
    "GOMP_CPU_AFFINITY",
    "GOMP_SPINCOUNT",
    "NCCL_ALGO",
    "NCCL_IB_DISABLE",
    "NCCL_IB_HCA",
    "NCCL_NET",
    "NCCL_NET_GDR_LEVEL",
    "NCCL_NVLS_ENABLE",
    "NCCL_P2P_DISABLE",
    "NCCL_P2P_LEVEL",
    "NCCL_PROTO",
    "NCCL_SHM_DISABLE",
    "NCCL_SOCKET_IFNAME",
    "NVIDIA_TF32_OVERRIDE",
    "OMP_NUM_THREADS",
    "OMP_PLACES",
    "OMP_PROC_BIND",
    "OMP_THREAD_LIMIT",
    "OMP_WAIT_POLICY",
    "ONEDNN_MAX_CPU_ISA",
};

static json_t *allowed_environment(void)
{
    json_t *environment = json_object();
    for (size_t i = 0; i < COUNT_OF(ALLOWED_VARIABLES); i++) {
        const char *value = getenv(ALLOWED_VARIABLES[i]);
        if (value)
            json_object_set_new(environment, ALLOWED_VARIABLES[i], json_text(value));
    }
    return environment;
}

static json_t *library_versions(void)
{
#ifdef __clang__
    const char *compiler = "clang " __clang_version__;
#else
    const char *compiler = "gcc " __VERSION__;
#endif
    return json_pack("{s:s, s:s, s:s, s:s}", "compiler", compiler, "glibc", gnu_get_libc_version(),
                     "hwloc", HWLOC_VERSION, "zlib", zlibVersion());
}

static json_t *numa_nodes(const struct topology *topology)
{
    json_t *nodes = json_array();
    for (hwloc_obj_t node = NULL;
         (node = hwloc_get_next_obj_by_type(topology->machine, HWLOC_OBJ_NUMANODE, node));) {
        struct phrase cpus;
        hwloc_bitmap_list_snprintf(cpus.text, sizeof cpus.text, node->cpuset);
        json_array_append_new(nodes, json_pack("{s:s, s:I}", "cpus", cpus.text, "memory",
                                               (json_int_t)node->attr->numanode.local_memory));
    }
    return nodes;
}

static void add_topology(json_t *system)
{
    struct topology topology;
    topology_init(&topology);
    record_set(system, "sockets", json_integer(topology_count(&topology, HWLOC_OBJ_PACKAGE)));
    for (int level = 1; level <= 3; level++) {
        const size_t bytes = topology_cache_bytes(&topology, level);
        record_set(system, format_phrase("l%d_cache", level).text,
                   bytes ? json_integer((json_int_t)bytes) : json_null());
    }
    record_set(system, "numa", numa_nodes(&topology));
    topology_release(&topology);
}

json_t *inventory_collect(void)
{
    struct utsname names = {0};
    struct cpus cpus;
    uname(&names);
    cpus_detect(&cpus);

    json_t *system = json_object();
    record_set(system, "host", json_text(names.nodename));
    record_set(system, "kernel", json_text(names.release));
    record_set(system, "architecture", json_text(names.machine));
    record_set(system, "cpu", json_text(cpus.model));
    record_set(system, "cpus_present", json_integer(cpus.present));
    record_set(system, "cpus_usable", json_integer(cpus.usable));
    record_set(system, "cores_usable", json_integer(cpus.usable_cores));
    record_set(system, "cpu_quota", json_number(cpus.quota));
    record_set(system, "default_threads", json_integer(cpus.threads));
    add_topology(system);
    record_set(system, "governor", sysfs_governor(""));
    record_set(system, "memory", json_integer((json_int_t)host_memory_total()));
    record_set(system, "memory_available", json_integer((json_int_t)host_memory_available()));
    record_set(system, "huge_pages", sysfs_huge_pages(""));
    record_set(system, "network", sysfs_network_ports(""));
    record_set(system, "infiniband", sysfs_infiniband_ports(""));
    record_set(system, "nvidia_gpus", json_integer(nvidia_gpu_count()));
    record_set(system, "libraries", library_versions());
    record_set(system, "environment", allowed_environment());
    return system;
}
