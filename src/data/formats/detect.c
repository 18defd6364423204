/* Which format a path holds. Content decides, and a name only speaks for a file that is damaged. */
#include "base/file.h"
#include "data/formats/containers.h"
#include "data/formats/idx_file.h"
#include "data/formats/listing.h"
#include "data/formats/tar.h"
#include "data/safetensors.h"

#include <ctype.h>
#include <inttypes.h>
#include <unistd.h>

static const struct container_format *format_by_name(const char *name)
{
    const bool is_batch = starts_with(name, "data_batch_") || starts_with(name, "test_batch");
    if (ends_with(name, ".tar"))
        return &webdataset_format;
    if (ends_with(name, ".tfrecord") || ends_with(name, ".tfrecords") ||
        (strstr(name, "-of-") && isdigit((unsigned char)name[strlen(name) - 1])))
        return &tfrecord_format;
    if (is_batch && ends_with(name, ".bin"))
        return &cifar10_format;
    if (strcmp(name, "train.bin") == 0 || strcmp(name, "test.bin") == 0)
        return &cifar100_format;
    if (!strchr(name, '.') && (is_batch || split_of_name(name) != SPLITS))
        return &cifar_python_format;
    return strcasestr(name, "tiny") && strcasestr(name, "images") && ends_with(name, ".bin")
               ? &tiny_images_format
               : NULL;
}

/* The formats without a header are told by size, which in a folder needs a fitting name too. */
static const struct container_format *format_by_content(struct window_reader *window,
                                                        const char *name, bool was_named)
{
    const struct container_format *hint = format_by_name(name);
    const bool may_be_raw = (was_named && !hint) || ends_with(name, ".bin");
    if (looks_like_tar(window))
        return &webdataset_format;
    if (looks_like_tfrecord(window))
        return &tfrecord_format;
    if (may_be_raw && hint != &tiny_images_format && looks_like_cifar(window, &cifar10_format))
        return &cifar10_format;
    if (may_be_raw && hint != &tiny_images_format && looks_like_cifar(window, &cifar100_format))
        return &cifar100_format;
    if (was_named && hint != &tiny_images_format && looks_like_pickle(window))
        return &cifar_python_format;
    if (was_named && !hint && window->size && window->size % CIFAR_BYTES == 0)
        return &tiny_images_format;
    return hint;
}

static const struct container_format *format_of(const char *path, bool was_named)
{
    struct catalog_file file = {0};
    struct window_reader window;
    struct error ignored;
    size_t size;
    if (file_open_regular(path, &file.descriptor, &size, &ignored) != ST_OK)
        return format_by_name(basename(path));
    file.size = (int64_t)size;
    window_over_file(&window, &file);
    const struct container_format *format = format_by_content(&window, basename(path), was_named);
    close(file.descriptor);
    return format;
}

static bool is_companion_name(const char *name)
{
    return strcmp(name, CLASS_LIST_NAME) == 0 || strcmp(name, TINY_LABELS_NAME) == 0;
}

bool is_dataset_file(const char *path)
{
    const char *name = basename(path);
    if (is_companion_name(name) || is_idx_file(path))
        return true;
    return access(path, F_OK) == 0 && !is_folder(path) &&
           (starts_with(name, "batches.meta") || format_of(path, false));
}

struct containers {
    const struct container_format *format;
    struct container {
        char *path;
        enum split split;
    } * all;
    size_t count;
    int64_t passed_over, images;
    enum split usual_split; /* of a file whose name gives none */
    bool is_thorough;       /* every folder inside a split's is searched too */
    bool has_other_folders;
    struct phrase unsearched; /* one of the folders that name no split */
    json_t *territory;        /* the folders that were searched */
};

static void containers_release(struct containers *found)
{
    for (size_t i = 0; i < found->count; i++)
        free(found->all[i].path);
    free(found->all);
    json_decref(found->territory);
}

static enum status consider_file(struct containers *found, const char *path, enum split split,
                                 struct error *error)
{
    const char *name = basename(path);
    const struct container_format *format = is_image_name(name) ? NULL : format_of(path, false);
    if (!format) {
        found->passed_over += !is_companion_name(name);
        found->images += is_image_name(name);
        return ST_OK;
    }
    split = split == SPLITS ? split_in_name(name) : split;
    APPEND(found->all, found->count,
           (struct container){xstrdup(path), split == SPLITS ? found->usual_split : split});
    if (found->format && found->format != format)
        return FAIL(error, ST_INVALID, "%s is %s, but %s is %s. Give each format its own folder",
                    found->all[0].path, found->format->format.name, path, format->format.name);
    found->format = format;
    return ST_OK;
}

