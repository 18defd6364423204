/* A safetensors file of `input`, `target` and `attention_mask`, fed as it is and in order. */
#include "data/sequences/readers.h"

#include "base/options.h"
#include "data/formats/window.h"
#include "data/safetensors.h"
#include "data/sequences/corpus.h"
#include "ops/plain/loss.h"

#include <float.h>
#include <inttypes.h>
#include <zlib.h>

struct token_file {
    struct corpus corpus;
    struct safetensors file;
    const struct stored_tensor *input, *target, *mask; /* the latter two may be NULL */
    int mask_bytes;            /* of an element, for a type that stored_element does not read */
    struct corpus_entry *rows; /* the corpus's only entries */
};

#define FAIL_IN_ROW(error, tensor, row, format, ...)                                               \
    FAIL((error), ST_INVALID, "tensor '%s', row %" PRId64 " " format, (tensor)->name, (row),       \
         __VA_ARGS__)

static enum status token_file_read_input(const struct corpus *corpus, enum split split,
                                         int64_t index, struct reading *reading, void *to,
                                         struct error *error)
{
    (void)reading;
    (void)error;
    const struct stored_tensor *input = ((const struct token_file *)corpus)->input;
    const int64_t columns = input->shape.dim[1];
    if (corpus->sequences.task == TASK_TRANSCRIBE) {
        const int64_t frames = corpus->entries[split][index].shape.length;
        for (int64_t i = 0; i < frames * SPECTRUM_BINS; i++)
            ((float *)to)[i] = (float)stored_element(input, index * columns * SPECTRUM_BINS + i);
    } else {
        for (int64_t i = 0; i < columns; i++)
            ((int64_t *)to)[i] = (int64_t)stored_element(input, index * columns + i);
    }
    return ST_OK;
}

static void token_file_read_targets(const struct corpus *corpus, enum split split, int64_t index,
                                    int64_t *to)
{
    const struct stored_tensor *target = ((const struct token_file *)corpus)->target;
    const int64_t columns = corpus->sequences.buckets[0].target_length;
    for (int i = 0; i < corpus->entries[split][index].shape.target_length; i++)
        to[i] = target ? (int64_t)stored_element(target, index * columns + i) : 0;
}

static void token_file_close(struct dataset *dataset)
{
    safetensors_release(&((struct token_file *)dataset)->file);
    corpus_free(dataset);
}

static bool holds_integers(const struct stored_tensor *tensor)
{
    return tensor->shape.dtype != DT_ABSENT && !dtype_is_real(tensor->shape.dtype);
}

static enum status check_positions(const struct stored_tensor *tensor,
                                   const struct sequence_request *request, struct error *error)
{
    if (tensor->shape.dim[1] <= request->positions)
        return ST_OK;
    return FAIL(error, ST_INVALID,
                "tensor '%s' has rows of %" PRId64 ", but %s takes %d positions at most",
                tensor->name, tensor->shape.dim[1], request->model, request->positions);
}

static enum status check_input(const struct stored_tensor *input,
                               const struct sequence_request *request, struct error *error)
{
    if (!input)
        return FAIL(error, ST_INVALID, "tensor 'input' is missing");
    const struct shape *shape = &input->shape;
    const bool has_frames = request->task == TASK_TRANSCRIBE;
    const bool fits = has_frames ? dtype_is_real(shape->dtype) && shape->rank == 3 &&
                                       shape->dim[2] == SPECTRUM_BINS
                                 : holds_integers(input) && shape->rank == 2;
    if (!fits || shape_elements(shape) == 0)
        return FAIL(error, ST_INVALID, "tensor 'input' is %s of %s, but %s takes samples x %s",
                    shape_phrase(shape).text, input->type_name, request->model,
                    has_frames ? format_phrase("frames x %d of F32", SPECTRUM_BINS).text
                               : "tokens of I64");
    TRY(check_positions(input, request, error));
    if (request->asked_length != UNSET && request->asked_length != shape->dim[1])
        return FAIL(error, ST_INVALID,
                    "--seq %d, but the rows of tensor 'input' have %" PRId64
                    " and are fed as they are",
                    request->asked_length, shape->dim[1]);
    return ST_OK;
}

static enum status check_target(const struct token_file *data,
                                const struct sequence_request *request, struct error *error)
{
    const enum task task = request->task;
    if (!data->target && (task == TASK_CLASSIFY || task == TASK_CONTINUE))
        return ST_OK;
    if (!data->target)
        return FAIL(error, ST_INVALID, "tensor 'target' is missing; %s needs 'input' and 'target'",
                    request->model);
    if (!holds_integers(data->target))
        return FAIL(error, ST_INVALID, "tensor 'target' has type %s, but must be I64",
                    data->target->type_name);
    const struct shape *input = &data->input->shape, *target = &data->target->shape;
    const bool fits = task == TASK_CLASSIFY   ? target->rank == 1
                      : task == TASK_CONTINUE ? shape_same_dims(input, target)
                                              : target->rank == 2 && target->dim[1] > 0;
    if (!fits || target->dim[0] != input->dim[0])
        return FAIL(error, ST_INVALID, "tensor 'target' is %s and 'input' is %s, but %s needs %s",
                    shape_phrase(target).text, shape_phrase(input).text, request->model,
                    task == TASK_CLASSIFY   ? "one label for each row"
                    : task == TASK_CONTINUE ? "one target for each token"
                                            : "a row of targets for each row");
    return task == TASK_CLASSIFY ? ST_OK : check_positions(data->target, request, error);
}

