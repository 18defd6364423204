/*
 * The usual depthwise convolution: 3x3, padded by 1, at a stride of 1 or 2.
 *
 * One vector of channels walks along a line with its nine taps in registers, and loads each pixel
 * once. The processor cannot foresee that order, so each step also fetches a piece of the next
 * line.
 */
#include "backend/cpu/simd/depthwise.h"

enum { TAPS = 9 };

static bool is_usual(const struct conv_attrs *conv)
{
    const struct window *w = &conv->window;
    return is_depthwise(conv) && w->kernel[0] == 3 && w->kernel[1] == 3 && w->pad[0] == 1 &&
           w->pad[1] == 1 && w->stride[0] == w->stride[1] && w->stride[0] <= 2;
}

static bool prepare_sweep(struct kernel *kernel)
{
    kernel->workspace_bytes = by_tap_bytes(ATTRS(conv_attrs, kernel->call));
    return is_usual(ATTRS(conv_attrs, kernel->call));
}

/* A line of one image, and the three rows of the other that it is tied to. */
struct line {
    const element *rows[3]; /* one in the padding repeats the middle one */
    bool is_inside[3];
    int64_t channels, row_width, width;
    int64_t start; /* of the line */
    const element *rows_ahead, *line_ahead;
};

INLINE struct line line_at(const element *rows, const int rows_size[2], const element *own,
                           const int own_size[2], int64_t channels, int64_t index, int64_t middle)
{
    const int64_t sample = index / own_size[0], row_length = rows_size[1] * channels;
    struct line line = {
        .channels = channels, rows_size[1], own_size[1], index * own_size[1] * channels};
    for (int i = 0; i < 3; i++) {
        line.is_inside[i] = middle + i - 1 >= 0 && middle + i - 1 < rows_size[0];
        line.rows[i] =
            rows + (sample * rows_size[0] + middle + (line.is_inside[i] ? i - 1 : 0)) * row_length;
    }
    line.rows_ahead = line.rows[1] + 2 * row_length;
    line.line_ahead = own + line.start + line.width * channels;
    return line;
}

/* A step uses up so many vectors of each image. */
INLINE void fetch_ahead(struct line *line, int64_t of_rows, int64_t of_line)
{
    UNROLLED_FOR (int64_t at = 0; at < of_rows * LANES; at += LINE)
        __builtin_prefetch(line->rows_ahead + at, 0, 2);
    UNROLLED_FOR (int64_t at = 0; at < of_line * LANES; at += LINE)
        __builtin_prefetch(line->line_ahead + at, 0, 2);
    line->rows_ahead += of_rows * LANES;
    line->line_ahead += of_line * LANES;
}

struct column {
    vec of[3];
};

INLINE struct column column_at(const struct line *line, int64_t at, int64_t n)
{
    return (struct column){{load_n(line->rows[0] + at, n), load_n(line->rows[1] + at, n),
                            load_n(line->rows[2] + at, n)}};
}

INLINE vec add_column(vec sum, const vec taps[TAPS], int j, struct column pixels)
{
    UNROLLED_FOR (int i = 0; i < 3; i++)
        sum = multiply_add(taps[3 * i + j], pixels.of[i], sum);
    return sum;
}

struct output {
    element *to;
    const element *bias;
    struct epilogue epilogue;
};

INLINE void convolve_line(int stride, struct line *line, const vec taps[TAPS], struct output out,
                          int64_t channel, int64_t n)
{
    const vec bias = out.bias ? load_n(out.bias + channel, n) : (vec){0};
    const int64_t step = line->channels, end = line->row_width * step;
    int64_t at = channel, to = line->start + channel;
    /* `open` lacks only its last column, and `next` has its first. */
    struct column pixels = column_at(line, at, n);
    vec open = add_column(bias, taps, 1, pixels), next = add_column(bias, taps, 0, pixels);
    for (at += step; at < end; at += step, to += step) {
        fetch_ahead(line, (int64_t)stride * stride, 1);
        pixels = column_at(line, at, n);
        finish_and_store(out.epilogue, out.to, to, add_column(open, taps, 2, pixels), n);
        if (stride == 2) {
            if ((at += step) >= end)
                return;
            next = add_column(bias, taps, 0, pixels);
            pixels = column_at(line, at, n);
        }
        open = add_column(next, taps, 1, pixels);
        if (stride == 1)
            next = add_column(bias, taps, 0, pixels);
    }
    finish_and_store(out.epilogue, out.to, to, open, n);
}