static enum status find_containers(struct containers *, const char *folder, enum split,
                                   struct error *);

static enum status consider_folder(struct containers *found, const char *path, enum split split,
                                   struct error *error)
{
    const size_t before = found->count;
    const bool is_top = split == SPLITS;
    split = is_top ? split_in_name(basename(path)) : split;
    if (split == SPLITS)
        found->unsearched = format_phrase("%s", path);
    else if ((is_top || found->is_thorough) && !territory_has(found->territory, path))
        TRY(find_containers(found, path, split, error));
    found->has_other_folders |= found->count == before;
    return ST_OK;
}

/* `split` is SPLITS at the top, from where the folders of splits are entered too. */
static enum status find_containers(struct containers *found, const char *folder, enum split split,
                                   struct error *error)
{
    struct listing listing;
    enum status status = listing_read(&listing, folder, error);
    found->passed_over += listing.hidden;
    territory_claim(&found->territory, folder);
    for (size_t i = 0; i < listing.count && status == ST_OK; i++) {
        const struct listed *entry = &listing.all[i];
        char *path = xformat("%s/%s", folder, entry->name);
        /* It may stand for a split or a class, without which all would be numbered otherwise. */
        if (entry->is_dangling && !is_image_name(entry->name))
            status = FAIL(error, ST_INVALID,
                          "%s: a link to nothing. Mount what it leads to, or remove it", path);
        else
            status =
                (entry->is_folder ? consider_folder : consider_file)(found, path, split, error);
        free(path);
    }
    listing_release(&listing);
    return status;
}

static enum split split_of_folder(const char *folder)
{
    const enum split split = split_of_name(basename(folder));
    return split == SPLITS ? SPLIT_TRAIN : split;
}

static enum status open_containers(const struct containers *found, const char *path,
                                   const char *folder, const struct dataset_request *request,
                                   struct dataset **dataset, struct error *error)
{
    struct catalog *catalog = catalog_new(&found->format->format);
    catalog->counts_from_zero = request->labels_from_zero;
    enum status status = ST_OK;
    catalog->dataset.passed_over = found->passed_over;
    catalog->dataset.territory = json_incref(found->territory);
    territory_claim_data_in(&catalog->dataset.territory, folder);
    if (found->images)
        dataset_note(&catalog->dataset,
                     "Loose images beside the %s files were passed over: %" PRId64 ".",
                     found->format->format.name, found->images);
    if (*found->unsearched.text)
        dataset_note(&catalog->dataset, "Folders that name no split were passed over, such as %s.",
                     found->unsearched.text);
    for (size_t i = 0; i < found->count && status == ST_OK; i++) {
        catalog->dataset.names_splits |= split_in_name(basename(found->all[i].path)) != SPLITS ||
                                         starts_with(basename(found->all[i].path), "data_batch_");
        status = catalog_add_container(catalog, found->all[i].path, error);
        if (status == ST_OK && found->format->index(catalog, found->all[i].split, error) != ST_OK)
            status = error_prefix(error, "%s", found->all[i].path);
    }
    if (status == ST_OK && found->format->finish)
        status = found->format->finish(catalog, folder, error);
    return catalog_finish(catalog, status, path, dataset, error);
}

/* What the makers' archives unpack to, for a user who names the folder above. Free `*inner`. */
static enum status find_inner_folder(const char *folder, char **inner, struct error *error)
{
    static const char *const names[] = {"cifar-10-batches-bin", "cifar-10-batches-py",
                                        "cifar-100-binary", "cifar-100-python"};
    const char *found = NULL;
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        char *path = xformat("%s/%s", folder, names[i]);
        const bool is_there = is_folder(path);
        free(path);
        if (is_there && found &&
            starts_with(found, "cifar-100") != starts_with(names[i], "cifar-100"))
            return FAIL(error, ST_INVALID, "%s holds both %s and %s. Name one of them", folder,
                        found, names[i]);
        found = is_there && !found ? names[i] : found;
    }
    *inner = found ? xformat("%s/%s", folder, found) : xstrdup(folder);
    return ST_OK;
}

static enum status open_images_or_containers(struct containers *found, const char *path,
                                             const char *folder,
                                             const struct dataset_request *request,
                                             struct dataset **dataset, struct error *error)
{
    TRY(find_containers(found, folder, SPLITS, error));
    /* An archive often still lies beside the folders that it was unpacked to. */
    if (!found->count || found->has_other_folders)
        TRY(image_folder_open(folder, request->labels, dataset, error));
    if (*dataset && found->count)
        dataset_note(*dataset,
                     "The loose images were read, and not the %s files beside them, such as %s.",
                     found->format->format.name, found->all[0].path);
    if (*dataset)
        return ST_OK;
    /* Only now, because this would list a million images for nothing. */
    if (found->has_other_folders) {
        containers_release(found);
        *found = (struct containers){.usual_split = found->usual_split, .is_thorough = true};
        TRY(find_containers(found, folder, SPLITS, error));
    }
    if (found->count)
        return open_containers(found, path, folder, request, dataset, error);
    return FAIL(error, ST_INVALID,
                "%s: holds no JPEG or PNG image, and no files of tar shards, TFRecords, "
                "CIFAR, Tiny Images or IDX. Compressed archives must be unpacked first, and "
                "only the models that take text or speech read those",
                path);
}

