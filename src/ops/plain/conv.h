#pragma once

#include "ops/plain/window.h"

/* The same for a convolution and for its two gradients. */
struct conv_attrs {
    struct window window;
    int in_channels, out_channels, groups;
};

/* (x, filter, bias?) -> y */
PLAIN_KERNEL(conv_plain)
{
    const struct conv_attrs *conv = ATTRS(conv_attrs, call);
    const struct window *window = &conv->window;
    const struct position y = position_of(index, window->out, conv->out_channels);
    const int64_t depth = conv->in_channels / conv->groups;
    const int64_t first_channel = y.channel / (conv->out_channels / conv->groups) * depth;

    double sum = has_input(call, 2) ? INPUT(2, y.channel) : 0;
    for (int i = 0; i < window->kernel[0]; i++) {
        for (int j = 0; j < window->kernel[1]; j++) {
            const int64_t row = window_source(window, 0, y.row, i);
            const int64_t column = window_source(window, 1, y.column, j);
            if (row < 0 || column < 0)
                continue;
            const int64_t x = pixel_index(window->in, y.sample, row, column) * conv->in_channels;
            const int64_t filter = pixel_index(window->kernel, y.channel, i, j) * depth;
            for (int64_t c = 0; c < depth; c++)
                sum += INPUT(0, x + first_channel + c) * INPUT(1, filter + c);
        }
    }
    out[0] = sum;
}

/* (dy, filter) -> dx */
PLAIN_KERNEL(conv_grad_input_plain)
{
    const struct conv_attrs *conv = ATTRS(conv_attrs, call);
    const struct window *window = &conv->window;
    const struct position x = position_of(index, window->in, conv->in_channels);
    const int64_t depth = conv->in_channels / conv->groups;
    const int64_t filters = conv->out_channels / conv->groups;
    const int64_t first_filter = x.channel / depth * filters;

    double sum = 0;
    for (int i = 0; i < window->kernel[0]; i++) {
        for (int j = 0; j < window->kernel[1]; j++) {
            const int64_t row = window_reader(window, 0, x.row, i);
            const int64_t column = window_reader(window, 1, x.column, j);
            if (row < 0 || column < 0)
                continue;
            const int64_t dy = pixel_index(window->out, x.sample, row, column) * conv->out_channels;
            for (int64_t k = first_filter; k < first_filter + filters; k++)
                sum += INPUT(0, dy + k) *
                       INPUT(1, pixel_index(window->kernel, k, i, j) * depth + x.channel % depth);
        }
    }
    out[0] = sum;
}

/* (x, dy) -> d filter */
PLAIN_KERNEL(conv_grad_weight_plain)
{
    const struct conv_attrs *conv = ATTRS(conv_attrs, call);
    const struct window *window = &conv->window;
    const int64_t depth = conv->in_channels / conv->groups;
    const struct position tap = position_of(index, window->kernel, depth);
    const int64_t filter = tap.sample;
    const int64_t channel = filter / (conv->out_channels / conv->groups) * depth + tap.channel;

    double sum = 0;
    for (int n = 0; n < window->batch; n++) {
        for (int i = 0; i < window->out[0]; i++) {
            const int64_t row = window_source(window, 0, i, tap.row);
            for (int j = 0; row >= 0 && j < window->out[1]; j++) {
                const int64_t column = window_source(window, 1, j, tap.column);
                if (column < 0)
                    continue;
                const int64_t x = pixel_index(window->in, n, row, column) * conv->in_channels;
                const int64_t dy = pixel_index(window->out, n, i, j) * conv->out_channels;
                sum += INPUT(0, x + channel) * INPUT(1, dy + filter);
            }
        }
    }
    out[0] = sum;
}
