/* Convolutions with one filter of any size for each channel, in all three directions. */
#include "backend/cpu/simd/depthwise.h"

/* Vectors that are summed side by side, to hide the latency of the multiply-add. */
enum { GROUP = 4, GROUP_CHANNELS = GROUP * LANES };

static bool prepare_sweep(struct kernel *kernel)
{
    const struct conv_attrs *conv = ATTRS(conv_attrs, kernel->call);
    kernel->workspace_bytes = by_tap_bytes(conv);
    return is_depthwise(conv) && sweep_count(kernel) > 0;
}

/* The taps of one output pixel that fall inside the image. */
struct pixel_taps {
    int count;
    int64_t source[SWEEP_MAX_TAPS];
    const float *weights[SWEEP_MAX_TAPS];
};

struct sweep_operands {
    const element *source, *bias;
    element *out;
    struct epilogue epilogue;
};

INLINE void sum_taps(const struct sweep_operands *with, const struct pixel_taps *taps,
                     int64_t shift, int64_t target, int64_t channel, int vectors, int64_t n)
{
    vec sum[GROUP];
    UNROLLED_FOR (int64_t v = 0; v < vectors; v++)
        sum[v] = with->bias ? load_n(with->bias + channel + v * LANES, n) : (vec){0};
    for (int tap = 0; tap < taps->count; tap++) {
        const element *source = with->source + (taps->source[tap] + shift + channel);
        const float *weights = taps->weights[tap] + channel;
        UNROLLED_FOR (int64_t v = 0; v < vectors; v++)
            sum[v] = multiply_add(load_n(source + v * LANES, n), load(weights + v * LANES), sum[v]);
    }
    UNROLLED_FOR (int64_t v = 0; v < vectors; v++)
        finish_and_store(with->epilogue, with->out, target + channel + v * LANES, sum[v], n);
}

/* Returns how many pixels from this one on have the same taps inside the image. */
static int find_taps(const struct sweep *sweep, struct grid_point point, const float *weights,
                     int64_t weight_stride, struct pixel_taps *taps)
{
    int run = sweep->grid[1] - point.column;
    taps->count = 0;
    for (int tap = 0; tap < sweep->tap_count; tap++) {
        const int step = sweep->source_step[1];
        const int column = point.column * step + sweep->taps[tap].offset[1];
        if (column < sweep->source_size[1])
            run = MIN(run, column < 0 ? 1 : (sweep->source_size[1] - 1 - column) / step + 1);
        taps->source[taps->count] = sweep_source(sweep, point, tap);
        taps->weights[taps->count] = weights + sweep->taps[tap].index * weight_stride;
        taps->count += taps->source[taps->count] >= 0;
    }
    return run;
}

static void sweep_line(const struct sweep *sweep, struct sweep_operands with, const float *weights,
                       int64_t weight_stride, int64_t line)
{
    const int64_t channels = sweep->source_channels;
    struct grid_point point = grid_point_at(sweep->grid, line * sweep->grid[1]);
    while (point.column < sweep->grid[1]) {
        struct pixel_taps taps;
        const int run = find_taps(sweep, point, weights, weight_stride, &taps);
        const int64_t first_target = sweep_target(sweep, point);
        for (int64_t i = 0; i < run; i++) {
            const int64_t shift = i * sweep->source_step[1] * channels;
            const int64_t target = first_target + i * sweep->target_step[1] * channels;
            int64_t grouped = 0;
            for (; grouped + GROUP_CHANNELS <= channels; grouped += GROUP_CHANNELS)
                sum_taps(&with, &taps, shift, target, grouped, GROUP, LANES);
            FOR_VECTORS(c, n, grouped, channels, sum_taps(&with, &taps, shift, target, c, 1, n););
        }
        point.column += run;
    }
}

static void run_sweep(const struct kernel *kernel, const struct operands *operands)
{
    const struct conv_attrs *conv = ATTRS(conv_attrs, kernel->call);
    float *weights = operands->workspace;
    const struct sweep_operands with = {operands->in[0], operands->in[2], operands->out[0],
                                        epilogue_of(kernel->call, operands)};
#pragma omp parallel
    {
        arrange_by_tap(conv, operands->in[1], weights);
        /* Image by image, so that the phases of a stride find their source still in cache. */
        const int phases = sweep_count(kernel);
        const struct span parts = my_share((int64_t)conv->window.batch * omp_get_num_threads(), 1);
        for (int64_t part = parts.first; part < parts.end; part++) {
            for (int phase = 0; phase < phases; phase++) {
                struct sweep sweep;
                sweep_describe(kernel, phase, &sweep);
                const struct span lines =
                    span_part(sweep.grid[1] ? (int64_t)sweep.batch * sweep.grid[0] : 0, 1, part,
                              (int64_t)sweep.batch * omp_get_num_threads());
                for (int64_t line = lines.first; line < lines.end; line++)
                    sweep_line(&sweep, with, weights, tap_stride(conv), line);
            }
        }
    }
}

