/* The geometry that convolutions and pools share. Pairs are height, then width. */
#pragma once

#include "graph/plain.h"

struct window {
    int batch, in[2], out[2], kernel[2], stride[2], pad[2];
};

/* A place in an NHWC tensor, or in an OHWI filter. */
struct position {
    int64_t sample, row, column, channel;
};

PORTABLE struct position position_of(int64_t index, const int size[2], int64_t channels)
{
    const int64_t pixel = index / channels;
    const struct position position = {pixel / size[1] / size[0], pixel / size[1] % size[0],
                                      pixel % size[1], index % channels};
    return position;
}

PORTABLE int64_t pixel_index(const int size[2], int64_t sample, int64_t row, int64_t column)
{
    return (sample * size[0] + row) * size[1] + column;
}

/* The input coordinate that output coordinate `at` reads through `tap`, or -1 in the padding. */
PORTABLE int64_t window_source(const struct window *window, int axis, int64_t at, int64_t tap)
{
    const int64_t source = at * window->stride[axis] - window->pad[axis] + tap;
    return source >= 0 && source < window->in[axis] ? source : -1;
}

/* The output coordinate that reads input coordinate `at` through `tap`, or -1 if none does. */
PORTABLE int64_t window_reader(const struct window *window, int axis, int64_t at, int64_t tap)
{
    const int64_t start = at + window->pad[axis] - tap;
    if (start < 0 || start % window->stride[axis] != 0)
        return -1;
    return start / window->stride[axis] < window->out[axis] ? start / window->stride[axis] : -1;
}
