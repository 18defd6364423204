#include "backend/cpu/simd/kernels.h"
#include "ops/detection.h"

/* The distinct pixels of a bin. A small region's samples mostly share theirs. */
struct bin {
    int count;
    int64_t offsets[ROI_TAPS * ROI_TAPS];
    float weights[ROI_TAPS * ROI_TAPS];
};

static struct roi_taps merged(struct roi_taps taps)
{
    for (int i = ROI_TAPS - 1; i > 0; i--) {
        for (int earlier = 0; earlier < i; earlier++) {
            if (taps.at[earlier] == taps.at[i]) {
                taps.weight[earlier] += taps.weight[i];
                taps.weight[i] = 0;
            }
        }
    }
    return taps;
}

static struct bin bin_of(const struct roi_attrs *roi, const float *boxes, int64_t number)
{
    const int64_t region = number / roi->bins / roi->bins;
    const struct corners box = corners_at(boxes, region * BOX_FLOATS);
    const struct roi_taps rows = merged(
                              roi_taps_of(roi, box, 0, (int)(number / roi->bins % roi->bins))),
                          columns = merged(roi_taps_of(roi, box, 1, (int)(number % roi->bins)));
    struct bin bin = {0};
    for (int i = 0; i < ROI_TAPS; i++) {
        for (int j = 0; j < ROI_TAPS; j++) {
            bin.offsets[bin.count] =
                pixel_index(roi->size, region / roi->regions, rows.at[i], columns.at[j]) *
                roi->channels;
            bin.weights[bin.count] = rows.weight[i] * columns.weight[j];
            bin.count += bin.weights[bin.count] != 0;
        }
    }
    return bin;
}

static void run_align(const struct kernel *kernel, const struct operands *operands)
{
    const struct roi_attrs *roi = ATTRS(roi_attrs, kernel->call);
    const element *features = operands->in[0];
#pragma omp parallel for
    for (int64_t number = 0; number < shape_rows(&kernel->call->out[0]); number++) {
        const struct bin bin = bin_of(roi, operands->in[1], number);
        element *out = (element *)operands->out[0] + number * roi->channels;
        FOR_VECTORS(c, n, 0, roi->channels, {
            vec sum = {0};
            for (int i = 0; i < bin.count; i++)
                sum = multiply_add(splat(bin.weights[i]), load_n(features + bin.offsets[i] + c, n),
                                   sum);
            store_n(out + c, sum, n);
        });
    }
}

static void scatter_sample(const struct roi_attrs *roi, const struct operands *operands,
                           int64_t sample, struct span channels)
{
    const int64_t bins = (int64_t)roi->regions * roi->bins * roi->bins,
                  pixels = (int64_t)roi->size[0] * roi->size[1];
    float *out = NARROW ? operands->workspace : operands->out[0];
    for (int64_t pixel = sample * pixels; pixel < (sample + 1) * pixels; pixel++)
        FOR_VECTORS(c, n, channels.first, channels.end,
                    store_n(out + pixel * roi->channels + c, splat(0), n););
    for (int64_t number = sample * bins; number < (sample + 1) * bins; number++) {
        const struct bin bin = bin_of(roi, operands->in[1], number);
        const element *dy = (const element *)operands->in[0] + number * roi->channels;
        for (int i = 0; i < bin.count; i++) {
            float *to = out + bin.offsets[i];
            const vec weight = splat(bin.weights[i]);
            FOR_VECTORS(
                c, n, channels.first, channels.end,
                store_n(to + c, multiply_add(weight, load_n(dy + c, n), load_n(to + c, n)), n););
        }
    }
    for (int64_t pixel = 0; pixel < (NARROW ? pixels : 0); pixel++) {
        const int64_t at = (sample * pixels + pixel) * roi->channels;
        FOR_VECTORS(c, n, channels.first, channels.end,
                    store_n((element *)operands->out[0] + at + c, load_n(out + at + c, n), n););
    }
}

/* Many bins add to a pixel, so their sums stay floats until the last. */
static bool prepare_gradient(struct kernel *kernel)
{
    kernel->workspace_bytes =
        NARROW ? (size_t)shape_elements(&kernel->call->out[0]) * sizeof(float) : 0;
    return true;
}

/* Regions overlap, so threads take samples, and channels if those are too few. */
static void run_gradient(const struct kernel *kernel, const struct operands *operands)
{
    const struct roi_attrs *roi = ATTRS(roi_attrs, kernel->call);
    const int64_t samples = kernel->call->out[0].dim[0];
    const int64_t parts =
        MIN(divide_up(kernel->device->threads, samples), divide_up(roi->channels, LINE));
#pragma omp parallel for
    for (int64_t task = 0; task < samples * parts; task++)
        scatter_sample(roi, operands, task / parts,
                       span_part(roi->channels, LINE, task % parts, parts));
}

VECTOR_KERNEL(roi_align, op_roi_align, "vector", .run = run_align);
VECTOR_KERNEL(roi_align_grad, op_roi_align_grad, "vector", .prepare = prepare_gradient,
              .run = run_gradient);
