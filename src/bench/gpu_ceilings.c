#include "bench/gpu_ceilings.h"

#include "backend/cuda/cuda_backend.h"
#include "backend/cuda/kernels/load_arguments.h"
#include "base/memory.h"
#include "base/random.h"
#include "bench/product.h"

enum { SIDE_PER_MULTIPROCESSOR = 32, SMALLEST_SIDE = 64, AMPLE_SIDE = 8192 };
/* The driver does not tell the size of L1, which no GPU has more of than this. */
enum { L1_BYTES = 256 << 10, CACHES_IN_PLATEAU = 8 };
/* A shorter product spends too much of its time on filling and draining the GPU. */
static const double LARGE_PRODUCT_SECONDS = 1e-3;

struct load {
    struct device *device;
    const char *kernel;
    struct load_arguments arguments;
    uint32_t launches, rounds; /* so far; they wrap as the tallies do */
};

static int64_t thread_count(const struct device *device)
{
    return (int64_t)cuda_facts(device)->multiprocessors * LOAD_THREADS_PER_MULTIPROCESSOR;
}

static void launch(void *context, int64_t rounds)
{
    struct load *load = context;
    load->arguments.rounds = rounds;
    load->launches++;
    load->rounds += (uint32_t)rounds;
    cuda_run_load(load->device, load->kernel, &load->arguments);
}

/* Gives the wrapping sum of the threads' tallies. */
static enum status run_load(struct load *load, const struct burst *burst, double seconds,
                            struct rate *rate, uint32_t *sum, struct error *error)
{
    struct device *device = load->device;
    const size_t threads = (size_t)thread_count(device), bytes = threads * sizeof(uint32_t);
    TRY(device->backend->allocate(device, bytes, (void **)&load->arguments.tallies, error));
    uint32_t *tallies = xcalloc(bytes, 1);
    enum status status = measure_bursts(burst, seconds, rate, error);
    if (status == ST_OK)
        status = device_copy_now(device, tallies, load->arguments.tallies, bytes, error);
    *sum = 0;
    for (size_t i = 0; i < threads; i++)
        *sum += tallies[i];
    free(tallies);
    device->backend->deallocate(device, load->arguments.tallies, bytes);
    return status;
}

static void foresee_chains(void *context, int64_t rounds)
{
    struct load_arguments *arguments = &((struct load *)context)->arguments;
    const float *factors = arguments->factors;
    float *ends = memcpy(arguments->ends, arguments->starts, sizeof arguments->ends);
    for (int64_t pair = 0; pair < rounds * PAIRS_IN_ROUND; pair++)
        for (int i = 0; i < CHAIN_STARTS; i++)
            ends[i] = fmaf(fmaf(ends[i], factors[0], factors[1]), factors[2], factors[3]);
}

enum status measure_gpu_arithmetic(struct device *device, double seconds, struct rate *rate,
                                   struct error *error)
{
    /* The second multiply-add nearly undoes the first, so values stay in range and a flipped bit is
     * never damped away. */
    const float scale = 1.2345679F, shift = 0.7654321F;
    const int64_t threads = thread_count(device);
    struct load load = {
        device, "load_arithmetic", {.factors = {scale, shift, 1.00001F / scale, -shift / scale}}};
    const struct burst burst = {device, &load, foresee_chains, launch,
                                .amount = 4.0 * PAIRS_IN_ROUND * CHAINS * (double)threads};
    uint32_t right;
    random_fill_uniform(load.arguments.starts, 1, 0, CHAIN_STARTS, 1, 2);
    TRY(run_load(&load, &burst, seconds, rate, &right, error));
    if (right != load.launches * (uint32_t)threads)
        return FAIL(error, ST_WRONG_RESULT,
                    "the GPU got multiply-adds wrong. This is how faulty hardware shows");
    return ST_OK;
}

bool gpu_product_is_large(int64_t side, double flop_rate)
{
    return side >= AMPLE_SIDE || 2 * pow((double)side, 3) / flop_rate >= LARGE_PRODUCT_SECONDS;
}