static bool prepare_weight(struct kernel *kernel)
{
    const struct conv_attrs *conv = ATTRS(conv_attrs, kernel->call);
    kernel->workspace_bytes = by_tap_bytes(conv) * (size_t)kernel->device->threads;
    return is_depthwise(conv);
}

/* The pixels of one output line that see the image through one tap. */
struct pixel_run {
    const element *x, *dy;
    int64_t count, x_step, dy_step;
};

INLINE void sum_run(const struct pixel_run *run, float *sums, int64_t channel, int vectors,
                    int64_t n)
{
    vec sum[GROUP] = {0};
    for (int64_t i = 0; i < run->count; i++) {
        const element *x = run->x + i * run->x_step + channel;
        const element *dy = run->dy + i * run->dy_step + channel;
        UNROLLED_FOR (int64_t v = 0; v < vectors; v++)
            sum[v] = multiply_add(load_n(x + v * LANES, n), load_n(dy + v * LANES, n), sum[v]);
    }
    UNROLLED_FOR (int64_t v = 0; v < vectors; v++)
        store(sums + channel + v * LANES, load(sums + channel + v * LANES) + sum[v]);
}

/* A stretch of a line, short enough for all its taps to be served from the L1 cache. */
static void add_stretch(const struct conv_attrs *conv, const struct operands *operands,
                        int64_t line, struct span stretch, float *sums)
{
    const struct window *w = &conv->window;
    const int64_t channels = conv->groups, sample = line / w->out[0];
    for (int j = 0; j < w->kernel[1]; j++) {
        int64_t first = stretch.first, end = stretch.end;
        while (first < end && window_source(w, 1, first, j) < 0)
            first++;
        while (first < end && window_source(w, 1, end - 1, j) < 0)
            end--;
        for (int i = 0; first < end && i < w->kernel[0]; i++) {
            const int64_t row = window_source(w, 0, line % w->out[0], i);
            if (row < 0)
                continue;
            const int64_t x = pixel_index(w->in, sample, row, window_source(w, 1, first, j));
            const struct pixel_run run = {(const element *)operands->in[0] + x * channels,
                                          (const element *)operands->in[1] +
                                              (line * w->out[1] + first) * channels,
                                          end - first, w->stride[1] * channels, channels};
            float *tap_sums = sums + (i * w->kernel[1] + j) * tap_stride(conv);
            int64_t grouped = 0;
            for (; grouped + GROUP_CHANNELS <= channels; grouped += GROUP_CHANNELS)
                sum_run(&run, tap_sums, grouped, GROUP, LANES);
            FOR_VECTORS(c, n, grouped, channels, sum_run(&run, tap_sums, c, 1, n););
        }
    }
}

static void run_weight(const struct kernel *kernel, const struct operands *operands)
{
    enum { STRETCH_PIXELS = 14 };
    const struct conv_attrs *conv = ATTRS(conv_attrs, kernel->call);
    const int *out_size = conv->window.out;
    const int64_t stretches = divide_up(out_size[1], STRETCH_PIXELS);
#pragma omp parallel
    {
        float *sums = my_tap_sums(conv, operands->workspace);
        const struct span lines = my_share((int64_t)conv->window.batch * out_size[0], 1);
        for (int64_t line = lines.first; line < lines.end; line++)
            for (int64_t i = 0; i < stretches; i++)
                add_stretch(conv, operands, line, span_part(out_size[1], 1, i, stretches), sums);
        add_up_tap_sums(conv, operands->workspace, operands->out[0]);
    }
}

VECTOR_KERNEL(depthwise, op_conv, "depthwise", .prepare = prepare_sweep, .run = run_sweep);
VECTOR_KERNEL(depthwise_grad_input, op_conv_grad_input, "depthwise", .prepare = prepare_sweep,
              .run = run_sweep);
VECTOR_KERNEL(depthwise_grad_weight, op_conv_grad_weight, "depthwise", .prepare = prepare_weight,
              .run = run_weight);
