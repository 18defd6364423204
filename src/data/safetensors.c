#include "data/safetensors.h"

#include "base/memory.h"
#include "record/record.h"

#include <stdlib.h>
#include <string.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "safetensors files are little-endian");

static const char *const type_names[] = {
    [DT_F32] = "F32", [DT_BF16] = "BF16", [DT_F16] = "F16", [DT_F64] = "F64",
    [DT_I64] = "I64", [DT_I32] = "I32",   [DT_U8] = "U8",
};

bool looks_like_safetensors(const uint8_t *start, size_t size)
{
    return size > sizeof(uint64_t) && start[sizeof(uint64_t)] == '{';
}

static bool parse_shape(const json_t *dims, struct shape *shape, double *elements)
{
    if (!json_is_array(dims) || json_array_size(dims) > MAX_RANK)
        return false;
    shape->rank = (int)json_array_size(dims);
    *elements = 1;
    for (int axis = 0; axis < shape->rank; axis++) {
        const json_t *length = json_array_get(dims, (size_t)axis);
        shape->dim[axis] = json_integer_value(length);
        *elements *= (double)shape->dim[axis];
        if (!json_is_integer(length) || shape->dim[axis] < 0 || *elements > 0x1p53)
            return false;
    }
    return true;
}

static enum status parse_tensor(json_t *entry, const uint8_t *data, size_t data_size,
                                struct stored_tensor *tensor, struct error *error)
{
    json_t *dims;
    json_int_t first, end;
    double elements;
    if (json_unpack(entry, "{s:s, s:o, s:[II!]}", "dtype", &tensor->type_name, "shape", &dims,
                    "data_offsets", &first, &end) != 0 ||
        first < 0 || end < first)
        return FAIL(error, ST_INVALID, "lacks a valid dtype, shape or data_offsets");
    if (!parse_shape(dims, &tensor->shape, &elements))
        return FAIL(error, ST_INVALID, "has a shape that is invalid, too large or over %d axes",
                    MAX_RANK);
    if ((size_t)end > data_size)
        return FAIL(error, ST_INVALID, "ends at byte %lld of only %zu: the file is cut short", end,
                    data_size);
    tensor->bytes = data + first;
    tensor->size = (size_t)(end - first);
    for (size_t dtype = DT_F32; dtype < COUNT_OF(type_names); dtype++)
        if (strcmp(type_names[dtype], tensor->type_name) == 0)
            tensor->shape.dtype = (enum dtype)dtype;
    const double needed = elements * (double)dtype_bytes(tensor->shape.dtype);
    if (tensor->shape.dtype != DT_ABSENT && needed != (double)tensor->size)
        return FAIL(error, ST_INVALID, "has %zu bytes, but %s of %s takes %.0f", tensor->size,
                    shape_phrase(&tensor->shape).text, tensor->type_name, needed);
    return ST_OK;
}

static int by_position(const void *a, const void *b)
{
    const struct stored_tensor *first = a, *second = b;
    if (first->bytes != second->bytes)
        return first->bytes < second->bytes ? -1 : 1;
    return (first->size > second->size) - (first->size < second->size);
}

static int by_name(const void *a, const void *b)
{
    return strcmp(((const struct stored_tensor *)a)->name, ((const struct stored_tensor *)b)->name);
}

/* The format requires the tensors to cover the data exactly, with no gap and no overlap. */
static enum status check_coverage(struct safetensors *file, const uint8_t *data,
                                  struct error *error)
{
    qsort(file->tensors, file->count, sizeof *file->tensors, by_position);
    for (size_t i = 0; i < file->count; data += file->tensors[i++].size)
        if (file->tensors[i].bytes != data)
            return FAIL(error, ST_INVALID, "tensor '%s' %s", file->tensors[i].name,
                        file->tensors[i].bytes < data ? "overlaps another" : "follows a gap");
    const size_t extra = (size_t)(file->file.bytes + file->file.size - data);
    if (extra)
        return FAIL(error, ST_INVALID, "%zu stray bytes follow the last tensor, '%s'", extra,
                    file->count ? file->tensors[file->count - 1].name : "");
    qsort(file->tensors, file->count, sizeof *file->tensors, by_name);
    return ST_OK;
}

