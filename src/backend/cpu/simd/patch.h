/* A patch: the inputs that one output pixel reads, in the filter's order, with zeros for padding.
 */
#pragma once

#include "backend/cpu/simd/element.h"
#include "backend/cpu/sweep.h"

INLINE int64_t patch_length(const struct conv_attrs *conv)
{
    return (int64_t)conv->window.kernel[0] * conv->window.kernel[1] * conv->in_channels;
}

/* Stores whole vectors, so it may write up to LANES - 1 zeros past the end. */
INLINE void copy_run(element *to, const element *from, int64_t count)
{
    FOR_VECTORS(at, n, 0, count, copy_vector(to + at, from + at, n););
}

INLINE void clear_run(element *to, int64_t count)
{
    for (int64_t at = 0; at < count; at += LANES)
        clear_vector(to + at);
}

/* Copies the part `wanted` of a patch. `to` needs room for LANES more. */
INLINE void patch_gather(const struct conv_attrs *conv, const element *x, struct grid_point point,
                         struct span wanted, element *to)
{
    const struct window *window = &conv->window;
    const int64_t channels = conv->in_channels, row_length = window->kernel[1] * channels;
    const int top = point.row * window->stride[0] - window->pad[0];
    const int left = point.column * window->stride[1] - window->pad[1];
    /* In NHWC, the taps of one filter row that fall inside the image are one run of memory. */
    const int64_t inside_first = MAX(-left, 0) * channels;
    const int64_t inside_end = MIN(window->kernel[1], window->in[1] - left) * channels;

    int64_t done = wanted.first;
    for (int i = 0; i < window->kernel[0]; i++) {
        const int64_t start = i * row_length;
        const int64_t first = MAX(start + inside_first, wanted.first);
        const int64_t end = MIN(start + inside_end, wanted.end);
        if (top + i < 0 || top + i >= window->in[0] || first >= end)
            continue;
        const int64_t source = pixel_index(window->in, point.sample, top + i, left) * channels;
        clear_run(to + (done - wanted.first), first - done);
        copy_run(to + (first - wanted.first), x + (source + first - start), end - first);
        done = end;
    }
    clear_run(to + (done - wanted.first), wanted.end - done);
}
