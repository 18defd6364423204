#include "data/loader.h"

#include "base/random.h"
#include "data/sequences/padding.h"

/* With half of a dataset unreadable, a slot finds no stand-in once in 1e19. */
enum { MAX_ATTEMPTS = 64 };
enum { SENTENCES_KEPT = 5 };

struct miss {
    int64_t order, index;
    enum status status;
    char *text;
};

struct loader_thread {
    struct reading reading;
    struct buffer pixels;
    struct resizer resizer;
};

int64_t loading_member(const struct loading *loading, int64_t index)
{
    const int64_t all = loading->dataset->samples[loading->split];
    return loading->is_one_pass || loading->samples == all || !loading->dataset->shuffles
               ? index
               : random_permute(random_key(0, "subset"), index, all);
}

int64_t loading_global_batch(const struct loading *loading)
{
    return loading->batch * loading->shard.ranks * MAX(loading->shard.batches, 1);
}

int64_t loading_sample(const struct loading *loading, int64_t position)
{
    const int64_t samples = loading->samples, global_batch = loading_global_batch(loading);
    if (loading->dataset->repeats_one_batch)
        return position % global_batch;
    if (loading->is_one_pass || !loading->dataset->shuffles)
        return position % samples;
    const int64_t epoch = samples < global_batch ? samples : samples - samples % global_batch;
    const uint64_t order =
        random_bits(random_key(loading->shard.seed, "shuffle"), (uint64_t)(position / epoch));
    return loading_member(loading, random_permute(order, position % epoch, samples));
}

uint64_t loading_key(const struct loading *loading, int64_t position)
{
    return random_bits(random_key(loading->shard.seed, "augment"), (uint64_t)position);
}

struct prefetch_plan loading_plan(const struct loading *loading)
{
    /* A small image or a sentence takes a microsecond, which is about what the lock costs. */
    enum { SMALL_CHUNK = 16 };
    const struct sequences *sequences = loading->dataset->sequences;
    const int height = loading->dataset->size.height;
    const bool is_small =
        sequences ? sequences->task != TASK_TRANSCRIBE
                  : height && MAX(height, loading->transform.height) <= SMALL_IMAGE_SIDE;
    return (struct prefetch_plan){
        .workers = loading->workers,
        .batch = loading->batch,
        .chunk = is_small ? MIN(SMALL_CHUNK, loading->batch) : 1,
        .steps = loading->is_one_pass
                     ? divide_up(loading->samples, loading->batch * loading->shard.ranks)
                     : 0,
    };
}

struct batch_sizes batch_sizes(const struct loading *loading, int bucket)
{
    const struct sequences *sequences = loading->dataset->sequences;
    const size_t slots = (size_t)loading->batch, column = slots * sizeof(int64_t);
    if (loading->dataset->most_objects)
        return (struct batch_sizes){slots * transform_bytes(&loading->transform),
                                    .lengths = column * IMAGE_SIZES,
                                    .real_targets = slots * (size_t)loading->dataset->most_objects *
                                                    OBJECT_FLOATS * sizeof(float)};
    if (!sequences)
        return (struct batch_sizes){slots * transform_bytes(&loading->transform),
                                    column * (size_t)MAX(loading->dataset->attributes, 1)};
    const enum task task = sequences->task;
    const struct bucket_shape shape = sequences->buckets[bucket];
    const size_t targets = column * (size_t)shape.target_length;
    return (struct batch_sizes){
        .input = slots * (size_t)shape.length * position_bytes(task),
        .targets = targets,
        .lengths = column,
        .prefix = task == TASK_TRANSLATE ? targets : 0,
        .target_lengths = task == TASK_TRANSLATE || task == TASK_TRANSCRIBE ? column : 0,
    };
}

double batch_tokens(const struct batch *batch, int64_t slots)
{
    double tokens = 0;
    for (int64_t slot = 0; batch->lengths && slot < slots; slot++)
        tokens +=
            (double)(batch->lengths[slot] + (batch->prefix ? batch->target_lengths[slot] : 0));
    return tokens;
}

size_t batch_bytes(const struct loading *loading, int bucket)
{
    const struct batch_sizes sizes = batch_sizes(loading, bucket);
    return sizes.input + sizes.targets + sizes.lengths + sizes.prefix + sizes.target_lengths +
           sizes.real_targets;
}

/* Zeroed if there is nothing to copy. */
static void *copy_array(const void *from, size_t bytes)
{
    void *to = bytes ? xcalloc_pages(bytes) : NULL;
    return to && from ? memcpy(to, from, bytes) : to;
}