/* The input gradient at a stride of 2. A line of dx is tied to dy's middle row and the one after.
 */
INLINE void spread_line(struct line *line, const vec taps[TAPS], struct output out, int64_t channel,
                        int64_t n)
{
    const int64_t step = line->channels, end = line->row_width * step,
                  line_end = line->start + line->width * step;
    int64_t to = line->start + channel;
    vec upper = load_n(line->rows[1] + channel, n), lower = load_n(line->rows[2] + channel, n);
    for (int64_t at = channel + step; to < line_end; at += step, to += 2 * step) {
        fetch_ahead(line, 1, 2);
        finish_and_store(out.epilogue, out.to, to, multiply_add(taps[4], upper, taps[7] * lower),
                         n);
        vec odd = multiply_add(taps[5], upper, taps[8] * lower);
        if (at < end) {
            upper = load_n(line->rows[1] + at, n);
            lower = load_n(line->rows[2] + at, n);
            odd += multiply_add(taps[3], upper, taps[6] * lower);
        }
        if (to + step < line_end)
            finish_and_store(out.epilogue, out.to, to + step, odd, n);
    }
}

enum walk { WALK_STRIDE_1, WALK_STRIDE_2, WALK_SPREAD };

/* The filter's tap that a walk takes as its own `tap`, or -1 if that meets no pixel. */
INLINE int source_of_tap(enum walk walk, bool is_gradient, const struct line *line, int64_t row,
                         int tap)
{
    if (!line->is_inside[tap / 3])
        return -1;
    if (walk != WALK_SPREAD)
        return is_gradient ? TAPS - 1 - tap : tap;
    if (row % 2 == 0)
        return tap / 3 == 1 ? tap : -1;
    return tap / 3 == 1 ? tap + 3 : tap - 6;
}

INLINE void walk_lines(enum walk walk, const struct kernel *kernel, const struct operands *operands,
                       struct epilogue epilogue)
{
    const struct conv_attrs *conv = ATTRS(conv_attrs, kernel->call);
    const bool is_gradient = kernel->op == &op_conv_grad_input;
    const int *own = is_gradient ? conv->window.in : conv->window.out,
              *other = is_gradient ? conv->window.out : conv->window.in;
    const struct output out = {operands->out[0], operands->in[2], epilogue};
    const struct span mine = my_share((int64_t)conv->window.batch * own[0], 1);
    for (int64_t index = mine.first; index < mine.end; index++) {
        const int64_t row = index % own[0], middle = walk == WALK_SPREAD     ? row / 2
                                                     : walk == WALK_STRIDE_2 ? 2 * row
                                                                             : row;
        struct line line =
            line_at(operands->in[0], other, out.to, own, conv->groups, index, middle);
        int sources[TAPS];
        for (int tap = 0; tap < TAPS; tap++)
            sources[tap] = source_of_tap(walk, is_gradient, &line, row, tap);
        if (walk == WALK_SPREAD && row % 2 == 0)
            line.rows[2] = line.rows[1];
        FOR_VECTORS(channel, n, 0, line.channels, {
            vec taps[TAPS];
            UNROLLED_FOR (int tap = 0; tap < TAPS; tap++)
                taps[tap] = sources[tap] < 0 ? (vec){0}
                                             : load((const float *)operands->workspace +
                                                    sources[tap] * tap_stride(conv) + channel);
            if (walk == WALK_SPREAD)
                spread_line(&line, taps, out, channel, n);
            else
                convolve_line(walk == WALK_STRIDE_2 ? 2 : 1, &line, taps, out, channel, n);
        });
    }
}

INLINE void choose_walk(const struct kernel *kernel, const struct operands *operands,
                        struct epilogue epilogue)
{
    if (ATTRS(conv_attrs, kernel->call)->window.stride[0] == 1)
        walk_lines(WALK_STRIDE_1, kernel, operands, epilogue);
    else if (kernel->op == &op_conv)
        walk_lines(WALK_STRIDE_2, kernel, operands, epilogue);
    else
        walk_lines(WALK_SPREAD, kernel, operands, epilogue);
}

