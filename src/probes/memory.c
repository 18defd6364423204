/* Bandwidth by working-set size, by kind of traffic, and between NUMA nodes. */
#include "base/memory.h"
#include "backend/cuda/cuda_backend.h"
#include "bench/gpu_ceilings.h"
#include "probes/probe.h"

#include <omp.h>

enum { SMALLEST_SET_PER_THREAD = 8 << 10, MAX_SIZES = 40 };
/* Shares of the probe's time. Each pair of NUMA nodes takes a plateau's on top. */
static const double CURVE_SHARE = 0.4, PLATEAU_SHARE = 0.2;

/* A GPU has few sizes to try, and its counters want a longer plateau. */
static double share_moved_to_reading(const struct probe *probe)
{
    return probe->gpu ? CURVE_SHARE / 2 : 0;
}

static bool pin_threads(const struct topology *topology, int node, int threads)
{
    int failures = 0;
#pragma omp parallel num_threads(threads) reduction(+ : failures)
    failures += !topology_pin_thread(topology, node, omp_get_thread_num(), threads);
    return failures == 0;
}

/* A GPU's bench has no data, since each measurement makes its own. */
static enum status measure(const struct memory_bench *bench, enum traffic traffic, size_t bytes,
                           double seconds, struct rate *rate, struct error *error)
{
    return cuda_facts(bench->device)
               ? measure_gpu_traffic(bench->device, traffic, bytes, seconds, rate, error)
               : measure_traffic(bench, traffic, bytes, seconds, rate, error);
}

static enum status read_rate(const struct memory_bench *bench, size_t bytes, double seconds,
                             double *bandwidth, struct error *error)
{
    struct rate rate = {0};
    const enum status status = measure(bench, TRAFFIC_READ, bytes, seconds, &rate, error);
    *bandwidth = rate_median(&rate);
    timing_release(&rate.timing);
    return status;
}

static enum status measure_plateau(const struct probe *probe, const struct memory_bench *bench,
                                   size_t bytes, enum traffic traffic, struct error *error)
{
    static const char *const metrics[] = {"bandwidth", "copy_bandwidth", "triad_bandwidth"};
    const double share =
        PLATEAU_SHARE + (traffic == TRAFFIC_READ ? share_moved_to_reading(probe) : 0);
    struct rate rate = {0};
    probe->progress->report(probe->progress,
                            probe->gpu ? "measuring the GPU's memory" : "measuring main memory",
                            CURVE_SHARE + PLATEAU_SHARE * traffic, "");
    const enum status status = measure(bench, traffic, bytes, share * probe->seconds, &rate, error);
    if (status == ST_OK)
        timing_record_rate(&rate.timing, probe->record, metrics[traffic], rate.amount, "B/s");
    if (status == ST_OK && traffic == TRAFFIC_READ) {
        timing_record_samples(&rate.timing, probe->record);
        gpu_watch_cover(probe->gpu, &rate.timing, NAN);
    }
    timing_release(&rate.timing);
    return status;
}

static enum status measure_sizes(const struct probe *probe, const struct memory_bench *bench,
                                 size_t smallest, size_t largest, struct error *error)
{
    double sizes[MAX_SIZES], rates[MAX_SIZES];
    size_t count = 0;
    for (size_t bytes = smallest; bytes < largest; bytes *= 2)
        sizes[count++] = (double)bytes;
    for (size_t i = 0; i < count; i++) {
        const double share = (CURVE_SHARE - share_moved_to_reading(probe)) / (double)count;
        probe->progress->report(probe->progress, "measuring the caches", share * (double)i, "");
        TRY(read_rate(bench, (size_t)sizes[i], share * probe->seconds, &rates[i], error));
    }
    for (enum traffic traffic = TRAFFIC_READ; traffic <= TRAFFIC_TRIAD; traffic++)
        TRY(measure_plateau(probe, bench, largest, traffic, error));
    sizes[count] = (double)largest;
    rates[count++] = record_value(probe->record, "bandwidth");
    record_series(probe->record, "working_set", sizes, count);
    record_series(probe->record, "bandwidth", rates, count);
    return ST_OK;
}

