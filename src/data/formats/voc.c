/* A PASCAL VOC folder: JPEGImages, Annotations, and the lists of its splits in ImageSets/Main. */
#include "base/text_list.h"
#include "data/formats/catalog.h"
#include "data/formats/class_list.h"
#include "data/formats/listing.h"
#include "data/formats/voc_annotation.h"

#include <ctype.h>
#include <inttypes.h>
#include <unistd.h>
#include <zlib.h>

enum { MAX_OBJECT_CLASSES = 10000 };

static const char *const VOC_CLASSES[] = {
    "aeroplane", "bicycle",     "bird",  "boat",        "bottle", "bus",      "car",
    "cat",       "chair",       "cow",   "diningtable", "dog",    "horse",    "motorbike",
    "person",    "pottedplant", "sheep", "sofa",        "train",  "tvmonitor"};

enum oddity {
    KEPT,
    DIFFICULT,
    UNRATED,
    PARTS,
    FRACTIONAL,
    CLIPPED,
    EMPTY,
    WRONG_SIZE,
    BARE,
    ODDITIES
};

static const struct {
    const char *metric, *warning;
} oddities[ODDITIES] = {
    {"objects"},
    {"objects_difficult"},
    {"objects_without_difficult"},
    {"object_parts"},
    {"boxes_fractional"},
    {"boxes_clipped", "Boxes that reach outside their image were cut to it"},
    {"boxes_empty", "Boxes with no area in their image were left out"},
    {"sizes_wrong",
     "Annotations that give another size than their image has were taken to be in its pixels"},
    {"images_without_objects"},
};

/* An entry's `at` and `size` are its range of objects. */
struct voc {
    struct catalog catalog;
    struct object *objects;
    size_t object_count;
};

struct indexer {
    struct voc *voc;
    const char *folder;
    json_t *images, *annotations; /* file names, by what is before their last dot */
    json_t *classes;              /* by name in lower case: its number as met, and its spelling */
    json_t *listed;               /* the places of the current list's entries, by name */
    int64_t counts[ODDITIES];
    char *examples[ODDITIES];
};

static enum status voc_read(const struct dataset *dataset, enum split split, int64_t index,
                            struct reading *reading, struct sample *sample, struct error *error)
{
    const struct voc *voc = (const struct voc *)dataset;
    const struct catalog_entry *entry = &voc->catalog.entries[split][index];
    TRY(catalog_read(dataset, split, index, reading, sample, error));
    sample->objects = entry->size ? voc->objects + entry->at : NULL;
    sample->object_count = (int)entry->size;
    return ST_OK;
}

static void voc_close(struct dataset *dataset)
{
    free(((struct voc *)dataset)->objects);
    catalog_close(dataset);
}

const struct dataset_format voc_format = {"voc", voc_read, voc_close, catalog_name_sample,
                                          catalog_evict};

static void count(struct indexer *indexer, enum oddity oddity, int64_t more, const char *path)
{
    if (more && !indexer->counts[oddity])
        indexer->examples[oddity] = xstrdup(path);
    indexer->counts[oddity] += more;
}

static int class_as_met(struct indexer *indexer, const char *name)
{
    struct phrase key = format_phrase("%s", name);
    for (char *letter = key.text; *letter; letter++)
        *letter = (char)tolower((unsigned char)*letter);
    if (!json_object_get(indexer->classes, key.text))
        json_object_set_new_nocheck(
            indexer->classes, key.text,
            json_pack("[i, o]", (int)json_object_size(indexer->classes), json_text(name)));
    return (int)json_integer_value(json_array_get(json_object_get(indexer->classes, key.text), 0));
}

static void add_object(struct indexer *indexer, const struct annotated_object *written,
                       const int size[2], const char *path)
{
    struct object object = {.is_difficult = written->is_difficult};
    bool is_fractional = false, is_clipped = false, is_empty = false;
    for (int i = 0; i < BOX_FLOATS; i++) {
        const double corner = written->corners[i], edge = corner - (i < 2);
        object.corners[i] = (float)fmin(fmax(edge, 0), size[i % 2]);
        is_fractional |= corner != floor(corner);
        /* Many tools count from 0, and that one pixel is no mistake. */
        is_clipped |= corner < 0 || corner > size[i % 2];
        is_empty |= i >= 2 && (corner <= written->corners[i - 2] ||
                               object.corners[i] <= object.corners[i - 2]);
    }
    count(indexer, EMPTY, is_empty, path);
    if (is_empty)
        return;
    count(indexer, KEPT, 1, path);
    count(indexer, DIFFICULT, object.is_difficult, path);
    count(indexer, UNRATED, !written->says_difficulty, path);
    count(indexer, FRACTIONAL, is_fractional, path);
    count(indexer, CLIPPED, is_clipped, path);
    object.label = class_as_met(indexer, written->name);
    APPEND(indexer->voc->objects, indexer->voc->object_count, object);
}