static void run_sweep(const struct kernel *kernel, const struct operands *operands)
{
#pragma omp parallel
    {
        arrange_by_tap(ATTRS(conv_attrs, kernel->call), operands->in[1], operands->workspace);
        if (call_epilogues(kernel->call))
            choose_walk(kernel, operands, epilogue_of(kernel->call, operands));
        else
            choose_walk(kernel, operands, (struct epilogue){0});
    }
}

static bool prepare_weight(struct kernel *kernel)
{
    kernel->workspace_bytes =
        by_tap_bytes(ATTRS(conv_attrs, kernel->call)) * (size_t)kernel->device->threads;
    return is_usual(ATTRS(conv_attrs, kernel->call));
}

INLINE void sum_line(int stride, struct line *line, const element *dy, vec sums[TAPS],
                     int64_t channel, int64_t n)
{
    const int64_t step = line->channels, end = line->row_width * step;
    const element *from = dy + line->start + channel, *const last = from + (line->width - 1) * step;
    /* The gradients of the outputs that see this column through taps 2, 1 and 0. */
    vec before = {0}, own = load_n(from, n);
    for (int64_t at = channel; at < end; at += step, from += step) {
        fetch_ahead(line, (int64_t)stride * stride, 1);
        const vec after = from < last ? load_n(from + step, n) : (vec){0};
        if (stride == 2)
            UNROLLED_FOR (int i = 0; i < 3; i++)
                sums[3 * i + 1] = multiply_add(load_n(line->rows[i] + at, n), own, sums[3 * i + 1]);
        if (stride == 2 && (at += step) >= end)
            return;
        UNROLLED_FOR (int64_t i = 0; i < 3; i++) {
            const vec pixel = load_n(line->rows[i] + at, n);
            sums[3 * i] = multiply_add(pixel, after, sums[3 * i]);
            if (stride == 1)
                sums[3 * i + 1] = multiply_add(pixel, own, sums[3 * i + 1]);
            sums[3 * i + 2] = multiply_add(pixel, stride == 1 ? before : own, sums[3 * i + 2]);
        }
        before = own;
        own = after;
    }
}

INLINE void sum_lines(int stride, const struct conv_attrs *conv, const struct operands *operands,
                      float *totals)
{
    const struct window *window = &conv->window;
    const struct span mine = my_share((int64_t)window->batch * window->out[0], 1);
    for (int64_t index = mine.first; index < mine.end; index++) {
        struct line line = line_at(operands->in[0], window->in, operands->in[1], window->out,
                                   conv->groups, index, stride * (index % window->out[0]));
        FOR_VECTORS(channel, n, 0, line.channels, {
            vec sums[TAPS] = {0};
            sum_line(stride, &line, operands->in[1], sums, channel, n);
            UNROLLED_FOR (int tap = 0; tap < TAPS; tap++) {
                float *total = totals + tap * tap_stride(conv) + channel;
                if (line.is_inside[tap / 3])
                    store(total, load(total) + sums[tap]);
            }
        });
    }
}

static void run_weight(const struct kernel *kernel, const struct operands *operands)
{
    const struct conv_attrs *conv = ATTRS(conv_attrs, kernel->call);
#pragma omp parallel
    {
        float *totals = my_tap_sums(conv, operands->workspace);
        if (conv->window.stride[0] == 1)
            sum_lines(1, conv, operands, totals);
        else
            sum_lines(2, conv, operands, totals);
        add_up_tap_sums(conv, operands->workspace, operands->out[0]);
    }
}

#define SWEEP .prepare = prepare_sweep, .run = run_sweep
VECTOR_KERNEL(depthwise_3x3, op_conv, "depthwise3x3", SWEEP);
VECTOR_KERNEL(depthwise_3x3_grad_input, op_conv_grad_input, "depthwise3x3", SWEEP);
VECTOR_KERNEL(depthwise_3x3_grad_weight, op_conv_grad_weight, "depthwise3x3",
              .prepare = prepare_weight, .run = run_weight);
