#include "workloads/feed/feed.h"

#include "base/file.h"
#include "workloads/feed/staging.h"

#include <inttypes.h>
#include <unistd.h>

const char *const cache_names[] = {"cold", "warm", NULL};
const char *const transfer_names[] = {"uint8", "float32", NULL};

const char *feed_scratch_folder(const struct feed_config *config)
{
    return config->look_alike != UNSET || config->shards > 0 ? config->scratch : NULL;
}

static void record_data(const struct feed *feed, json_t *record)
{
    const struct dataset *dataset = feed->dataset;
    enum { MOST_NOTES = 6 };
    record_set_config(record, "data_format", json_string(dataset->format->name));
    record_set_config(record, "data_fingerprint", json_string(dataset->fingerprint.text));
    if (dataset->is_impostor)
        record_warn(record, "These files are not the published %s: their content differs.",
                    feed->config->name);
    FOR_EACH (note, dataset->notes)
        if (note_index < MOST_NOTES)
            record_warn(record, "%s", string_of(note));
    if (json_array_size(dataset->notes) > MOST_NOTES)
        record_warn(record, "%zu more such warnings are left out.",
                    json_array_size(dataset->notes) - MOST_NOTES);
    const char *name;
    json_t *count;
    json_object_foreach (dataset->counts, name, count)
        record_count(record, name, json_number_value(count), "1");
    if (dataset->is_photographs)
        record_count(record, "passed_over", (double)dataset->passed_over, "1");
}

static void record_source(const struct dataset *dataset, json_t *record)
{
    char *mark = xformat("%s/" LOOK_ALIKE_MARK, dataset->path);
    record_set(record, "data_path", json_text(dataset->path));
    if (access(mark, F_OK) == 0)
        record_set_config(record, "look_alike",
                          json_integer(dataset->samples[dataset_split(dataset, SPLIT_TRAIN)]));
    free(mark);
}

static enum status choose_split(struct feed *feed, struct feed_request request, json_t *record,
                                struct error *error)
{
    const int asked = request.asked_split;
    const enum split wanted = asked == UNSET ? request.purpose : (enum split)asked;
    const char *name = feed->config->name;
    feed->split = dataset_split(feed->dataset, wanted);
    /* Figures from the training split must never pass for those of a test. */
    if (asked > SPLIT_TRAIN && feed->split == SPLIT_TRAIN)
        return FAIL(error, ST_INVALID, "--split %s: %s has only a training split",
                    split_names[asked], name);
    if (asked != UNSET && feed->split != wanted && wanted != SPLIT_TEST)
        record_warn(record, "%s has no %s split, so its %s split is used.", name,
                    split_names[wanted], split_names[feed->split]);
    return ST_OK;
}

static enum status check_staging(const struct feed *feed, struct error *error)
{
    const struct feed_config *config = feed->config;
    if (!is_folder(config->scratch))
        return FAIL(error, ST_INVALID, "--scratch: %s is not a folder", config->scratch);
    if (feed->dataset && feed->dataset->holds_floats)
        return FAIL(error, ST_INVALID, "--shards: %s holds floats, and not images", config->name);
    if (territory_contains(feed->territory, config->scratch))
        return FAIL(error, ST_INVALID,
                    "--scratch %s lies in the dataset, which is never written to", config->scratch);
    return ST_OK;
}

static enum status open_source(struct feed *feed, struct dataset_request request, json_t *record,
                               bool is_parent, struct error *error)
{
    request.name = feed->config->name;
    request.folder = feed->config->folder;
    request.labels = feed->config->labels;
    request.labels_from_zero = feed->config->labels_from_zero;
    TRY(dataset_open(&request, &feed->dataset, error));
    if (!feed->dataset->path)
        return ST_OK;
    record_source(feed->dataset, record);
    feed->territory = json_incref(feed->dataset->territory);
    if (is_parent)
        record_set(record, "data_territory", json_incref(feed->territory));
    return ST_OK;
}