static enum status check_mask(struct token_file *data, struct error *error)
{
    static const struct {
        const char *name;
        int bytes;
    } other_types[] = {{"BOOL", 1}, {"I8", 1}, {"I16", 2}, {"U16", 2}, {"U32", 4}, {"U64", 8}};
    const struct stored_tensor *mask = data->mask;
    const int64_t *dims = data->input->shape.dim;
    if (!mask)
        return ST_OK;
    if (mask->shape.rank != 2 || mask->shape.dim[0] != dims[0] || mask->shape.dim[1] != dims[1])
        return FAIL(error, ST_INVALID, "tensor '%s' is %s, but 'input' needs %" PRId64 "x%" PRId64,
                    mask->name, shape_phrase(&mask->shape).text, dims[0], dims[1]);
    for (size_t i = 0; i < COUNT_OF(other_types); i++)
        if (strcmp(mask->type_name, other_types[i].name) == 0)
            data->mask_bytes = other_types[i].bytes;
    if (mask->shape.dtype == DT_ABSENT &&
        (!data->mask_bytes || (int64_t)mask->size != dims[0] * dims[1] * data->mask_bytes))
        return FAIL(error, ST_INVALID, "tensor '%s' cannot be read as %s. Save it as I64",
                    mask->name, mask->type_name);
    return ST_OK;
}

static enum status scan_mask(const struct token_file *data, int64_t row, struct error *error)
{
    const struct stored_tensor *mask = data->mask;
    const int columns = data->corpus.sequences.buckets[0].length;
    int length = mask ? 0 : columns;
    for (int i = 0; mask && i < columns; i++) {
        const int64_t at = row * columns + i;
        const double value =
            data->mask_bytes
                ? (double)little_endian(mask->bytes + at * data->mask_bytes, data->mask_bytes)
                : stored_element(mask, at);
        if (value != 0 && value != 1)
            return FAIL_IN_ROW(error, mask, row, "holds %g, but a mask is ones and then zeros",
                               value);
        if (value == 1 && length++ != i)
            return FAIL_IN_ROW(error, mask, row,
                               "has a 1 after a 0, in column %d. Pad on the right", i);
    }
    if (mask && length == 0)
        return FAIL_IN_ROW(error, mask, row, "has %s",
                           "only zeros. A row needs a 1, and its padding on the right");
    data->rows[row].shape.length = length;
    return ST_OK;
}

static enum status scan_input(const struct token_file *data, int64_t row, struct error *error)
{
    const struct sequences *sequences = &data->corpus.sequences;
    const int64_t columns = sequences->buckets[0].length;
    if (sequences->task == TASK_TRANSCRIBE) {
        for (int64_t i = 0; i < (int64_t)data->rows[row].shape.length * SPECTRUM_BINS; i++)
            if (!(fabs(stored_element(data->input, row * columns * SPECTRUM_BINS + i)) <= FLT_MAX))
                return FAIL_IN_ROW(error, data->input, row, "is not finite in frame %" PRId64,
                                   i / SPECTRUM_BINS);
        return ST_OK;
    }
    for (int64_t i = 0; i < columns; i++) {
        const double token = stored_element(data->input, row * columns + i);
        if (token < 0 || token >= sequences->vocabulary)
            return FAIL_IN_ROW(error, data->input, row,
                               "holds the token %.0f, outside the vocabulary of %d", token,
                               sequences->vocabulary);
    }
    return ST_OK;
}

static enum status check_target_value(const struct token_file *data, int64_t row, double value,
                                      struct error *error)
{
    const struct sequences *sequences = &data->corpus.sequences;
    if (sequences->task == TASK_CLASSIFY) {
        if (value < 0 || value > INT32_MAX)
            return FAIL_IN_ROW(error, data->target, row, "holds the label %.0f", value);
    } else if (sequences->task == TASK_TRANSCRIBE) {
        if (value < 1 || value >= ALPHABET_SIZE)
            return FAIL_IN_ROW(error, data->target, row,
                               "holds %.0f, but letters are 1 to %d and padding is %d", value,
                               ALPHABET_SIZE - 1, IGNORED_TARGET);
    } else if (value < 0 || value >= sequences->vocabulary) {
        return FAIL_IN_ROW(error, data->target, row,
                           "holds the token %.0f, outside the vocabulary of %d", value,
                           sequences->vocabulary);
    }
    return ST_OK;
}

