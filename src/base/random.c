#include "base/random.h"

enum { PARALLEL_MINIMUM = 1 << 14 };

uint64_t random_key(uint64_t seed, const char *name)
{
    uint64_t key = random_bits(seed, 0);
    for (; *name; name++)
        key = random_bits(key, (unsigned char)*name);
    return key;
}

void random_fill_uniform(float *values, uint64_t key, int64_t first, int64_t count, double low,
                         double high)
{
#pragma omp parallel for if (count > PARALLEL_MINIMUM)
    for (int64_t i = 0; i < count; i++)
        values[i] = (float)(low + (high - low) * random_unit(key, (uint64_t)(first + i)));
}

void random_fill_normal(float *values, uint64_t key, int64_t first, int64_t count, double deviation)
{
    /* Box-Muller: the two halves of one draw give two values. */
#pragma omp parallel for if (count > PARALLEL_MINIMUM)
    for (int64_t i = 0; i < count; i += 2) {
        const uint64_t bits = random_bits(key, (uint64_t)(first + i));
        const float unit = (float)((int64_t)(bits >> 32) + 1) * 0x1p-32F;
        const float angle = (float)(int32_t)(uint32_t)bits * (float)(M_PI * 0x1p-31);
        const float radius = (float)deviation * sqrtf(-2 * logf(unit));
        float sine, cosine;
        sincosf(angle, &sine, &cosine);
        values[i] = radius * cosine;
        if (i + 1 < count)
            values[i + 1] = radius * sine;
    }
}

int64_t random_permute(uint64_t key, int64_t index, int64_t count)
{
    int half_bits = 1;
    while ((INT64_C(1) << (2 * half_bits)) < count)
        half_bits++;
    const uint64_t mask = (UINT64_C(1) << half_bits) - 1;

    /* A Feistel network permutes the next power of four; walking its cycle returns into range. */
    uint64_t value = (uint64_t)index;
    do {
        uint64_t left = value >> half_bits, right = value & mask;
        for (uint64_t round = 0; round < 6; round++) {
            const uint64_t mixed = left ^ (random_bits(random_bits(key, round), right) & mask);
            left = right;
            right = mixed;
        }
        value = left << half_bits | right;
    } while (value >= (uint64_t)count);
    return (int64_t)value;
}
