#include "probes/bus_end.h"

#include "backend/host.h"
#include "base/memory.h"
#include "base/random.h"
#include "system/sysfs.h"

/* measure_bursts has the first two. */
enum { EVENT_FORK = 2, EVENT_JOIN };

static const struct backend *turn_to(const struct bus_end *end)
{
    bare_gpus.turn_to(end->device);
    return end->device->backend;
}

enum status bus_end_open(struct bus_end *end, int index, const struct topology *topology,
                         struct error *error)
{
    struct error absence = {.text = "the link was not read"};
    *end = (struct bus_end){.node = ANY_NODE};
    TRY(bare_gpus.open(index, &end->device, error));
    end->gpu = cuda_facts(end->device);
    const int number = sysfs_pci_numa_node("", end->gpu->bus_id);
    hwloc_obj_t node =
        number < 0 ? NULL : hwloc_get_numanode_obj_by_os_index(topology->machine, (unsigned)number);
    end->node = node ? (int)node->logical_index : ANY_NODE;
    monitor_open(end->gpu->uuid, end->gpu->bus_id, &end->monitor, &absence);
    end->pcie = end->link = link_unknown(absence.text);
    return ST_OK;
}

static void free_buffers(struct bus_end *end)
{
    const struct backend *backend = turn_to(end);
    char **on_host[] = {&end->host_source, &end->host_target},
         **on_device[] = {&end->device_source, &end->device_target};
    for (int i = 0; i < 2; i++) {
        backend->deallocate(end->device, *on_device[i], end->bytes);
        if (i < end->pinned)
            backend->unpin(end->device, *on_host[i]);
        host_deallocate(NULL, *on_host[i], end->bytes);
        *on_host[i] = *on_device[i] = NULL;
    }
    end->pinned = 0;
}

void bus_end_close(struct bus_end *end)
{
    if (end->device) {
        free_buffers(end);
        end->device->backend->close(end->device);
    }
    monitor_close(end->monitor);
    *end = (struct bus_end){0};
}

static enum status allocate_on_host(size_t bytes, const struct topology *topology, int node,
                                    bool must_bind, char **memory, struct error *error)
{
    TRY(host_allocate(NULL, bytes, (void **)memory, error));
    if (node != ANY_NODE && !topology_bind_memory(topology, *memory, bytes, node) && must_bind)
        return FAIL(error, ST_UNSUPPORTED, "memory cannot be bound to it");
    return ST_OK;
}

enum status bus_end_allocate(struct bus_end *end, size_t bytes, const struct topology *topology,
                             int node, bool must_bind, struct error *error)
{
    const struct backend *backend = end->device->backend;
    free_buffers(end);
    end->bytes = bytes = (size_t)round_up((int64_t)bytes, sizeof(uint64_t));
    TRY(allocate_on_host(bytes, topology, node, must_bind, &end->host_source, error));
    TRY(allocate_on_host(bytes, topology, node, must_bind, &end->host_target, error));
    TRY(backend->allocate(end->device, bytes, (void **)&end->device_source, error));
    TRY(backend->allocate(end->device, bytes, (void **)&end->device_target, error));
    const uint64_t key = random_key(0, end->gpu->uuid);
    uint64_t *words = (uint64_t *)end->host_source;
    for (size_t i = 0; i < bytes / sizeof *words; i++)
        words[i] = random_bits(key, i);
    return device_copy_now(end->device, end->device_source, end->host_source, bytes, error);
}

enum status bus_end_pin(struct bus_end *end, struct error *error)
{
    for (; end->pinned < 2; end->pinned++)
        TRY(turn_to(end)->pin(end->device, end->pinned ? end->host_target : end->host_source,
                              end->bytes, error));
    return ST_OK;
}

enum status bus_end_read_link(struct bus_end *end, struct error *error)
{
    enum { COPIES_MEANWHILE = 4 };
    if (!end->monitor)
        return ST_OK;
    bus_end_enqueue(end, TO_DEVICE, end->bytes, COPIES_MEANWHILE);
    end->pcie = current_pcie_link(end->monitor);
    end->link = link_to_host(end->monitor, end->pcie);
    return end->device->backend->sync(end->device, error);
}

enum status bus_end_clear(struct bus_end *end, enum direction direction, size_t bytes,
                          struct error *error)
{
    const struct backend *backend = turn_to(end);
    if (direction != TO_DEVICE)
        memset(end->host_target, 0, bytes);
    if (direction != TO_HOST)
        backend->set(end->device, STREAM_COMPUTE, end->device_target, 0, bytes);
    return backend->sync(end->device, error);
}

