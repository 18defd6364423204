#include "data/formats/catalog.h"

#include "base/file.h"
#include "base/random.h"
#include "system/page_cache.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

/* Of each split, so that a dataset of any size opens quickly. */
enum { FINGERPRINT_SAMPLES = 128 };

struct catalog *catalog_new(const struct dataset_format *format)
{
    struct catalog *catalog = xcalloc(1, sizeof *catalog);
    catalog->dataset = (struct dataset){.format = format,
                                        .size = {.channels = 3},
                                        .labels_name_classes = true,
                                        .shuffles = true,
                                        .is_photographs = true,
                                        .is_on_storage = true};
    return catalog;
}

void catalog_close(struct dataset *dataset)
{
    struct catalog *catalog = (struct catalog *)dataset;
    for (uint32_t i = 0; i < catalog->file_count; i++) {
        if (catalog->files[i].descriptor >= 0)
            close(catalog->files[i].descriptor);
        free(catalog->files[i].path);
        free(catalog->files[i].held);
    }
    for (int split = 0; split < SPLITS; split++)
        free(catalog->entries[split]);
    free(catalog->files);
    free(catalog->names);
    free(catalog);
}

void catalog_add_folder(struct catalog *catalog, const char *path)
{
    APPEND(catalog->files, catalog->file_count, (struct catalog_file){xstrdup(path), -1});
    territory_claim(&catalog->dataset.territory, path);
}

enum status catalog_add_container(struct catalog *catalog, const char *path, struct error *error)
{
    /* ImageNet comes in 1,152 shards, and the usual soft limit is 1,024 open files. */
    struct rlimit limit;
    if (catalog->file_count == 0 && getrlimit(RLIMIT_NOFILE, &limit) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){limit.rlim_max, limit.rlim_max});
    int descriptor;
    size_t size;
    TRY(file_open_regular(path, &descriptor, &size, error));
    APPEND(catalog->files, catalog->file_count,
           (struct catalog_file){xstrdup(path), descriptor, (int64_t)size});
    territory_claim(&catalog->dataset.territory, path);
    catalog->dataset.container_bytes += (int64_t)size;
    return ST_OK;
}

int64_t catalog_add_name(struct catalog *catalog, const char *name)
{
    const size_t at = catalog->names_size, size = strlen(name) + 1;
    if (at + size > catalog->names_capacity) {
        catalog->names_capacity = 2 * (at + size);
        catalog->names = xrealloc(catalog->names, catalog->names_capacity, 1);
    }
    memcpy(catalog->names + at, name, size);
    catalog->names_size += size;
    return (int64_t)at;
}

void catalog_add(struct catalog *catalog, enum split split, struct catalog_entry entry)
{
    struct dataset *dataset = &catalog->dataset;
    APPEND(catalog->entries[split], dataset->samples[split], entry);
    if (!dataset->attributes && entry.label > dataset->largest_label) {
        dataset->largest_label = entry.label;
        dataset->label_place = format_phrase("%s", catalog->files[entry.file].path);
    }
}

enum status catalog_read_range(const struct catalog_file *file, int64_t at, size_t size,
                               struct reading *reading, struct stored_image *image,
                               struct error *error)
{
    image->size = size;
    if (file->held) {
        image->bytes = file->held + at;
        return ST_OK;
    }
    uint8_t *bytes = buffer_reserve(&reading->buffer, size);
    if (reading->evicts)
        page_cache_evict(file->descriptor, at, (int64_t)size);
    image->bytes = bytes;
    return tallied_read(&reading->tally, reading->evicts, file->descriptor, bytes, size, at, error);
}

static enum status read_loose(const char *folder, const char *name, struct reading *reading,
                              struct stored_image *image, struct error *error)
{
    char path[PATH_MAX + NAME_MAX];
    struct stat facts;
    snprintf(path, sizeof path, "%s/%s", folder, name);
    const struct catalog_file file = {.descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK)};
    if (file.descriptor < 0)
        return FAIL(error, ST_INVALID, "%s", strerror(errno));
    enum status status;
    if (fstat(file.descriptor, &facts) != 0 || !S_ISREG(facts.st_mode))
        status = FAIL(error, ST_INVALID, "not a regular file");
    else if (facts.st_size > MAX_SAMPLE_BYTES)
        status = FAIL(error, ST_INVALID, "too large: an image file has %s at most",
                      format_bytes(MAX_SAMPLE_BYTES).text);
    else
        status = catalog_read_range(&file, 0, (size_t)facts.st_size, reading, image, error);
    close(file.descriptor);
    return status;
}

