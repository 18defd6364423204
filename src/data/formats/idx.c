/*
 * A dataset of IDX files, as MNIST and its relatives ship: images and labels for training, and
 * optionally for testing. Pixels are standardised by the training images' mean and deviation.
 */
#include "data/formats/formats.h"

#include "base/file.h"
#include "base/memory.h"
#include "data/formats/idx_file.h"

#include <dirent.h>
#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <zlib.h>

enum part { PART_IMAGES, PART_LABELS, PARTS };

static const char *const part_names[] = {"images", "labels"};
static const char *const split_words[] = {"training", "test"};

/* There is no file for validation. */
enum { IDX_SPLITS = SPLIT_TEST + 1 };

struct idx_dataset {
    struct dataset dataset;
    struct idx_file files[IDX_SPLITS][PARTS];
    char *paths[IDX_SPLITS][PARTS];
};

/* What a name such as "emnist-letters-train-images-idx3-ubyte.gz" says. */
struct role {
    enum split split;
    enum part part;
    size_t family_length; /* of "emnist-letters-" */
};

static const char *last_word(const char *name, const char *end, const char *word)
{
    const char *last = NULL;
    for (const char *at = name; (at = strcasestr(at, word)) && at < end; at++)
        last = at;
    return last;
}

static bool role_of(const char *name, struct role *role)
{
    static const char *const name_words[] = {"train", "t10k", "test"};
    const char *end = name + strlen(name);
    const char *images = last_word(name, end, "images"), *labels = last_word(name, end, "labels");
    const char *part = images && (!labels || images > labels) ? images : labels, *split = NULL;
    if (*name == '.' || !part || !(strcasestr(part, "idx") || strcasestr(part, "ubyte")))
        return false;
    for (size_t i = 0; i < COUNT_OF(name_words); i++) {
        const char *found = last_word(name, part, name_words[i]);
        if (found && (!split || found > split)) {
            split = found;
            *role =
                (struct role){i == 0 ? SPLIT_TRAIN : SPLIT_TEST,
                              part == images ? PART_IMAGES : PART_LABELS, (size_t)(found - name)};
        }
    }
    return split != NULL;
}

static int has_role(const struct dirent *entry)
{
    struct role role;
    return role_of(entry->d_name, &role);
}

static void free_listing(struct dirent **entries, int count)
{
    for (int i = 0; i < count; i++)
        free(entries[i]);
    free(entries);
}

bool idx_folder_has_files(const char *folder)
{
    struct dirent **entries = NULL;
    const int count = scandir(folder, &entries, has_role, NULL);
    free_listing(entries, count);
    return count > 0;
}

/* torchvision keeps each file both packed and unpacked, and sorting brings the unpacked first. */
static enum status take_file(struct idx_dataset *data, const char *folder, const char *name,
                             struct role role, struct error *error)
{
    char **taken = &data->paths[role.split][role.part], *path = xformat("%s/%s", folder, name);
    enum status status = ST_OK;
    if (*taken && (!starts_with(path, *taken) || strcmp(path + strlen(*taken), ".gz") != 0))
        status = FAIL(error, ST_INVALID,
                      "both %s and %s could be the %s %s. Give --data the file that is meant",
                      *taken, path, split_words[role.split], part_names[role.part]);
    if (*taken)
        free(path);
    else
        *taken = path;
    return status;
}

/* With `named`, only that file's family counts, and it wins its own role. */
static enum status find_files(struct idx_dataset *data, const char *folder, const char *named,
                              struct error *error)
{
    struct role wanted = {0}, role;
    if (named && !role_of(named, &wanted))
        return FAIL(error, ST_INVALID,
                    "%s/%s: IDX files are paired by name, as in train-images-idx3-ubyte and "
                    "train-labels-idx1-ubyte",
                    folder, named);
    if (named)
        TRY(take_file(data, folder, named, wanted, error));
    struct dirent **entries = NULL;
    const int count = scandir(folder, &entries, has_role, alphasort);
    enum status status =
        count < 0 ? FAIL(error, ST_INVALID, "%s: %s", folder, strerror(errno)) : ST_OK;
    for (int i = 0; i < count && status == ST_OK; i++) {
        const char *name = entries[i]->d_name;
        if (!role_of(name, &role))
            continue;
        const bool in_family = !named || (role.family_length == wanted.family_length &&
                                          strncmp(name, named, role.family_length) == 0);
        const bool settled = named && role.split == wanted.split && role.part == wanted.part;
        if (in_family && !settled)
            status = take_file(data, folder, name, role, error);
    }
    free_listing(entries, count);
    return status;
}

