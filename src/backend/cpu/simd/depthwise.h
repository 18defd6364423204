/* Depthwise kernels work on filters and their gradients as [tap][channel]. Lanes are channels. */
#pragma once

#include "backend/cpu/simd/epilogue.h"
#include "backend/cpu/sweep.h"

INLINE bool is_depthwise(const struct conv_attrs *conv)
{
    return conv->groups > 1 && conv->groups == conv->in_channels &&
           conv->groups == conv->out_channels;
}

INLINE int64_t tap_count(const struct conv_attrs *conv)
{
    return (int64_t)conv->window.kernel[0] * conv->window.kernel[1];
}

INLINE int64_t tap_stride(const struct conv_attrs *conv)
{
    return round_up(conv->groups, LINE);
}

INLINE size_t by_tap_bytes(const struct conv_attrs *conv)
{
    return (size_t)(tap_count(conv) * tap_stride(conv)) * sizeof(float);
}

/* Every thread of a parallel region calls this. It ends with a barrier. */
INLINE void arrange_by_tap(const struct conv_attrs *conv, const element *filter, float *to)
{
    const int64_t stride = tap_stride(conv), taps = tap_count(conv);
    const struct span channels = my_share(stride, LINE);
    for (int64_t c = channels.first; c < channels.end; c++)
        for (int64_t tap = 0; tap < taps; tap++)
            to[tap * stride + c] = c < conv->groups ? value_of(filter[c * taps + tap]) : 0;
#pragma omp barrier
}

/* The calling thread's part of the workspace, as zeros. */
INLINE float *my_tap_sums(const struct conv_attrs *conv, void *workspace)
{
    return memset((char *)workspace + (size_t)omp_get_thread_num() * by_tap_bytes(conv), 0,
                  by_tap_bytes(conv));
}

/* Every thread of a parallel region calls this. It starts with a barrier. */
INLINE void add_up_tap_sums(const struct conv_attrs *conv, const float *workspace, element *out)
{
#pragma omp barrier
    const int64_t stride = tap_stride(conv), taps = tap_count(conv),
                  threads = omp_get_num_threads();
    const struct span mine = my_share(conv->groups, LINE);
    for (int64_t c = mine.first; c < mine.end; c++) {
        for (int64_t tap = 0; tap < taps; tap++) {
            double total = 0;
            for (int64_t thread = 0; thread < threads; thread++)
                total += workspace[(thread * taps + tap) * stride + c];
            store_one(out + c * taps + tap, (float)total);
        }
    }
}
