/*
 * Vectors of LANES floats. The files of this folder are written once and compiled once for each
 * instruction set, with ISA_NAME, LANES and NARROW defined by the build.
 */
#pragma once

#include "base/memory.h"

#include <math.h>
#include <omp.h>
#include <stdbool.h>
#include <string.h>

#define ISA_PASTE_(name, isa) name##_##isa
#define ISA_PASTE(name, isa) ISA_PASTE_(name, isa)
#define ISA_QUOTE_(isa) #isa
#define ISA_QUOTE(isa) ISA_QUOTE_(isa)
/* Keeps the builds' symbols and kernel names apart. */
#define ISA(name) ISA_PASTE(name, ISA_NAME)
#define ISA_LABEL(name) name ":" ISA_QUOTE(ISA_NAME)

#define INLINE static inline __attribute__((always_inline))
#define UNROLLED_FOR _Pragma("GCC unroll 16") for

#define USES_AVX512 0
#define USES_AVX2 0
#if LANES == 16 && defined(__AVX512F__)
#undef USES_AVX512
#define USES_AVX512 1
#elif LANES == 8 && defined(__AVX2__)
#undef USES_AVX2
#define USES_AVX2 1
#endif
#if USES_AVX512 && NARROW && defined(__AVX512BF16__)
#define USES_AVX512_BF16 1
#else
#define USES_AVX512_BF16 0
#endif

#if USES_AVX512 || USES_AVX2
#include <immintrin.h>
#endif

typedef float vec __attribute__((vector_size(4 * LANES)));
typedef int32_t ivec __attribute__((vector_size(4 * LANES)));
typedef uint32_t uvec __attribute__((vector_size(4 * LANES)));
typedef uint8_t bvec __attribute__((vector_size(LANES)));
typedef float unaligned_vec __attribute__((vector_size(4 * LANES), aligned(2), may_alias));

INLINE vec splat(float value)
{
    return value - (vec){0};
}

/* Kernels use these two through load_n and store_n, in element.h. */
INLINE vec load_floats(const void *from, int64_t n)
{
    if (n >= LANES)
        return *(const unaligned_vec *)from;
#if USES_AVX512
    return _mm512_maskz_loadu_ps((__mmask16)((1U << n) - 1), from);
#elif USES_AVX2
    return _mm256_maskload_ps(from, (__m256i)((ivec){0, 1, 2, 3, 4, 5, 6, 7} < (int32_t)n));
#else
    vec value = {0};
    memcpy(&value, from, (size_t)n * sizeof(float));
    return value;
#endif
}

INLINE void store_floats(void *to, vec value, int64_t n)
{
    if (n >= LANES) {
        *(unaligned_vec *)to = value;
        return;
    }
#if USES_AVX512
    _mm512_mask_storeu_ps(to, (__mmask16)((1U << n) - 1), value);
#elif USES_AVX2
    _mm256_maskstore_ps(to, (__m256i)((ivec){0, 1, 2, 3, 4, 5, 6, 7} < (int32_t)n), value);
#else
    memcpy(to, &value, (size_t)n * sizeof(float));
#endif
}

INLINE ivec load_bytes_n(const uint8_t *from, int64_t n)
{
    bvec bytes = {0};
    memcpy(&bytes, from, (size_t)MIN(n, LANES));
#if USES_AVX512
    return (ivec)_mm512_cvtepu8_epi32((__m128i)bytes);
#elif USES_AVX2
    return (ivec)_mm256_cvtepu8_epi32(_mm_cvtsi64_si128((long long)bytes));
#else
    return __builtin_convertvector(bytes, ivec);
#endif
}

INLINE void store_bytes_n(uint8_t *to, ivec values, int64_t n)
{
#if USES_AVX2
    const __m128i words = _mm_packus_epi32(_mm256_castsi256_si128((__m256i)values),
                                           _mm256_extracti128_si256((__m256i)values, 1));
    const long long bytes = _mm_cvtsi128_si64(_mm_packus_epi16(words, words));
#else
    const bvec bytes = __builtin_convertvector(values, bvec);
#endif
    memcpy(to, &bytes, (size_t)MIN(n, LANES));
}

