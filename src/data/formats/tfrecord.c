/* TFRecords of ImageNet. A record is a length, its checksum, an Example message and its checksum.
 */
#include "data/formats/containers.h"
#include "data/formats/crc32c.h"

#include <fcntl.h>
#include <inttypes.h>

enum { LENGTH_BYTES = 8, CHECKSUM_BYTES = 4, HEADER_BYTES = LENGTH_BYTES + CHECKSUM_BYTES };

/* The checksum follows the bytes. */
static bool checksum_holds(const uint8_t *bytes, size_t size)
{
    const uint32_t sum = crc32c(bytes, size), masked = (sum >> 15 | sum << 17) + 0xa282ead8;
    return masked == little_endian(bytes + size, CHECKSUM_BYTES);
}

bool looks_like_tfrecord(struct window_reader *window)
{
    const uint8_t *header = window_at(window, 0, HEADER_BYTES);
    return header && checksum_holds(header, LENGTH_BYTES);
}

/* Part of a protocol buffer. One that could not be found is empty. */
struct extent {
    int64_t at, end;
};

static bool take_varint(struct window_reader *window, struct extent *rest, uint64_t *value)
{
    *value = 0;
    for (int shift = 0; shift < 64 && rest->at < rest->end; shift += 7) {
        const uint8_t *byte = window_at(window, rest->at++, 1);
        if (!byte)
            return false;
        *value |= (uint64_t)(*byte & 0x7f) << shift;
        if (*byte < 0x80)
            return true;
    }
    return false;
}

/* The content of the next field with that number. That of a varint is the varint itself. */
static bool take_field(struct window_reader *window, struct extent *rest, uint64_t number,
                       struct extent *content)
{
    enum { VARINT = 0, FIXED64 = 1, DELIMITED = 2 };
    for (uint64_t tag, size; take_varint(window, rest, &tag);) {
        const int64_t start = rest->at;
        const uint64_t type = tag & 7;
        size = type == FIXED64 ? 8 : 4;
        if ((type == VARINT || type == DELIMITED) && !take_varint(window, rest, &size))
            return false;
        if (type != VARINT && size > (uint64_t)(rest->end - rest->at))
            return false;
        *content = type == VARINT ? (struct extent){start, rest->at}
                                  : (struct extent){rest->at, rest->at + (int64_t)size};
        rest->at = content->end;
        if (tag >> 3 == number)
            return true;
    }
    return false;
}

static struct extent field_of(struct window_reader *window, struct extent message, uint64_t number)
{
    struct extent content;
    return take_field(window, &message, number, &content) ? content : (struct extent){0};
}

static bool spells(struct window_reader *window, struct extent text, const char *word)
{
    const int64_t length = (int64_t)strlen(word);
    const uint8_t *bytes = text.end - text.at == length ? window_at(window, text.at, length) : NULL;
    return bytes && memcmp(bytes, word, (size_t)length) == 0;
}

struct example {
    struct extent image;
    int64_t label;
    bool has_image, has_label, counts_from_zero;
};

/* The short names are those of TensorFlow Datasets. */
static struct example parse_example(struct window_reader *window, struct extent message)
{
    enum {
        FEATURES = 1,
        ENTRY = 1,
        KEY = 1,
        FEATURE = 2,
        BYTES_LIST = 1,
        INT64_LIST = 3,
        VALUE = 1
    };
    struct example example = {0};
    struct extent features = field_of(window, message, FEATURES), entry;
    while (take_field(window, &features, ENTRY, &entry)) {
        const struct extent key = field_of(window, entry, KEY),
                            feature = field_of(window, entry, FEATURE);
        if (spells(window, key, "image/encoded") || spells(window, key, "image")) {
            example.image = field_of(window, field_of(window, feature, BYTES_LIST), VALUE);
            example.has_image = true;
        } else if (spells(window, key, "image/class/label") || spells(window, key, "label")) {
            struct extent number = field_of(window, field_of(window, feature, INT64_LIST), VALUE);
            example.counts_from_zero = spells(window, key, "label");
            example.has_label = take_varint(window, &number, (uint64_t *)&example.label);
        }
    }
    return example;
}

static enum status check_record(const struct stored_image *record, struct error *error)
{
    return checksum_holds(record->bytes + HEADER_BYTES,
                          record->size - HEADER_BYTES - CHECKSUM_BYTES)
               ? ST_OK
               : FAIL(error, ST_INVALID, "its data has a bad checksum");
}