/* Mapped, so that only the header is read. An image that cannot be is found out when it is loaded.
 */
static bool measure_image(const char *path, int size[2])
{
    struct mapped_file file;
    struct error ignored;
    if (mapped_file_open(&file, path, &ignored) != ST_OK)
        return false;
    const bool is_known =
        image_measure(&(struct stored_image){ENCODING_FILE, file.bytes, file.size}, size);
    mapped_file_release(&file);
    return is_known;
}

static void add_annotated(struct indexer *indexer, enum split split, const char *image,
                          const struct annotation *annotation, const char *path)
{
    struct catalog *catalog = &indexer->voc->catalog;
    const size_t first = indexer->voc->object_count;
    char *image_path = xformat("%s/%s", catalog->files[0].path, image);
    int size[2] = {MAX_IMAGE_SIDE, MAX_IMAGE_SIDE};
    if (measure_image(image_path, size))
        count(indexer, WRONG_SIZE,
              fabs(annotation->size[0] - size[0]) + fabs(annotation->size[1] - size[1]) > 0, path);
    free(image_path);
    for (int i = 0; i < annotation->count; i++)
        add_object(indexer, &annotation->objects[i], size, path);
    const int objects = (int)(indexer->voc->object_count - first);
    count(indexer, PARTS, annotation->parts, path);
    count(indexer, BARE, objects == 0, path);
    catalog->dataset.most_objects = MAX(catalog->dataset.most_objects, objects);
    catalog_add(catalog, split,
                (struct catalog_entry){0, catalog_add_name(catalog, image), (int64_t)first,
                                       (uint32_t)objects});
}

static enum status add_image(struct indexer *indexer, enum split split, const char *stem,
                             struct error *error)
{
    char *path = xformat("%s/Annotations/%s", indexer->folder,
                         string_of(json_object_get(indexer->annotations, stem)));
    const char *image = string_of(json_object_get(indexer->images, stem));
    struct annotation annotation;
    enum status status = annotation_read(&annotation, path, error);
    if (status == ST_OK)
        add_annotated(indexer, split, *image ? image : format_phrase("%s.jpg", stem).text,
                      &annotation, path);
    if (status == ST_OK && json_object_size(indexer->classes) > MAX_OBJECT_CLASSES)
        status = FAIL(error, ST_INVALID, "%s: a dataset has at most %d classes of objects", path,
                      MAX_OBJECT_CLASSES);
    annotation_release(&annotation);
    free(path);
    return status;
}

static bool is_annotation_name(const char *name)
{
    const char *dot = strrchr(name, '.');
    return dot && strcasecmp(dot, ".xml") == 0;
}

static struct phrase stem_of(const char *name)
{
    const bool has_ending = is_image_name(name) || is_annotation_name(name);
    return format_phrase(
        "%.*s", (int)(has_ending ? (size_t)(strrchr(name, '.') - name) : strlen(name)), name);
}

static enum status list_files(const char *folder, const char *inner,
                              bool (*is_wanted)(const char *), json_t *by_stem, struct error *error)
{
    char *path = xformat("%s/%s", folder, inner);
    struct listing listing;
    const enum status status = listing_read(&listing, path, error);
    for (size_t i = 0; status == ST_OK && i < listing.count; i++)
        if (is_wanted(listing.all[i].name))
            json_object_set_new_nocheck(by_stem, stem_of(listing.all[i].name).text,
                                        json_string_nocheck(listing.all[i].name));
    listing_release(&listing);
    free(path);
    return status;
}

/* A line is a name, which may have spaces, or a path to the image. What follows a name is ignored.
 */
static struct phrase stem_in_line(const struct indexer *indexer, const struct text_list *list)
{
    struct phrase line = {""};
    for (int i = 0; i < list->count; i++) {
        text_append(line.text, sizeof line.text, "%s%s", i ? " " : "", list->fields[i]);
        if (json_object_get(indexer->annotations, stem_of(basename(line.text)).text))
            return stem_of(basename(line.text));
    }
    return (struct phrase){""};
}

/* A name that comes again is a sample again, and shares the objects that were read for it. */
static enum status add_name(struct indexer *indexer, enum split split, const char *stem,
                            struct error *error)
{
    struct catalog *catalog = &indexer->voc->catalog;
    const json_t *place = json_object_get(indexer->listed, stem);
    if (place) {
        catalog_add(catalog, split, catalog->entries[split][json_integer_value(place)]);
        return ST_OK;
    }
    json_object_set_new_nocheck(indexer->listed, stem,
                                json_integer(catalog->dataset.samples[split]));
    return add_image(indexer, split, stem, error);
}

