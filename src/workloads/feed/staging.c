#include "workloads/feed/staging.h"

#include "base/file.h"
#include "base/scratch.h"
#include "workloads/data/pack.h"

#include <errno.h>
#include <inttypes.h>
#include <unistd.h>

/* Beside the shards, for the cases that find them made: the images that packing left out. */
#define SKIPPED_NAME ".skipped.json"

const struct look_alike *stand_in_for(const struct feed_config *config)
{
    const struct known_dataset *known = known_dataset_find(config->name);
    if (config->look_alike == UNSET || !known || !known->look_alike ||
        (config->folder ? !is_folder(config->folder) : access(config->name, F_OK) == 0))
        return NULL;
    char *path = known_dataset_path(known, config->folder);
    const bool is_there = path != NULL;
    free(path);
    return is_there ? NULL : look_alike_find(known->look_alike);
}

static enum status save_skipped(const struct unreadable *unreadable, const char *folder,
                                struct error *error)
{
    char *path = xformat("%s/" SKIPPED_NAME, folder);
    json_t *skipped = json_pack("{s:I, s:O?}", "count", (json_int_t)unreadable->count, "first",
                                unreadable->first);
    const enum status status =
        json_dump_file(skipped, path, 0) == 0
            ? ST_OK
            : FAIL(error, ST_IO, "cannot write %s: %s", path, strerror(errno));
    json_decref(skipped);
    free(path);
    return status;
}

static enum status load_skipped(struct unreadable *unreadable, const char *folder,
                                struct error *error)
{
    json_error_t cause;
    char *path = xformat("%s/" SKIPPED_NAME, folder);
    json_t *skipped = json_load_file(path, 0, &cause);
    const enum status status = skipped ? ST_OK : FAIL(error, ST_IO, "%s: %s", path, cause.text);
    unreadable->count = json_integer_value(json_at(skipped, "count"));
    unreadable->first = unreadable->count ? json_incref(json_at(skipped, "first")) : NULL;
    json_decref(skipped);
    free(path);
    return status;
}

static enum status write_shards(const struct feed *feed, const char *folder,
                                struct progress *progress, struct error *error)
{
    struct packing packing = {feed->dataset,        feed->split,
                              feed->config->shards, DEFAULT_SHARD_BYTES,
                              .shuffles = true,     .is_strict = feed->config->strict};
    enum status status = pack_shards(&packing, folder, progress, error);
    if (status == ST_OK)
        status = save_skipped(&packing.unreadable, folder, error);
    unreadable_release(&packing.unreadable);
    return status;
}

/* Opens what `name` holds in the scratch folder, after making it if no earlier case has. */
static enum status open_staged(const struct feed *feed, const struct look_alike *stand_in,
                               const char *name, struct dataset **staged, struct progress *progress,
                               struct error *error)
{
    const struct feed_config *config = feed->config;
    char *scratch;
    enum status status = scratch_open(config->scratch, &scratch, error);
    char *path = xformat("%s/%s", scratch, name), *unfinished = xformat("%s/unfinished", scratch);
    if (status == ST_OK && !is_folder(path)) {
        remove_tree(unfinished);
        status = make_folders(unfinished, error);
        if (status == ST_OK)
            status = stand_in ? look_alike_write(stand_in, unfinished, config->look_alike, 0,
                                                 progress, error)
                              : write_shards(feed, unfinished, progress, error);
        if (status == ST_OK && rename(unfinished, path) != 0)
            status = FAIL(error, ST_IO, "cannot write %s: %s", path, strerror(errno));
    }
    if (status == ST_OK)
        status = dataset_open(&(struct dataset_request){path}, staged, error);
    free(unfinished);
    free(path);
    free(scratch);
    return status;
}

enum status stage_look_alike(struct feed *feed, const struct look_alike *stand_in,
                             struct progress *progress, struct error *error)
{
    const struct phrase name =
        format_phrase("%s-%" PRId64, stand_in->name, feed->config->look_alike);
    return open_staged(feed, stand_in, name.text, &feed->dataset, progress, error);
}

enum status stage_shards(struct feed *feed, struct progress *progress, struct error *error)
{
    struct dataset *source = feed->dataset, *shards;
    /* A strict case must not be handed shards from which a lenient one left images out. */
    const struct phrase name =
        format_phrase("%s-%s-%" PRId64 "%s%s", source->fingerprint.text, split_names[feed->split],
                      feed->config->shards, source->is_unlabelled ? "-unlabelled" : "",
                      feed->config->strict ? "-strict" : "");
    TRY(open_staged(feed, NULL, name.text, &shards, progress, error));
    json_decref(shards->notes);
    shards->notes = json_incref(source->notes);
    shards->passed_over = source->passed_over;
    shards->is_impostor = source->is_impostor;
    shards->names_splits = source->names_splits;
    feed->dataset = shards;
    dataset_close(source);
    return load_skipped(&feed->unreadable, shards->path, error);
}
