/*
 * A term is what one lane multiplies in one instruction: a float, or two bfloats that follow each
 * other in a sum, the first in the low half. A pair takes a float's place in packed operands and in
 * vectors, so products are blocked alike in both. It is only ever moved, until add_terms.
 */
#pragma once

#include "backend/cpu/simd/element.h"

#if NARROW
typedef float term __attribute__((aligned(sizeof(bfloat))));
#else
typedef float term;
#endif

enum { PER_TERM = NARROW ? 2 : 1, LINE_ELEMENTS = LINE * PER_TERM };

INLINE int64_t terms_in(int64_t elements)
{
    return NARROW ? divide_up(elements, PER_TERM) : elements;
}

/* A sum of odd length ends with half a term. `count` elements are there, and zero stands in. */
INLINE term term_at(const element *from, int64_t count)
{
    term value = 0;
    if (count >= PER_TERM)
        return *(const term *)from;
    memcpy(&value, from, sizeof *from);
    return value;
}

INLINE vec splat_term(term value)
{
    return NARROW ? (vec)((uvec){0} + float_bits(value)) : splat(value);
}

/* The terms of n sums that run down the columns of a matrix, of which `count` rows are there. */
INLINE vec load_terms_down(const element *from, int64_t step, int64_t count, int64_t n)
{
    if (!NARROW)
        return load_n(from, n);
    const uvec second = count > 1 ? extend_halves(load_halves(from + step, n)) : (uvec){0};
    return (vec)(extend_halves(load_halves(from, n)) | second << 16);
}

/* sum + a * b. For pairs that is VDPBF16PS, which adds the high halves' product and then the low
 * halves', rounding each time. Such products are exact in a float, so two multiply-adds give the
 * same bits, on threads that flush denormals and unless a product alone leaves a float's range. */
INLINE vec add_terms(vec a, vec b, vec sum)
{
#if USES_AVX512_BF16
    return _mm512_dpbf16_ps(sum, (__m512bh)a, (__m512bh)b);
#else
    if (!NARROW)
        return multiply_add(a, b, sum);
    sum = multiply_add((vec)((uvec)a & 0xffff0000), (vec)((uvec)b & 0xffff0000), sum);
    return multiply_add((vec)((uvec)a << 16), (vec)((uvec)b << 16), sum);
#endif
}