static void add_pair(json_t *pairs, int cpu_node, int memory_node, int threads, double bandwidth)
{
    json_array_append_new(pairs, json_pack("{s:i, s:i, s:i, s:o}", "cpu_node", cpu_node,
                                           "memory_node", memory_node, "threads", threads,
                                           "bandwidth", json_number(bandwidth)));
}

/* A pair that cannot be bound, as in a job that owns only one node's memory, stays unknown. */
static enum status measure_pair(const struct probe *probe, const struct topology *topology,
                                size_t bytes, int cpu_node, int memory_node, struct error *error)
{
    const int threads = MIN(topology_usable_cores(topology, cpu_node), probe->device->threads);
    struct memory_bench bench = {0};
    double bandwidth = NAN;
    enum status status =
        FAIL(error, ST_UNSUPPORTED, "threads cannot be pinned to node %d", cpu_node);
    probe->progress->report(probe->progress, "measuring between NUMA nodes", NAN, "");
    if (pin_threads(topology, cpu_node, threads))
        status =
            memory_bench_init(&bench, probe->device, threads, bytes, topology, memory_node, error);
    if (status == ST_OK)
        status = read_rate(&bench, bytes, PLATEAU_SHARE * probe->seconds, &bandwidth, error);
    memory_bench_release(&bench);
    add_pair(json_at(probe->record, "numa"), cpu_node, memory_node, threads, bandwidth);
    if (status != ST_UNSUPPORTED)
        return status;
    record_warn(probe->record, "Node %d to node %d was left out: %s.", cpu_node, memory_node,
                error->text);
    return ST_OK;
}

static enum status measure_nodes(const struct probe *probe, const struct topology *topology,
                                 size_t bytes, struct error *error)
{
    const int nodes = topology_count(topology, HWLOC_OBJ_NUMANODE);
    record_set(probe->record, "numa", json_array());
    if (nodes == 1)
        add_pair(json_at(probe->record, "numa"), 0, 0, probe->device->threads,
                 record_value(probe->record, "bandwidth"));
    for (int pair = 0; nodes > 1 && pair < nodes * nodes; pair++)
        if (topology_usable_cores(topology, pair / nodes) > 0)
            TRY(measure_pair(probe, topology, bytes, pair / nodes, pair % nodes, error));
    return ST_OK;
}

static enum status lack_memory(size_t bytes, struct error *error)
{
    return FAIL(error, ST_NO_MEMORY, "only %s of memory is free, too little to get past the caches",
                format_bytes(2.0 * (double)bytes).text);
}

static enum status probe_gpu_memory(const struct probe *probe, struct error *error)
{
    const struct memory_bench bench = {probe->device};
    bool is_past_caches;
    const size_t bytes = gpu_plateau_bytes(probe->device, &is_past_caches);
    TRY(probe->device->backend->sync(probe->device, error));
    if (!is_past_caches)
        return lack_memory(bytes, error);
    return measure_sizes(probe, &bench, gpu_smallest_set(probe->device), bytes, error);
}

enum status probe_memory(const struct probe *probe, struct error *error)
{
    if (cuda_facts(probe->device))
        return probe_gpu_memory(probe, error);
    const int threads = probe->device->threads;
    struct topology topology;
    struct memory_bench bench = {0};
    bool is_past_caches;
    topology_init(&topology);
    const size_t bytes = memory_bench_bytes(probe->device, &topology, &is_past_caches);
    /* Unpinned, a thread could wander away from the memory that it touched first. */
    if (topology_count(&topology, HWLOC_OBJ_NUMANODE) > 1)
        pin_threads(&topology, ANY_NODE, threads);

    enum status status = is_past_caches ? memory_bench_init(&bench, probe->device, threads, bytes,
                                                            &topology, ANY_NODE, error)
                                        : lack_memory(bytes, error);
    if (status == ST_OK)
        status =
            measure_sizes(probe, &bench, (size_t)threads * SMALLEST_SET_PER_THREAD, bytes, error);
    memory_bench_release(&bench);
    if (status == ST_OK)
        status = measure_nodes(probe, &topology, bytes, error);
    topology_release(&topology);
    return status;
}
