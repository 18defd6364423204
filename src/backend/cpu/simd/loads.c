#include "backend/cpu/simd/kernels.h"
#include "backend/cpu/simd/term.h"
#include "base/random.h"

enum { CHAINS = 12, ROUND_LENGTH = 2048, UNROLLED = 8 };

#if NARROW
static term pair_of(float first, float second)
{
    return float_from_bits(float_to_bfloat(first) | (uint32_t)float_to_bfloat(second) << 16);
}

/* The second pair of products nearly undoes the first. All values are multiples of 2^-14 below 2^9,
 * so nothing is rounded, and the end does not depend on the order in which a processor adds. */
static void prepare_arithmetic(struct arithmetic_load *load)
{
    const float step = 0x1p-7F, a = 157 * step, b = 203 * step, c = 171 * step, d = 233 * step;
    *load = (struct arithmetic_load){
        .factors = {pair_of(a, b), pair_of(c, d), pair_of(-b, -a), pair_of(d - step, c)},
        .flops = 8.0 * ROUND_LENGTH * CHAINS * LANES};
    random_fill_uniform(load->start, 1, 0, LOAD_UNIT, 1, 2);
    for (int i = 0; i < CHAINS * LANES; i++) {
        load->start[i] = roundf(load->start[i] * 0x1p14F) * 0x1p-14F;
        load->end[i] = load->start[i] + ROUND_LENGTH * b * step;
    }
}

INLINE vec lengthen(vec chain, vec a, vec b)
{
    return add_terms(a, b, chain);
}
#else
static float scalar_multiply_add(float a, float b, float c)
{
#if USES_AVX512 || USES_AVX2 || defined(__FP_FAST_FMAF)
    return fmaf(a, b, c);
#else
    return a * b + c;
#endif
}

/* The second multiply-add nearly undoes the first, so values stay in range and a flipped bit is
 * never damped away. */
static void prepare_arithmetic(struct arithmetic_load *load)
{
    const float scale = 1.2345679F, shift = 0.7654321F;
    *load = (struct arithmetic_load){.factors = {scale, shift, 1.00001F / scale, -shift / scale},
                                     .flops = 4.0 * ROUND_LENGTH * CHAINS * LANES};
    random_fill_uniform(load->start, 1, 0, LOAD_UNIT, 1, 2);
    for (int i = 0; i < CHAINS * LANES; i++) {
        float value = load->start[i];
        for (int step = 0; step < 2 * ROUND_LENGTH; step++)
            value = scalar_multiply_add(value, load->factors[step % 2 * 2L],
                                        load->factors[step % 2 * 2L + 1]);
        load->end[i] = value;
    }
}

INLINE vec lengthen(vec chain, vec factor, vec addend)
{
    return multiply_add(chain, factor, addend);
}
#endif

/* A sanitizer would move the chains from registers to memory, and slow every run's start. */
__attribute__((no_sanitize("address", "undefined"))) static bool
arithmetic(const struct arithmetic_load *work, int64_t rounds)
{
    bool right = true;
    for (int64_t round = 0; round < rounds; round++) {
        /* The rounds are all alike, and the compiler must not notice. */
        __asm__ volatile("" ::: "memory");
        const vec up = splat_term(work->factors[0]), out = splat_term(work->factors[1]);
        const vec down = splat_term(work->factors[2]), back = splat_term(work->factors[3]);
        vec chains[CHAINS];
        UNROLLED_FOR (int64_t i = 0; i < CHAINS; i++)
            chains[i] = load(work->start + i * LANES);
        for (int step = 0; step < ROUND_LENGTH; step++) {
            UNROLLED_FOR (int i = 0; i < CHAINS; i++)
                chains[i] = lengthen(chains[i], up, out);
            UNROLLED_FOR (int i = 0; i < CHAINS; i++)
                chains[i] = lengthen(chains[i], down, back);
        }
        ivec differs = {0};
        UNROLLED_FOR (int64_t i = 0; i < CHAINS; i++)
            differs |= chains[i] != load(work->end + i * LANES);
        for (int lane = 0; lane < LANES; lane++)
            right &= !differs[lane];
    }
    return right;
}

static uint32_t read_all(const uint32_t *from, int64_t count, int64_t passes)
{
    uvec sums[UNROLLED] = {0};
    for (int64_t pass = 0; pass < passes; pass++) {
        __asm__ volatile("" ::: "memory");
        for (int64_t at = 0; at < count; at += (int64_t)UNROLLED * LANES)
            UNROLLED_FOR (int64_t i = 0; i < UNROLLED; i++)
                sums[i] += (uvec)load((const float *)from + at + i * LANES);
    }
    uvec all = {0};
    UNROLLED_FOR (int i = 0; i < UNROLLED; i++)
        all += sums[i];
    uint32_t sum = 0;
    for (int lane = 0; lane < LANES; lane++)
        sum += all[lane];
    return sum;
}

static void copy(float *to, const float *from, int64_t count)
{
    for (int64_t at = 0; at < count; at += (int64_t)UNROLLED * LANES) {
        /* Or this would become memcpy, whose stores bypass the cache at some sizes only. */
        __asm__ volatile("" ::: "memory");
        UNROLLED_FOR (int64_t i = 0; i < UNROLLED; i++)
            store(to + at + i * LANES, load(from + at + i * LANES));
    }
}

static void triad(float *to, const float *a, const float *b, int64_t count)
{
#pragma GCC unroll 4
    for (int64_t at = 0; at < count; at += LANES)
        store(to + at, multiply_add(load(b + at), splat(TRIAD_FACTOR), load(a + at)));
}

const struct cpu_loads ISA(loads) = {prepare_arithmetic, arithmetic, read_all, copy, triad};
