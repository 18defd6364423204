/*
 * How activations are stored: as floats or, in a NARROW build, as bfloats. Sums and curves are
 * worked out in floats either way, since loads and stores convert by the type of their pointer.
 */
#pragma once

#include "backend/cpu/simd/vec.h"
#include "graph/plain.h"

/* A struct, so that arithmetic on its bits does not compile. */
typedef struct {
    uint16_t bits;
} bfloat;

#if NARROW
typedef bfloat element;
#else
typedef float element;
#endif

typedef uint16_t hvec __attribute__((vector_size(2 * LANES)));

INLINE hvec load_halves(const void *from, int64_t n)
{
    hvec halves = {0};
    if (n >= LANES)
        memcpy(&halves, from, sizeof halves);
    else
#if USES_AVX512
        halves = (hvec)_mm256_maskz_loadu_epi16((__mmask16)((1U << n) - 1), from);
#else
        memcpy(&halves, from, (size_t)n * sizeof(bfloat));
#endif
    return halves;
}

INLINE void store_halves(void *to, hvec halves, int64_t n)
{
    if (n >= LANES)
        memcpy(to, &halves, sizeof halves);
    else
#if USES_AVX512
        _mm256_mask_storeu_epi16(to, (__mmask16)((1U << n) - 1), (__m256i)halves);
#else
        memcpy(to, &halves, (size_t)n * sizeof(bfloat));
#endif
}

INLINE uvec extend_halves(hvec halves)
{
#if USES_AVX512
    return (uvec)_mm512_cvtepu16_epi32((__m256i)halves);
#else
    return __builtin_convertvector(halves, uvec);
#endif
}

/* To the nearest, and ties to even. Denormals become zero, and NaN stays NaN. */
INLINE hvec round_to_halves(vec value)
{
#if USES_AVX512_BF16
    return (hvec)_mm512_cvtneps_pbh(value);
#else
    /* The masks are signs of differences: GCC compares vectors wider than its registers by lane. */
    const uvec bits = (uvec)value;
    const ivec size = (ivec)value & INT32_MAX;
    const uvec is_nan = (uvec)((0x7f800000 - size) >> 31),
               is_tiny = (uvec)((size - 0x800000) >> 31);
    const uvec rounded = bits + (~is_nan & (0x7fff + (bits >> 16 & 1)));
    return __builtin_convertvector(((rounded | (is_nan & 0x400000)) & ~(is_tiny & INT32_MAX)) >> 16,
                                   hvec);
#endif
}

/* Pass `is_bfloat` as a constant. */
INLINE vec load_as(bool is_bfloat, const void *data, int64_t at, int64_t n)
{
    if (NARROW && is_bfloat)
        return (vec)(extend_halves(load_halves((const bfloat *)data + at, n)) << 16);
    return load_floats((const float *)data + at, n);
}

INLINE void store_as(bool is_bfloat, void *data, int64_t at, vec value, int64_t n)
{
    if (NARROW && is_bfloat)
        store_halves((bfloat *)data + at, round_to_halves(value), n);
    else
        store_floats((float *)data + at, value, n);
}

#define IS_BFLOAT(pointer) _Generic(*(pointer), bfloat : true, float : false)

/* The first n lanes; the others read as zero and their memory is not touched. */
#define load_n(from, n) load_as(IS_BFLOAT(from), (from), 0, (n))
#define store_n(to, value, n) store_as(IS_BFLOAT(to), (to), 0, (value), (n))
#define load(from) load_n(from, LANES)
#define store(to, value) store_n(to, value, LANES)

INLINE float value_of(element stored)
{
#if NARROW
    return float_from_bits((uint32_t)stored.bits << 16);
#else
    return stored;
#endif
}

INLINE void store_one(element *to, float value)
{
#if NARROW
    to->bits = float_to_bfloat(value);
#else
    *to = value;
#endif
}

/* Without converting. It stores a whole vector, with zeros after the first n. */
INLINE void copy_vector(element *to, const element *from, int64_t n)
{
    if (NARROW)
        store_halves(to, load_halves(from, n), LANES);
    else
        store(to, load_n(from, n));
}

INLINE void clear_vector(element *to)
{
    if (NARROW)
        store_halves(to, (hvec){0}, LANES);
    else
        store(to, (vec){0});
}
