/* Records of 32x32 pixels with no header: binary CIFAR, and Tiny Images. */
#include "base/file.h"
#include "data/formats/containers.h"

#include <inttypes.h>
#include <unistd.h>

static const struct image_size CIFAR_SIZE = {3, CIFAR_SIDE, CIFAR_SIDE};

/* CIFAR-100 has a coarse label before its own. */
static int label_bytes(const struct dataset_format *format)
{
    return format == &cifar100_format.format ? 2 : 1;
}

static int classes_of(const struct dataset_format *format)
{
    return format == &cifar100_format.format ? 100 : 10;
}

bool looks_like_cifar(struct window_reader *window, const struct container_format *kind)
{
    enum { RECORDS_TO_SEE = 16 };
    const int64_t labels = label_bytes(&kind->format), record = labels + CIFAR_BYTES;
    if (window->size == 0 || window->size % record != 0)
        return false;
    /* Only a size that fits another format too needs the labels to decide. */
    if (window->size % CIFAR_BYTES != 0 && window->size % (CIFAR_BYTES + 3 - labels) != 0)
        return true;
    for (int64_t i = 0; i < RECORDS_TO_SEE; i++) {
        const uint8_t *label = window_at(window, i * record + labels - 1, 1);
        if (!label || *label >= classes_of(&kind->format))
            return false;
    }
    return true;
}

static enum status check_whole_records(int64_t size, int64_t record, struct error *error)
{
    if (size == 0 || size % record != 0)
        return FAIL(error, ST_INVALID,
                    "cut short: its %" PRId64 " bytes are not whole records of %" PRId64, size,
                    record);
    return ST_OK;
}

static enum status index_cifar(struct catalog *catalog, enum split split, struct error *error)
{
    struct dataset *dataset = &catalog->dataset;
    const uint32_t file = catalog->file_count - 1;
    const int64_t labels = label_bytes(dataset->format), record = labels + CIFAR_BYTES;
    struct window_reader window;
    window_over_file(&window, &catalog->files[file]);
    TRY(check_whole_records(window.size, record, error));
    catalog->encoding = ENCODING_PLANES;
    dataset->size = CIFAR_SIZE;
    dataset->largest_label = classes_of(dataset->format) - 1;
    dataset->label_place = format_phrase("%s", catalog->files[file].path);
    for (int64_t at = labels; at < window.size; at += record) {
        const uint8_t *label = window_at(&window, at - 1, 1);
        if (!label)
            return FAIL(error, ST_INVALID, "cannot read record %" PRId64, at / record);
        if (*label > dataset->largest_label)
            return FAIL(error, ST_INVALID,
                        "record %" PRId64 " has the label %d, out of the range 0 to %" PRId64,
                        at / record, *label, dataset->largest_label);
        catalog_add(catalog, split, (struct catalog_entry){*label, -1, at, CIFAR_BYTES, file});
    }
    return ST_OK;
}

const struct container_format cifar10_format = {CATALOG_FORMAT("cifar10", catalog_read),
                                                index_cifar};
const struct container_format cifar100_format = {CATALOG_FORMAT("cifar100", catalog_read),
                                                 index_cifar};

/* There may be 80 million, so they get no entries. Labels are held as the catalog's names. */
static enum status index_tiny(struct catalog *catalog, enum split split, struct error *error)
{
    if (catalog->file_count > 1)
        return FAIL(error, ST_INVALID, "a second file of Tiny Images. Name the one that is meant");
    TRY(check_whole_records(catalog->files[0].size, CIFAR_BYTES, error));
    catalog->encoding = ENCODING_COLUMNS;
    catalog->dataset.size = CIFAR_SIZE;
    catalog->dataset.samples[split] = catalog->files[0].size / CIFAR_BYTES;
    return ST_OK;
}

static enum status read_tiny_labels(struct catalog *catalog, const char *folder,
                                    struct error *error)
{
    struct dataset *dataset = &catalog->dataset;
    char *path = xformat("%s/" TINY_LABELS_NAME, folder);
    struct mapped_file file = {0};
    dataset->labels_name_classes = access(path, F_OK) == 0;
    dataset->label_place = format_phrase("%s", path);
    enum status status =
        dataset->labels_name_classes ? mapped_file_open(&file, path, error) : ST_OK;
    if (status == ST_OK && dataset->labels_name_classes &&
        (int64_t)file.size != dataset_total_samples(dataset))
        status = FAIL(error, ST_INVALID, "%s holds %zu labels, but there are %" PRId64 " images",
                      path, file.size, dataset_total_samples(dataset));
    if (status == ST_OK && file.size) {
        catalog->names = memcpy(xcalloc(file.size, 1), file.bytes, file.size);
        for (size_t i = 0; i < file.size; i++)
            dataset->largest_label = MAX(dataset->largest_label, file.bytes[i]);
    }
    mapped_file_release(&file);
    free(path);
    return status;
}

static enum status read_tiny(const struct dataset *dataset, enum split split, int64_t index,
                             struct reading *reading, struct sample *sample, struct error *error)
{
    (void)split;
    const struct catalog *catalog = (const struct catalog *)dataset;
    *sample = (struct sample){{catalog->encoding, NULL, 0, 3, CIFAR_SIDE, CIFAR_SIDE},
                              catalog->names ? (uint8_t)catalog->names[index] : 0};
    return catalog_read_range(&catalog->files[0], index * CIFAR_BYTES, CIFAR_BYTES, reading,
                              &sample->image, error);
}

const struct container_format tiny_images_format = {CATALOG_FORMAT("tiny-images", read_tiny),
                                                    index_tiny, read_tiny_labels};
