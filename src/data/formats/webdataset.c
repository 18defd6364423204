/* WebDataset's shards: tar files in which the members of a sample share a key, which is their name
 * up to the first dot of its last part. */
#include "data/formats/class_list.h"
#include "data/formats/containers.h"
#include "data/formats/tar.h"

#include <ctype.h>
#include <fcntl.h>
#include <inttypes.h>
#include <strings.h>
#include <unistd.h>

enum { NO_LABEL = -1 };

struct part {
    char *name;
    size_t key_length;
    int64_t at, size;
    int64_t label; /* NO_LABEL for an image */
};

struct parts {
    struct part *all;
    size_t count;
};

static enum status parse_class(const char *text, int64_t *label, struct error *error)
{
    char *end;
    *label = strtoll(text, &end, 10);
    if (end == text || end[strspn(end, " \t\r\n")])
        return FAIL(error, ST_INVALID, "the label '%.20s' is not a whole number", text);
    if (*label < 0 || *label >= MAX_CLASSES)
        return FAIL(error, ST_INVALID, "the label %" PRId64 " is out of the range 0 to %d", *label,
                    MAX_CLASSES - 1);
    return ST_OK;
}

static enum status parse_attributes(const char *text, struct dataset *dataset, int64_t *label,
                                    struct error *error)
{
    int count = 0;
    for (*label = 0; *text; text++) {
        if (isspace((unsigned char)*text))
            continue;
        if ((*text != '0' && *text != '1') || count == MAX_ATTRIBUTES)
            return FAIL(error, ST_INVALID, "attributes must be 0 or 1, and %d at most",
                        MAX_ATTRIBUTES);
        *label |= (int64_t)(*text == '1') << count++;
    }
    dataset->attributes = dataset->attributes ? dataset->attributes : count;
    if (count != dataset->attributes || count == 0)
        return FAIL(error, ST_INVALID, "it has %d attributes, but needs %d", count,
                    MAX(dataset->attributes, 1));
    return ST_OK;
}

static enum status add_part(struct dataset *dataset, struct window_reader *window,
                            const struct tar_member *member, struct parts *parts,
                            struct error *error)
{
    const char *base = basename(member->name), *dot = strchr(base, '.');
    const bool is_class = dot && strcasecmp(dot, ".cls") == 0;
    const bool is_attributes = dot && strcasecmp(dot, "." ATTRIBUTES_ENDING) == 0;
    if (member->is_link || !dot || dot == base ||
        !(is_class || is_attributes || is_image_name(base))) {
        dataset->passed_over++;
        return ST_OK;
    }
    struct part part = {NULL, (size_t)(dot - member->name), member->at, member->size, NO_LABEL};
    if (is_class || is_attributes) {
        const int64_t size = MIN(member->size, (int64_t)sizeof(struct phrase) - 1);
        const char *bytes = (const char *)window_at(window, member->at, size);
        const struct phrase text = format_phrase("%.*s", bytes ? (int)size : 0, bytes ? bytes : "");
        if ((is_class ? parse_class(text.text, &part.label, error)
                      : parse_attributes(text.text, dataset, &part.label, error)) != ST_OK)
            return error_prefix(error, "member %s", member->name);
    } else if (member->size > MAX_SAMPLE_BYTES) {
        return FAIL(error, ST_INVALID, "member %s is too large: an image has %s at most",
                    member->name, format_bytes(MAX_SAMPLE_BYTES).text);
    }
    part.name = xstrdup(member->name);
    APPEND(parts->all, parts->count, part);
    return ST_OK;
}

static int compare_keys(const struct part *a, const struct part *b)
{
    const int order = memcmp(a->name, b->name, MIN(a->key_length, b->key_length));
    return order ? order : (a->key_length > b->key_length) - (a->key_length < b->key_length);
}

static int by_key_and_place(const void *first, const void *second)
{
    const struct part *a = first, *b = second;
    return compare_keys(a, b) ? compare_keys(a, b) : (a->at > b->at) - (a->at < b->at);
}