struct batch batch_copy(const struct loading *loading, const struct batch *batch)
{
    const struct batch_sizes sizes = batch_sizes(loading, batch->bucket);
    const size_t slots = (size_t)loading->batch;
    return (struct batch){
        .input = copy_array(batch->input, sizes.input),
        .targets = copy_array(batch->targets, sizes.targets),
        .lengths = copy_array(batch->lengths, sizes.lengths),
        .prefix = copy_array(batch->prefix, sizes.prefix),
        .target_lengths = copy_array(batch->target_lengths, sizes.target_lengths),
        .real_targets = copy_array(batch->real_targets, sizes.real_targets),
        .indices = copy_array(batch->indices, slots * sizeof *batch->indices),
        .bucket = batch->bucket,
        .is_real = copy_array(batch->is_real, slots * sizeof *batch->is_real),
    };
}

static void clear_misses(struct batch *batch)
{
    for (size_t i = 0; i < batch->miss_count; i++)
        free(batch->misses[i].text);
    batch->miss_count = 0;
}

void batch_release(struct batch *batch)
{
    clear_misses(batch);
    free(batch->misses);
    free(batch->input);
    free(batch->targets);
    free(batch->lengths);
    free(batch->prefix);
    free(batch->target_lengths);
    free(batch->real_targets);
    free(batch->indices);
    free(batch->is_real);
    *batch = (struct batch){0};
}

static int last_bucket(const struct dataset *dataset)
{
    return dataset->sequences ? dataset->sequences->bucket_count - 1 : 0;
}

size_t loading_bytes(const struct loading *loading)
{
    const struct prefetch_plan plan = loading_plan(loading);
    return (size_t)prefetch_depth(&plan) * batch_bytes(loading, last_bucket(loading->dataset));
}

static void copy_floats(const struct stored_image *image, int channels, float *to)
{
    const float *from = (const float *)image->bytes;
    if (channels == image->channels) {
        memcpy(to, from, image->size);
        return;
    }
    for (size_t i = 0; i < image->size / sizeof *from * (size_t)channels; i++)
        to[i] = from[i / (size_t)channels];
}

/* `stored` is the image's size. Floats are the canvas itself. */
static void place_objects(const struct loading *loading, const struct sample *sample,
                          struct box stored, uint64_t key, const struct batch *batch, int64_t slot)
{
    const bool is_canvas = sample->image.encoding == ENCODING_FLOATS;
    const struct box filled =
        is_canvas ? stored : transform_filled(&loading->transform, stored.width, stored.height);
    const int64_t sizes[IMAGE_SIZES] = {filled.width, filled.height, stored.width, stored.height};
    const size_t floats = (size_t)loading->dataset->most_objects * OBJECT_FLOATS;
    float *to = memset(batch->real_targets + (size_t)slot * floats, 0, floats * sizeof *to);
    memcpy(batch->lengths + slot * IMAGE_SIZES, sizes, sizeof sizes);
    for (int i = 0; i < sample->object_count; i++) {
        const struct object *object = &sample->objects[i];
        if (object->is_difficult && !loading->is_one_pass)
            continue;
        for (int corner = 0; corner < BOX_FLOATS; corner++)
            to[corner] = object->corners[corner] * ((float)sizes[FILLED_WIDTH + corner % 2] /
                                                    (float)sizes[STORED_WIDTH + corner % 2]);
        if (transform_flips(&loading->transform, key)) {
            const float left = to[0];
            to[0] = (float)filled.width - to[2];
            to[2] = (float)filled.width - left;
        }
        to[OBJECT_CLASS] = (float)((object->is_difficult ? -1 : 1) * (object->label + 1));
        to += OBJECT_FLOATS;
    }
}

static enum status load_image(const struct loading *loading, struct loader_thread *thread,
                              int64_t index, uint64_t key, const struct batch *batch, int64_t slot,
                              struct error *error)
{
    const struct dataset *dataset = loading->dataset;
    const struct transform *transform = &loading->transform;
    void *to = (char *)batch->input + (size_t)slot * transform_bytes(transform);
    struct sample sample;
    TRY(dataset->format->read(dataset, loading->split, index, &thread->reading, &sample, error));
    struct image part = {NULL, sample.image.width, sample.image.height};
    if (sample.image.encoding == ENCODING_FLOATS) {
        copy_floats(&sample.image, transform->channels, to);
    } else {
        TRY(transform_decode(transform, key, &sample.image, &thread->pixels, &part, error));
        transform_apply(transform, key, part, &thread->resizer, to);
    }
    if (dataset->most_objects)
        place_objects(loading, &sample, (struct box){0, 0, part.width, part.height}, key, batch,
                      slot);
    else if (!dataset->attributes)
        batch->targets[slot] = sample.label;
    for (int i = 0; i < dataset->attributes; i++)
        batch->targets[slot * dataset->attributes + i] = sample.label >> i & 1;
    return ST_OK;
}