static enum status read_split(struct idx_dataset *data, const char *folder, enum split split,
                              struct error *error)
{
    char *const *paths = data->paths[split];
    struct idx_file *files = data->files[split];
    if (split == SPLIT_TEST && !paths[PART_IMAGES] && !paths[PART_LABELS])
        return ST_OK;
    for (int part = 0; part < PARTS; part++) {
        if (!paths[part])
            return FAIL(error, ST_INVALID, "%s: no IDX file of %s %s, such as %s-%s-idx%d-ubyte",
                        folder, split_words[split], part_names[part],
                        split == SPLIT_TRAIN ? "train" : "t10k", part_names[part],
                        part == PART_IMAGES ? 3 : 1);
        territory_claim(&data->dataset.territory, paths[part]);
        TRY(idx_file_read(&files[part], paths[part], part == PART_IMAGES ? 3 : 1, error));
    }
    const int64_t *images = files[PART_IMAGES].dim, *first = data->files[0][PART_IMAGES].dim;
    if (images[0] != files[PART_LABELS].dim[0])
        return FAIL(error, ST_INVALID,
                    "%s holds %" PRId64 " images, but %s holds %" PRId64 " labels",
                    paths[PART_IMAGES], images[0], paths[PART_LABELS], files[PART_LABELS].dim[0]);
    if (images[1] != first[1] || images[2] != first[2])
        return FAIL(error, ST_INVALID, "%s: the images are %dx%d, but those for training are %dx%d",
                    paths[PART_IMAGES], (int)images[1], (int)images[2], (int)first[1],
                    (int)first[2]);
    data->dataset.samples[split] = images[0];
    for (int64_t i = 0; i < images[0]; i++) {
        if (files[PART_LABELS].bytes[i] > data->dataset.largest_label) {
            data->dataset.largest_label = files[PART_LABELS].bytes[i];
            data->dataset.label_place = format_phrase("%s", paths[PART_LABELS]);
        }
    }
    return ST_OK;
}

struct standardize_attrs standard_of_bytes(const uint8_t *bytes, size_t count)
{
    uint64_t sum = 0, squares = 0;
    for (size_t i = 0; i < count; i++) {
        sum += bytes[i];
        squares += (uint64_t)bytes[i] * bytes[i];
    }
    const double mean = (double)sum / (double)count;
    const double variance = (double)squares / (double)count - mean * mean;
    const double deviation = variance > 0 ? sqrt(variance) : 1;
    return (struct standardize_attrs){{mean, mean, mean}, {deviation, deviation, deviation}};
}

bool is_idx_file(const char *path)
{
    struct role role;
    return role_of(basename(path), &role);
}

static struct phrase fingerprint(const struct idx_dataset *data)
{
    uLong sum = 0;
    for (int split = 0; split < IDX_SPLITS && data->dataset.samples[split]; split++)
        for (int part = 0; part < PARTS; part++)
            sum = crc32_z(sum, data->files[split][part].bytes, data->files[split][part].size);
    return format_phrase("%" PRId64 "x1x%dx%d-%08lx", data->dataset.samples[SPLIT_TRAIN],
                         data->dataset.size.height, data->dataset.size.width, sum);
}

static enum status idx_read(const struct dataset *dataset, enum split split, int64_t index,
                            struct reading *reading, struct sample *sample, struct error *error)
{
    (void)reading;
    (void)error;
    const struct idx_file *files = ((const struct idx_dataset *)dataset)->files[split];
    const struct image_size size = dataset->size;
    const size_t area = (size_t)size.height * (size_t)size.width;
    *sample = (struct sample){{ENCODING_PLANES, files[PART_IMAGES].bytes + (size_t)index * area,
                               area, 1, size.height, size.width},
                              files[PART_LABELS].bytes[index]};
    return ST_OK;
}

static void idx_close(struct dataset *dataset)
{
    struct idx_dataset *data = (struct idx_dataset *)dataset;
    for (int split = 0; split < IDX_SPLITS; split++) {
        for (int part = 0; part < PARTS; part++) {
            idx_file_release(&data->files[split][part]);
            free(data->paths[split][part]);
        }
    }
    free(data);
}

enum status idx_open(const char *path, struct dataset **dataset, struct error *error)
{
    static const struct dataset_format format = {"idx", idx_read, idx_close};
    const char *named = is_folder(path) ? NULL : basename(path);
    char *folder = named ? folder_of(path) : xstrdup(path);
    struct idx_dataset *data = xcalloc(1, sizeof *data);
    enum status status = find_files(data, folder, named, error);
    for (int split = 0; split < IDX_SPLITS && status == ST_OK; split++)
        status = read_split(data, folder, (enum split)split, error);
    territory_claim_data_in(&data->dataset.territory, folder);
    free(folder);
    if (status != ST_OK) {
        json_decref(data->dataset.territory);
        idx_close(&data->dataset);
        return status;
    }
    const int64_t *dims = data->files[SPLIT_TRAIN][PART_IMAGES].dim;
    data->dataset.format = &format;
    data->dataset.size = (struct image_size){1, (int)dims[1], (int)dims[2]};
    data->dataset.labels_name_classes = data->dataset.shuffles = data->dataset.names_splits = true;
    data->dataset.fingerprint = fingerprint(data);
    const struct idx_file *images = &data->files[SPLIT_TRAIN][PART_IMAGES];
    data->dataset.standard = standard_of_bytes(images->bytes, images->size);
    *dataset = &data->dataset;
    return ST_OK;
}