/* Joins by key and not by neighbourhood, because `tar c folder` does not sort. */
static void add_samples(struct catalog *catalog, enum split split, const struct parts *parts)
{
    int64_t duplicates = 0, orphans = 0;
    for (size_t first = 0, end = 0; first < parts->count; first = end) {
        const struct part *image = NULL, *label = NULL;
        for (; end < parts->count && compare_keys(&parts->all[first], &parts->all[end]) == 0;
             end++) {
            const struct part **role = parts->all[end].label == NO_LABEL ? &image : &label;
            duplicates += *role != NULL;
            *role = *role ? *role : &parts->all[end];
        }
        orphans += !image;
        if (image)
            catalog_add(catalog, split,
                        (struct catalog_entry){label ? label->label : NO_LABEL,
                                               catalog_add_name(catalog, image->name), image->at,
                                               (uint32_t)image->size, catalog->file_count - 1});
    }
    catalog->dataset.passed_over += duplicates + orphans;
    if (duplicates || orphans)
        dataset_note(&catalog->dataset,
                     "Members of %s were passed over: %" PRId64
                     " with a duplicate key, and %" PRId64 " labels with no image.",
                     catalog->files[catalog->file_count - 1].path, duplicates, orphans);
}

static enum status index_shard(struct catalog *catalog, enum split split, struct error *error)
{
    struct window_reader window;
    struct tar_member member;
    struct parts parts = {0};
    enum status status;
    window_over_file(&window, &catalog->files[catalog->file_count - 1]);
    posix_fadvise(window.descriptor, 0, 0, POSIX_FADV_RANDOM);
    for (int64_t at = 0;
         (status = tar_next(&window, &at, &member, error)) == ST_OK && *member.name;)
        if ((status = add_part(&catalog->dataset, &window, &member, &parts, error)) != ST_OK)
            break;
    if (status == ST_OK && parts.count) {
        qsort(parts.all, parts.count, sizeof *parts.all, by_key_and_place);
        add_samples(catalog, split, &parts);
    }
    for (size_t i = 0; i < parts.count; i++)
        free(parts.all[i].name);
    free(parts.all);
    return status;
}

/* Shards with no label at all are one class. Among labelled samples, one without is an orphan. */
static void settle_unlabelled(struct catalog *catalog)
{
    struct dataset *dataset = &catalog->dataset;
    const int64_t total = dataset_total_samples(dataset);
    dataset->labels_name_classes = false;
    for (int split = 0; split < SPLITS; split++)
        for (int64_t i = 0; i < dataset->samples[split]; i++)
            dataset->labels_name_classes |= catalog->entries[split][i].label != NO_LABEL;
    for (int split = 0; split < SPLITS; split++) {
        struct catalog_entry *entries = catalog->entries[split];
        int64_t kept = 0;
        for (int64_t i = 0; i < dataset->samples[split]; i++) {
            entries[i].label = dataset->labels_name_classes ? entries[i].label : 0;
            if (entries[i].label != NO_LABEL)
                entries[kept++] = entries[i];
        }
        dataset->samples[split] = kept;
    }
    const int64_t orphans = total - dataset_total_samples(dataset);
    dataset->passed_over += orphans;
    if (orphans)
        dataset_note(dataset, "Images with no .cls member were passed over: %" PRId64 ".", orphans);
}

static enum status finish_shards(struct catalog *catalog, const char *folder, struct error *error)
{
    struct dataset *dataset = &catalog->dataset;
    struct class_list classes;
    char *path = xformat("%s/" CLASS_LIST_NAME, folder);
    settle_unlabelled(catalog);
    const bool has_list =
        dataset->labels_name_classes && !dataset->attributes && access(path, F_OK) == 0;
    enum status status = class_list_init(&classes, has_list ? path : NULL, error);
    if (status == ST_OK && has_list && dataset->largest_label >= classes.count)
        status =
            FAIL(error, ST_INVALID,
                 "%s holds the label %" PRId64 ", out of range for the %" PRId64 " classes of %s",
                 dataset->label_place.text, dataset->largest_label, classes.count, path);
    dataset->largest_label =
        dataset->attributes ? 0 : MAX(dataset->largest_label, classes.count - 1);
    class_list_release(&classes);
    free(path);
    return status;
}

const struct container_format webdataset_format = {CATALOG_FORMAT("webdataset", catalog_read),
                                                   index_shard, finish_shards};
