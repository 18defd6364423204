/* A safetensors file of `input` and `target`, fed as it is and in order. */
#include "data/formats/formats.h"

#include "base/memory.h"
#include "base/random.h"
#include "data/safetensors.h"
#include "ops/plain/loss.h"

#include <float.h>
#include <inttypes.h>
#include <stdlib.h>
#include <zlib.h>

struct tensor_file {
    struct dataset dataset;
    struct safetensors file;
    const struct stored_tensor *input, *target;
};

static int64_t label_of(const struct tensor_file *data, int64_t index)
{
    const int attributes = data->dataset.attributes;
    int64_t bits = 0;
    for (int i = 0; i < attributes; i++)
        bits |= (int64_t)stored_element(data->target, index * attributes + i) << i;
    return attributes ? bits : (int64_t)stored_element(data->target, index);
}

static enum status tensor_file_read(const struct dataset *dataset, enum split split, int64_t index,
                                    struct reading *reading, struct sample *sample,
                                    struct error *error)
{
    (void)split;
    (void)error;
    const struct tensor_file *data = (const struct tensor_file *)dataset;
    const struct image_size size = dataset->size;
    const int64_t channels = size.channels, area = (int64_t)size.height * size.width;
    *sample = (struct sample){{ENCODING_PLANES, data->input->bytes + index * channels * area,
                               (size_t)(channels * area), size.channels, size.height, size.width},
                              label_of(data, index)};
    if (!dataset->holds_floats)
        return ST_OK;
    sample->image.encoding = ENCODING_FLOATS;
    sample->image.size *= sizeof(float);
    float *pixels = buffer_reserve(&reading->buffer, sample->image.size);
    sample->image.bytes = (const uint8_t *)pixels;
    for (int64_t channel = 0; channel < channels; channel++)
        for (int64_t i = 0; i < area; i++)
            pixels[i * channels + channel] =
                (float)stored_element(data->input, (index * channels + channel) * area + i);
    return ST_OK;
}

static void tensor_file_close(struct dataset *dataset)
{
    safetensors_release(&((struct tensor_file *)dataset)->file);
    free(dataset);
}

static enum status check_shapes(const struct tensor_file *data, struct error *error)
{
    if (!data->input || !data->target)
        return FAIL(error, ST_INVALID, "tensor '%s' is missing; data needs 'input' and 'target'",
                    data->input ? "target" : "input");
    const struct shape *input = &data->input->shape, *target = &data->target->shape;
    if (!dtype_is_real(input->dtype) && input->dtype != DT_U8)
        return FAIL(error, ST_INVALID, "tensor 'input' has type %s, but images must be F32 or U8",
                    data->input->type_name);
    if (input->rank != 4 || shape_elements(input) == 0 ||
        MAX(input->dim[1], MAX(input->dim[2], input->dim[3])) > MAX_IMAGE_SIDE)
        return FAIL(error, ST_INVALID,
                    "tensor 'input' is %s, but must be samples x channels x height x width, with "
                    "sides from 1 to %d",
                    shape_phrase(input).text, MAX_IMAGE_SIDE);
    if (input->dtype == DT_U8 && input->dim[1] != 1 && input->dim[1] != 3)
        return FAIL(
            error, ST_INVALID,
            "tensor 'input' is %s, but bytes must be samples x 1 or 3 channels x height x width",
            shape_phrase(input).text);
    if (target->dtype == DT_ABSENT || dtype_is_real(target->dtype))
        return FAIL(error, ST_INVALID, "tensor 'target' has type %s, but labels must be I64",
                    data->target->type_name);
    const bool has_attributes =
        target->rank == 2 && target->dim[1] > 1 && target->dim[1] <= MAX_ATTRIBUTES;
    if ((target->rank != 1 && !has_attributes) || target->dim[0] != input->dim[0])
        return FAIL(error, ST_INVALID,
                    "tensor 'target' is %s, but 'input' needs one label for each of %" PRId64
                    " samples",
                    shape_phrase(target).text, input->dim[0]);
    return ST_OK;
}

