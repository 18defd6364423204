/* What the tests of text and speech share. */
#pragma once

#include "support.h"

#include "data/loader.h"
#include "ops/plain/loss.h"

enum { IGNORED = IGNORED_TARGET };

#define ASSERT_ROWS(got, ...)                                                                      \
    assert_memory_equal((got), ((const int64_t[]){__VA_ARGS__}), sizeof((int64_t[]){__VA_ARGS__}))

static inline struct sequence_request request_for(enum task task)
{
    return (struct sequence_request){
        task, "toy", UNSET, .usual_length = 4, .positions = 100, .vocabulary = 256};
}

/* With no folder, `name` stands alone. */
static inline enum status try_open(const char *folder, const char *name,
                                   struct sequence_request request, struct dataset **dataset,
                                   struct error *error)
{
    char *path = folder ? xformat("%s/%s", folder, name) : xstrdup(name);
    const enum status status =
        dataset_open(&(struct dataset_request){path, .sequences = request, .classes = 3, .seed = 1},
                     dataset, error);
    free(path);
    return status;
}

static inline struct dataset *open_data(const char *folder, const char *name,
                                        struct sequence_request request)
{
    struct dataset *dataset;
    ASSERT_OK(try_open(folder, name, request, &dataset, &error));
    return dataset;
}

static inline void assert_refused(const char *folder, const char *name,
                                  struct sequence_request request, const char *reason)
{
    struct dataset *dataset;
    struct error error;
    assert_int_equal(try_open(folder, name, request, &dataset, &error), ST_INVALID);
    assert_contains(error.text, reason);
}

static inline void assert_note(const struct dataset *dataset, size_t index, const char *cause,
                               const char *place)
{
    assert_contains(string_of(json_array_get(dataset->notes, index)), cause);
    assert_contains(string_of(json_array_get(dataset->notes, index)), place);
}

static inline void assert_reference(const struct dataset *dataset, enum split split, int64_t index,
                                    const char *expected)
{
    int64_t tokens[100];
    char *text =
        sequence_text(dataset, tokens, sequence_reference(dataset, (int)split, index, tokens));
    assert_string_equal(text, expected);
    free(text);
}

static inline struct loading pass_over(const struct dataset *dataset, enum split split,
                                       int64_t batch)
{
    return (struct loading){dataset,
                            split,
                            dataset->samples[split],
                            !dataset->repeats_one_batch,
                            .batch = batch,
                            .shard = {.ranks = 1}};
}

/* Copies of the first batches. Returns how many samples were unreadable. */
static inline int64_t take_batches(struct loading loading, struct batch *batches, int count)
{
    struct loader loader;
    struct unreadable unreadable = {0};
    const struct batch *batch;
    ASSERT_OK(loader_start(&loader, &loading, &unreadable, &error));
    for (int i = 0; i < count; i++) {
        ASSERT_OK(loader_next(&loader, &batch, &error));
        batches[i] = batch_copy(&loading, batch);
    }
    const int64_t misses = unreadable.count;
    loader_release(&loader);
    unreadable_release(&unreadable);
    return misses;
}

static inline struct batch first_batch(const struct dataset *dataset, enum split split,
                                       int64_t size)
{
    struct batch batch;
    take_batches(pass_over(dataset, split, size), &batch, 1);
    return batch;
}
