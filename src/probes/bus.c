/* Copies between the host and one GPU: by direction, kind of memory, size and NUMA node. */
#include "probes/bus.h"

#include "base/memory.h"
#include "system/host_memory.h"
#include "workloads/gpu_inventory.h"

enum { CIFAR_IMAGE = 3 * 32 * 32, SECOND_SIZE = 16 << 10, MAX_SIZES = 20 };
enum { DEFAULT_LARGEST = 1 << 30, SMALLEST_PLATEAU = 16 << 20, LARGEST_OUTSIDE_CURVES = 128 << 20 };
enum { PAGEABLE, PINNED, MEMORY_KINDS };
/* Shares of the probe's time. Each further node, GPU or pair takes the third on top. */
static const double MAIN_SHARE = 0.25, CURVES_SHARE = 0.75, FIGURE_SHARE = 0.01;

static const char *const curve_names[MEMORY_KINDS][DIRECTIONS] = {
    {"pageable_bandwidth", "pageable_to_host_bandwidth", "pageable_both_ways_bandwidth"},
    {"bandwidth", "to_host_bandwidth", "both_ways_bandwidth"}};

struct curves {
    size_t count;
    double sizes[MAX_SIZES], rates[MEMORY_KINDS][DIRECTIONS][MAX_SIZES];
};

/* Two buffers on each side, in half of what is free. */
static enum status choose_sizes(const struct bus *bus, int64_t asked, struct curves *curves,
                                struct error *error)
{
    struct device *device = bus->ends[0].device;
    bare_gpus.turn_to(device);
    const size_t on_gpu = device->backend->available_bytes(device),
                 on_host = host_memory_available();
    const size_t room = MIN(on_gpu, on_host) / 4;
    size_t largest = asked == UNSET ? DEFAULT_LARGEST : (size_t)asked;
    TRY(device->backend->sync(device, error));
    while (asked == UNSET && largest > room && largest > SMALLEST_PLATEAU)
        largest /= 2;
    if (largest > room)
        return FAIL(error, ST_NO_MEMORY,
                    "copies of %s need four times as much free memory, and the %s has %s. "
                    "--max-size sets the largest",
                    format_bytes((double)largest).text, on_gpu < on_host ? "GPU" : "host",
                    format_bytes(4.0 * (double)room).text);
    if (asked == UNSET && largest < DEFAULT_LARGEST)
        record_warn(bus->probe->record, "Free memory allowed copies only up to %s.",
                    format_bytes((double)largest).text);
    if (largest < SMALLEST_PLATEAU)
        record_warn(bus->probe->record, "Copies of %s may be too small to reach the bus's plateau.",
                    format_bytes((double)largest).text);
    for (size_t size = CIFAR_IMAGE; size < largest; size = MAX(4 * size, SECOND_SIZE))
        curves->sizes[curves->count++] = (double)size;
    curves->sizes[curves->count++] = (double)largest;
    return ST_OK;
}

static enum status measure_point(const struct bus *bus, struct curves *curves, int kind,
                                 enum direction direction, size_t i, struct error *error)
{
    const struct probe *probe = bus->probe;
    const double points = MEMORY_KINDS * DIRECTIONS * (double)curves->count;
    const double done = (double)((size_t)(kind * DIRECTIONS + (int)direction) * curves->count + i);
    const bool is_plateau = i + 1 == curves->count;
    const bool is_main = is_plateau && kind == PINNED && direction == TO_DEVICE;
    struct rate rate = {0};
    probe->progress->report(probe->progress, "copying over the bus", done / points,
                            format_bytes(curves->sizes[i]).text);
    const enum status status = measure_copies(
        &bus->ends[0], direction, (size_t)curves->sizes[i],
        probe->seconds * (is_main ? MAIN_SHARE : CURVES_SHARE / points), &rate, error);
    curves->rates[kind][direction][i] = rate_mean(&rate);
    if (status == ST_OK && is_plateau)
        timing_record_rate(&rate.timing, probe->record, curve_names[kind][direction], rate.amount,
                           "B/s");
    if (status == ST_OK && is_main) {
        timing_record_samples(&rate.timing, probe->record);
        gpu_watch_cover(probe->gpu, &rate.timing, NAN);
    }
    timing_release(&rate.timing);
    return status;
}