enum status catalog_read(const struct dataset *dataset, enum split split, int64_t index,
                         struct reading *reading, struct sample *sample, struct error *error)
{
    const struct catalog *catalog = (const struct catalog *)dataset;
    const struct catalog_entry *entry = &catalog->entries[split][index];
    const struct catalog_file *file = &catalog->files[entry->file];
    const struct image_size size = dataset->size;
    *sample = (struct sample){{catalog->encoding, NULL, 0, size.channels, size.height, size.width},
                              entry->label};
    if (file->descriptor < 0)
        return read_loose(file->path, catalog->names + entry->name, reading, &sample->image, error);
    return catalog_read_range(file, entry->at, entry->size, reading, &sample->image, error);
}

char *catalog_name_sample(const struct dataset *dataset, enum split split, int64_t index)
{
    const struct catalog *catalog = (const struct catalog *)dataset;
    if (!catalog->entries[split])
        return xformat("%s, image %" PRId64, catalog->files[0].path, index);
    const struct catalog_entry *entry = &catalog->entries[split][index];
    const struct catalog_file *file = &catalog->files[entry->file];
    if (entry->name < 0)
        return xformat("%s, the record at byte %" PRId64, file->path, entry->at);
    return xformat("%s%s%s", file->path, file->descriptor < 0 ? "/" : ", member ",
                   catalog->names + entry->name);
}

void catalog_evict(const struct dataset *dataset)
{
    const struct catalog *catalog = (const struct catalog *)dataset;
    page_cache_flush(catalog->files[catalog->file_count - 1].path);
    /* Whoever read a container in order left it in pages too large to evict sample by sample. */
    for (uint32_t i = 0; i < catalog->file_count; i++)
        if (catalog->files[i].descriptor >= 0)
            page_cache_evict(catalog->files[i].descriptor, 0, 0);
}

struct survey {
    uLong checksum;
    int64_t seen;
    struct image_size size;
};

static void survey_sample(struct survey *survey, const struct sample *sample)
{
    int size[2];
    survey->checksum = crc32_z(survey->checksum, sample->image.bytes, sample->image.size);
    if (sample->image.encoding != ENCODING_FILE || !image_measure(&sample->image, size))
        return;
    if (survey->seen++ == 0 && MAX(size[0], size[1]) <= SMALL_IMAGE_SIDE)
        survey->size = (struct image_size){3, size[1], size[0]};
    if (size[1] != survey->size.height || size[0] != survey->size.width)
        survey->size = (struct image_size){.channels = 3};
}

/* Of all labels, and of some samples from all over. */
static struct survey survey_content(const struct catalog *catalog)
{
    const struct dataset *dataset = &catalog->dataset;
    struct survey survey = {.size = dataset->size};
    struct reading reading = {0};
    for (enum split split = 0; split < SPLITS; split++) {
        const int64_t count = dataset->samples[split], picks = MIN(count, FINGERPRINT_SAMPLES);
        for (int64_t i = 0; catalog->entries[split] && i < count; i++)
            survey.checksum = crc32_z(
                survey.checksum, (const Bytef *)&catalog->entries[split][i].label, sizeof(int64_t));
        for (int64_t i = 0; i < picks; i++) {
            struct sample sample;
            struct error ignored;
            if (dataset->format->read(dataset, split, random_permute(0, i, count), &reading,
                                      &sample, &ignored) == ST_OK)
                survey_sample(&survey, &sample);
        }
    }
    buffer_release(&reading.buffer);
    return survey;
}

enum status catalog_finish(struct catalog *catalog, enum status status, const char *path,
                           struct dataset **opened, struct error *error)
{
    struct dataset *dataset = &catalog->dataset;
    if (status == ST_OK && dataset_total_samples(dataset) == 0)
        status = FAIL(error, ST_INVALID, "%s: holds no sample with a JPEG or PNG image", path);
    if (status != ST_OK) {
        dataset_close(dataset);
        return status;
    }
    /* Reading ahead would fetch neighbours that a shuffled epoch does not want yet. */
    for (uint32_t i = 0; i < catalog->file_count; i++) {
        if (catalog->files[i].descriptor >= 0)
            posix_fadvise(catalog->files[i].descriptor, 0, 0, POSIX_FADV_RANDOM);
        dataset->is_on_storage &= !catalog->files[i].held;
    }
    const struct survey survey = survey_content(catalog);
    dataset->size = survey.size;
    dataset->is_unlabelled = !dataset->labels_name_classes;
    dataset->names_splits |= dataset->samples[SPLIT_TRAIN] < dataset_total_samples(dataset);
    dataset->holds_files = catalog->encoding == ENCODING_FILE;
    dataset->fingerprint = format_phrase("%s-%" PRId64 "-%08lx", dataset->format->name,
                                         dataset_total_samples(dataset), survey.checksum);
    *opened = dataset;
    return ST_OK;
}