static enum status open_folder(const char *path, const struct dataset_request *request,
                               struct dataset **dataset, struct error *error)
{
    if (idx_folder_has_files(path))
        return idx_open(path, dataset, error);
    TRY(celeba_open(path, dataset, error));
    if (*dataset)
        return ST_OK;

    struct containers found = {.usual_split = split_of_folder(path)};
    char *folder = NULL;
    TRY(find_inner_folder(path, &folder, error));
    const enum status status =
        open_images_or_containers(&found, path, folder, request, dataset, error);
    containers_release(&found);
    free(folder);
    return status;
}

static enum status open_container(const char *path, const struct container_format *format,
                                  const struct dataset_request *request, struct dataset **dataset,
                                  struct error *error)
{
    const enum split split = split_in_name(basename(path));
    char *folder = folder_of(path);
    struct container only = {(char *)path, split == SPLITS ? split_of_folder(folder) : split};
    const enum status status = open_containers(&(struct containers){format, &only, 1}, path, folder,
                                               request, dataset, error);
    if (status == ST_OK && format == &tiny_images_format && !strcasestr(basename(path), "tiny"))
        dataset_note(*dataset, "%s is read as Tiny Images, only because its size fits that format.",
                     path);
    free(folder);
    return status;
}

static enum status open_file(const char *path, const struct dataset_request *request,
                             struct dataset **dataset, struct error *error)
{
    uint8_t start[16] = {0};
    int descriptor;
    size_t size;
    TRY(file_open_regular(path, &descriptor, &size, error));
    const enum status status = file_read_at(descriptor, start, MIN(size, sizeof start), 0, error);
    close(descriptor);
    if (status != ST_OK) {
        error_prefix(error, "%s", path);
        return status;
    }
    if (size == 0)
        return FAIL(error, ST_INVALID, "%s: the file is empty", path);
    if (ends_with(path, ".tar.gz") || ends_with(path, ".tgz") || ends_with(path, ".zip"))
        return FAIL(error, ST_INVALID,
                    "%s: a compressed archive cannot be read by offset. Unpack it first", path);
    if (is_image_name(path))
        return FAIL(error, ST_INVALID, "%s: one image is not a dataset. Name its folder", path);

    /* A safetensors header's length can spell gzip's magic, and raw pixels can spell anything. */
    const bool is_tensors = looks_like_safetensors(start, size) &&
                            (ends_with(path, ".safetensors") || little_endian(start, 8) < size);
    const struct container_format *format = is_tensors ? NULL : format_of(path, true);
    const bool is_idx =
        looks_like_idx(start, size) &&
        (!format || strcasestr(basename(path), "idx") || strcasestr(basename(path), "ubyte"));
    if (is_tensors || (!format && !is_idx && looks_like_safetensors(start, size)))
        return tensor_file_open(path, dataset, error);
    if (is_idx)
        return idx_open(path, dataset, error);
    if (format)
        return open_container(path, format, request, dataset, error);
    return FAIL(
        error, ST_INVALID,
        "%s: neither a safetensors file, nor one of IDX, tar, TFRecords, CIFAR or Tiny Images. "
        "Only the models that take text or speech read those",
        path);
}

enum status dataset_detect(const char *path, const struct dataset_request *request,
                           struct dataset **dataset, struct error *error)
{
    char *trimmed = xstrdup(path);
    for (size_t length = strlen(trimmed); length > 1 && trimmed[length - 1] == '/';)
        trimmed[--length] = '\0';
    *dataset = NULL;
    const enum status status = request->sequences.task == TASK_DETECT
                                   ? voc_open(trimmed, request->labels, dataset, error)
                               : is_folder(trimmed) ? open_folder(trimmed, request, dataset, error)
                                                    : open_file(trimmed, request, dataset, error);
    if (status != ST_OK) {
        free(trimmed);
        return status;
    }
    (*dataset)->path = trimmed;
    /* Beside IDX files, other files do no harm. */
    if (strcmp((*dataset)->format->name, "idx") != 0)
        territory_claim(&(*dataset)->territory, trimmed);
    return ST_OK;
}