static enum status measure_curves(const struct bus *bus, struct curves *curves, struct error *error)
{
    struct bus_end *end = &bus->ends[0];
    /* The driver stages pageable memory through this thread. */
    if (end->node != ANY_NODE)
        topology_pin_thread(&bus->topology, end->node, 0, 1);
    TRY(bus_end_allocate(end, (size_t)curves->sizes[curves->count - 1], &bus->topology, end->node,
                         false, error));
    for (int kind = 0; kind < MEMORY_KINDS; kind++) {
        if (kind == PINNED)
            TRY(bus_end_pin(end, error));
        for (enum direction direction = 0; direction < DIRECTIONS; direction++)
            for (size_t i = 0; i < curves->count; i++)
                TRY(measure_point(bus, curves, kind, direction, i, error));
    }
    return bus_end_read_link(end, error);
}

enum status bus_measure_each_way(const struct bus *bus, struct bus_end *end, json_t *row,
                                 struct error *error)
{
    enum status status = ST_OK;
    for (enum direction direction = 0; direction < BOTH_WAYS && status == ST_OK; direction++) {
        struct rate rate = {0};
        status = measure_copies(end, direction, bus->bytes, bus->seconds, &rate, error);
        record_set(row, direction == TO_DEVICE ? "bandwidth" : "to_host",
                   json_number(rate_mean(&rate)));
        timing_release(&rate.timing);
    }
    return status;
}

/* A node that cannot be bound, as in a job that owns only one, is left out. */
static enum status measure_node(const struct bus *bus, hwloc_obj_t node, struct error *error)
{
    struct bus_end *end = &bus->ends[0];
    bus->probe->progress->report(bus->probe->progress, "copying from each NUMA node", NAN, "");
    const enum status status =
        bus_end_allocate(end, bus->bytes, &bus->topology, (int)node->logical_index, true, error);
    if (status == ST_UNSUPPORTED) {
        record_warn(bus->probe->record, "NUMA node %u was left out: %s.", node->os_index,
                    error->text);
        return ST_OK;
    }
    TRY(status);
    TRY(bus_end_pin(end, error));
    json_t *row = json_pack("{s:i, s:b}", "node", (int)node->os_index, "is_nearest",
                            (int)node->logical_index == end->node);
    json_array_append_new(json_at(bus->rows, "nodes"), row);
    return bus_measure_each_way(bus, end, row, error);
}

static enum status measure_nodes(const struct bus *bus, struct error *error)
{
    if (topology_count(&bus->topology, HWLOC_OBJ_NUMANODE) == 1)
        return ST_OK;
    for (hwloc_obj_t node = NULL;
         (node = hwloc_get_next_obj_by_type(bus->topology.machine, HWLOC_OBJ_NUMANODE, node));) {
        /* POWER9 and Grace show their GPUs' memory as nodes too. */
        const bool is_gpus = node->subtype && strcmp(node->subtype, "GPUMemory") == 0;
        if (!is_gpus && node->attr->numanode.local_memory > 4 * bus->bytes)
            TRY(measure_node(bus, node, error));
    }
    return ST_OK;
}

static void record_results(const struct bus *bus, const struct curves *curves)
{
    json_t *record = bus->probe->record;
    const double measured =
        fmax(record_value(record, "bandwidth"), record_value(record, "to_host_bandwidth"));
    const struct gpu_link link = plausible_link(bus->ends[0].link, measured);
    record_series(record, "size", curves->sizes, curves->count);
    for (int kind = 0; kind < MEMORY_KINDS; kind++)
        for (enum direction direction = 0; direction < DIRECTIONS; direction++)
            record_series(record, curve_names[kind][direction], curves->rates[kind][direction],
                          curves->count);
    if (isnan(link.rate))
        record_unknown(record, "nominal_bandwidth", "B/s", link.name.text);
    else
        record_metric(record, "nominal_bandwidth", link.rate, "B/s");
    record_count(record, "copy_size", curves->sizes[curves->count - 1], "B");
    add_link(bus->rows, link, measured);
    record_set(bus->rows, "copy_size", json_integer((json_int_t)bus->bytes));
    record_set(record, "bus", json_incref(bus->rows));
}