/* a * b + c. The build forbids contraction, so nothing else is ever fused. */
INLINE vec multiply_add(vec a, vec b, vec c)
{
#if USES_AVX512
    return _mm512_fmadd_ps(a, b, c);
#elif USES_AVX2
    return _mm256_fmadd_ps(a, b, c);
#elif defined(__FP_FAST_FMAF)
    UNROLLED_FOR (int lane = 0; lane < LANES; lane++)
        c[lane] = __builtin_fmaf(a[lane], b[lane], c[lane]);
    return c;
#else
    return a * b + c;
#endif
}

INLINE vec square_root(vec value)
{
#if USES_AVX512
    return _mm512_sqrt_ps(value);
#elif USES_AVX2
    return _mm256_sqrt_ps(value);
#else
    UNROLLED_FOR (int lane = 0; lane < LANES; lane++)
        value[lane] = sqrtf(value[lane]);
    return value;
#endif
}

/* Masks come from comparisons: all ones where true. */
INLINE vec zero_where(ivec mask, vec value)
{
    return (vec)(~mask & (ivec)value);
}

INLINE vec choose(ivec mask, vec if_true, vec if_false)
{
    return (vec)((mask & (ivec)if_true) | (~mask & (ivec)if_false));
}

/* Both give `a` if either is NaN. */
INLINE vec larger(vec a, vec b)
{
#if USES_AVX512
    return _mm512_max_ps(b, a);
#elif USES_AVX2
    return _mm256_max_ps(b, a);
#else
    return choose(a < b, b, a);
#endif
}

INLINE vec smaller(vec a, vec b)
{
#if USES_AVX512
    return _mm512_min_ps(b, a);
#elif USES_AVX2
    return _mm256_min_ps(b, a);
#else
    return choose(a > b, b, a);
#endif
}

INLINE float lane_sum(vec value)
{
    float sum = 0;
    UNROLLED_FOR (int lane = 0; lane < LANES; lane++)
        sum += value[lane];
    return sum;
}

/* e^x to about one rounding, for x up to 88. Anything below -87 gives about 1e-38. */
INLINE vec exponential(vec x)
{
    /* Adding 1.5 * 2^23 rounds to a whole number, which lands in the low bits. */
    const vec rounder = splat(0x1.8p23F);
    x = choose(x < -87.0F, splat(-87), x);
    const vec shifted = multiply_add(x, splat((float)M_LOG2E), rounder), whole = shifted - rounder;
    /* ln 2 in two parts; the first is short enough for its product to be exact. */
    vec rest = multiply_add(whole, splat(-0x1.62ep-1F), x);
    rest = multiply_add(whole, splat((float)(0x1.62ep-1 - M_LN2)), rest);
    vec series = splat(1);
    UNROLLED_FOR (int term = 7; term > 0; term--)
        series = multiply_add(series, rest * (1.0F / (float)term), splat(1));
    return series * (vec)((((ivec)shifted + 127) & 255) << 23);
}

/* Runs the body for each vector of [first, end), with `at` its start and `n` its live lanes. The
 * body is compiled twice, so that the main loop knows n to be LANES. */
#define FOR_VECTORS(at, n, first, end, ...)                                                        \
    do {                                                                                           \
        int64_t at = (first);                                                                      \
        for (const int64_t n = LANES; at + n <= (end); at += n) {                                  \
            __VA_ARGS__                                                                            \
        }                                                                                          \
        const int64_t n = (end)-at;                                                                \
        if (n > 0) {                                                                               \
            __VA_ARGS__                                                                            \
        }                                                                                          \
    } while (0)

struct span {
    int64_t first, end;
};

/* Part `index` of `parts` nearly equal ones, whose borders are multiples of `unit`. */
INLINE struct span span_part(int64_t total, int64_t unit, int64_t index, int64_t parts)
{
    const int64_t units = divide_up(total, unit);
    return (struct span){MIN(total, units * index / parts * unit),
                         MIN(total, units * (index + 1) / parts * unit)};
}

/* The calling thread's share, inside a parallel region. */
INLINE struct span my_share(int64_t total, int64_t unit)
{
    return span_part(total, unit, omp_get_thread_num(), omp_get_num_threads());
}

/* Floats in a cache line: shares that start on one never write to each other's lines. */
enum { LINE = 16 };
