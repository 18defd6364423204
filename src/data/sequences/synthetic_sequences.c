/* Random tokens or frames, with lengths like those of real data. One batch serves every step. */
#include "data/sequences/readers.h"

#include "base/random.h"
#include "data/sequences/corpus.h"

/* Read speech has about as many. Even if all were alike, CTC would have room for them. */
enum { LETTERS_PER_SECOND = 14 };

/* As shares of the full length: the median review, and the shortest sample in a bucket. */
static const double USUAL_SHARE = 0.6;
/* The logistic scale of a review's log length, and how far a translation's length may differ. */
static const double REVIEW_SPREAD = 0.3, TRANSLATION_SPREAD = 0.15;

struct synthetic_sequences {
    struct corpus corpus;
    uint64_t seed;
};

static uint64_t key_of(const struct corpus *corpus, const char *stream, int64_t index)
{
    const uint64_t seed = ((const struct synthetic_sequences *)corpus)->seed;
    return random_bits(random_key(seed, stream), (uint64_t)index);
}

static int clipped(double length, int longest)
{
    return (int)fmax(1, fmin(round(length), longest));
}

static int letters_in(int frames)
{
    return clipped((double)frames * LETTERS_PER_SECOND / FRAMES_PER_SECOND, frames);
}

/* Any run of indices spreads these evenly over (0, 1), so that the share of padding hardly depends
 * on the batch or the ranks, and not at all on the seed. */
static double quantile_of(int64_t index, double irrational)
{
    return 1 - fmod((double)index * irrational, 1);
}

static struct bucket_shape synthetic_measure(const struct corpus *corpus, enum split split,
                                             int64_t index)
{
    (void)split;
    const struct bucket_shape full = corpus->sequences.buckets[0];
    const enum task task = corpus->sequences.task;
    const double quantile = quantile_of(index, (sqrt(5) - 1) / 2);
    if (index == 0 || task == TASK_CONTINUE)
        return full;
    if (task == TASK_CLASSIFY) {
        const double factor = pow(quantile / (1 - quantile), REVIEW_SPREAD);
        return (struct bucket_shape){clipped(USUAL_SHARE * full.length * factor, full.length), 1};
    }
    const double share = USUAL_SHARE + (1 - USUAL_SHARE) * quantile;
    const int length = clipped(ceil(share * full.length), full.length);
    if (task == TASK_TRANSCRIBE)
        return (struct bucket_shape){length, letters_in(length)};
    const double ratio = 1 + TRANSLATION_SPREAD * (2 * quantile_of(index, M_SQRT2) - 1);
    return (struct bucket_shape){length, clipped(length * ratio, full.target_length)};
}

static bool pads_with_a_word(const struct corpus *corpus)
{
    return corpus->padding >= FIRST_WORD && corpus->padding < corpus->sequences.vocabulary;
}

static int ordinary_tokens(const struct corpus *corpus)
{
    return corpus->sequences.vocabulary - FIRST_WORD - pads_with_a_word(corpus);
}

static void draw_tokens(const struct corpus *corpus, uint64_t key, int first, int count,
                        int64_t *to)
{
    const uint64_t choices = (uint64_t)ordinary_tokens(corpus);
    for (int i = 0; i < count; i++) {
        to[i] = FIRST_WORD + (int64_t)(random_bits(key, (uint64_t)first + (uint64_t)i) % choices);
        to[i] += pads_with_a_word(corpus) && to[i] >= corpus->padding;
    }
    if (corpus->sequences.task == TASK_TRANSLATE)
        to[count - 1] = TOKEN_END;
}

static enum status synthetic_read_input(const struct corpus *corpus, enum split split,
                                        int64_t index, struct reading *reading, void *to,
                                        struct error *error)
{
    (void)reading;
    (void)error;
    const int length = synthetic_measure(corpus, split, index).length;
    const uint64_t key = key_of(corpus, "input", index);
    if (corpus->sequences.task == TASK_TRANSCRIBE)
        random_fill_normal(to, key, 0, (int64_t)length * SPECTRUM_BINS, 1);
    else
        draw_tokens(corpus, key, 0, length, to);
    return ST_OK;
}

static void synthetic_read_targets(const struct corpus *corpus, enum split split, int64_t index,
                                   int64_t *to)
{
    const int count = synthetic_measure(corpus, split, index).target_length;
    const uint64_t key = key_of(corpus, "targets", index);
    switch (corpus->sequences.task) {
    case TASK_CLASSIFY:
        *to = (int64_t)(random_bits(key, 0) % (uint64_t)(corpus->dataset.largest_label + 1));
        break;
    case TASK_CONTINUE:
        draw_tokens(corpus, key_of(corpus, "input", index), 1, count, to);
        break;
    case TASK_TRANSLATE:
        draw_tokens(corpus, key, 0, count, to);
        break;
    default:
        for (int i = 0; i < count; i++)
            to[i] = 1 + (int64_t)(random_bits(key, (uint64_t)i) % (ALPHABET_SIZE - 1));
    }
}

enum status synthetic_sequences_open(const struct dataset_request *request,
                                     struct dataset **dataset, struct error *error)
{
    static const struct corpus_format format = {{"synthetic", .close = corpus_free},
                                                synthetic_measure,
                                                synthetic_read_input,
                                                synthetic_read_targets};
    const enum task task = request->sequences.task;
    const int length = request_block_length(&request->sequences);
    struct synthetic_sequences *data =
        corpus_new(sizeof *data, &format, &request->sequences, dataset);
    if (task != TASK_TRANSCRIBE && ordinary_tokens(&data->corpus) < 1)
        return FAIL(error, ST_INVALID, "a vocabulary of %d has no room for synthetic tokens",
                    request->sequences.vocabulary);
    data->seed = request->seed;
    corpus_set_only_bucket(&data->corpus, length,
                           task == TASK_CLASSIFY     ? 1
                           : task == TASK_TRANSCRIBE ? letters_in(length)
                                                     : length);
    (*dataset)->samples[SPLIT_TRAIN] = INT32_MAX;
    (*dataset)->largest_label = task == TASK_CLASSIFY ? request->classes - 1 : 0;
    (*dataset)->repeats_one_batch = true;
    (*dataset)->fingerprint = format_phrase("synthetic");
    return ST_OK;
}
