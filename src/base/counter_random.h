/* Counter-based random numbers: a pure function of key and index, the same on every device. */
#pragma once

#include "base/portable.h"

/* Element `index` of the SplitMix64 sequence that starts at `key`. Also derives sub-keys. */
PORTABLE uint64_t random_bits(uint64_t key, uint64_t index)
{
    uint64_t bits = key + (index + 1) * 0x9e3779b97f4a7c15ULL;
    bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9ULL;
    bits = (bits ^ (bits >> 27)) * 0x94d049bb133111ebULL;
    return bits ^ (bits >> 31);
}

/* Uniform in [0, 1). */
PORTABLE double random_unit(uint64_t key, uint64_t index)
{
    return (double)(int64_t)(random_bits(key, index) >> 11) * (1.0 / 9007199254740992.0);
}
