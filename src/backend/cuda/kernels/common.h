/*
 * Kernels store `real`, compute in float, and move WIDTH elements at a time. The host sets both,
 * and sees to it that a pack's address is a multiple of its size.
 */
#pragma once

#include "backend/cuda/kernels/threads.h"

#ifdef REAL_IS_F32
typedef float real;
#else
typedef uint16_t real;
#endif

/* One instruction where the GPU has it. The portable forms give the same bits. */
PORTABLE float to_float(real value)
{
#if defined REAL_IS_F32
    return value;
#elif defined REAL_IS_BF16
    return float_from_bits((uint32_t)value << 16);
#elif defined __CUDA_ARCH__
    float wide;
    asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(value));
    return wide;
#else
    return (float)half_to_double(value);
#endif
}

PORTABLE real to_real(float value)
{
#if defined REAL_IS_F32
    return value;
#elif defined REAL_IS_BF16 && defined __CUDA_ARCH__ && __CUDA_ARCH__ >= 800
    real narrow;
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(narrow) : "f"(value));
    return narrow;
#elif defined REAL_IS_BF16
    return float_to_bfloat(value);
#elif defined __CUDA_ARCH__
    real narrow;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(narrow) : "f"(value));
    return narrow;
#else
    return float_to_half(value);
#endif
}

#define EACH(k) _Pragma("unroll") for (int k = 0; k < WIDTH; k++)

struct pack {
    float at[WIDTH];
};

struct alignas(WIDTH * sizeof(real)) stored_reals {
    real at[WIDTH];
};

struct alignas(WIDTH == 1 ? sizeof(float) : (int)PACK_BYTES) stored_floats {
    float at[WIDTH];
};

PORTABLE struct pack unpacked(struct stored_reals stored)
{
    struct pack pack;
    EACH (k)
        pack.at[k] = to_float(stored.at[k]);
    return pack;
}

/* These count in packs. */
PORTABLE struct stored_reals fetch(const void *reals, int64_t index)
{
    return ((const struct stored_reals *)reals)[index];
}

PORTABLE struct pack load(const void *reals, int64_t index)
{
    return unpacked(fetch(reals, index));
}

PORTABLE void store(void *reals, int64_t index, struct pack pack)
{
    struct stored_reals stored;
    EACH (k)
        stored.at[k] = to_real(pack.at[k]);
    ((struct stored_reals *)reals)[index] = stored;
}

PORTABLE struct pack load_floats(const void *floats, int64_t index)
{
    const struct stored_floats stored = ((const struct stored_floats *)floats)[index];
    struct pack pack;
    EACH (k)
        pack.at[k] = stored.at[k];
    return pack;
}

PORTABLE void store_floats(void *floats, int64_t index, struct pack pack)
{
    struct stored_floats stored;
    EACH (k)
        stored.at[k] = pack.at[k];
    ((struct stored_floats *)floats)[index] = stored;
}

PORTABLE struct pack pack_of(float value)
{
    struct pack pack;
    EACH (k)
        pack.at[k] = value;
    return pack;
}

/* These count in elements. */
PORTABLE float load_one(const void *reals, int64_t index)
{
    return to_float(((const real *)reals)[index]);
}

PORTABLE void store_one(void *reals, int64_t index, float value)
{
    ((real *)reals)[index] = to_real(value);
}

PORTABLE float load_float(const void *floats, int64_t index)
{
    return ((const float *)floats)[index];
}

PORTABLE void store_float(void *floats, int64_t index, float value)
{
    ((float *)floats)[index] = value;
}

PORTABLE int64_t load_number(const void *numbers, int64_t index)
{
    return ((const int64_t *)numbers)[index];
}

struct alignas(WIDTH) stored_bytes {
    uint8_t at[WIDTH];
};

PORTABLE float logistic(float x)
{
    return 1 / (1 + expf(-x));
}
