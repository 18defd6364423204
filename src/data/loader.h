/* The input pipeline. A batch is a function of seed, rank and step, whatever the workers. */
#pragma once

#include "data/dataset.h"
#include "data/images/transform.h"
#include "data/prefetcher.h"
#include "data/sequences/length_order.h"

struct shard {
    uint64_t seed;
    int rank, ranks;
    int64_t batches; /* of each rank in one optimiser step; 0 is 1 */
};

/* To show what a stage costs, a loader whose batches are full can leave them as they are. */
enum effort { LOAD_ALL, LOAD_BYTES_ONLY, LOAD_NOTHING };

struct loading {
    const struct dataset *dataset;
    enum split split;
    /* Only this many are used: in one pass the first, and otherwise a fixed random choice. */
    int64_t samples;
    /* In order, leaving a hole for what is unreadable. Otherwise epochs follow without end, and
     * another sample takes such a one's place. */
    bool is_one_pass;
    struct transform transform;
    int64_t batch;
    struct shard shard;
    int workers;
    bool evicts, is_strict;
    enum effort effort;
};

/* The samples of one optimiser step, on all ranks. */
int64_t loading_global_batch(const struct loading *);
/* The sample at that position of all ranks' batches, one after another. Data with several buckets
 * is shuffled otherwise: see length_order.h. */
int64_t loading_sample(const struct loading *, int64_t position);
/* The samples in use, each once, for an index below `samples`. */
int64_t loading_member(const struct loading *, int64_t index);
/* The key of that position's crop and flip. */
uint64_t loading_key(const struct loading *, int64_t position);

/* Without `fill` and `context`. */
struct prefetch_plan loading_plan(const struct loading *);
/* What a loader's batches take. */
size_t loading_bytes(const struct loading *);

/* sequences.h gives the shapes for text and speech. */
struct batch {
    void *input;      /* images have their channels last */
    int64_t *targets; /* for each image a class, or a 0 or 1 for each attribute */
    int64_t *lengths, *prefix, *target_lengths; /* NULL where the task has none */
    /* For detection, with the images' sizes as `lengths`: their objects, as ops/plain/boxes.h has
     * them. Epochs leave out the difficult ones, and a pass gives those a negative class. */
    float *real_targets;
    int64_t *indices; /* of the samples in their split */
    int bucket;       /* all batches of one optimiser step, on all ranks, have the same */
    bool *is_real;    /* false for holes, and past the end of a pass */
    struct miss *misses;
    size_t miss_count;
};

/* The bytes of a batch's arrays. Those that the task does not have take 0. */
struct batch_sizes {
    size_t input, targets, lengths, prefix, target_lengths, real_targets;
};
struct batch_sizes batch_sizes(const struct loading *, int bucket);
size_t batch_bytes(const struct loading *, int bucket);

/* Or frames, without padding. A translation counts the tokens of both its sides. */
double batch_tokens(const struct batch *, int64_t slots);

/* One that outlives its loader, with arrays of its own bucket's size. */
struct batch batch_copy(const struct loading *, const struct batch *);
void batch_release(struct batch *);

/* Distinct samples that could not be read, in the order in which training met them. */
struct unreadable {
    int64_t count;
    json_t *first; /* a few sentences */
    uint8_t *seen[SPLITS];
};
void unreadable_add(struct unreadable *, const struct dataset *, enum split, int64_t index,
                    const char *sentence);
void unreadable_release(struct unreadable *);

struct loader {
    struct loading loading;
    struct prefetcher prefetcher;
    struct length_order order; /* zeroed unless there are several buckets */
    struct loader_thread *threads;
    struct batch *ring, *peeked;
    int thread_count, depth;
    struct unreadable *unreadable; /* borrowed */
    struct read_tally tally;       /* once stopped */
};

/* The loader must not move. Release it even if this fails. */
enum status loader_start(struct loader *, const struct loading *, struct unreadable *,
                         struct error *);

/* The batch lasts until the next call. Fails for an unreadable sample if loading is strict. */
enum status loader_next(struct loader *, const struct batch **, struct error *);

/* Gives up the last batch for the one that loader_next will return. Its misses do not count yet. */
const struct batch *loader_peek(struct loader *);

/* Starts over with the same batches and workers, and a tally of zero. */
enum status loader_restart(struct loader *, const struct loading *, struct error *);
/* The steps after that which load all, whatever the effort. */
int loader_settling_steps(const struct loader *);

void loader_stop(struct loader *);
void loader_release(struct loader *);
