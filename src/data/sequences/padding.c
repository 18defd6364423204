#include "data/sequences/padding.h"

#include "data/sequences/corpus.h"
#include "ops/plain/loss.h"

struct row {
    struct bucket_shape room;
    void *input;
    int64_t *targets, *prefix;
};

size_t position_bytes(enum task task)
{
    return task == TASK_TRANSCRIBE ? SPECTRUM_BINS * sizeof(float) : sizeof(int64_t);
}

static struct row row_of(const struct corpus *corpus, int bucket, const struct batch *batch,
                         int64_t slot)
{
    const struct bucket_shape room = corpus->sequences.buckets[bucket];
    return (struct row){room,
                        (char *)batch->input +
                            (size_t)(slot * room.length) * position_bytes(corpus->sequences.task),
                        batch->targets + slot * room.target_length,
                        batch->prefix ? batch->prefix + slot * room.target_length : NULL};
}

static void fill(int64_t *tokens, int first, int end, int64_t value)
{
    for (int i = first; i < end; i++)
        tokens[i] = value;
}

static void pad_input(const struct corpus *corpus, struct row row, int length)
{
    const size_t frame = position_bytes(TASK_TRANSCRIBE);
    if (corpus->sequences.task == TASK_TRANSCRIBE)
        memset((char *)row.input + (size_t)length * frame, 0,
               (size_t)(row.room.length - length) * frame);
    else
        fill(row.input, length, row.room.length, corpus->padding);
}

static void hide_unknown_words(const struct corpus *corpus, int64_t *tokens, int count)
{
    for (int i = 0; i < count; i++)
        if (tokens[i] >= corpus->sequences.vocabulary)
            tokens[i] = TOKEN_UNKNOWN;
}

static void shift_targets(const struct corpus *corpus, struct row row, int target_length)
{
    /* Where nothing is appended, the last target need not be TOKEN_END. */
    const int end = MIN(target_length + corpus->holds_padding, row.room.target_length);
    row.prefix[0] = TOKEN_START;
    for (int i = 1; i < row.room.target_length; i++)
        row.prefix[i] = i < end ? row.targets[i - 1] : corpus->padding;
}

enum status pad_sample(const struct loading *loading, struct pick pick, struct reading *reading,
                       const struct batch *batch, int64_t slot, struct error *error)
{
    const struct corpus *corpus = corpus_of(loading->dataset);
    const struct corpus_format *format = corpus_format_of(corpus);
    const struct row row = row_of(corpus, pick.bucket, batch, slot);
    const struct bucket_shape shape = format->measure(corpus, loading->split, pick.index);
    TRY(format->read_input(corpus, loading->split, pick.index, reading, row.input, error));
    format->read_targets(corpus, loading->split, pick.index, row.targets);
    if (!corpus->holds_padding || corpus->sequences.task == TASK_TRANSCRIBE)
        pad_input(corpus, row, shape.length);
    fill(row.targets, shape.target_length, row.room.target_length, IGNORED_TARGET);
    if (corpus->vocabulary) {
        hide_unknown_words(corpus, row.input, shape.length);
        hide_unknown_words(corpus, row.targets, shape.target_length);
    }
    if (row.prefix)
        shift_targets(corpus, row, shape.target_length);
    batch->lengths[slot] = shape.length;
    if (batch->target_lengths)
        batch->target_lengths[slot] = shape.target_length;
    return ST_OK;
}

void pad_hole(const struct loading *loading, int bucket, const struct batch *batch, int64_t slot)
{
    const struct corpus *corpus = corpus_of(loading->dataset);
    const struct row row = row_of(corpus, bucket, batch, slot);
    pad_input(corpus, row, 0);
    fill(row.targets, 0, row.room.target_length, IGNORED_TARGET);
    if (row.prefix)
        fill(row.prefix, 0, row.room.target_length, corpus->padding);
    batch->lengths[slot] = 1;
    if (batch->target_lengths)
        batch->target_lengths[slot] = 0;
}
