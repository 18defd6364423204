/* Clips and their transcripts. Only headers are read at first, and the loader decodes the rest. */
#include "data/sequences/speech.h"

#include "data/sequences/audio.h"
#include "data/sequences/buckets.h"
#include "data/sequences/readers.h"
#include "data/sequences/spectrogram.h"
#include "data/sequences/text_files.h"
#include "data/sequences/words.h"

#include <inttypes.h>
#include <zlib.h>

/* The rate whose highest frequency is that of the last bin. */
enum { USUAL_RATE = 16000 };

struct speech {
    struct corpus corpus;
    struct clip {
        char *path;
        struct audio_header header;
        int64_t first_label;
    } * clips; /* an entry's `at` is its index here */
    int64_t clip_count;
    uint8_t *labels;
    int64_t label_count;
};

static const struct clip *clip_at(const struct corpus *corpus, enum split split, int64_t index)
{
    return &((const struct speech *)corpus)->clips[corpus->entries[split][index].at];
}

static enum status speech_read_input(const struct corpus *corpus, enum split split, int64_t index,
                                     struct reading *reading, void *to, struct error *error)
{
    const struct clip *clip = clip_at(corpus, split, index);
    float *samples =
        buffer_reserve(&reading->buffer, (size_t)clip->header.samples * sizeof *samples);
    TRY(audio_read(clip->path, clip->header, samples, error));
    if (!spectrogram_compute(samples, clip->header.samples, clip->header.rate, to))
        return FAIL(error, ST_IO, "the samples are too large to be sound");
    return ST_OK;
}

static void speech_read_targets(const struct corpus *corpus, enum split split, int64_t index,
                                int64_t *to)
{
    const uint8_t *labels =
        ((const struct speech *)corpus)->labels + clip_at(corpus, split, index)->first_label;
    for (int i = 0; i < corpus->entries[split][index].shape.target_length; i++)
        to[i] = labels[i];
}

static char *speech_name_sample(const struct dataset *dataset, enum split split, int64_t index)
{
    return xstrdup(clip_at(corpus_of(dataset), split, index)->path);
}

static void speech_close(struct dataset *dataset)
{
    struct speech *data = (struct speech *)dataset;
    for (int64_t i = 0; i < data->clip_count; i++)
        free(data->clips[i].path);
    free(data->clips);
    free(data->labels);
    corpus_free(dataset);
}

#define SPEECH_FORMAT(name)                                                                        \
    {                                                                                              \
        {(name), NULL, speech_close, speech_name_sample}, corpus_entry_shape, speech_read_input,   \
            speech_read_targets                                                                    \
    }
static const struct corpus_format list_format = SPEECH_FORMAT("audio-list");
static const struct corpus_format librispeech_format = SPEECH_FORMAT("librispeech");

enum status speech_add_clip(struct clip_reader *reader, enum split split,
                            const struct text_list *list, const char *path, const char *transcript,
                            struct error *error)
{
    struct speech *data = (struct speech *)reader->corpus;
    struct audio_header header;
    int64_t count, *labels = buffer_reserve(&reader->labels, strlen(transcript) * sizeof *labels);
    data->corpus.dataset.names_splits |= split != SPLITS;
    split = split == SPLITS ? SPLIT_TRAIN : split;
    reader->has_rows[split] = true;
    if (audio_read_header(path, &header, error) != ST_OK)
        return error_prefix(error, "%s:%ld: %s", list->path, list->line, path);
    if (spell_transcript(transcript, labels, &count, error) != ST_OK)
        return error_prefix(error, "%s:%ld", list->path, list->line);

    const int64_t frames = spectrogram_frames(header.samples, header.rate);
    if (count == 0) {
        omission_add(&reader->empty, list->path, list->line);
    } else if (frames > request_length_limit(reader->request)) {
        omission_add(&reader->too_long, list->path, list->line);
    } else if (ctc_outputs_needed(labels, count) > divide_up(frames, FRAMES_PER_OUTPUT)) {
        omission_add(&reader->too_wordy, list->path, list->line);
    } else {
        corpus_add(&data->corpus, split,
                   (struct corpus_entry){data->clip_count, {(int)frames, (int)count}});
        APPEND(data->clips, data->clip_count,
               (struct clip){xstrdup(path), header, data->label_count});
        for (int64_t i = 0; i < count; i++)
            APPEND(data->labels, data->label_count, (uint8_t)labels[i]);
    }
    return ST_OK;
}

