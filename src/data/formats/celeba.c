/* CelebA: a folder of faces, a list of their attributes and a list of their splits, as its makers
 * or Kaggle ship them. The three are joined by file name, never by row. */
#include "base/file.h"
#include "base/text_list.h"
#include "data/formats/catalog.h"
#include "data/formats/listing.h"

#include <inttypes.h>
#include <strings.h>
#include <unistd.h>

static const struct dataset_format celeba_format = CATALOG_FORMAT("celeba", catalog_read);

struct face {
    int64_t attributes;
    enum split split;
    bool has_attributes, has_split;
};

struct faces {
    struct listing files;
    struct face *all; /* one for each file */
    int attributes;
    long first_line; /* whose row set the count of attributes */
    int64_t missing; /* rows whose image is not there */
};

static const char *const places[] = {"", "Anno/", "Eval/", "Img/", "celeba/", NULL};

/* The first of folder/place/name that exists, to be freed, or NULL. `names` ends with NULL. */
static char *find(const char *folder, const char *const *names)
{
    for (; *names; names++) {
        for (const char *const *place = places; *place; place++) {
            char *path = xformat("%s/%s%s", folder, *place, *names);
            if (access(path, F_OK) == 0)
                return path;
            free(path);
        }
    }
    return NULL;
}

/* A list that has been saved again may have another letter case, or a "(1)" in its name. */
static char *find_renamed(const char *folder, const char *word)
{
    char *found = NULL;
    for (const char *const *place = places; *place && !found; place++) {
        char *path = xformat("%s/%s", folder, *place);
        struct listing listing;
        struct error ignored;
        listing_read(&listing, path, &ignored);
        for (size_t i = 0; i < listing.count && !found; i++) {
            const char *name = listing.all[i].name, *dot = strrchr(name, '.');
            if (dot && strcasestr(name, word) &&
                (!strcasecmp(dot, ".txt") || !strcasecmp(dot, ".csv")))
                found = xformat("%s%s", path, name);
        }
        listing_release(&listing);
        free(path);
    }
    return found;
}

/* By the name without its ending, since the lists say .jpg for the PNG edition too. */
static int compare_stems(const void *name, const void *listed)
{
    const char *a = name, *b = ((const struct listed *)listed)->name;
    return strncmp(a, b, (size_t)(strrchr(a, '.') - a) + 1);
}

static struct face *face_of(const struct faces *faces, const char *name)
{
    const struct listed *file =
        faces->files.count
            ? bsearch(name, faces->files.all, faces->files.count, sizeof *file, compare_stems)
            : NULL;
    return file && is_image_name(file->name) ? &faces->all[file - faces->files.all] : NULL;
}

static bool parse_number(const char *text, double *value)
{
    char *end;
    *value = strtod(text, &end);
    return end != text && !*end;
}

static enum status take_attributes(struct faces *faces, const struct text_list *list, int first,
                                   struct error *error)
{
    const int count = list->count - first - 1;
    if (count == 0 || count > MAX_ATTRIBUTES)
        return FAIL_AT_ROW(error, list, "%s has %d attributes, but needs from 1 to %d",
                           list->fields[first], count, MAX_ATTRIBUTES);
    if (!faces->attributes) {
        faces->attributes = count;
        faces->first_line = list->line;
    }
    if (count != faces->attributes)
        return FAIL_AT_ROW(error, list, "%s has %d attributes, but line %ld has %d",
                           list->fields[first], count, faces->first_line, faces->attributes);
    int64_t bits = 0;
    for (int i = 0; i < count; i++) {
        const char *text = list->fields[first + 1 + i];
        double value;
        if (!parse_number(text, &value) || (value != 1 && value != 0 && value != -1))
            return FAIL_AT_ROW(error, list, "the label '%s' is out of range: it must be 1, -1 or 0",
                               text);
        bits |= (int64_t)(value == 1) << i;
    }
    struct face *face = face_of(faces, list->fields[first]);
    faces->missing += !face;
    if (face && face->has_attributes && face->attributes != bits)
        return FAIL_AT_ROW(error, list, "%s is listed twice, with other attributes",
                           list->fields[first]);
    if (face)
        *face = (struct face){bits, .has_attributes = true};
    return ST_OK;
}