static struct pick pick_sample(const struct loader *loader, int64_t position)
{
    const struct loading *loading = &loader->loading;
    if (loader->order.members)
        return length_order_pick(&loader->order, loading, position);
    const int64_t step = position / loading->batch / loading->shard.ranks;
    return (struct pick){loading_sample(loading, position), loader->order.pass_buckets
                                                                ? loader->order.pass_buckets[step]
                                                                : last_bucket(loading->dataset)};
}

static int64_t stand_in(const struct loader *loader, int bucket, uint64_t bits)
{
    if (loader->order.members)
        return length_order_stand_in(&loader->order, bucket, bits);
    return loading_member(&loader->loading, (int64_t)(bits % (uint64_t)loader->loading.samples));
}

/* Tries the sample and then its stand-ins, until one can be read. */
static bool load(struct loader *loader, struct loader_thread *thread, struct pick pick,
                 uint64_t key, struct batch *batch, int64_t slot)
{
    const struct loading *loading = &loader->loading;
    const int attempts = loading->is_one_pass || loading->is_strict ? 1 : MAX_ATTEMPTS;
    for (int attempt = 0; attempt < attempts; attempt++) {
        struct error error;
        const int64_t index = batch->indices[slot] = pick.index;
        const enum status status =
            loading->dataset->sequences
                ? pad_sample(loading, pick, &thread->reading, batch, slot, &error)
                : load_image(loading, thread, index, key, batch, slot, &error);
        if (status == ST_OK)
            return true;
        dataset_blame(loading->dataset, loading->split, index, &error);
        pthread_mutex_lock(&loader->prefetcher.lock);
        APPEND(
            batch->misses, batch->miss_count,
            (struct miss){slot * MAX_ATTEMPTS + attempt, index, error.status, xstrdup(error.text)});
        pthread_mutex_unlock(&loader->prefetcher.lock);
        pick.index = stand_in(loader, pick.bucket, random_bits(~key, (uint64_t)attempt));
    }
    return false;
}

/* A stop can leave a batch of sequences half in one bucket and half in another. */
int loader_settling_steps(const struct loader *loader)
{
    return loader->loading.dataset->sequences ? loader->depth : 0;
}

static void fill_slot(void *context, int worker, int64_t step, int64_t slot)
{
    struct loader *loader = context;
    const struct loading *loading = &loader->loading;
    const int64_t position =
        (step * loading->shard.ranks + loading->shard.rank) * loading->batch + slot;
    const struct pick pick = pick_sample(loader, position);
    struct batch *batch = &loader->ring[step % loader->depth];
    if (loading->effort != LOAD_ALL && step >= loader_settling_steps(loader)) {
        struct sample sample;
        struct error ignored;
        if (loading->effort == LOAD_BYTES_ONLY)
            loading->dataset->format->read(loading->dataset, loading->split, pick.index,
                                           &loader->threads[worker].reading, &sample, &ignored);
        return;
    }
    if (slot == 0)
        batch->bucket = pick.bucket;
    batch->indices[slot] = 0;
    batch->is_real[slot] =
        (!loading->is_one_pass || position < loading->samples) &&
        load(loader, &loader->threads[worker], pick, loading_key(loading, position), batch, slot);
    if (!batch->is_real[slot] && loading->dataset->sequences)
        pad_hole(loading, pick.bucket, batch, slot);
}

static void prepare_thread(const struct loading *loading, struct loader_thread *thread)
{
    const struct dataset *dataset = loading->dataset;
    const size_t area = (size_t)dataset->size.height * (size_t)dataset->size.width;
    thread->reading.evicts = loading->evicts;
    /* Where the size is known, not even the first step allocates. */
    buffer_reserve(&thread->pixels, dataset->holds_floats ? 0 : area * sizeof(uint32_t));
}

