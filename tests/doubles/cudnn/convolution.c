/* A convolution and its gradients, as products with a matrix of patches: a row for each tap of the
 * filter, and a column for each pixel of the response. */
#include "cudnn/graph.h"

#include <stdlib.h>

/* For one channel: the pixel that each entry of the patches comes from, or -1 for padding. */
static int64_t *list_sources(const struct operation *operation)
{
    const int64_t *x = operation->tensors[IMAGE].dims, *w = operation->tensors[FILTER].dims,
                  *y = operation->tensors[RESPONSE].dims;
    const int64_t taps = w[2] * w[3], pixels = y[2] * y[3];
    int64_t *sources = double_allocate((size_t)(taps * pixels) * sizeof *sources);
    for (int64_t i = 0; i < taps * pixels; i++) {
        const int64_t tap =
            operation->mode == CUDNN_CONVOLUTION ? taps - 1 - i / pixels : i / pixels;
        const int64_t row = i % pixels / y[3] * operation->stride[0] +
                            tap / w[3] * operation->dilation[0] - operation->padding[0];
        const int64_t column = i % y[3] * operation->stride[1] +
                               tap % w[3] * operation->dilation[1] - operation->padding[1];
        sources[i] =
            row >= 0 && row < x[2] && column >= 0 && column < x[3] ? row * x[3] + column : -1;
    }
    return sources;
}

struct patches {
    float *values;
    int64_t *sources;
    int64_t channels, per_channel, image_pixels;
};

static void cut(const struct patches *patches, const float *image)
{
    float *value = patches->values;
    for (int64_t channel = 0; channel < patches->channels;
         channel++, image += patches->image_pixels)
        for (int64_t i = 0; i < patches->per_channel; i++)
            *value++ = patches->sources[i] < 0 ? 0 : image[patches->sources[i]];
}

/* Leaves the patches zero. */
static void add_back(const struct patches *patches, float *image)
{
    float *value = patches->values;
    for (int64_t channel = 0; channel < patches->channels;
         channel++, image += patches->image_pixels)
        for (int64_t i = 0; i < patches->per_channel; i++, *value++ = 0)
            if (patches->sources[i] >= 0)
                image[patches->sources[i]] += *value;
}

static struct matrix transposed(struct matrix matrix)
{
    return (struct matrix){matrix.at, matrix.column_stride, matrix.row_stride};
}

void compute_convolution(const struct operation *operation, float *const *values)
{
    const int64_t *x = operation->tensors[IMAGE].dims, *w = operation->tensors[FILTER].dims,
                  *y = operation->tensors[RESPONSE].dims;
    const int64_t groups = x[1] / w[1], filters = w[0] / groups;
    const int64_t taps = w[1] * w[2] * w[3], pixels = y[2] * y[3];
    const struct patches patches = {numbers_allocate(taps * pixels), list_sources(operation), w[1],
                                    w[2] * w[3] * pixels, x[2] * x[3]};
    const struct matrix columns = {patches.values, pixels, 1};
    for (int64_t part = 0; part < x[0] * groups; part++) {
        float *image = values[IMAGE] + part * w[1] * patches.image_pixels;
        const struct matrix filter = {values[FILTER] + part % groups * filters * taps, taps, 1};
        const struct matrix response = {values[RESPONSE] + part * filters * pixels, pixels, 1};
        if (operation->kind == CONVOLUTION) {
            cut(&patches, image);
            add_product(response, filter, columns, filters, pixels, taps);
        } else if (operation->kind == FILTER_GRADIENT) {
            cut(&patches, image);
            add_product(filter, response, transposed(columns), filters, taps, pixels);
        } else {
            add_product(columns, transposed(filter), response, taps, pixels, filters);
            add_back(&patches, image);
        }
    }
    free(patches.values);
    free(patches.sources);
}
