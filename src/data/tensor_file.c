/* A safetensors file of `input` and `target`, fed as it is and in order. */
#include "data/dataset.h"

#include "base/memory.h"
#include "base/random.h"
#include "data/safetensors.h"
#include "ops/plain/loss.h"

#include <inttypes.h>
#include <stdlib.h>
#include <zlib.h>

enum { MAX_SIDE = 1 << 16 };

struct tensor_file {
    struct dataset dataset;
    struct safetensors file;
    const struct stored_tensor *input, *target;
};

static int64_t tensor_file_read(const struct dataset *dataset, enum split split, int64_t index,
                                float *pixels)
{
    (void)split;
    const struct tensor_file *data = (const struct tensor_file *)dataset;
    const int64_t channels = dataset->size.channels;
    const int64_t area = (int64_t)dataset->size.height * dataset->size.width;
    for (int64_t channel = 0; channel < channels; channel++)
        for (int64_t i = 0; i < area; i++)
            pixels[i * channels + channel] =
                (float)stored_element(data->input, (index * channels + channel) * area + i);
    return (int64_t)stored_element(data->target, index);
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
    if (!dtype_is_real(input->dtype))
        return FAIL(error, ST_INVALID, "tensor 'input' has type %s, but images must be F32",
                    data->input->type_name);
    if (input->rank != 4 || shape_elements(input) == 0 ||
        MAX(input->dim[1], MAX(input->dim[2], input->dim[3])) > MAX_SIDE)
        return FAIL(error, ST_INVALID,
                    "tensor 'input' is %s, but must be samples x channels x height x width, with "
                    "sides from 1 to %d",
                    shape_phrase(input).text, MAX_SIDE);
    if (target->dtype == DT_ABSENT || dtype_is_real(target->dtype))
        return FAIL(error, ST_INVALID, "tensor 'target' has type %s, but labels must be I64",
                    data->target->type_name);
    if (target->rank != 1 || target->dim[0] != input->dim[0])
        return FAIL(error, ST_INVALID,
                    "tensor 'target' is %s, but 'input' needs one label for each of %" PRId64
                    " samples",
                    shape_phrase(target).text, input->dim[0]);
    return ST_OK;
}

static enum status scan_labels(struct tensor_file *data, struct error *error)
{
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
    data->dataset.samples[SPLIT_TRAIN] = dims[0];
    data->dataset.fingerprint = fingerprint(data);
    data->dataset.label_place = format_phrase("%s: tensor 'target'", path);
    *dataset = &data->dataset;
    return ST_OK;
}