enum status feed_open(struct feed *feed, const struct feed_config *config,
                      struct feed_request request, json_t *record, struct progress *progress,
                      struct error *error)
{
    const struct look_alike *stand_in = stand_in_for(config);
    const bool packs = config->shards > 0;
    *feed = (struct feed){config, .shard = {request.synthetic.seed, .ranks = 1}};
    if (task_takes_sequences(request.synthetic.sequences.task) && (stand_in || packs))
        return FAIL(error, ST_INVALID, "--%s is for images, which %s does not take",
                    packs ? "shards" : "look-alike", request.synthetic.sequences.model);
    record_set_config(record, "data", json_text(config->name));
    if (stand_in)
        record_set_config(record, "look_alike", json_integer(config->look_alike));
    if (packs)
        record_set_config(record, "shards", json_integer(config->shards));
    if (progress)
        progress->report(progress, "opening the data", NAN, "");
    if (!stand_in)
        TRY(open_source(feed, request.synthetic, record, !progress, error));
    if (stand_in || packs)
        TRY(check_staging(feed, error));
    if (stand_in && !progress)
        return ST_OK;
    if (stand_in)
        TRY(stage_look_alike(feed, stand_in, progress, error));
    TRY(choose_split(feed, request, record, error));
    if (packs && !progress) {
        dataset_close(feed->dataset);
        feed->dataset = NULL;
        return ST_OK;
    }
    if (packs)
        TRY(stage_shards(feed, progress, error));
    record_data(feed, record);
    return ST_OK;
}

void feed_release(struct feed *feed)
{
    dataset_close(feed->dataset);
    json_decref(feed->territory);
    unreadable_release(&feed->unreadable);
    *feed = (struct feed){0};
}

static enum status settle_size(struct feed *feed, struct feed_shape shape, struct error *error)
{
    const struct dataset *dataset = feed->dataset;
    const struct image_size size = dataset->size;
    const int asked = (int)shape.asked_side;
    struct transform *testing = &feed->testing;
    *testing = (struct transform){AUGMENT_NONE, shape.channels ? shape.channels : size.channels,
                                  size.height, size.width};
    const int wanted = asked != UNSET ? asked : shape.usual_side;
    if (shape.fitting == FIT_ON_CANVAS) {
        *testing = (struct transform){AUGMENT_NONE, testing->channels, canvas_height(wanted),
                                      canvas_width(wanted), .canvas_side = wanted};
        return ST_OK;
    }
    if (shape.fitting == FIT_TO_IMITATE && !dataset->holds_floats) {
        testing->height = testing->width = testing->shorter_side = wanted;
        return ST_OK;
    }
    if (!dataset->is_photographs && asked != UNSET && (size.height != asked || size.width != asked))
        return FAIL(error, ST_INVALID,
                    "--image-size %d: the images of %s are %dx%d and are fed as they are", asked,
                    feed->config->name, size.height, size.width);
    if (!dataset->is_photographs)
        return ST_OK;
    const int side = asked != UNSET ? asked
                     : size.height  ? MIN(size.height, size.width)
                                    : shape.usual_side;
    testing->height = testing->width = side;
    /* ImageNet's convention of 224 from 256, which gives Inception its 299 from 342. */
    testing->shorter_side = side > SMALL_IMAGE_SIDE ? (int)lrint(side * 256.0 / 224) : side;
    return ST_OK;
}

static void settle_augmentation(struct feed *feed, struct feed_shape shape, json_t *record)
{
    const struct dataset *dataset = feed->dataset;
    const int asked = feed->config->augmentation;
    feed->training = feed->testing;
    if (!shape.trains || dataset->holds_floats) {
        warn_unused(record, asked != UNSET, "augment",
                    shape.trains ? "the data holds floats" : "nothing is trained");
        return;
    }
    if (shape.fitting == FIT_ON_CANVAS) {
        warn_unused(record, asked > AUGMENT_FLIP, "augment",
                    "images with boxes can only be flipped");
        feed->training.augmentation = asked == AUGMENT_NONE ? AUGMENT_NONE : AUGMENT_FLIP;
    } else if (asked != UNSET)
        feed->training.augmentation = (enum augmentation)asked;
    else if (dataset->is_photographs && shape.fitting == FIT_TO_CLASSIFY)
        feed->training.augmentation =
            feed->testing.height > SMALL_IMAGE_SIDE ? AUGMENT_RESIZED_CROP : AUGMENT_PAD_CROP;
    if (dataset->is_photographs || feed->training.augmentation != AUGMENT_NONE)
        record_set_config(record, "augment",
                          json_string(augmentation_names[feed->training.augmentation]));
}

