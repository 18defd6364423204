#include "bench/ceilings.h"

#include "backend/cuda/cuda_backend.h"
#include "base/clock.h"
#include "base/memory.h"
#include "base/random.h"
#include "bench/gpu_ceilings.h"

#include <omp.h>

/* Long enough to hide the threads' start, and short enough for some steps to go undisturbed. */
enum { STEP_FLOPS_PER_THREAD = 200 * 1000 * 1000, STEP_BYTES_PER_THREAD = 64 << 20 };
enum { SMALLEST_PLATEAU = 512 << 20, CACHES_IN_PLATEAU = 8 };
static const double ARITHMETIC_GLANCE_SECONDS = 0.04, MEMORY_GLANCE_SECONDS = 0.2;

static enum status time_for(double seconds, enum status (*step)(void *, struct error *),
                            void *context, struct rate *rate, struct error *error)
{
    const struct timing_policy policy = {.warmup = 1, .duration = seconds};
    const struct timed_work work = {context, step, .clock = clock_seconds};
    return timing_run(&rate->timing, &policy, &work, error);
}

struct arithmetic {
    const struct cpu_loads *loads;
    struct arithmetic_load load;
    int64_t rounds;
};

static enum status arithmetic_step(void *context, struct error *error)
{
    const struct arithmetic *work = context;
    int wrong = 0;
#pragma omp parallel reduction(+ : wrong)
    wrong += !work->loads->arithmetic(&work->load, work->rounds);
    if (wrong)
        return FAIL(error, ST_WRONG_RESULT,
                    "%d threads got multiply-adds wrong. This is how faulty hardware shows", wrong);
    return ST_OK;
}

enum status measure_arithmetic(const struct device *device, double seconds, struct rate *rate,
                               struct error *error)
{
    struct arithmetic work = {cpu_loads_of(device)};
    work.loads->prepare_arithmetic(&work.load);
    work.rounds = (int64_t)(STEP_FLOPS_PER_THREAD / work.load.flops);
    rate->amount = work.load.flops * (double)work.rounds * device->threads;
    return time_for(seconds, arithmetic_step, &work, rate, error);
}

size_t memory_bench_bytes(struct device *device, const struct topology *topology,
                          bool *is_past_caches)
{
    const size_t caches = topology_cache_bytes(topology, 2) + topology_cache_bytes(topology, 3);
    const size_t wanted = MAX(CACHES_IN_PLATEAU * caches, SMALLEST_PLATEAU);
    const size_t bytes = MIN(wanted, device->backend->available_bytes(device) / 2);
    *is_past_caches = bytes >= 4 * caches;
    return bytes;
}

static float *my_part(const struct memory_bench *bench)
{
    return bench->data + omp_get_thread_num() * bench->part;
}

static size_t bench_bytes(const struct memory_bench *bench)
{
    return (size_t)(bench->part * bench->threads) * sizeof(float);
}

enum status memory_bench_init(struct memory_bench *bench, struct device *device, int threads,
                              size_t bytes, const struct topology *topology, int node,
                              struct error *error)
{
    const int64_t part = (int64_t)(bytes / sizeof(float)) / threads;
    *bench = (struct memory_bench){device, threads, .part = round_up(part + 1, 3L * LOAD_UNIT)};
    TRY(device->backend->allocate(device, bench_bytes(bench), (void **)&bench->data, error));
    if (node != ANY_NODE && !topology_bind_memory(topology, bench->data, bench_bytes(bench), node))
        return FAIL(error, ST_UNSUPPORTED, "memory cannot be bound to NUMA node %d", node);
#pragma omp parallel num_threads(threads)
    {
        /* Floats in [1, 2) with random mantissas. */
        uint64_t *pairs = (uint64_t *)my_part(bench);
        for (int64_t i = 0; i < bench->part / 2; i++)
            pairs[i] =
                (random_bits((uint64_t)omp_get_thread_num(), (uint64_t)i) & 0x007fffff007fffff) |
                0x3f8000003f800000;
    }
    return ST_OK;
}

void memory_bench_release(struct memory_bench *bench)
{
    if (bench->data)
        bench->device->backend->deallocate(bench->device, bench->data, bench_bytes(bench));
    *bench = (struct memory_bench){0};
}

struct stream_work {
    const struct memory_bench *bench;
    const struct cpu_loads *loads;
    enum traffic traffic;
    int64_t count, passes; /* elements of each array; reads repeat within a step */
    uint32_t expected_sum;
};

size_t traffic_arrays(enum traffic traffic)
{
    return traffic == TRAFFIC_READ ? 1 : traffic == TRAFFIC_COPY ? 2 : 3;
}

enum status memory_changed(struct error *error)
{
    return FAIL(error, ST_WRONG_RESULT,
                "memory gave back other data than was written. This is how faulty hardware shows");
}

static enum status stream_step(void *context, struct error *error)
{
    const struct stream_work *work = context;
    const int64_t count = work->count;
    uint32_t sum = 0;
#pragma omp parallel num_threads(work->bench->threads) reduction(+ : sum)
    {
        float *mine = my_part(work->bench);
        if (work->traffic == TRAFFIC_READ)
            sum += work->loads->read((const uint32_t *)mine, count, work->passes);
        else if (work->traffic == TRAFFIC_COPY)
            work->loads->copy(mine, mine + count, count);
        else
            work->loads->triad(mine, mine + count, mine + 2 * count, count);
    }
    return sum == work->expected_sum ? ST_OK : memory_changed(error);
}

