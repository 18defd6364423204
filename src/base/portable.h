/* What lets a header compile both as host C and under NVRTC, which has no system headers. */
#pragma once

#ifdef __CUDACC_RTC__
typedef long long int64_t;
typedef unsigned long long uint64_t;
typedef int int32_t;
typedef unsigned uint32_t;
typedef unsigned short uint16_t;
typedef unsigned char uint8_t;
#define PORTABLE static __device__ inline
#else
#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#define PORTABLE static inline
#endif