static void warn_of_narrow_link(const struct bus *bus, const struct bus_end *end)
{
    if (!end->monitor || end->link.rate != end->pcie.rate)
        return;
    const struct gpu_link top = top_pcie_link(end->monitor);
    if (end->pcie.rate < top.rate)
        record_warn(bus->probe->record,
                    "Under load the link of GPU %d ran as %s, though it can be %s. A loose card or "
                    "riser can cause that.",
                    end->gpu->index, end->pcie.name.text, top.name.text);
}

static enum status open_other(const struct bus *bus, int index, struct bus_end *end,
                              struct error *error)
{
    TRY(bus_end_open(end, index, &bus->topology, error));
    TRY(bus_end_allocate(end, bus->bytes, &bus->topology, end->node, false, error));
    return bus_end_pin(end, error);
}

/* Another GPU may be someone else's alone, or be full. */
static void open_others(struct bus *bus, int count)
{
    for (int index = 1; index < count; index++) {
        struct error cause;
        if (open_other(bus, index, &bus->ends[bus->count], &cause) == ST_OK) {
            bus->count++;
            continue;
        }
        bus_end_close(&bus->ends[bus->count]);
        record_warn(bus->probe->record, "GPU %d was left out: %s.", index, cause.text);
    }
}

static enum status measure_all(struct bus *bus, int64_t asked, int gpus, struct error *error)
{
    struct curves curves = {0};
    TRY(choose_sizes(bus, asked, &curves, error));
    bus->bytes = MIN((size_t)curves.sizes[curves.count - 1], LARGEST_OUTSIDE_CURVES);
    open_others(bus, gpus);
    TRY(measure_curves(bus, &curves, error));
    TRY(measure_nodes(bus, error));
    if (bus->count > 1)
        TRY(bus_measure_gpus(bus, error));
    for (int i = 0; i < bus->count; i++)
        warn_of_narrow_link(bus, &bus->ends[i]);
    record_results(bus, &curves);
    return ST_OK;
}

enum status bus_check(const struct probe_config *config, json_t *record, struct error *error)
{
    const struct gpu_facts *gpu;
    if (config->largest_message != UNSET)
        record_set_config(record, "max_size", json_integer(config->largest_message));
    record_set_config(record, "device", json_text(config->device.name));
    record_gpu_number(record, config->device.name);
    TRY(device_find_gpu(config->device.name, &gpu, error));
    record_set_config(record, "device", json_string(cuda_backend.name));
    record_set_config(record, "gpu", json_text(gpu->name));
    record_set(record, "gpu", describe_gpu(gpu));
    return ST_OK;
}

enum status probe_bus(const struct probe *given, const struct probe_config *config,
                      struct error *error)
{
    const int64_t named = device_gpu_number(config->device.name);
    const struct gpu_facts *gpus;
    int count;
    TRY(cuda_list_gpus(&gpus, &count, error));
    struct probe probe = *given;
    struct bus bus = {&probe, .ends = xcalloc((size_t)count, sizeof *bus.ends), .count = 1,
                      .seconds = FIGURE_SHARE * probe.seconds,
                      .rows = json_pack("{s:[], s:[], s:[]}", "nodes", "gpus", "peers")};
    topology_init(&bus.topology);
    enum status status = bus_end_open(&bus.ends[0], (int)MAX(named, 0), &bus.topology, error);
    if (status == ST_OK) {
        probe.gpu = gpu_watch_start(bus.ends[0].device);
        status = measure_all(&bus, config->largest_message, named < 0 ? count : 1, error);
        status = gpu_watch_finish(probe.gpu, status, probe.record, error);
    }
    for (int i = 0; i < bus.count; i++)
        bus_end_close(&bus.ends[i]);
    topology_release(&bus.topology);
    json_decref(bus.rows);
    free(bus.ends);
    return status;
}
