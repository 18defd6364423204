/* Written without branches, so that the compiler can vectorise each loop on any processor. */
#include "comm/wire.h"

const char *const compression_names[] = {"none", "fp16", "bf16", NULL};

enum {
    INFINITE = 0x7f800000,
    MAGNITUDE = 0x7fffffff,
    FP16_DROPPED = 13,                    /* bits of the mantissa */
    FP16_REBIAS = (127 - 15) << 23,       /* between the two exponents */
    FP16_LEAST_NORMAL = (127 - 14) << 23, /* as a float */
    FP16_TOO_LARGE = (127 + 16) << 23,    /* likewise */
    FP16_INFINITE = 0x7c00,
    FP16_QUIET = 0x200,
    BF16_QUIET = 0x40,
};

union word {
    float value;
    uint32_t bits;
};

static inline int32_t pick(int condition, int32_t yes, int32_t no)
{
    return (-condition & yes) | (~-condition & no);
}

static inline uint32_t round_off(uint32_t bits, int dropped)
{
    return (bits + (1U << (dropped - 1)) - 1 + (bits >> dropped & 1)) >> dropped;
}

static inline uint16_t to_bf16(float value)
{
    const uint32_t bits = (union word){value}.bits;
    return (uint16_t)pick((int32_t)(bits & MAGNITUDE) > INFINITE,
                          (int32_t)(bits >> 16 | BF16_QUIET), (int32_t)round_off(bits, 16));
}

static inline float from_bf16(uint16_t bits)
{
    return (union word){.bits = (uint32_t)bits << 16}.value;
}

static inline uint16_t to_fp16(float value)
{
    const uint32_t bits = (union word){value}.bits;
    const int32_t size = (int32_t)(bits & MAGNITUDE);
    /* The last bit of a half is worth what fp16's is in a denormal, so the addition rounds. */
    const uint32_t denormal = (union word){(union word){.bits = (uint32_t)size}.value + 0.5F}.bits -
                              (union word){0.5F}.bits;
    int32_t half = pick(size < FP16_LEAST_NORMAL, (int32_t)denormal,
                        (int32_t)round_off((uint32_t)(size - FP16_REBIAS), FP16_DROPPED));
    half = pick(size >= FP16_TOO_LARGE, FP16_INFINITE | pick(size > INFINITE, FP16_QUIET, 0), half);
    return (uint16_t)((uint32_t)half | (bits >> 16 & 0x8000));
}

static inline float from_fp16(uint16_t bits)
{
    const int32_t size = bits & 0x7fff, wide = (size << FP16_DROPPED) + FP16_REBIAS;
    const int32_t denormal = (int32_t)(union word){(float)size * 0x1p-24F}.bits;
    const int32_t magnitude =
        pick(wide < FP16_LEAST_NORMAL, denormal, wide | pick(size >= FP16_INFINITE, INFINITE, 0));
    return (union word){.bits = (uint32_t)magnitude | (uint32_t)(bits & 0x8000) << 16}.value;
}

#define OVER_ALL(statement)                                                                        \
    do {                                                                                           \
        _Pragma("omp simd") for (size_t i = 0; i < count; i++) statement;                          \
    } while (0)

void wire_encode(enum compression compression, const float *from, uint16_t *to, size_t count)
{
    if (compression == COMPRESS_FP16)
        OVER_ALL(to[i] = to_fp16(from[i]));
    if (compression == COMPRESS_BF16)
        OVER_ALL(to[i] = to_bf16(from[i]));
}

void wire_decode(enum compression compression, const uint16_t *from, float *to, size_t count)
{
    if (compression == COMPRESS_FP16)
        OVER_ALL(to[i] = from_fp16(from[i]));
    if (compression == COMPRESS_BF16)
        OVER_ALL(to[i] = from_bf16(from[i]));
}

void wire_add(enum compression compression, const void *from, float *to, size_t count)
{
    const uint16_t *halves = from;
    const float *floats = from;
    if (compression == COMPRESS_NONE)
        OVER_ALL(to[i] += floats[i]);
    if (compression == COMPRESS_FP16)
        OVER_ALL(to[i] += from_fp16(halves[i]));
    if (compression == COMPRESS_BF16)
        OVER_ALL(to[i] += from_bf16(halves[i]));
}
