/* How kernels are declared, and how their threads share work. */
#pragma once

#include "backend/cuda/kernels/arguments.h"

/* Its arguments are called `a`. */
#define KERNEL(name, arguments) extern "C" __global__ void name(const struct arguments a)
#define NODE_KERNEL(name) KERNEL(name, node_arguments)

/* Neighbouring threads take neighbouring items, so that their accesses coalesce. */
#define FOR_ITEMS(item, count)                                                                     \
    for (int64_t item = (int64_t)blockIdx.x * blockDim.x + threadIdx.x; item < (count);            \
         item += (int64_t)gridDim.x * blockDim.x)

/* Every lane of the warp must call these, and all get the same bits. */
PORTABLE float warp_sum(float value)
{
    for (int distance = WARP / 2; distance; distance /= 2)
        value += __shfl_xor_sync(0xffffffffU, value, distance);
    return value;
}

PORTABLE float warp_max(float value)
{
    for (int distance = WARP / 2; distance; distance /= 2)
        value = fmaxf(value, __shfl_xor_sync(0xffffffffU, value, distance));
    return value;
}

/* The same for every thread of a block, which is whole warps. */
PORTABLE float block_reduce(float value, bool is_sum)
{
    __shared__ float of_warp[WARP];
    value = is_sum ? warp_sum(value) : warp_max(value);
    if (threadIdx.x % WARP == 0)
        of_warp[threadIdx.x / WARP] = value;
    __syncthreads();
    value = of_warp[0];
    for (unsigned warp = 1; warp < blockDim.x / WARP; warp++)
        value = is_sum ? value + of_warp[warp] : fmaxf(value, of_warp[warp]);
    __syncthreads();
    return value;
}

PORTABLE float block_sum(float value)
{
    return block_reduce(value, true);
}

PORTABLE float block_max(float value)
{
    return block_reduce(value, false);
}

/* A warp for each row. */
#define FOR_ROWS(row, count)                                                                       \
    for (int64_t row = ((int64_t)blockIdx.x * blockDim.x + threadIdx.x) / WARP; row < (count);     \
         row += (int64_t)gridDim.x * (blockDim.x / WARP))
#define FOR_LANES(item, count)                                                                     \
    for (int item = (int)threadIdx.x % WARP; item < (count); item += WARP)