static enum status add_listed(struct indexer *indexer, enum split split, struct text_list *list,
                              struct error *error)
{
    int64_t missing = 0;
    json_object_clear(indexer->listed);
    while (text_list_next(list)) {
        const struct phrase stem = stem_in_line(indexer, list);
        if (*stem.text)
            TRY(add_name(indexer, split, stem.text, error));
        else if (!missing++)
            error_set(error, ST_INVALID, "%s:%ld: '%.60s' has no file in Annotations", list->path,
                      list->line, list->fields[0]);
    }
    /* The later challenges never published their test's annotations. */
    if (missing && split == SPLIT_TEST && missing > indexer->voc->catalog.dataset.samples[split]) {
        dataset_note(&indexer->voc->catalog.dataset,
                     "%s was not used, since most of it has no annotations.", list->path);
        indexer->voc->catalog.dataset.samples[split] = 0;
        return ST_OK;
    }
    if (!missing && !indexer->voc->catalog.dataset.samples[split])
        dataset_note(&indexer->voc->catalog.dataset, "%s lists no image.", list->path);
    return missing ? ST_INVALID : ST_OK;
}

/* Does nothing if there is no such list, or the split is there already. */
static enum status add_split(struct indexer *indexer, enum split split, const char *name,
                             struct error *error)
{
    char *path = xformat("%s/ImageSets/Main/%s.txt", indexer->folder, name);
    struct text_list list = {0};
    const bool is_wanted = !indexer->voc->catalog.dataset.samples[split] && access(path, F_OK) == 0;
    enum status status = is_wanted ? text_list_open(&list, path, error) : ST_OK;
    if (is_wanted && status == ST_OK)
        status = add_listed(indexer, split, &list, error);
    indexer->voc->catalog.dataset.names_splits |= is_wanted;
    text_list_release(&list);
    free(path);
    return status;
}

/* Never is `val` tested on after training on `trainval`. */
static enum status add_splits(struct indexer *indexer, struct error *error)
{
    const int64_t *samples = indexer->voc->catalog.dataset.samples;
    const char *stem;
    json_t *unused;
    TRY(add_split(indexer, SPLIT_TEST, "test", error));
    if (samples[SPLIT_TEST])
        TRY(add_split(indexer, SPLIT_TRAIN, "trainval", error));
    if (samples[SPLIT_TRAIN])
        return ST_OK;
    TRY(add_split(indexer, SPLIT_TRAIN, "train", error));
    const bool keeps_val_apart = samples[SPLIT_TRAIN] > 0;
    TRY(add_split(indexer, SPLIT_TRAIN, "trainval", error));
    if (keeps_val_apart || !samples[SPLIT_TRAIN])
        TRY(add_split(indexer, SPLIT_VALIDATION, "val", error));
    json_object_foreach (indexer->voc->catalog.dataset.names_splits ? NULL : indexer->annotations,
                         stem, unused)
        TRY(add_image(indexer, SPLIT_TRAIN, stem, error));
    return ST_OK;
}

/* A part of VOC keeps VOC's twenty classes, so that its checkpoints fit the whole. */
static void complete_classes(struct indexer *indexer)
{
    size_t known = 0;
    for (size_t i = 0; i < COUNT_OF(VOC_CLASSES); i++)
        known += json_object_get(indexer->classes, VOC_CLASSES[i]) != NULL;
    if (known == json_object_size(indexer->classes))
        for (size_t i = 0; i < COUNT_OF(VOC_CLASSES); i++)
            class_as_met(indexer, VOC_CLASSES[i]);
}