static void settle_workers(struct feed *feed, int threads, json_t *record)
{
    const struct feed_config *config = feed->config;
    const struct dataset *dataset = feed->dataset;
    const bool is_audio = dataset->sequences && dataset->holds_files;
    /* What is in memory and needs no decoding is not worth a switch of threads. */
    feed->workers = dataset->repeats_one_batch            ? 0
                    : config->workers != UNSET            ? (int)config->workers
                    : dataset->is_photographs || is_audio ? threads
                                                          : 0;
    if (!dataset->repeats_one_batch)
        record_set_config(record, "workers", json_integer(feed->workers));
    warn_unused(record, config->cache != UNSET && !dataset->is_on_storage, "cache",
                is_audio ? "it applies to images" : "this data is held in memory");
    if (config->cache != UNSET && dataset->is_on_storage)
        record_set_config(record, "cache", json_string(cache_names[config->cache]));
}

void feed_settle_sequences(struct feed *feed, int threads, json_t *record)
{
    warn_unused(record, feed->config->transfer != UNSET, "transfer", "it applies to images");
    warn_unused(record, feed->config->augmentation != UNSET, "augment", "it applies to images");
    settle_workers(feed, threads, record);
}

enum status feed_settle(struct feed *feed, struct feed_shape shape, json_t *record,
                        struct error *error)
{
    const struct feed_config *config = feed->config;
    const struct dataset *dataset = feed->dataset;
    TRY(settle_size(feed, shape, error));
    /* A generator ends in tanh, so its images lie between -1 and 1. */
    static const struct standardize_attrs within_one = {{127.5, 127.5, 127.5},
                                                        {127.5, 127.5, 127.5}};
    const bool sends_bytes = config->transfer == TRANSFER_UINT8 && !dataset->holds_floats &&
                             shape.fitting == FIT_TO_CLASSIFY;
    warn_unused(record, config->transfer == TRANSFER_UINT8 && !sends_bytes, "transfer",
                dataset->holds_floats ? "the data holds floats" : "the model takes only floats");
    if (!sends_bytes)
        transform_standardize(&feed->testing,
                              shape.fitting == FIT_TO_IMITATE ? &within_one : &dataset->standard);
    if (dataset->is_photographs || sends_bytes)
        record_set_config(
            record, "transfer",
            json_string(transfer_names[sends_bytes ? TRANSFER_UINT8 : TRANSFER_FLOAT32]));
    settle_augmentation(feed, shape, record);

    settle_workers(feed, shape.threads, record);

    const struct transform *input = &feed->testing;
    record_set_config(record, "channels", json_integer(input->channels));
    record_set_config(record, "image_size",
                      input->height == input->width
                          ? json_integer(input->height)
                          : json_sprintf("%dx%d", input->height, input->width));
    return ST_OK;
}

struct loading feed_pass(const struct feed *feed, enum split split, int64_t batch)
{
    return (struct loading){.dataset = feed->dataset,
                            .split = split,
                            .samples = feed->dataset->samples[split],
                            .is_one_pass = true,
                            .transform = feed->testing,
                            .batch = batch,
                            .shard = feed->shard,
                            .workers = feed->workers,
                            .is_strict = feed->config->strict};
}

struct loading feed_epochs(const struct feed *feed, int64_t batch)
{
    struct loading loading = feed_pass(feed, feed->split, batch);
    loading.is_one_pass = false;
    loading.transform = feed->training;
    return loading;
}

void feed_record_split(const struct feed *feed, json_t *record)
{
    const char *name = feed->dataset->names_splits ? split_names[feed->split] : "all";
    if (!feed->dataset->repeats_one_batch)
        record_set_config(record, "split", json_string(name));
}

void feed_record_unreadable(const struct feed *feed, json_t *record)
{
    const struct unreadable *unreadable = &feed->unreadable;
    if (feed->dataset->is_photographs || feed->dataset->holds_files)
        record_count(record, "unreadable", (double)unreadable->count, "1");
    FOR_EACH (sentence, feed->config->strict ? NULL : unreadable->first)
        record_warn(record, "Skipped %s.", string_of(sentence));
    if (unreadable->count > (int64_t)json_array_size(unreadable->first))
        record_warn(record, "%" PRId64 " %s", unreadable->count,
                    feed->dataset->sequences
                        ? "clips were skipped in all."
                        : "images were skipped in all. 'trainmark data scan' lists every one.");
}

enum status feed_check_output(const struct feed *feed, const char *flag, const char *path,
                              struct error *error)
{
    const char *labels = feed->config->labels;
    if (!path)
        return ST_OK;
    if (territory_contains(feed->territory, path) || (labels && is_same_file(path, labels)))
        return FAIL(error, ST_INVALID, "--%s %s would overwrite the data, or add to it", flag,
                    path);
    if (atomic_file_probe(path, error) == ST_OK)
        return ST_OK;
    error->status = ST_INVALID;
    return error_prefix(error, "--%s", flag);
}
