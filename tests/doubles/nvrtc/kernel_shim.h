/* Forced into each source, so that the host's C++ compiler takes it for CUDA. */
#pragma once

#include "kernel_abi.h"

/* A first pass only preprocesses, and leaves these two in place to show where the kernels are. */
#ifndef FINDING_KERNELS
#define __global__
#define __launch_bounds__(...)
#endif
#define __device__
#define __forceinline__ inline
/* The host's compiler would move such accesses across barriers. */
#define __restrict__
/* Nothing else is in .bss, so the driver fills all of that with garbage for each block. */
#define __shared__ static

extern "C" char __bss_start[] __attribute__((visibility("hidden")));
extern "C" char _end[] __attribute__((visibility("hidden")));
static const kernel_runtime *shim_runtime __attribute__((section(".data")));

#define threadIdx (shim_runtime->thread)
#define blockIdx (shim_runtime->block)
#define blockDim (shim_runtime->block_size)
#define gridDim (shim_runtime->grid_size)
#define __syncthreads() shim_runtime->barrier(__LINE__)
#define __shfl_xor_sync(...) shim_shuffle_xor(__LINE__, __VA_ARGS__)

template <class T> struct shim_only_float;
template <> struct shim_only_float<float> {
    typedef float type;
};
#define SHIM_FOR_FLOAT template <class T> static inline typename shim_only_float<T>::type

SHIM_FOR_FLOAT shim_shuffle_xor(int line, unsigned lanes, T value, int distance, int width = 32)
{
    return shim_runtime->shuffle_xor(line, lanes, value, distance, width);
}

/* Only one thread runs at a time. */
static inline float atomicAdd(float *sum, float value)
{
    const float before = *sum;
    *sum = before + value;
    return before;
}

/* CUDA overloads the double forms for floats. */
#define SHIM_UNARY(name)                                                                           \
    extern "C" double name(double) noexcept;                                                       \
    extern "C" float name##f(float) noexcept;                                                      \
    SHIM_FOR_FLOAT name(T x)                                                                       \
    {                                                                                              \
        return name##f(x);                                                                         \
    }
#define SHIM_BINARY(name, second)                                                                  \
    extern "C" double name(double, second(double)) noexcept;                                       \
    extern "C" float name##f(float, second(float)) noexcept;                                       \
    template <class T, class U>                                                                    \
    static inline auto name(T x, U y)->typename shim_only_float<decltype(x + y)>::type             \
    {                                                                                              \
        return name##f(x, y);                                                                      \
    }
#define SHIM_SAME(type) type
#define SHIM_INT(type) int

/* clang-format off */
SHIM_UNARY(exp) SHIM_UNARY(exp2) SHIM_UNARY(expm1) SHIM_UNARY(log) SHIM_UNARY(log2)
SHIM_UNARY(log10) SHIM_UNARY(log1p) SHIM_UNARY(sqrt) SHIM_UNARY(cbrt) SHIM_UNARY(sin)
SHIM_UNARY(cos) SHIM_UNARY(tan) SHIM_UNARY(tanh) SHIM_UNARY(erf) SHIM_UNARY(erfc) SHIM_UNARY(fabs)
SHIM_UNARY(floor) SHIM_UNARY(ceil) SHIM_UNARY(trunc) SHIM_UNARY(round) SHIM_UNARY(rint)
SHIM_UNARY(nearbyint)
SHIM_BINARY(pow, SHIM_SAME) SHIM_BINARY(fmax, SHIM_SAME) SHIM_BINARY(fmin, SHIM_SAME)
SHIM_BINARY(fmod, SHIM_SAME) SHIM_BINARY(copysign, SHIM_SAME) SHIM_BINARY(ldexp, SHIM_INT)
extern "C" double fma(double, double, double) noexcept;
extern "C" float fmaf(float, float, float) noexcept;
/* clang-format on */

#define isnan(x) (__builtin_isnan(x) != 0)
#define isinf(x) (__builtin_isinf(x) != 0)
#define isfinite(x) (__builtin_isfinite(x) != 0)
#define __expf(x) expf(x)
#define __logf(x) logf(x)
#define __fdividef(x, y) ((float)(x) / (y))
#define rsqrtf(x) (1 / sqrtf(x))
#define rsqrt(x) (1 / sqrt(x))

/* What -fsanitize=alignment calls. With its own, a module needs no library for that. */
struct shim_location {
    const char *file;
    unsigned line;
};

extern "C" __attribute__((used, visibility("hidden"), no_sanitize("undefined"))) void
__ubsan_handle_type_mismatch_v1_abort(void *where, void *address)
{
    const shim_location *location = (const shim_location *)where;
    shim_runtime->bad_access(location->file, location->line, address);
    __builtin_trap();
}

/* The table of kernels that follows the source is made with these. */
template <class Parameter> Parameter shim_parameter_of(void (*)(Parameter));

template <auto kernel> static void shim_run(const void *bytes)
{
    kernel(*(const decltype(shim_parameter_of(kernel)) *)bytes);
}

template <auto kernel>
static constexpr kernel_entry shim_entry(const char *name, unsigned most_threads = 1024,
                                         unsigned /* least_blocks */ = 1)
{
    static_assert(sizeof shim_parameter_of(kernel) <= 2048, "the parameter is too large");
    return {name, shim_run<kernel>, sizeof shim_parameter_of(kernel), most_threads};
}

#define SHIM_MODULE(architecture, entries)                                                         \
    extern "C" __attribute__((visibility("default"))) const struct kernel_module kernel_module = { \
        architecture, entries, &shim_runtime, __bss_start, _end}
