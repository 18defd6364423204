/* Functions beyond the exponential, each within a few roundings. NaN passes through all of them. */
#pragma once

#include "backend/cpu/simd/element.h"

INLINE float lane_max(vec value)
{
    float largest = value[0];
    UNROLLED_FOR (int lane = 1; lane < LANES; lane++)
        largest = MAX(largest, value[lane]);
    return largest;
}

/* True from lane n on. */
INLINE ivec lanes_from(int64_t n)
{
    ivec lanes = {0};
    UNROLLED_FOR (int lane = 0; lane < LANES; lane++)
        lanes[lane] = lane;
    return lanes >= (int32_t)n;
}

INLINE vec magnitude(vec x)
{
    return (vec)((ivec)x & INT32_MAX);
}

INLINE vec polynomial(vec x, const float *falling_coefficients, int count)
{
    vec sum = splat(falling_coefficients[0]);
    UNROLLED_FOR (int i = 1; i < count; i++)
        sum = multiply_add(sum, x, splat(falling_coefficients[i]));
    return sum;
}
#define POLYNOMIAL(x, ...)                                                                         \
    polynomial((x), (const float[]){__VA_ARGS__}, COUNT_OF(((float[]){__VA_ARGS__})))

INLINE vec sigmoid_vec(vec x)
{
    const vec small = exponential(-magnitude(x));
    return choose(x < 0.0F, small, splat(1)) / (1.0F + small);
}

/* Near 0 the quotient would cancel, so the series stands in. */
INLINE vec tanh_vec(vec x)
{
    const vec small = exponential(-2.0F * magnitude(x)), size = (1.0F - small) / (1.0F + small);
    const vec series = x * POLYNOMIAL(x * x, 62.0F / 2835, -17.0F / 315, 2.0F / 15, -1.0F / 3, 1);
    return choose(magnitude(x) < 0.3F, series, choose(x < 0.0F, -size, size));
}

/* The normal distribution function, given e^(-x^2 / 2): Abramowitz and Stegun's 7.1.26. */
INLINE vec normal_share(vec x, vec bell)
{
    const vec t = 1.0F / multiply_add(magnitude(x), splat(0.3275911F * (float)M_SQRT1_2), splat(1));
    const vec tail =
        0.5F * bell * t *
        POLYNOMIAL(t, 1.061405429F, -1.453152027F, 1.421413741F, -0.284496736F, 0.254829592F);
    return choose(x < 0.0F, tail, 1.0F - tail);
}

/* The natural logarithm from 1 to 3, by the series of 2 atanh about their geometric mean. */
INLINE vec log_up_to_three(vec x)
{
    const float middle = 1.7320508F, log_of_middle = 0.54930614F;
    const vec z = (x - middle) / (x + middle);
    return multiply_add(z, POLYNOMIAL(z * z, 2.0F / 11, 2.0F / 9, 2.0F / 7, 2.0F / 5, 2.0F / 3, 2),
                        splat(log_of_middle));
}

/* Lanes past the end of the row read as minus infinity. */
INLINE vec pad_logits(vec logits, int64_t n)
{
    return n >= LANES ? logits : choose(lanes_from(n), splat(-INFINITY), logits);
}
#define load_logits(from, n) pad_logits(load_n(from, n), (n))

INLINE float row_max_as(bool is_bfloat, const void *row, int64_t count)
{
    vec largest = splat(-INFINITY);
    FOR_VECTORS(c, n, 0, count,
                largest = larger(largest, pad_logits(load_as(is_bfloat, row, c, n), n)););
    return lane_max(largest);
}
#define row_max(row, count) row_max_as(IS_BFLOAT(row), (row), (count))

static inline double log_sum_exp(const element *row, int64_t count)
{
    const float largest = row_max(row, count);
    vec sum = {0};
    FOR_VECTORS(c, n, 0, count, sum += exponential(load_logits(row + c, n) - largest););
    return largest + log((double)lane_sum(sum));
}