void bus_end_enqueue(const struct bus_end *end, enum direction direction, size_t bytes,
                     int64_t repeats)
{
    const struct backend *backend = turn_to(end);
    const enum stream back = direction == BOTH_WAYS ? STREAM_COPY : STREAM_COMPUTE;
    if (direction == BOTH_WAYS) {
        backend->record(end->device, STREAM_COMPUTE, EVENT_FORK);
        backend->wait(end->device, back, EVENT_FORK);
    }
    for (int64_t i = 0; i < repeats; i++) {
        if (direction != TO_HOST)
            backend->copy(end->device, STREAM_COMPUTE, end->device_target, end->host_source, bytes);
        if (direction != TO_DEVICE)
            backend->copy(end->device, back, end->host_target, end->device_source, bytes);
    }
    if (direction == BOTH_WAYS) {
        backend->record(end->device, back, EVENT_JOIN);
        backend->wait(end->device, STREAM_COMPUTE, EVENT_JOIN);
    }
}

static enum status compare_target(const struct bus_end *end, const struct bus_end *origin,
                                  size_t bytes, struct error *error)
{
    if (memcmp(end->host_target, origin->host_source, bytes) == 0)
        return ST_OK;
    return FAIL(error, ST_WRONG_RESULT,
                "a copy of %s between GPU %d (%s) and %s arrived changed. This is how faulty "
                "hardware shows",
                format_bytes((double)bytes).text, end->gpu->index, end->gpu->name,
                origin == end ? "the host" : format_phrase("GPU %d", origin->gpu->index).text);
}

static enum status verify_on_device(struct bus_end *end, const struct bus_end *origin, size_t bytes,
                                    struct error *error)
{
    /* Or an earlier copy could stand in for one that never ran. */
    TRY(bus_end_clear(end, TO_HOST, bytes, error));
    TRY(device_copy_now(end->device, end->host_target, end->device_target, bytes, error));
    return compare_target(end, origin, bytes, error);
}

enum status bus_end_verify(struct bus_end *end, enum direction direction, size_t bytes,
                           struct error *error)
{
    if (direction != TO_DEVICE)
        TRY(compare_target(end, end, bytes, error));
    return direction == TO_HOST ? ST_OK : verify_on_device(end, end, bytes, error);
}

struct copying {
    struct bus_end *end, *peer;
    enum direction direction;
    size_t bytes;
};

static void enqueue_copies(void *context, int64_t repeats)
{
    const struct copying *work = context;
    if (!work->peer)
        bus_end_enqueue(work->end, work->direction, work->bytes, repeats);
    for (int64_t i = 0; work->peer && i < repeats; i++)
        bare_gpus.copy(work->end->device, work->peer->device, work->peer->device_target,
                       work->end->device_source, work->bytes);
}

enum status measure_copies(struct bus_end *end, enum direction direction, size_t bytes,
                           double seconds, struct rate *rate, struct error *error)
{
    struct copying work = {end, NULL, direction, bytes};
    const struct burst burst = {end->device, &work, .enqueue = enqueue_copies,
                                .amount = (double)bytes * (direction == BOTH_WAYS ? 2 : 1)};
    TRY(bus_end_clear(end, direction, bytes, error));
    TRY(measure_bursts(&burst, seconds, rate, error));
    return bus_end_verify(end, direction, bytes, error);
}

enum status measure_peer_copies(struct bus_end *from, struct bus_end *to, double seconds,
                                struct rate *rate, struct error *error)
{
    struct copying work = {from, to, .bytes = MIN(from->bytes, to->bytes)};
    const struct burst burst = {from->device, &work, .enqueue = enqueue_copies,
                                .amount = (double)work.bytes};
    TRY(bus_end_clear(to, TO_DEVICE, work.bytes, error));
    turn_to(from);
    TRY(measure_bursts(&burst, seconds, rate, error));
    return verify_on_device(to, from, work.bytes, error);
}

struct gpu_link plausible_link(struct gpu_link link, double measured)
{
    if (!(measured > link.rate))
        return link;
    return link_unknown(
        format_phrase("copies were faster than %.60s, so they take another way", link.name.text)
            .text);
}

void add_link(json_t *row, struct gpu_link link, double measured)
{
    link = plausible_link(link, measured);
    record_set(row, "link", json_text(isnan(link.rate) ? NULL : link.name.text));
    record_set(row, "nominal", json_number(link.rate));
    if (isnan(link.rate))
        record_set(row, "reason", json_text(link.name.text));
}