/* `kept` has room for a row. Adds the targets that are not ignored to `*total`. */
static enum status scan_targets(struct token_file *data, int64_t row, int64_t *kept, int64_t *total,
                                struct error *error)
{
    const enum task task = data->corpus.sequences.task;
    const int columns = data->corpus.sequences.buckets[0].target_length;
    const bool has_lengths = task == TASK_TRANSLATE || task == TASK_TRANSCRIBE;
    struct bucket_shape *shape = &data->rows[row].shape;
    int count = 0;
    for (int i = 0; data->target && i < columns; i++) {
        const double value = stored_element(data->target, row * columns + i);
        if (value == IGNORED_TARGET)
            continue;
        TRY(check_target_value(data, row, value, error));
        if (has_lengths && count != i)
            return FAIL_IN_ROW(error, data->target, row, "has a target after %d. Pad on the right",
                               IGNORED_TARGET);
        kept[count++] = (int64_t)value;
    }
    *total += count;
    shape->target_length = has_lengths ? count : columns;
    if (task == TASK_CLASSIFY && count)
        data->corpus.dataset.largest_label = MAX(data->corpus.dataset.largest_label, *kept);
    const int64_t outputs = divide_up(shape->length, FRAMES_PER_OUTPUT);
    if (task == TASK_TRANSCRIBE && count && ctc_outputs_needed(kept, count) > outputs)
        return FAIL_IN_ROW(error, data->target, row,
                           "is too long for its clip: it needs %" PRId64
                           " outputs, and %d frames give %" PRId64,
                           ctc_outputs_needed(kept, count), shape->length, outputs);
    return ST_OK;
}

static enum status scan_rows(struct token_file *data, struct error *error)
{
    int64_t *kept = xcalloc((size_t)data->corpus.sequences.buckets[0].target_length, sizeof *kept);
    int64_t targets = 0;
    enum status status = ST_OK;
    for (int64_t row = 0; row < data->input->shape.dim[0] && status == ST_OK; row++) {
        status = scan_mask(data, row, error);
        if (status == ST_OK)
            status = scan_input(data, row, error);
        if (status == ST_OK)
            status = scan_targets(data, row, kept, &targets, error);
    }
    free(kept);
    if (status == ST_OK && data->target && targets == 0)
        return FAIL(error, ST_INVALID, "tensor 'target' holds only %d, so there is no loss",
                    IGNORED_TARGET);
    return status;
}

static enum status index_rows(struct token_file *data, const struct sequence_request *request,
                              struct error *error)
{
    TRY(check_input(data->input, request, error));
    TRY(check_target(data, request, error));
    TRY(check_mask(data, error));
    struct corpus *corpus = &data->corpus;
    const int64_t *dims = data->input->shape.dim;
    const int64_t *target_dims = data->target ? data->target->shape.dim : dims;
    corpus_set_only_bucket(corpus, (int)dims[1],
                           request->task == TASK_CLASSIFY ? 1 : (int)target_dims[1]);
    const enum split named = split_of_name(text_at(data->file.metadata, "split"));
    const enum split split = named == SPLITS ? SPLIT_TRAIN : named;
    corpus->dataset.names_splits = named != SPLITS;
    corpus->dataset.samples[split] = dims[0];
    data->rows = corpus->entries[split] = xcalloc((size_t)dims[0], sizeof *data->rows);
    return scan_rows(data, error);
}

static struct phrase fingerprint(const struct token_file *data)
{
    const struct stored_tensor *tensors[] = {data->input, data->target, data->mask};
    uLong sum = 0;
    for (size_t i = 0; i < COUNT_OF(tensors); i++)
        if (tensors[i])
            sum = crc32_z(sum, tensors[i]->bytes, tensors[i]->size);
    mapped_file_drop_pages(&data->file.file);
    return format_phrase("%s-%08lx", shape_phrase(&data->input->shape).text, sum);
}

enum status token_file_open(const char *path, const struct sequence_request *request,
                            struct dataset **dataset, struct error *error)
{
    static const struct corpus_format format = {{"safetensors", .close = token_file_close},
                                                corpus_entry_shape,
                                                token_file_read_input,
                                                token_file_read_targets};
    struct safetensors file;
    TRY(safetensors_open(&file, path, error));
    struct token_file *data = corpus_new(sizeof *data, &format, request, dataset);
    data->file = file;
    data->input = safetensors_find(&file, "input");
    data->target = safetensors_find(&file, "target");
    data->mask = safetensors_find(&file, "attention_mask");
    data->corpus.holds_padding = true;
    if (index_rows(data, request, error) != ST_OK)
        return error_prefix(error, "%s", path);
    (*dataset)->is_unlabelled = !data->target;
    (*dataset)->fingerprint = fingerprint(data);
    (*dataset)->label_place = format_phrase("%s: tensor 'target'", path);
    return ST_OK;
}