enum status loader_start(struct loader *loader, const struct loading *loading,
                         struct unreadable *unreadable, struct error *error)
{
    struct prefetch_plan plan = loading_plan(loading);
    plan.fill = fill_slot;
    plan.context = loader;
    *loader = (struct loader){*loading, .thread_count = prefetch_threads(&plan),
                              .depth = prefetch_depth(&plan), .unreadable = unreadable};
    loader->threads = xcalloc((size_t)loader->thread_count, sizeof *loader->threads);
    for (int i = 0; i < loader->thread_count; i++)
        prepare_thread(loading, &loader->threads[i]);
    loader->ring = xcalloc((size_t)loader->depth, sizeof *loader->ring);
    for (int i = 0; i < loader->depth; i++)
        loader->ring[i] =
            batch_copy(loading, &(struct batch){.bucket = last_bucket(loading->dataset)});
    if (last_bucket(loading->dataset) > 0)
        length_order_init(&loader->order, loading);
    return prefetcher_start(&loader->prefetcher, &plan, error);
}

enum status loader_restart(struct loader *loader, const struct loading *loading,
                           struct error *error)
{
    const struct prefetch_plan plan = loader->prefetcher.plan;
    prefetcher_stop(&loader->prefetcher);
    loader->loading = *loading;
    loader->peeked = NULL;
    for (int i = 0; i < loader->thread_count; i++) {
        loader->threads[i].reading.evicts = loading->evicts;
        loader->threads[i].reading.tally = (struct read_tally){0};
    }
    return prefetcher_start(&loader->prefetcher, &plan, error);
}

void unreadable_add(struct unreadable *unreadable, const struct dataset *dataset, enum split split,
                    int64_t index, const char *sentence)
{
    uint8_t **seen = &unreadable->seen[split];
    if (!*seen)
        *seen = xcalloc((size_t)divide_up(dataset->samples[split], 8), 1);
    if ((*seen)[index / 8] & 1 << index % 8)
        return;
    (*seen)[index / 8] |= (uint8_t)(1 << index % 8);
    if (!unreadable->first)
        unreadable->first = json_array();
    if (unreadable->count++ < SENTENCES_KEPT)
        json_array_append_new(unreadable->first, json_text(sentence));
}

static int by_order(const void *first, const void *second)
{
    const struct miss *a = first, *b = second;
    return (a->order > b->order) - (a->order < b->order);
}

static enum status judge_miss(const struct loading *loading, const struct miss *miss,
                              struct error *error)
{
    if (miss->status == ST_UNSUPPORTED)
        return FAIL(error, ST_INVALID, "%s", miss->text);
    if (loading->is_strict)
        return FAIL(error, ST_IO, "%s. Without --strict it is skipped", miss->text);
    if (miss->order % MAX_ATTEMPTS == MAX_ATTEMPTS - 1)
        return FAIL(error, ST_IO, "%d samples in a row were unreadable. The last is %s",
                    MAX_ATTEMPTS, miss->text);
    return ST_OK;
}

const struct batch *loader_peek(struct loader *loader)
{
    if (!loader->peeked)
        loader->peeked = &loader->ring[prefetcher_next(&loader->prefetcher) % loader->depth];
    return loader->peeked;
}

enum status loader_next(struct loader *loader, const struct batch **next, struct error *error)
{
    loader_peek(loader);
    struct batch *batch = loader->peeked;
    loader->peeked = NULL;
    enum status status = ST_OK;
    if (batch->miss_count)
        qsort(batch->misses, batch->miss_count, sizeof *batch->misses, by_order);
    for (size_t i = 0; i < batch->miss_count && status == ST_OK; i++) {
        unreadable_add(loader->unreadable, loader->loading.dataset, loader->loading.split,
                       batch->misses[i].index, batch->misses[i].text);
        status = judge_miss(&loader->loading, &batch->misses[i], error);
    }
    clear_misses(batch);
    *next = batch;
    return status;
}

void loader_stop(struct loader *loader)
{
    prefetcher_stop(&loader->prefetcher);
    loader->tally = (struct read_tally){0};
    for (int i = 0; i < loader->thread_count; i++)
        read_tally_add(&loader->tally, loader->threads[i].reading.tally);
}

void loader_release(struct loader *loader)
{
    loader_stop(loader);
    for (int i = 0; i < loader->thread_count; i++) {
        buffer_release(&loader->threads[i].reading.buffer);
        buffer_release(&loader->threads[i].pixels);
        resizer_release(&loader->threads[i].resizer);
    }
    for (int i = 0; i < loader->depth; i++)
        batch_release(&loader->ring[i]);
    length_order_release(&loader->order);
    free(loader->threads);
    free(loader->ring);
    *loader = (struct loader){0};
}

void unreadable_release(struct unreadable *unreadable)
{
    for (int split = 0; split < SPLITS; split++)
        free(unreadable->seen[split]);
    json_decref(unreadable->first);
    *unreadable = (struct unreadable){0};
}
