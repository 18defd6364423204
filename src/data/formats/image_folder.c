/* Folders of JPEG and PNG files, in the order of torchvision's ImageFolder. */
#include "base/file.h"
#include "data/formats/catalog.h"
#include "data/formats/class_list.h"
#include "data/formats/listing.h"

#include <inttypes.h>

enum { MAX_DEPTH = 32 };

const struct dataset_format image_folder_format = CATALOG_FORMAT("folder", catalog_read);

struct walk {
    struct catalog *catalog;
    struct class_list classes;
    enum split split;
    int64_t label;
    json_t *entered; /* the folders of this class, and those above it */
    int64_t other_formats, empty_classes;
};

bool starts_as_image(const char *path)
{
    struct mapped_file file;
    struct error ignored;
    const bool matches =
        mapped_file_open(&file, path, &ignored) == ST_OK &&
        (looks_like_jpeg(file.bytes, file.size) || looks_like_png(file.bytes, file.size));
    mapped_file_release(&file);
    return matches;
}

/* Opening every file would take minutes, so only one with no ending is asked what it holds. */
static bool is_image(const char *folder, const char *name)
{
    if (strchr(name, '.'))
        return is_image_name(name);
    char *path = xformat("%s/%s", folder, name);
    const bool matches = starts_as_image(path);
    free(path);
    return matches;
}

static bool is_other_image(const char *name)
{
    const char *dot = strrchr(name, '.');
    return dot && strcasestr(" .bmp .gif .webp .tif .tiff .ppm .pgm .avif .heic .jxl ",
                             format_phrase(" %s ", dot).text);
}

static void add_files(struct walk *walk, const char *folder, const struct listing *listing)
{
    struct catalog *catalog = walk->catalog;
    catalog_add_folder(catalog, folder);
    for (size_t i = 0; i < listing->count; i++) {
        const char *name = listing->all[i].name;
        if (listing->all[i].is_folder)
            continue;
        if (is_image(folder, name)) {
            catalog_add(catalog, walk->split,
                        (struct catalog_entry){walk->label, catalog_add_name(catalog, name),
                                               .file = catalog->file_count - 1});
        } else {
            catalog->dataset.passed_over++;
            walk->other_formats += is_other_image(name);
        }
    }
}

static enum status add_tree(struct walk *walk, const char *folder, int depth, struct error *error)
{
    const struct phrase identity = file_identity(folder);
    if (json_object_get(walk->entered, identity.text))
        return FAIL(error, ST_INVALID,
                    "%s: a symlink loop, or a second link to a folder of the same class", folder);
    if (depth > MAX_DEPTH)
        return FAIL(error, ST_INVALID, "%s: folders are nested over %d deep", folder, MAX_DEPTH);
    record_set(walk->entered, identity.text, json_true());

    struct listing listing;
    enum status status = listing_read(&listing, folder, error);
    walk->catalog->dataset.passed_over += listing.hidden;
    add_files(walk, folder, &listing);
    for (size_t i = 0; i < listing.count && status == ST_OK; i++) {
        if (!listing.all[i].is_folder)
            continue;
        char *inner = xformat("%s/%s", folder, listing.all[i].name);
        status = add_tree(walk, inner, depth + 1, error);
        free(inner);
    }
    listing_release(&listing);
    return status;
}

static enum status add_class(struct walk *walk, const char *parent, const char *name,
                             bool may_be_new, struct error *error)
{
    struct dataset *dataset = &walk->catalog->dataset;
    char *folder = xformat("%s/%s", parent, name);
    const int64_t before = dataset->samples[walk->split];
    struct error unknown;
    const bool is_known =
        class_list_number(&walk->classes, name, may_be_new, &walk->label, &unknown) == ST_OK;
    json_object_clear(walk->entered);
    record_set(walk->entered, file_identity(parent).text, json_true());
    enum status status = add_tree(walk, folder, 0, error);
    if (status == ST_OK && dataset->samples[walk->split] == before)
        walk->empty_classes += is_known;
    else if (status == ST_OK && !is_known)
        status = FAIL(error, ST_INVALID, "%s: %s", folder, unknown.text);
    free(folder);
    return status;
}

static void pass_over_files(struct dataset *dataset, const char *folder,
                            const struct listing *listing)
{
    int64_t images = 0;
    for (size_t i = 0; i < listing->count; i++) {
        dataset->passed_over += !listing->all[i].is_folder;
        images += !listing->all[i].is_folder && is_image_name(listing->all[i].name);
    }
    if (images)
        dataset_note(dataset,
                     "Images of %s that lie in no class folder were passed over: %" PRId64 ".",
                     folder, images);
}

static enum status add_split(struct walk *walk, const char *folder, struct error *error)
{
    struct dataset *dataset = &walk->catalog->dataset;
    const int64_t before = dataset_total_samples(dataset), empty_before = walk->empty_classes;
    struct listing listing;
    enum status status = listing_read(&listing, folder, error);
    dataset->passed_over += listing.hidden;
    territory_claim(&dataset->territory, folder);
    for (size_t i = 0; i < listing.count && status == ST_OK; i++)
        if (listing.all[i].is_folder)
            status = add_class(walk, folder, listing.all[i].name, before == 0, error);

    /* Beside labelled splits, a flat one must not pass for class 0. */
    if (dataset_total_samples(dataset) > before || (before && dataset->labels_name_classes)) {
        pass_over_files(dataset, folder, &listing);
    } else {
        walk->label = 0;
        walk->empty_classes = empty_before;
        add_files(walk, folder, &listing);
        dataset->labels_name_classes &= dataset_total_samples(dataset) == before;
    }
    listing_release(&listing);
    return status;
}

