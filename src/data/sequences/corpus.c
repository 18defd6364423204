#include "data/sequences/corpus.h"

#include "base/options.h"

#include <inttypes.h>

void *corpus_new(size_t size, const struct corpus_format *format,
                 const struct sequence_request *request, struct dataset **dataset)
{
    struct corpus *corpus = xcalloc(1, size);
    corpus->dataset.format = &format->format;
    corpus->dataset.sequences = &corpus->sequences;
    corpus->sequences.task = request->task;
    corpus->sequences.vocabulary = request->vocabulary;
    corpus->padding = request->padding;
    *dataset = &corpus->dataset;
    return corpus;
}

void corpus_free(struct dataset *dataset)
{
    struct corpus *corpus = (struct corpus *)dataset;
    for (int split = 0; split < SPLITS; split++)
        free(corpus->entries[split]);
    free(corpus->sequences.words);
    free(corpus->sequences.languages);
    free(corpus);
}

void corpus_add(struct corpus *corpus, enum split split, struct corpus_entry entry)
{
    APPEND(corpus->entries[split], corpus->dataset.samples[split], entry);
}

struct bucket_shape corpus_entry_shape(const struct corpus *corpus, enum split split, int64_t index)
{
    return corpus->entries[split][index].shape;
}

void corpus_set_only_bucket(struct corpus *corpus, int length, int target_length)
{
    corpus->sequences.buckets[0] = (struct bucket_shape){length, target_length};
    corpus->sequences.bucket_count = 1;
}

int request_block_length(const struct sequence_request *request)
{
    return request->asked_length == UNSET ? request->usual_length : request->asked_length;
}

int request_length_limit(const struct sequence_request *request)
{
    return request->asked_length == UNSET ? request->positions : request->asked_length;
}

struct phrase request_limit_phrase(const struct sequence_request *request, const char *unit)
{
    if (request->asked_length == UNSET)
        return format_phrase("the %d %s that %s takes", request->positions, unit, request->model);
    return format_phrase("the %d %s of --seq", request->asked_length, unit);
}

enum status explain_model_data(const struct sequence_request *request, struct error *error)
{
    static const char *const kinds[] = {
        [TASK_CLASSIFY] = "",
        [TASK_CONTINUE] = "plain text (a file, or a folder with a file for each split), ",
        [TASK_TRANSLATE] =
            "parallel text (files such as train.en and train.de, or a two-column TSV), ",
        [TASK_TRANSCRIBE] = "a LibriSpeech folder, a list of audio files and transcripts, ",
    };
    text_append(error->text, sizeof error->text,
                ". %s takes %sa safetensors file of %s, or synthetic data", request->model,
                kinds[request->task],
                request->task == TASK_TRANSCRIBE ? "spectrograms"
                : request->task == TASK_CLASSIFY ? "token ids and labels"
                                                 : "token ids");
    return error->status = ST_INVALID;
}

void omission_add(struct omission *omission, const char *path, long line)
{
    if (omission->count++ == 0)
        snprintf(omission->first, sizeof omission->first, "%s:%ld", path, line);
}

void omission_note(const struct omission *omission, struct corpus *corpus, const char *what)
{
    if (omission->count)
        dataset_note(&corpus->dataset, "%s were left out: %" PRId64 ", the first at %s.", what,
                     omission->count, omission->first);
}

enum status corpus_check_remains(const struct corpus *corpus, const char *path, bool had_training,
                                 struct error *error)
{
    const struct dataset *dataset = &corpus->dataset;
    const bool has_any = dataset_total_samples(dataset) > 0;
    if (had_training ? dataset->samples[SPLIT_TRAIN] > 0 : has_any)
        return ST_OK;
    error_set(error, ST_INVALID, "%s: holds no usable %ssample.", path, has_any ? "training " : "");
    FOR_EACH (note, dataset->notes)
        text_append(error->text, sizeof error->text, " %s", string_of(note));
    error->text[strlen(error->text) - 1] = '\0';
    return ST_INVALID;
}

int64_t ctc_outputs_needed(const int64_t *labels, int64_t count)
{
    int64_t needed = count;
    for (int64_t i = 1; i < count; i++)
        needed += labels[i] == labels[i - 1];
    return needed;
}