static uint32_t scalar_sum(const struct stream_work *work)
{
    uint32_t sum = 0;
#pragma omp parallel num_threads(work->bench->threads) reduction(+ : sum)
    {
        const uint32_t *mine = (const uint32_t *)my_part(work->bench);
        for (int64_t i = 0; i < work->count; i++)
            sum += mine[i];
    }
    return sum * (uint32_t)work->passes;
}

static bool was_written_right(const struct stream_work *work)
{
    int64_t wrong = 0;
#pragma omp parallel num_threads(work->bench->threads) reduction(+ : wrong)
    {
        const float *to = my_part(work->bench), *a = to + work->count, *b = a + work->count;
        for (int64_t i = 0; i < work->count; i++)
            wrong += to[i] != (work->traffic == TRAFFIC_COPY ? a[i] : a[i] + TRIAD_FACTOR * b[i]);
    }
    return wrong == 0;
}

enum status measure_traffic(const struct memory_bench *bench, enum traffic traffic, size_t bytes,
                            double seconds, struct rate *rate, struct error *error)
{
    const int64_t arrays = (int64_t)traffic_arrays(traffic);
    const int64_t mine = MIN((int64_t)(bytes / sizeof(float)) / bench->threads, bench->part);
    struct stream_work work = {bench, cpu_loads_of(bench->device), traffic, .passes = 1};
    work.count = MAX(mine / arrays / LOAD_UNIT, 1) * LOAD_UNIT;
    if (traffic == TRAFFIC_READ) {
        work.passes = divide_up(STEP_BYTES_PER_THREAD, work.count * (int64_t)sizeof(float));
        work.expected_sum = scalar_sum(&work);
    }
    rate->amount = (double)(arrays * work.count * work.passes * bench->threads) * sizeof(float);
    TRY(time_for(seconds, stream_step, &work, rate, error));
    return traffic == TRAFFIC_READ || was_written_right(&work) ? ST_OK : memory_changed(error);
}

static enum status glance_at_arithmetic(struct device *device, double *peak, struct error *error)
{
    struct rate rate = {0};
    const enum status status =
        cuda_facts(device) ? measure_gpu_arithmetic(device, ARITHMETIC_GLANCE_SECONDS, &rate, error)
                           : measure_arithmetic(device, ARITHMETIC_GLANCE_SECONDS, &rate, error);
    *peak = fmax(*peak, rate_peak(&rate));
    timing_release(&rate.timing);
    return status;
}

static enum status glance_at_gpu(struct device *device, struct ceiling *ceiling,
                                 struct error *error)
{
    double of_products;
    TRY(glance_at_arithmetic(device, &ceiling->flop_rate, error));
    const enum status status =
        peak_gpu_product(device, ARITHMETIC_GLANCE_SECONDS, &of_products, error);
    if (status == ST_OK)
        ceiling->flop_rate = fmax(ceiling->flop_rate, of_products);
    if (status != ST_UNSUPPORTED && status != ST_NO_MEMORY)
        return status;
    /* Only a product reaches the tensor cores, which fp32 has no use for. */
    if (device->precision != PRECISION_FP32)
        *ceiling = (struct ceiling){NAN, format_phrase("%s", error->text)};
    return ST_OK;
}

enum status raise_peak_flop_rate(struct device *device, struct ceiling *ceiling,
                                 struct error *error)
{
    if (cpu_uses_tiles(device)) {
        if (ceiling->flop_rate == 0)
            *ceiling = (struct ceiling){
                NAN, {"only oneDNN's products reach AMX, so its ceiling is not measured"}};
        return ST_OK;
    }
    if (!cuda_facts(device))
        return glance_at_arithmetic(device, &ceiling->flop_rate, error);
    if (ceiling->flop_rate != 0)
        return ST_OK;
    /* What is borrowed here is no part of the run's peak memory. */
    const size_t most_allocated = device->most_allocated;
    const enum status status = glance_at_gpu(device, ceiling, error);
    device->most_allocated = most_allocated;
    return status;
}

static enum status peak_gpu_bandwidth(struct device *device, double *bandwidth, struct error *error)
{
    struct rate rate = {0};
    bool is_past_caches;
    const size_t bytes = gpu_plateau_bytes(device, &is_past_caches);
    const size_t most_allocated = device->most_allocated;
    const enum status status =
        is_past_caches
            ? measure_gpu_traffic(device, TRAFFIC_READ, bytes, MEMORY_GLANCE_SECONDS, &rate, error)
            : ST_OK;
    *bandwidth = is_past_caches ? rate_peak(&rate) : NAN;
    device->most_allocated = most_allocated;
    timing_release(&rate.timing);
    return status;
}

enum status peak_bandwidth(struct device *device, double *bandwidth, struct error *error)
{
    if (cuda_facts(device))
        return peak_gpu_bandwidth(device, bandwidth, error);
    struct topology topology;
    struct memory_bench bench;
    struct rate rate = {0};
    bool is_past_caches;
    topology_init(&topology);
    const size_t bytes = memory_bench_bytes(device, &topology, &is_past_caches);
    enum status status =
        memory_bench_init(&bench, device, device->threads, bytes, &topology, ANY_NODE, error);
    if (status == ST_OK)
        status = measure_traffic(&bench, TRAFFIC_READ, bytes, MEMORY_GLANCE_SECONDS, &rate, error);
    *bandwidth = is_past_caches ? rate_peak(&rate) : NAN;
    timing_release(&rate.timing);
    memory_bench_release(&bench);
    topology_release(&topology);
    return status;
}