static enum status parse_header(struct safetensors *file, size_t *data_start, struct error *error)
{
    const struct mapped_file *mapped = &file->file;
    uint64_t length;
    if (mapped->size >= 2 && memcmp(mapped->bytes, "PK", 2) == 0 &&
        !looks_like_safetensors(mapped->bytes, mapped->size))
        return FAIL(error, ST_INVALID,
                    "a zip archive, as torch.save writes, and not a safetensors file. "
                    "safetensors.torch.save_file writes one");
    if (!looks_like_safetensors(mapped->bytes, mapped->size))
        return FAIL(error, ST_INVALID, "not a safetensors file%s",
                    mapped->size ? "" : ": it is empty");
    memcpy(&length, mapped->bytes, sizeof length);
    if (length > SAFETENSORS_MAX_HEADER)
        return FAIL(error, ST_INVALID, "the header claims %llu bytes, over the limit of %d",
                    (unsigned long long)length, SAFETENSORS_MAX_HEADER);
    if (length > mapped->size - sizeof length)
        return FAIL(error, ST_INVALID, "the header claims %llu bytes: the file is cut short at %zu",
                    (unsigned long long)length, mapped->size);

    if (json_is_too_large((const char *)mapped->bytes + sizeof length, length))
        return FAIL(error, ST_INVALID, "the header has over %d values", MAX_JSON_VALUES);
    json_error_t problem;
    file->header = json_loadb((const char *)mapped->bytes + sizeof length, length,
                              JSON_REJECT_DUPLICATES, &problem);
    if (!file->header)
        return FAIL(error, ST_INVALID, "the header is not valid JSON: %s", problem.text);
    *data_start = sizeof length + length;
    return ST_OK;
}

static enum status parse_file(struct safetensors *file, struct error *error)
{
    size_t start;
    TRY(parse_header(file, &start, error));
    file->metadata = json_incref(json_object_get(file->header, "__metadata__"));
    json_object_del(file->header, "__metadata__");
    file->tensors = xcalloc(json_object_size(file->header), sizeof *file->tensors);

    const uint8_t *data = file->file.bytes + start;
    const char *name;
    json_t *entry;
    json_object_foreach (file->header, name, entry) {
        struct stored_tensor *tensor = &file->tensors[file->count++];
        struct error cause;
        tensor->name = name;
        if (parse_tensor(entry, data, file->file.size - start, tensor, &cause) != ST_OK)
            return FAIL(error, ST_INVALID, "tensor '%s' %s", name, cause.text);
    }
    return check_coverage(file, data, error);
}

enum status safetensors_open(struct safetensors *file, const char *path, struct error *error)
{
    *file = (struct safetensors){.path = path};
    TRY(mapped_file_open(&file->file, path, error));
    if (parse_file(file, error) == ST_OK)
        return ST_OK;
    safetensors_release(file);
    return error_prefix(error, "%s", path);
}

void safetensors_release(struct safetensors *file)
{
    mapped_file_release(&file->file);
    json_decref(file->header);
    json_decref(file->metadata);
    free(file->tensors);
    *file = (struct safetensors){0};
}

const struct stored_tensor *safetensors_find(const struct safetensors *file, const char *name)
{
    const struct stored_tensor key = {.name = name};
    return bsearch(&key, file->tensors, file->count, sizeof key, by_name);
}

double stored_element(const struct stored_tensor *tensor, int64_t index)
{
    if (tensor->shape.dtype == DT_F32) {
        float value;
        memcpy(&value, tensor->bytes + (size_t)index * sizeof value, sizeof value);
        return value;
    }
    const size_t size = dtype_bytes(tensor->shape.dtype);
    uint64_t aligned = 0;
    memcpy(&aligned, tensor->bytes + (size_t)index * size, size);
    return element_load(tensor->shape.dtype, &aligned, 0);
}

void safetensors_describe(json_t *header, const char *name, const struct shape *shape,
                          size_t *offset)
{
    json_t *dims = json_array();
    for (int axis = 0; axis < shape->rank; axis++)
        json_array_append_new(dims, json_integer(shape->dim[axis]));
    const json_int_t first = (json_int_t)*offset;
    *offset += shape_bytes(shape);
    json_object_set_new(header, name,
                        json_pack("{s:s, s:o, s:[II]}", "dtype", type_names[shape->dtype], "shape",
                                  dims, "data_offsets", first, (json_int_t)*offset));
}

void safetensors_write_header(json_t *header, size_t data_start, FILE *stream)
{
    /* Hugging Face's loaders want to know whose conventions the tensors follow. */
    json_t *metadata = json_pack("{s:s}", "format", "pt");
    json_object_update(metadata, json_object_get(header, "__metadata__"));
    json_object_set_new(header, "__metadata__", metadata);
    char *text = json_dumps(header, JSON_COMPACT);
    const uint64_t length = data_start ? data_start - sizeof length
                                       : (uint64_t)round_up((int64_t)strlen(text), sizeof length);
    if (strlen(text) > length)
        BUG("no room was left for the header");
    fwrite(&length, sizeof length, 1, stream);
    fprintf(stream, "%-*s", (int)length, text);
    free(text);
}
