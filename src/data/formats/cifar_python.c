/* CIFAR as torchvision downloads it: pickled dictionaries of "data" and its labels. */
#include "base/file.h"
#include "data/formats/containers.h"
#include "data/formats/pickle.h"

#include <inttypes.h>

bool looks_like_pickle(struct window_reader *window)
{
    const uint8_t *start = window_at(window, 0, 2), *end;
    if (!start || !((start[0] == 0x80 && start[1] >= 2 && start[1] <= 5) || start[0] == 'c' ||
                    start[0] == '('))
        return false;
    const bool has_protocol = start[0] == 0x80;
    /* One that is cut short should still be called a pickle, unless it may be raw pixels. */
    return ((end = window_at(window, window->size - 1, 1)) && *end == '.') ||
           (has_protocol && window->size % CIFAR_BYTES != 0);
}

struct array {
    const struct pickled *shape, *type;
    const uint8_t *bytes;
    size_t size;
    uint8_t *decoded; /* owns `bytes`, if they are not the file's */
};

/* Protocol 2 of Python 3 writes each byte as the UTF-8 of that code point. */
static void take_content(struct array *array, const struct pickled *content, size_t most_text)
{
    if (content && content->type == PICKLED_BYTES) {
        array->bytes = content->bytes;
        array->size = content->size;
        return;
    }
    const struct pickled *text = pickled_item(pickled_item(content, 1), 0);
    if (!text || text->type != PICKLED_TEXT || text->size > most_text)
        return;
    array->bytes = array->decoded = xcalloc(text->size, 1);
    for (size_t at = 0; at < text->size; at++) {
        const uint8_t first = text->bytes[at];
        array->decoded[array->size++] = first < 0x80 || at + 1 == text->size
                                            ? first
                                            : (uint8_t)(first << 6 | (text->bytes[++at] & 0x3f));
    }
}

/* An array in row-major order, or a NumPy scalar. Anything else has no bytes. */
static struct array array_of(const struct pickled *value, size_t most_text)
{
    const struct pickled *name = pickled_item(value, 0), *arguments = pickled_item(value, 1);
    const struct pickled *state = pickled_item(value, 2), *by_columns = pickled_item(state, 3);
    struct array array = {0};
    if (pickled_is(name, "_reconstruct") && by_columns && !by_columns->integer) {
        array = (struct array){pickled_item(state, 1), pickled_item(state, 2)};
        take_content(&array, pickled_item(state, 4), most_text);
    } else if (pickled_is(name, "_frombuffer") && pickled_is(pickled_item(arguments, 3), "C")) {
        array = (struct array){pickled_item(arguments, 2), pickled_item(arguments, 1)};
        take_content(&array, pickled_item(arguments, 0), most_text);
    } else if (pickled_is(name, "scalar")) {
        array.type = pickled_item(arguments, 0);
        take_content(&array, pickled_item(arguments, 1), most_text);
    }
    return array;
}

/* The bytes of one element, or 0 unless they are little-endian integers. */
static int integer_size(const struct array *array)
{
    static const char *const types[] = {"u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8"};
    const struct pickled *order = pickled_item(pickled_item(array->type, 2), 1);
    for (size_t i = 0; i < COUNT_OF(types); i++)
        if (pickled_is(array->type, types[i]) && !pickled_is(order, ">"))
            return types[i][1] - '0';
    return 0;
}

static int64_t array_element(const struct array *array, size_t index)
{
    const size_t size = (size_t)integer_size(array);
    return size && (index + 1) * size <= array->size
               ? (int64_t)little_endian(array->bytes + index * size, (int)size)
               : -1;
}

/* Negative for what is no integer. */
static int64_t label_at(const struct pickled *labels, const struct array *as_array, size_t index)
{
    if (labels->type != PICKLED_SEQUENCE)
        return array_element(as_array, index);
    const struct pickled *item = pickled_item(labels, index);
    if (item && item->type == PICKLED_INTEGER)
        return item->integer;
    /* Every label could be the same long text, which would be decoded again for each. */
    const struct array scalar = array_of(item, 2 * sizeof(int64_t));
    const int64_t label = array_element(&scalar, 0);
    free(scalar.decoded);
    return label;
}

static enum status add_samples(struct catalog *catalog, enum split split,
                               const struct pickled *root, int64_t first, size_t count,
                               struct error *error)
{
    const struct pickled *fine = pickled_get(root, "fine_labels");
    const struct pickled *labels = fine ? fine : pickled_get(root, "labels");
    if (!labels)
        return FAIL(error, ST_INVALID, "the pickle has neither 'labels' nor 'fine_labels'");
    const struct array array = array_of(labels, SIZE_MAX);
    const size_t listed = labels->type == PICKLED_SEQUENCE
                              ? labels->size
                              : array.size / (size_t)MAX(integer_size(&array), 1);
    const int64_t largest = fine ? 99 : 9;
    enum status status =
        listed == count
            ? ST_OK
            : FAIL(error, ST_INVALID, "it holds %zu images, but %zu labels", count, listed);
    catalog->dataset.largest_label = MAX(catalog->dataset.largest_label, largest);
    for (size_t i = 0; i < count && status == ST_OK; i++) {
        const int64_t label = label_at(labels, &array, i);
        if (label < 0 || label > largest)
            status = FAIL(error, ST_INVALID,
                          "image %zu has the label %" PRId64 ", out of the range 0 to %" PRId64, i,
                          label, largest);
        else
            catalog_add(catalog, split,
                        (struct catalog_entry){label, -1, first + (int64_t)i * CIFAR_BYTES,
                                               CIFAR_BYTES, catalog->file_count - 1});
    }
    free(array.decoded);
    return status;
}

static enum status add_batch(struct catalog *catalog, enum split split, const struct pickled *root,
                             const uint8_t *start, struct error *error)
{
    struct catalog_file *file = &catalog->files[catalog->file_count - 1];
    const struct array pixels = array_of(pickled_get(root, "data"), SIZE_MAX);
    const struct pickled *columns = pickled_item(pixels.shape, 1);
    file->held = pixels.decoded;
    if (!pixels.size || !pickled_is(pixels.type, "u1") || !columns ||
        columns->integer != CIFAR_BYTES || pixels.size % CIFAR_BYTES != 0)
        return FAIL(error, ST_INVALID,
                    "not a batch of CIFAR: its 'data' must be a uint8 array with rows of %d",
                    CIFAR_BYTES);
    catalog->encoding = ENCODING_PLANES;
    catalog->dataset.size = (struct image_size){3, CIFAR_SIDE, CIFAR_SIDE};
    catalog->dataset.label_place = format_phrase("%s", file->path);
    return add_samples(catalog, split, root, file->held ? 0 : pixels.bytes - start,
                       pixels.size / CIFAR_BYTES, error);
}

static enum status index_pickle(struct catalog *catalog, enum split split, struct error *error)
{
    struct mapped_file file;
    struct pickle pickle;
    TRY(mapped_file_open(&file, catalog->files[catalog->file_count - 1].path, error));
    enum status status = pickle_parse(&pickle, file.bytes, file.size, error);
    if (status == ST_OK)
        status = add_batch(catalog, split, pickle.root, file.bytes, error);
    pickle_release(&pickle);
    mapped_file_release(&file);
    return status;
}

const struct container_format cifar_python_format = {CATALOG_FORMAT("cifar-python", catalog_read),
                                                     index_pickle};