enum status peak_gpu_product(struct device *device, double seconds, double *peak,
                             struct error *error)
{
    int64_t side = SMALLEST_SIDE;
    while (2 * side <= (int64_t)SIDE_PER_MULTIPROCESSOR * cuda_facts(device)->multiprocessors)
        side *= 2;
    for (*peak = 0; product_fits(device, side); side *= 2) {
        struct rate rate = {0};
        const enum status status = measure_product(device, side, seconds, &rate, error);
        *peak = fmax(*peak, rate_peak(&rate));
        timing_release(&rate.timing);
        if (status != ST_OK || gpu_product_is_large(side, *peak))
            return status;
    }
    return FAIL(error, ST_UNSUPPORTED, "too little memory was free for a large matrix product");
}

size_t gpu_smallest_set(const struct device *device)
{
    return (size_t)thread_count(device) * LOADS_IN_FLIGHT * FLOATS_IN_LOAD * sizeof(float);
}

size_t gpu_plateau_bytes(struct device *device, bool *is_past_caches)
{
    const struct gpu_facts *gpu = cuda_facts(device);
    const size_t caches = gpu->l2_bytes + (size_t)gpu->multiprocessors * L1_BYTES;
    const size_t bytes =
        MIN(CACHES_IN_PLATEAU * caches, device->backend->available_bytes(device) / 2);
    *is_past_caches = bytes >= 4 * caches;
    return bytes / gpu_smallest_set(device) * gpu_smallest_set(device);
}

static uint32_t pattern_sum(int64_t count)
{
    uint32_t sum = 0;
#pragma omp parallel for reduction(+ : sum)
    for (int64_t i = 0; i < count; i++)
        sum += load_pattern(i);
    return sum;
}

static enum status check_written(const struct load *load, enum traffic traffic, struct error *error)
{
    enum { CHUNK = 1 << 22 };
    const int64_t count = load->arguments.count;
    float *chunk = xcalloc((size_t)MIN(CHUNK, count), sizeof *chunk);
    enum status status = ST_OK;
    int64_t wrong = 0;
    for (int64_t first = 0; first < count && status == ST_OK; first += CHUNK) {
        const int64_t length = MIN(CHUNK, count - first);
        status = device_copy_now(load->device, chunk, load->arguments.data + first,
                                 (size_t)length * sizeof *chunk, error);
#pragma omp parallel for reduction(+ : wrong)
        for (int64_t i = 0; i < length; i++) {
            const float a = float_from_bits(load_pattern(count + first + i)),
                        b = float_from_bits(load_pattern(2 * count + first + i));
            wrong += chunk[i] != (traffic == TRAFFIC_COPY ? a : triad_of(a, b));
        }
    }
    free(chunk);
    return status == ST_OK && wrong ? memory_changed(error) : status;
}

enum status measure_gpu_traffic(struct device *device, enum traffic traffic, size_t bytes,
                                double seconds, struct rate *rate, struct error *error)
{
    static const char *const kernels[] = {"load_read", "load_copy", "load_triad"};
    const size_t arrays = traffic_arrays(traffic), unit = gpu_smallest_set(device);
    const size_t each = MAX(bytes / arrays / unit, 1) * unit;
    struct load load = {device, kernels[traffic], {.count = (int64_t)(each / sizeof(float))}};
    const struct burst burst = {device, &load, .enqueue = launch,
                                .amount = (double)(arrays * each)};
    TRY(device->backend->allocate(device, arrays * each, (void **)&load.arguments.data, error));
    cuda_run_load(device, "load_fill",
                  &(struct load_arguments){.data = load.arguments.data,
                                           .count = (int64_t)arrays * load.arguments.count});
    uint32_t sum;
    enum status status = run_load(&load, &burst, seconds, rate, &sum, error);
    if (status == ST_OK && traffic != TRAFFIC_READ)
        status = check_written(&load, traffic, error);
    else if (status == ST_OK && sum != load.rounds * pattern_sum(load.arguments.count))
        status = memory_changed(error);
    device->backend->deallocate(device, load.arguments.data, arrays * each);
    return status;
}
