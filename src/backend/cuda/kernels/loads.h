/* The loops that find a GPU's ceilings. */
#include "backend/cuda/kernels/load_arguments.h"
#include "backend/cuda/kernels/threads.h"

#define TIMES(k, count) _Pragma("unroll") for (int k = 0; k < (count); k++)

struct alignas(PACK_BYTES) quad {
    float at[FLOATS_IN_LOAD];
};

PORTABLE int64_t my_thread(void)
{
    return (int64_t)blockIdx.x * blockDim.x + threadIdx.x;
}

PORTABLE int64_t all_threads(void)
{
    return (int64_t)gridDim.x * blockDim.x;
}

/* The rounds are all alike, and the compiler must not notice. */
PORTABLE int64_t next_round(int64_t round)
{
    asm volatile("" ::: "memory");
    return round + 1;
}

#define FOR_QUADS(i)                                                                               \
    for (int64_t round = 0; round < a.rounds; round = next_round(round))                           \
        for (int64_t i = my_thread(); i < a.count / FLOATS_IN_LOAD;                                \
             i += LOADS_IN_FLIGHT * all_threads())

/* Tallies 1 if every chain ends where the host says. */
KERNEL(load_arithmetic, load_arguments)
{
    float chains[CHAINS];
    TIMES (k, CHAINS)
        chains[k] = a.starts[(threadIdx.x + k) % CHAIN_STARTS];
    for (int round = 0; round < (int)a.rounds; round++) {
        TIMES (half, 2 * PAIRS_IN_ROUND) {
            TIMES (k, CHAINS)
                chains[k] = fmaf(chains[k], a.factors[half % 2 * 2], a.factors[half % 2 * 2 + 1]);
        }
    }
    bool is_right = true;
    TIMES (k, CHAINS)
        is_right &= chains[k] == a.ends[(threadIdx.x + k) % CHAIN_STARTS];
    a.tallies[my_thread()] += is_right;
}

KERNEL(load_fill, load_arguments)
{
    FOR_ITEMS (i, a.count)
        a.data[i] = float_from_bits(load_pattern(i));
}

/* Tallies the wrapping sum of the bits that it read. */
KERNEL(load_read, load_arguments)
{
    const struct quad *from = (const struct quad *)a.data;
    uint32_t sum = 0;
    FOR_QUADS (i) {
        struct quad quads[LOADS_IN_FLIGHT];
        TIMES (k, LOADS_IN_FLIGHT)
            quads[k] = from[i + k * all_threads()];
        TIMES (k, LOADS_IN_FLIGHT * FLOATS_IN_LOAD)
            sum += float_bits(quads[k / FLOATS_IN_LOAD].at[k % FLOATS_IN_LOAD]);
    }
    a.tallies[my_thread()] += sum;
}

KERNEL(load_copy, load_arguments)
{
    struct quad *to = (struct quad *)a.data;
    const struct quad *from = to + a.count / FLOATS_IN_LOAD;
    FOR_QUADS (i) {
        struct quad quads[LOADS_IN_FLIGHT];
        TIMES (k, LOADS_IN_FLIGHT)
            quads[k] = from[i + k * all_threads()];
        TIMES (k, LOADS_IN_FLIGHT)
            to[i + k * all_threads()] = quads[k];
    }
}

KERNEL(load_triad, load_arguments)
{
    struct quad *to = (struct quad *)a.data;
    const struct quad *first = to + a.count / FLOATS_IN_LOAD,
                      *second = first + a.count / FLOATS_IN_LOAD;
    FOR_QUADS (i) {
        struct quad quads[LOADS_IN_FLIGHT];
        TIMES (k, LOADS_IN_FLIGHT) {
            const struct quad one = first[i + k * all_threads()],
                              other = second[i + k * all_threads()];
            TIMES (j, FLOATS_IN_LOAD)
                quads[k].at[j] = triad_of(one.at[j], other.at[j]);
        }
        TIMES (k, LOADS_IN_FLIGHT)
            to[i + k * all_threads()] = quads[k];
    }
}