static enum status scan_attributes(struct tensor_file *data, struct error *error)
{
    data->dataset.attributes = (int)data->target->shape.dim[1];
    for (int64_t i = 0; i < shape_elements(&data->target->shape); i++)
        if (stored_element(data->target, i) != 0 && stored_element(data->target, i) != 1)
            return FAIL(error, ST_INVALID,
                        "tensor 'target' is %s, so it holds attributes, but %.0f is not 0 or 1",
                        shape_phrase(&data->target->shape).text, stored_element(data->target, i));
    return ST_OK;
}

/* A dump of grey images says how its dataset was standardised. */
static struct standardize_attrs grey_standard(const struct tensor_file *data)
{
    const double mean = strtod(text_at(data->file.metadata, "mean"), NULL);
    const double deviation = strtod(text_at(data->file.metadata, "deviation"), NULL);
    if (mean >= 0 && mean <= UINT8_MAX && deviation >= FLT_EPSILON && deviation <= UINT8_MAX)
        return (struct standardize_attrs){{mean, mean, mean}, {deviation, deviation, deviation}};
    return standard_of_bytes(data->input->bytes, data->input->size);
}

static enum status scan_labels(struct tensor_file *data, struct error *error)
{
    if (data->target->shape.rank == 2)
        return scan_attributes(data, error);
    data->dataset.largest_label = -1;
    for (int64_t i = 0; i < data->target->shape.dim[0]; i++) {
        const double label = stored_element(data->target, i);
        if ((label < 0 && label != IGNORED_TARGET) || label > INT32_MAX)
            return FAIL(error, ST_INVALID, "tensor 'target' holds the label %.0f at index %" PRId64,
                        label, i);
        data->dataset.largest_label = MAX(data->dataset.largest_label, (int64_t)label);
    }
    if (data->dataset.largest_label < 0)
        return FAIL(error, ST_INVALID, "tensor 'target' holds only %d, so there is no loss",
                    IGNORED_TARGET);
    return ST_OK;
}

/* The labels, and all images up to 256 MiB. So that a huge file opens quickly, that much of one is
 * sampled, at offsets that cannot fall into step with its images. */
static struct phrase fingerprint(const struct tensor_file *data)
{
    enum { STRETCHES = 4096, STRETCH_BYTES = 1 << 16 };
    const struct stored_tensor *input = data->input;
    uLong sum = crc32_z(0, data->target->bytes, data->target->size);
    for (size_t i = 0; i < STRETCHES; i++) {
        const size_t first = input->size * i / STRETCHES, end = input->size * (i + 1) / STRETCHES;
        const size_t length = MIN(end - first, STRETCH_BYTES);
        sum = crc32_z(sum, input->bytes + first + random_bits(0, i) % (end - first - length + 1),
                      length);
    }
    mapped_file_drop_pages(&data->file.file);
    return format_phrase("%s-%08lx", shape_phrase(&input->shape).text, sum);
}

enum status tensor_file_open(const char *path, struct dataset **dataset, struct error *error)
{
    static const struct dataset_format format = {"safetensors", tensor_file_read,
                                                 tensor_file_close};
    struct safetensors file;
    TRY(safetensors_open(&file, path, error));
    struct tensor_file *data = xcalloc(1, sizeof *data);
    data->file = file;
    data->input = safetensors_find(&file, "input");
    data->target = safetensors_find(&file, "target");
    if (check_shapes(data, error) != ST_OK || scan_labels(data, error) != ST_OK) {
        tensor_file_close(&data->dataset);
        return error_prefix(error, "%s", path);
    }
    const int64_t *dims = data->input->shape.dim;
    data->dataset.format = &format;
    data->dataset.size = (struct image_size){(int)dims[1], (int)dims[2], (int)dims[3]};
    const enum split split = split_of_name(text_at(file.metadata, "split"));
    data->dataset.names_splits = split != SPLITS;
    data->dataset.samples[split == SPLITS ? SPLIT_TRAIN : split] = dims[0];
    data->dataset.is_unlabelled = strcmp(text_at(file.metadata, "labels"), "none") == 0;
    data->dataset.holds_floats = data->input->shape.dtype != DT_U8;
    if (!data->dataset.holds_floats && dims[1] == 1)
        data->dataset.standard = grey_standard(data);
    data->dataset.fingerprint = fingerprint(data);
    data->dataset.label_place = format_phrase("%s: tensor 'target'", path);
    *dataset = &data->dataset;
    return ST_OK;
}