static int by_text(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static enum status number_classes(struct indexer *indexer, const char *labels, struct error *error)
{
    struct dataset *dataset = &indexer->voc->catalog.dataset;
    struct class_list list;
    const char **keys = NULL, *key;
    size_t classes = 0;
    json_t *entry;
    if (!labels)
        complete_classes(indexer);
    json_object_foreach (indexer->classes, key, entry)
        APPEND(keys, classes, key);
    if (classes)
        qsort(keys, classes, sizeof *keys, by_text);
    int64_t *numbers = xcalloc(classes + 1, sizeof *numbers);
    enum status status = class_list_init(&list, labels, error);
    for (size_t i = 0; i < classes && status == ST_OK; i++) {
        entry = json_object_get(indexer->classes, keys[i]);
        status = class_list_number(&list, string_of(json_array_get(entry, 1)), true,
                                   &numbers[json_integer_value(json_array_get(entry, 0))], error);
    }
    for (size_t i = 0; i < indexer->voc->object_count; i++)
        indexer->voc->objects[i].label = (int)numbers[indexer->voc->objects[i].label];
    dataset->largest_label = list.count - 1;
    dataset->label_place = format_phrase("%s", labels ? labels : indexer->folder);
    dataset->class_names = json_incref(list.found);
    class_list_release(&list);
    free(numbers);
    free(keys);
    return status;
}

static void tell_oddities(const struct indexer *indexer, struct dataset *dataset)
{
    dataset->counts = json_object();
    for (int i = 0; i < ODDITIES; i++) {
        record_set(dataset->counts, oddities[i].metric, json_integer(indexer->counts[i]));
        if (indexer->counts[i] && oddities[i].warning)
            dataset_note(dataset, "%s: %" PRId64 ", first in %s.", oddities[i].warning,
                         indexer->counts[i], indexer->examples[i]);
    }
}

static enum status index_folder(struct indexer *indexer, const char *labels, struct error *error)
{
    char *images = xformat("%s/JPEGImages", indexer->folder);
    catalog_add_folder(&indexer->voc->catalog, images);
    free(images);
    TRY(list_files(indexer->folder, "JPEGImages", is_image_name, indexer->images, error));
    TRY(list_files(indexer->folder, "Annotations", is_annotation_name, indexer->annotations,
                   error));
    TRY(add_splits(indexer, error));
    tell_oddities(indexer, &indexer->voc->catalog.dataset);
    return number_classes(indexer, labels, error);
}

static bool has_inner(const char *folder, const char *name)
{
    char *path = xformat("%s/%s", folder, name);
    const bool is_there = is_folder(path);
    free(path);
    return is_there;
}

/* The folder itself, or the one year in it or in its VOCdevkit. Free `*found`. */
static enum status find_year(const char *folder, char **found, struct error *error)
{
    if (has_inner(folder, "Annotations")) {
        *found = xstrdup(folder);
        return ST_OK;
    }
    char *kit = xformat("%s%s", folder, has_inner(folder, "VOCdevkit") ? "/VOCdevkit" : "");
    struct listing listing = {0};
    enum status status = is_folder(kit) ? listing_read(&listing, kit, error) : ST_OK;
    for (size_t i = 0; status == ST_OK && i < listing.count; i++) {
        if (!has_inner(kit, format_phrase("%.200s/Annotations", listing.all[i].name).text))
            continue;
        if (*found)
            status = FAIL(error, ST_INVALID, "%s holds both %s and %s. Name one of them", kit,
                          basename(*found), listing.all[i].name);
        else
            *found = xformat("%s/%s", kit, listing.all[i].name);
    }
    listing_release(&listing);
    free(kit);
    if (status == ST_OK && !*found)
        return FAIL(
            error, ST_INVALID, "%s: %s", folder,
            access(folder, F_OK) == 0
                ? "detection needs a PASCAL VOC folder, with Annotations and JPEGImages in it"
                : "no such folder");
    return status;
}

bool looks_like_voc(const char *path)
{
    char *folder = NULL;
    struct error ignored;
    (void)find_year(path, &folder, &ignored);
    const bool is_voc = folder && has_inner(folder, "JPEGImages");
    free(folder);
    return is_voc;
}

static void finish_fingerprint(struct voc *voc)
{
    struct phrase *fingerprint = &voc->catalog.dataset.fingerprint;
    text_append(fingerprint->text, sizeof fingerprint->text, "-%08lx",
                crc32_z(0, (const Bytef *)voc->objects, voc->object_count * sizeof *voc->objects));
}

enum status voc_open(const char *path, const char *labels, struct dataset **dataset,
                     struct error *error)
{
    char *folder = NULL;
    enum status status = find_year(path, &folder, error);
    struct voc *voc = xrealloc(catalog_new(&voc_format), 1, sizeof *voc);
    struct indexer indexer = {voc,           folder,        json_object(),
                              json_object(), json_object(), json_object()};
    voc->objects = NULL;
    voc->object_count = 0;
    voc->catalog.dataset.most_objects = 1;
    if (status == ST_OK)
        status = index_folder(&indexer, labels, error);
    status = catalog_finish(&voc->catalog, status, path, dataset, error);
    if (status == ST_OK)
        finish_fingerprint(voc);
    for (int i = 0; i < ODDITIES; i++)
        free(indexer.examples[i]);
    json_decref(indexer.images);
    json_decref(indexer.annotations);
    json_decref(indexer.classes);
    json_decref(indexer.listed);
    free(folder);
    return status;
}
