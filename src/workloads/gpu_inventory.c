#include "workloads/gpu_inventory.h"

#include "system/gpu_link.h"
#include "system/sysfs.h"

#include <sys/wait.h>
#include <unistd.h>

json_t *describe_gpu(const struct gpu_facts *gpu)
{
    return json_pack("{s:i, s:o, s:s, s:o, s:i, s:i, s:I}", "index", gpu->index, "name",
                     json_text(gpu->name), "uuid", gpu->uuid, "bus_id", json_text(gpu->bus_id),
                     "capability", gpu->capability, "multiprocessors", gpu->multiprocessors,
                     "memory", (json_int_t)gpu->memory);
}

static json_t *describe_link(struct gpu_link link)
{
    return isnan(link.rate) ? json_null()
                            : json_pack("{s:s, s:f}", "name", link.name.text, "rate", link.rate);
}

static void add_monitored(json_t *entry, struct monitor *monitor)
{
    const double mig = monitor_read(monitor, GAUGE_MIG_MODE);
    const int nvlinks = monitor_count_nvlinks(monitor, NULL);
    record_set(entry, "host_link", describe_link(link_to_host(monitor, top_pcie_link(monitor))));
    record_set(entry, "nvlinks", json_integer(nvlinks));
    record_set(entry, "nvlink_rate",
               json_number(nvlinks ? nvlinks * monitor_read(monitor, GAUGE_NVLINK_RATE) : NAN));
    record_set(entry, "mig", isnan(mig) ? json_null() : json_boolean(mig == 1));
    record_set(entry, "power_limit", json_number(monitor_read(monitor, GAUGE_POWER_LIMIT)));
}

void describe_gpus(json_t *system)
{
    const struct gpu_facts *gpus;
    struct error error;
    int count;
    if (json_at(system, "gpus") || cuda_list_gpus(&gpus, &count, &error) != ST_OK)
        return;
    record_set(system, "gpus", json_array());
    for (int i = 0; i < count; i++) {
        json_t *entry = describe_gpu(&gpus[i]);
        struct monitor *monitor;
        const int node = sysfs_pci_numa_node("", gpus[i].bus_id);
        record_set(entry, "numa_node", node < 0 ? json_null() : json_integer(node));
        if (monitor_open(gpus[i].uuid, gpus[i].bus_id, &monitor, &error) == ST_OK)
            add_monitored(entry, monitor);
        else
            record_set(entry, "nvml_problem", json_text(error.text));
        monitor_close(monitor);
        json_array_append_new(json_at(system, "gpus"), entry);
    }
    const struct phrase driver = nvml_driver_version();
    record_set(system, "nvidia_driver", json_text(*driver.text ? driver.text : NULL));
}

void describe_gpus_apart(json_t *system)
{
    int ends[2];
    if (json_at(system, "gpus") || pipe(ends) != 0)
        return;
    const pid_t child = fork();
    if (child == 0) {
        describe_gpus(system);
        _exit(json_dumpfd(system, ends[1], 0) != 0);
    }
    close(ends[1]);
    json_t *described = json_loadfd(ends[0], 0, NULL);
    json_object_update(system, described);
    json_decref(described);
    close(ends[0]);
    if (child > 0)
        waitpid(child, NULL, 0);
}

void survey_gpu_software(json_t *record)
{
    const struct gpu_facts *gpus;
    struct error ignored;
    int count;
    json_t *libraries = cuda_describe_libraries(), *failures = json_array();
    json_t *nvml = nvml_describe();
    if (nvml)
        json_array_append_new(libraries, nvml);
    record_set(record, "gpu_libraries", libraries);
    record_set(record, "nvml_failures", failures);
    cuda_list_gpus(&gpus, &count, &ignored);
    for (int i = 0; i < count; i++) {
        struct monitor *monitor;
        if (monitor_open(gpus[i].uuid, gpus[i].bus_id, &monitor, &ignored) != ST_OK)
            continue;
        json_t *own = monitor_survey(monitor);
        FOR_EACH (failure, own)
            record_set(failure, "gpu", json_integer(i));
        json_array_extend(failures, own);
        json_decref(own);
        monitor_close(monitor);
    }
}