static void note_other_rates(struct speech *data)
{
    const struct clip *first = NULL;
    int64_t count = 0;
    for (int64_t i = 0; i < data->clip_count; i++)
        if (data->clips[i].header.rate != USUAL_RATE && count++ == 0)
            first = &data->clips[i];
    if (first)
        dataset_note(&data->corpus.dataset,
                     "Clips that are not at %d Hz: %" PRId64
                     ", such as %s at %d Hz. Each is analysed "
                     "at its own rate, and frequencies that it lacks are silent.",
                     USUAL_RATE, count, first->path, first->header.rate);
}

/* Every transcript and header, and the bytes of a few clips, since all would take hours to read. */
static struct phrase fingerprint(const struct speech *data)
{
    enum { CLIPS_READ = 16 };
    const struct dataset *dataset = &data->corpus.dataset;
    uLong sum = crc32_z(0, data->labels, (size_t)data->label_count);
    sum = crc32_z(sum, (const Bytef *)dataset->samples, sizeof dataset->samples);
    for (int64_t i = 0; i < data->clip_count; i++) {
        const struct clip *clip = &data->clips[i];
        struct mapped_file file = {0};
        struct error ignored;
        sum = crc32_z(sum, (const Bytef *)&clip->header, sizeof clip->header);
        if (i % divide_up(data->clip_count, CLIPS_READ) == 0 &&
            mapped_file_open(&file, clip->path, &ignored) == ST_OK && file.size)
            sum = crc32_z(sum, file.bytes, file.size);
        mapped_file_release(&file);
    }
    return format_phrase("%" PRId64 "-%08lx", data->clip_count, sum);
}

static enum status read_clips(struct clip_reader *reader, struct text_files *lists,
                              const char *path, struct error *error)
{
    TRY(text_files_find(lists, path, error));
    if (is_folder(path) || is_librispeech_chapter(path))
        text_files_keep(lists, is_clip_list);
    TRY(text_files_keep_splits(lists, path, error));
    for (size_t i = 0; i < lists->count; i++)
        TRY(clip_list_read(reader, lists->all[i].path, lists->all[i].split, error));
    if (!lists->count) {
        reader->corpus->dataset.format = &librispeech_format.format;
        TRY(librispeech_read(reader, path, error));
    }
    for (int split = 0; split < SPLITS; split++)
        if (reader->has_rows[split])
            return ST_OK;
    return FAIL_AS_WRONG_KIND(error, reader->request, "%s holds no transcripts of audio files",
                              path);
}

static enum status finish(const struct clip_reader *reader, const char *path, struct error *error)
{
    struct corpus *corpus = reader->corpus;
    omission_note(&reader->empty, corpus, "Clips with an empty transcript");
    omission_note(&reader->too_wordy, corpus, "Clips too short for their transcript");
    omission_note(
        &reader->too_long, corpus,
        format_phrase("Clips longer than %s", request_limit_phrase(reader->request, "frames").text)
            .text);
    TRY(corpus_check_remains(corpus, path, reader->has_rows[SPLIT_TRAIN], error));
    note_other_rates((struct speech *)corpus);
    corpus->dataset.fingerprint = fingerprint((struct speech *)corpus);
    corpus->dataset.shuffles = corpus->dataset.holds_files = true;
    buckets_choose(corpus);
    return ST_OK;
}

enum status speech_open(const char *path, const struct sequence_request *request,
                        struct dataset **dataset, struct error *error)
{
    struct clip_reader reader = {corpus_new(sizeof(struct speech), &list_format, request, dataset),
                                 request};
    struct text_files lists;
    const enum status status = read_clips(&reader, &lists, path, error);
    text_files_release(&lists);
    buffer_release(&reader.labels);
    return status == ST_OK ? finish(&reader, path, error) : status;
}
