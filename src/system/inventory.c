#include "system/inventory.h"

#include "base/memory.h"
#include "base/text.h"
#include "record/record.h"
#include "system/cpus.h"
#include "system/gpus.h"
#include "system/host_memory.h"

#include <gnu/libc-version.h>
#include <hwloc.h>
#include <stdlib.h>
#include <sys/utsname.h>

/* Records get mailed around, so they hold no variable but these, which change speed. */
static const char *const ALLOWED_VARIABLES[] = {
    "CUDA_VISIBLE_DEVICES", "DNNL_MAX_CPU_ISA",   "GOMP_CPU_AFFINITY", "GOMP_SPINCOUNT",
    "OMP_NUM_THREADS",      "OMP_PLACES",         "OMP_PROC_BIND",     "OMP_THREAD_LIMIT",
    "OMP_WAIT_POLICY",      "ONEDNN_MAX_CPU_ISA",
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
    return json_pack("{s:s, s:s, s:s}", "compiler", compiler, "glibc", gnu_get_libc_version(),
                     "hwloc", HWLOC_VERSION);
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
    record_set(system, "memory", json_integer((json_int_t)host_memory_total()));
    record_set(system, "memory_available", json_integer((json_int_t)host_memory_available()));
    record_set(system, "nvidia_gpus", json_integer(nvidia_gpu_count()));
    record_set(system, "libraries", library_versions());
    record_set(system, "environment", allowed_environment());
    return system;
}