static bool holds_only_folders(const char *root, const char *name)
{
    char *path = xformat("%s/%s", root, name);
    struct listing listing;
    struct error ignored;
    bool has_folder = false, has_image = false;
    listing_read(&listing, path, &ignored);
    for (size_t i = 0; i < listing.count; i++) {
        has_folder |= listing.all[i].is_folder;
        has_image |= is_image_name(listing.all[i].name);
    }
    listing_release(&listing);
    free(path);
    return has_folder && !has_image;
}

/* Returns how many splits have a folder, and counts the other folders. */
static int match_splits(const struct listing *listing, enum split (*split_of)(const char *),
                        const char *names[SPLITS], int *others)
{
    int splits = *others = 0;
    memset((void *)names, 0, SPLITS * sizeof *names);
    for (size_t i = 0; i < listing->count; i++) {
        const enum split split =
            listing->all[i].is_folder ? split_of(listing->all[i].name) : SPLITS;
        if (split != SPLITS && !names[split]) {
            names[split] = listing->all[i].name;
            splits++;
        } else {
            *others += listing->all[i].is_folder;
        }
    }
    return splits;
}

/* "train", "bullet_train" and "test_tube" are also names of classes, so it takes more than one such
 * name among many to make a split. */
static bool find_splits(const char *root, const struct listing *listing, const char *names[SPLITS])
{
    int others, splits = match_splits(listing, split_of_name, names, &others);
    if (splits > 1 || (splits == 1 && others == 0))
        return true;
    const char *train = names[SPLIT_TRAIN];
    splits = match_splits(listing, split_in_name, names, &others);
    names[SPLIT_TRAIN] = train ? train : names[SPLIT_TRAIN];
    return names[SPLIT_TRAIN] && (train || (splits > 1 && splits >= others)) &&
           holds_only_folders(root, names[SPLIT_TRAIN]);
}

/* An archive called seg_train often unpacks to seg_train/seg_train. To be freed. */
static char *split_folder(const char *root, const char *name)
{
    char *inner = xformat("%s/%s/%s", root, name, name);
    if (split_of_name(name) == SPLITS && is_folder(inner))
        return inner;
    free(inner);
    return xformat("%s/%s", root, name);
}

static void pass_over_folders(struct dataset *dataset, const struct listing *listing,
                              const char *const names[SPLITS])
{
    struct phrase others = {""};
    for (size_t i = 0; i < listing->count; i++) {
        const char *name = listing->all[i].name;
        if (name == names[SPLIT_TRAIN] || name == names[SPLIT_TEST] ||
            name == names[SPLIT_VALIDATION])
            continue;
        dataset->passed_over++;
        if (listing->all[i].is_folder)
            text_append(others.text, sizeof others.text, "%s%s", *others.text ? ", " : "", name);
    }
    if (*others.text)
        dataset_note(dataset, "Folders beside the splits were passed over: %s.", others.text);
}

static enum status add_root(struct walk *walk, const char *root, struct error *error)
{
    static const enum split order[] = {SPLIT_TRAIN, SPLIT_VALIDATION, SPLIT_TEST};
    struct dataset *dataset = &walk->catalog->dataset;
    const char *names[SPLITS];
    struct listing listing;
    enum status status = listing_read(&listing, root, error);
    if (status != ST_OK || !find_splits(root, &listing, names)) {
        listing_release(&listing);
        TRY(status);
        const enum split named = split_of_name(basename(root));
        dataset->names_splits = named != SPLITS;
        walk->split = named == SPLITS ? SPLIT_TRAIN : named;
        return add_split(walk, root, error);
    }
    dataset->names_splits = true;
    dataset->passed_over += listing.hidden;
    pass_over_folders(dataset, &listing, names);
    for (size_t i = 0; i < COUNT_OF(order) && status == ST_OK; i++) {
        if (!names[order[i]])
            continue;
        char *folder = split_folder(root, names[order[i]]);
        walk->split = order[i];
        status = add_split(walk, folder, error);
        free(folder);
    }
    listing_release(&listing);
    return status;
}

static void conclude(struct walk *walk, const char *path)
{
    struct dataset *dataset = &walk->catalog->dataset;
    if (dataset->labels_name_classes) {
        dataset->largest_label = walk->classes.count - 1;
        dataset->label_place = format_phrase("%s", walk->classes.path ? walk->classes.path : path);
        dataset->class_names = json_incref(walk->classes.found);
        class_list_doubt(&walk->classes, dataset);
        if (walk->classes.count == 1)
            dataset_note(
                dataset,
                "%s has one class folder, '%s'. If the classes lie inside that, name it instead.",
                path, text_at(walk->classes.found, "0"));
    } else if (walk->classes.path) {
        dataset_note(dataset, "--labels was not used: %s has no class folders.", path);
    }
    if (walk->other_formats)
        dataset_note(dataset, "Images that are neither JPEG nor PNG were passed over: %" PRId64 ".",
                     walk->other_formats);
    if (walk->empty_classes)
        dataset_note(dataset, "Class folders that hold no image, and still count: %" PRId64 ".",
                     walk->empty_classes);
}

enum status image_folder_open(const char *path, const char *labels, struct dataset **dataset,
                              struct error *error)
{
    struct walk walk = {catalog_new(&image_folder_format), .entered = json_object()};
    enum status status = class_list_init(&walk.classes, labels, error);
    if (status == ST_OK)
        status = add_root(&walk, path, error);
    conclude(&walk, path);
    class_list_release(&walk.classes);
    json_decref(walk.entered);
    if (status != ST_OK || dataset_total_samples(&walk.catalog->dataset))
        return catalog_finish(walk.catalog, status, path, dataset, error);
    dataset_close(&walk.catalog->dataset);
    return ST_OK;
}