/* Damage is the likelier cause of a record that makes no sense, and the checksum tells. */
static enum status explain(const struct catalog_file *file, const struct catalog_entry *entry,
                           const struct example *example, struct error *error)
{
    struct reading reading = {0};
    struct stored_image record;
    enum status status = catalog_read_range(file, entry->at, entry->size, &reading, &record, error);
    if (status == ST_OK)
        status = check_record(&record, error);
    buffer_release(&reading.buffer);
    TRY(status);
    if (!example->has_image || !example->has_label)
        return FAIL(error, ST_INVALID, "it has no feature '%s'",
                    example->has_image ? "image/class/label" : "image/encoded");
    return FAIL(error, ST_INVALID, "the label %" PRId64 " is out of the range 0 to %d",
                example->label, MAX_CLASSES - 1);
}

static enum status index_record(struct catalog *catalog, struct window_reader *window,
                                struct catalog_entry *entry, struct error *error)
{
    const uint8_t *header = window_at(window, entry->at, HEADER_BYTES);
    if (header && !checksum_holds(header, LENGTH_BYTES))
        return FAIL(error, ST_INVALID,
                    "its length has a bad checksum. Compressed TFRecords are not read");
    const uint64_t length = header ? little_endian(header, LENGTH_BYTES) : 0;
    if (length > MAX_SAMPLE_BYTES)
        return FAIL(error, ST_INVALID, "it is over the limit of %s",
                    format_bytes(MAX_SAMPLE_BYTES).text);
    entry->size = (uint32_t)(HEADER_BYTES + length + CHECKSUM_BYTES);
    if (entry->size > window->size - entry->at)
        return FAIL(error, ST_INVALID, "the file is cut short inside it");
    const int64_t start = entry->at + HEADER_BYTES;
    const struct example example =
        parse_example(window, (struct extent){start, start + (int64_t)length});
    if (!example.has_image || !example.has_label || example.label < 0 ||
        example.label >= MAX_CLASSES)
        return explain(&catalog->files[entry->file], entry, &example, error);
    catalog->counts_from_zero |= example.counts_from_zero || example.label == 0;
    entry->label = example.label;
    return ST_OK;
}

static enum status index_records(struct catalog *catalog, enum split split, struct error *error)
{
    struct window_reader window;
    struct catalog_entry entry = {.name = -1, .file = catalog->file_count - 1};
    window_over_file(&window, &catalog->files[entry.file]);
    posix_fadvise(window.descriptor, 0, 0, POSIX_FADV_RANDOM);
    for (int64_t number = 0; entry.at < window.size; entry.at += entry.size, number++) {
        if (index_record(catalog, &window, &entry, error) != ST_OK)
            return error_prefix(error, "record %" PRId64 ", at byte %" PRId64, number, entry.at);
        catalog_add(catalog, split, entry);
    }
    return ST_OK;
}

/* TensorFlow's converter keeps the label 0 for a background that no image has. */
static enum status settle_labels(struct catalog *catalog, const char *folder, struct error *error)
{
    enum { IMAGENET_CLASSES = 1000 };
    (void)folder;
    (void)error;
    if (catalog->counts_from_zero)
        return ST_OK;
    for (int split = 0; split < SPLITS; split++)
        for (int64_t i = 0; i < catalog->dataset.samples[split]; i++)
            catalog->entries[split][i].label--;
    if (catalog->dataset.largest_label-- != IMAGENET_CLASSES)
        dataset_note(&catalog->dataset, "No label is 0, so all are taken to count from 1 and are "
                                        "lowered by 1. --labels-from-zero keeps them.");
    return ST_OK;
}

static enum status read_record(const struct dataset *dataset, enum split split, int64_t index,
                               struct reading *reading, struct sample *sample, struct error *error)
{
    struct stored_image *image = &sample->image;
    struct window_reader window;
    TRY(catalog_read(dataset, split, index, reading, sample, error));
    TRY(check_record(image, error));
    window_over_memory(&window, image->bytes, image->size);
    const struct example example =
        parse_example(&window, (struct extent){HEADER_BYTES, window.size - CHECKSUM_BYTES});
    image->bytes += example.image.at;
    image->size = (size_t)(example.image.end - example.image.at);
    return ST_OK;
}

const struct container_format tfrecord_format = {CATALOG_FORMAT("tfrecord", read_record),
                                                 index_records, settle_labels};
