/* From the flags that name data to an open dataset and its pipeline, for every command. */
#pragma once

#include "base/options.h"
#include "bench/progress.h"
#include "data/loader.h"

enum cache_state { CACHE_COLD, CACHE_WARM };
enum transfer { TRANSFER_UINT8, TRANSFER_FLOAT32 };
extern const char *const cache_names[], *const transfer_names[];

struct feed_config {
    const char *name, *folder, *labels, *scratch;
    int64_t workers, look_alike, shards;
    int cache, transfer, augmentation;
    bool strict, labels_from_zero;
};

/* clang-format off */
#define NO_DATA_CONFIG                                                                             \
    {"synthetic", .workers = UNSET, .look_alike = UNSET, .cache = UNSET, .transfer = UNSET,        \
     .augmentation = UNSET}

#define FEED_OPTIONS(S, feed)                                                                      \
    {"data-dir", "DIR", TEXT_AT(S, feed.folder), .help = "where to look first for a named dataset"}, \
    {"labels", "FILE", TEXT_AT(S, feed.labels),                                                    \
     .help = "number class folders by their line in this list, and not in sorted order"},          \
    {"labels-from-zero", SWITCH_AT(S, feed.labels_from_zero),                                      \
     .help = "take the labels of TFRecords as they are, even if none is 0"},                       \
    {"workers", "N", INT_AT(S, feed.workers), .max = 4096, .flags = OPTION_SWEEP,                  \
     .help = "loading threads; with 0, each step loads its own batch (default: one for each core)"}, \
    {"transfer", "TYPE", CHOICE_AT(S, feed.transfer), .choices = transfer_names, .flags = OPTION_SWEEP, \
     .help = "what crosses to the device, which standardises bytes itself (default float32)"},     \
    {"augment", "NAME", CHOICE_AT(S, feed.augmentation), .choices = augmentation_names,            \
     .flags = OPTION_SWEEP, .help = "how training images vary (default: by their size)"},          \
    {"cache", "STATE", CHOICE_AT(S, feed.cache), .choices = cache_names, .flags = OPTION_SWEEP,    \
     .help = "read every sample from storage, or from memory, and verify it"},                     \
    {"look-alike", "N", INT_AT(S, feed.look_alike), .min = 1, .max = 1e9,                          \
     .help = "if a named dataset is not found, generate a stand-in of this many samples"},         \
    {"shards", "N", INT_AT(S, feed.shards), .max = 1e9, .flags = OPTION_SWEEP,                     \
     .help = "first pack up to this many samples into tar shards, and read those"},                \
    {"scratch", "DIR", ".", TEXT_AT(S, feed.scratch),                                              \
     .help = "where stand-ins and those shards lie until the command ends"},                       \
    {"strict", SWITCH_AT(S, feed.strict),                                                          \
     .help = "fail at an unreadable image, and exit 3 if any case is unsupported"}
/* clang-format on */

struct feed {
    const struct feed_config *config;
    struct dataset *dataset;
    json_t *territory; /* of the data as it was named, also where a packed copy is read */
    enum split split;  /* the one that is trained on, timed or scored */
    struct shard shard;
    int workers;
    struct transform training, testing;
    struct unreadable unreadable;
};

struct feed_request {
    struct dataset_request synthetic; /* how synthetic data is to look */
    int asked_split;                  /* --split, or UNSET */
    enum split purpose;               /* what is wanted if none was asked for */
};

/*
 * Release the feed even if this fails.
 *
 * The parent passes no `progress`. If the data would first have to be generated or packed, it then
 * gets ST_OK and no dataset. Its record gets the "data_territory", to check --out by and remove.
 */
enum status feed_open(struct feed *, const struct feed_config *, struct feed_request,
                      json_t *record, struct progress *, struct error *);
void feed_release(struct feed *);

enum fitting { FIT_TO_CLASSIFY, FIT_ON_CANVAS, FIT_TO_IMITATE };

struct feed_shape {
    int64_t asked_side; /* --image-size, or UNSET */
    int usual_side;     /* for photographs of no particular size */
    int channels;       /* 0: the data's */
    int threads;        /* that compute beside the loading */
    bool trains;
    enum fitting fitting;
};

/* Settles the transforms and the workers, and records them. */
enum status feed_settle(struct feed *, struct feed_shape, json_t *record, struct error *);

/* The same for text and speech, which have no transforms. */
void feed_settle_sequences(struct feed *, int threads, json_t *record);

/* Endless epochs of the training pipeline. */
struct loading feed_epochs(const struct feed *, int64_t batch);
/* One pass, in order, as for testing. */
struct loading feed_pass(const struct feed *, enum split, int64_t batch);

void feed_record_split(const struct feed *, json_t *record);

/* Brings the page cache into `state`, which may be UNSET. If the data is too large to be warm,
 * `loading` is cut down to a part, unless that `needs_all`. */
enum status cache_prepare(struct loading *, int state, bool needs_all, json_t *record,
                          struct progress *, struct error *);
/* Withdraws the record's claim of `state` unless those reads bear it out. */
void cache_verify(int state, struct read_tally, json_t *record);

void feed_record_unreadable(const struct feed *, json_t *record);

/* Bad input unless the file can be written, and is no part of the dataset. */
enum status feed_check_output(const struct feed *, const char *flag, const char *path,
                              struct error *);

/* The folder in which feed_open may make a scratch folder, or NULL. */
const char *feed_scratch_folder(const struct feed_config *);