static enum status take_split(struct faces *faces, const struct text_list *list, int first,
                              struct error *error)
{
    static const enum split splits[] = {SPLIT_TRAIN, SPLIT_VALIDATION, SPLIT_TEST};
    double code;
    if (list->count != first + 2 || !parse_number(list->fields[first + 1], &code) ||
        (code != 0 && code != 1 && code != 2))
        return FAIL_AT_ROW(error, list, "%s needs one partition: 0, 1 or 2", list->fields[first]);
    struct face *face = face_of(faces, list->fields[first]);
    if (face && face->has_split && face->split != splits[(int)code])
        return FAIL_AT_ROW(error, list, "%s is listed in two partitions", list->fields[first]);
    if (face) {
        face->split = splits[(int)code];
        face->has_split = true;
    }
    return ST_OK;
}

/* Whatever stands above the first row of data is a count, a title or the attributes' names. */
static enum status read_rows(struct faces *faces, const char *path,
                             enum status (*take)(struct faces *, const struct text_list *, int,
                                                 struct error *),
                             struct error *error)
{
    struct text_list list;
    enum status status = text_list_open(&list, path, error);
    int64_t rows = 0;
    while (status == ST_OK && text_list_next(&list)) {
        /* pandas writes a row number first. */
        const int first = list.count > 1 && is_image_name(list.fields[1]);
        if (is_image_name(list.fields[first]) && ++rows)
            status = take(faces, &list, first, error);
        else if (rows)
            status = FAIL_AT_ROW(error, &list, "'%s' is not the name of an image", list.fields[0]);
    }
    if (status == ST_OK && rows == 0)
        status = FAIL(error, ST_INVALID, "%s: no row starts with the name of an image", path);
    text_list_release(&list);
    return status;
}

static void add_faces(struct catalog *catalog, const struct faces *faces, bool has_splits)
{
    struct dataset *dataset = &catalog->dataset;
    int64_t unlisted = 0;
    dataset->attributes = faces->attributes;
    dataset->names_splits = has_splits;
    dataset->passed_over = faces->files.hidden;
    for (size_t i = 0; i < faces->files.count; i++) {
        const struct face *face = &faces->all[i];
        const char *name = faces->files.all[i].name;
        if (face->has_attributes && face->has_split == has_splits) {
            catalog_add(catalog, face->split,
                        (struct catalog_entry){face->attributes, catalog_add_name(catalog, name)});
        } else {
            dataset->passed_over++;
            unlisted += is_image_name(name);
        }
    }
    if (!has_splits)
        dataset_note(dataset, "There is no list_eval_partition, so all images form one split.");
    if (unlisted)
        dataset_note(dataset, "Images that the lists leave out were passed over: %" PRId64 ".",
                     unlisted);
    if (faces->missing)
        dataset_note(dataset, "Listed images that are not in %s: %" PRId64 ".",
                     catalog->files[0].path, faces->missing);
}

enum status celeba_open(const char *path, struct dataset **dataset, struct error *error)
{
#define NAMES(...) ((const char *const[]){__VA_ARGS__, NULL})
    char *attributes = find(path, NAMES("list_attr_celeba.txt", "list_attr_celeba.csv"));
    char *images = find(path, NAMES("img_align_celeba/img_align_celeba", "img_align_celeba",
                                    "img_align_celeba_png", "img_celeba"));
    if (!attributes && !images)
        return ST_OK;
    attributes = attributes ? attributes : find_renamed(path, "attr");
    if (!attributes) {
        const enum status status =
            FAIL(error, ST_INVALID,
                 "%s: CelebA's list_attr_celeba.txt is missing. For the images alone, name %s",
                 path, images);
        free(images);
        return status;
    }
    char *splits = find(path, NAMES("list_eval_partition.txt", "list_eval_partition.csv"));
    splits = splits ? splits : find_renamed(path, "partition");
    struct catalog *catalog = catalog_new(&celeba_format);
    struct faces faces = {0};
    enum status status =
        images ? listing_read(&faces.files, images, error)
               : FAIL(error, ST_INVALID, "%s: CelebA's folder img_align_celeba is missing", path);
    faces.all = xcalloc(faces.files.count, sizeof *faces.all);
    if (status == ST_OK)
        status = read_rows(&faces, attributes, take_attributes, error);
    if (status == ST_OK && splits)
        status = read_rows(&faces, splits, take_split, error);
    if (status == ST_OK) {
        catalog_add_folder(catalog, images);
        territory_claim(&catalog->dataset.territory, attributes);
        territory_claim(&catalog->dataset.territory, splits ? splits : attributes);
        add_faces(catalog, &faces, splits != NULL);
    }
    listing_release(&faces.files);
    free(faces.all);
    free(attributes);
    free(splits);
    free(images);
    return catalog_finish(catalog, status, path, dataset, error);
}
