#include "data/sequences/buckets.h"

/* Each bucket costs a plan and its kernel trials, so it must save this share of all positions. */
static const double LEAST_SAVING = 0.01;

/* The distinct lengths of all splits, rising from index 1. */
struct census {
    int count;
    struct census_row {
        int length;
        int64_t training;          /* samples of this length or less */
        struct bucket_shape shape; /* that holds every such sample, of any split */
    } * rows;
};

/* The best that a number of buckets can do for the rows up to one. */
struct cut {
    int64_t positions;
    int previous; /* the row at which the bucket before the last ends */
};

static int sorting_length(const struct corpus *corpus, struct bucket_shape shape)
{
    return corpus->sequences.task == TASK_TRANSLATE ? MAX(shape.length, shape.target_length)
                                                    : shape.length;
}

static struct bucket_shape cover(struct bucket_shape a, struct bucket_shape b)
{
    return (struct bucket_shape){MAX(a.length, b.length), MAX(a.target_length, b.target_length)};
}

static struct census take_census(const struct corpus *corpus)
{
    const struct dataset *dataset = &corpus->dataset;
    const enum split training = dataset_split(dataset, SPLIT_TRAIN);
    int longest = 0;
    for (enum split split = 0; split < SPLITS; split++)
        for (int64_t i = 0; i < dataset->samples[split]; i++)
            longest = MAX(longest, sorting_length(corpus, corpus->entries[split][i].shape));
    struct census census = {0, xcalloc((size_t)longest + 1, sizeof *census.rows)};
    for (enum split split = 0; split < SPLITS; split++) {
        for (int64_t i = 0; i < dataset->samples[split]; i++) {
            const struct bucket_shape shape = corpus->entries[split][i].shape;
            struct census_row *row = &census.rows[sorting_length(corpus, shape)];
            row->training += split == training;
            row->shape = cover(row->shape, shape);
        }
    }
    for (int length = 1; length <= longest; length++) {
        const struct census_row row = census.rows[length], below = census.rows[census.count];
        if (row.shape.length)
            census.rows[++census.count] = (struct census_row){length, below.training + row.training,
                                                              cover(below.shape, row.shape)};
    }
    return census;
}

/* Fills `cuts` from `first` to `last`, given the best with one bucket fewer. The best previous row
 * never falls as the row rises, so the middle one's bounds the search on both sides of it. */
static void add_bucket(const struct census_row *rows, const struct cut *fewer, struct cut *cuts,
                       int first, int last, int lowest, int highest)
{
    if (first > last)
        return;
    const int middle = first + (last - first) / 2;
    struct cut best = {INT64_MAX, lowest};
    for (int previous = lowest; previous <= MIN(highest, middle - 1); previous++) {
        const int64_t positions =
            fewer[previous].positions +
            (rows[middle].training - rows[previous].training) * rows[middle].length;
        if (positions < best.positions)
            best = (struct cut){positions, previous};
    }
    cuts[middle] = best;
    add_bucket(rows, fewer, cuts, first, middle - 1, lowest, best.previous);
    add_bucket(rows, fewer, cuts, middle + 1, last, best.previous, highest);
}

void buckets_choose(struct corpus *corpus)
{
    const struct census census = take_census(corpus);
    const int last = census.count;
    const size_t stride = (size_t)last + 1;
    struct cut *table = xcalloc(MAX_BUCKETS * stride, sizeof *table), *cuts = table;
    for (int row = 1; row <= last; row++)
        cuts[row].positions = census.rows[row].training * census.rows[row].length;
    int count = 1;
    for (; count < MIN(MAX_BUCKETS, last); count++, cuts += stride) {
        struct cut *more = cuts + stride;
        add_bucket(census.rows, cuts, more, count + 1, last, count, last - 1);
        if ((double)more[last].positions > (1 - LEAST_SAVING) * (double)cuts[last].positions)
            break;
    }
    corpus->sequences.bucket_count = count;
    for (int bucket = count - 1, row = last; bucket >= 0; bucket--) {
        corpus->sequences.buckets[bucket] = census.rows[row].shape;
        row = table[(size_t)bucket * stride + (size_t)row].previous;
    }
    free(table);
    free(census.rows);
}

int bucket_of(const struct corpus *corpus, enum split split, int64_t index)
{
    const struct bucket_shape shape = corpus_format_of(corpus)->measure(corpus, split, index);
    const struct bucket_shape *buckets = corpus->sequences.buckets;
    for (int bucket = 0; bucket < corpus->sequences.bucket_count; bucket++)
        if (shape.length <= buckets[bucket].length &&
            shape.target_length <= buckets[bucket].target_length)
            return bucket;
    BUG("no bucket holds a sample of %d and %d", shape.length, shape.target_length);
}
