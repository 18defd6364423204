/* Plain text as bytes, cut into blocks whose targets are the bytes that follow. */
#include "data/sequences/readers.h"

#include "base/text_list.h"
#include "data/sequences/corpus.h"
#include "data/sequences/text_files.h"

#include <zlib.h>

/* Without a file to test on, the last of so many parts of the text is held out. */
enum { TEST_PARTS = 10 };

struct plain_text {
    struct corpus corpus;
    struct text_list files[SPLITS];
    struct mapped_file parts[SPLITS]; /* within the files */
};

static struct bucket_shape plain_text_measure(const struct corpus *corpus, enum split split,
                                              int64_t index)
{
    (void)split;
    (void)index;
    return corpus->sequences.buckets[0];
}

static void read_block(const struct corpus *corpus, enum split split, int64_t index, int shift,
                       int64_t *to)
{
    const int length = corpus->sequences.buckets[0].length;
    const uint8_t *bytes =
        ((const struct plain_text *)corpus)->parts[split].bytes + index * length + shift;
    for (int i = 0; i < length; i++)
        to[i] = bytes[i];
}

static enum status plain_text_read_input(const struct corpus *corpus, enum split split,
                                         int64_t index, struct reading *reading, void *to,
                                         struct error *error)
{
    (void)reading;
    (void)error;
    read_block(corpus, split, index, 0, to);
    return ST_OK;
}

static void plain_text_read_targets(const struct corpus *corpus, enum split split, int64_t index,
                                    int64_t *to)
{
    read_block(corpus, split, index, 1, to);
}

static void plain_text_close(struct dataset *dataset)
{
    for (int split = 0; split < SPLITS; split++)
        text_list_release(&((struct plain_text *)dataset)->files[split]);
    corpus_free(dataset);
}

static enum status check_vocabulary(const struct text_list *text,
                                    const struct sequence_request *request, struct error *error)
{
    long line = 1;
    for (size_t i = 0; request->vocabulary <= UINT8_MAX && i < text->file.size; i++) {
        const int byte = text->file.bytes[i];
        if (byte >= request->vocabulary)
            return FAIL(error, ST_INVALID, "%s:%ld: the byte %d is outside %s's vocabulary of %d",
                        text->path, line, byte, request->model, request->vocabulary);
        line += byte == '\n';
    }
    return ST_OK;
}

static enum status map_split(struct plain_text *data, const char *path, enum split split,
                             const struct sequence_request *request, struct error *error)
{
    struct text_list *text = &data->files[split];
    const int length = data->corpus.sequences.buckets[0].length;
    if (text->path)
        return FAIL_AS_WRONG_KIND(error, request, "%s and %s are both named for the %s split",
                                  text->path, path, split_names[split]);
    TRY(text_list_open_prose(text, path, error));
    TRY(check_vocabulary(text, request, error));
    if (text->file.size <= (size_t)length)
        return FAIL(
            error, ST_INVALID,
            "%s has %zu bytes, but one block of %d and its targets need %d. Give more text, "
            "or a smaller --seq",
            path, text->file.size, length, length + 1);
    data->parts[split] = text->file;
    territory_claim(&data->corpus.dataset.territory, path);
    return ST_OK;
}

static void hold_out_the_end(struct plain_text *data)
{
    struct mapped_file *training = &data->parts[SPLIT_TRAIN];
    const size_t held = training->size / TEST_PARTS;
    const int length = data->corpus.sequences.buckets[0].length;
    if (held <= (size_t)length) {
        dataset_note(&data->corpus.dataset,
                     "%s has no test split: its last tenth is too short for a block of %d bytes.",
                     data->files[SPLIT_TRAIN].path, length);
        return;
    }
    training->size -= held;
    data->parts[SPLIT_TEST] = (struct mapped_file){training->bytes + training->size, held};
}

static void count_blocks(struct plain_text *data)
{
    struct dataset *dataset = &data->corpus.dataset;
    const size_t length = (size_t)data->corpus.sequences.buckets[0].length;
    size_t total = 0;
    uLong sum = 0;
    for (int split = 0; split < SPLITS; split++) {
        const struct mapped_file *part = &data->parts[split];
        if (!part->size)
            continue;
        dataset->samples[split] = (int64_t)((part->size - 1) / length);
        dataset->names_splits |= split != SPLIT_TRAIN;
        sum = crc32_z(sum, part->bytes, part->size);
        total += part->size;
    }
    for (int split = 0; split < SPLITS; split++)
        mapped_file_drop_pages(&data->files[split].file);
    dataset->fingerprint = format_phrase("%zu-%08lx", total, sum);
}

static enum status map_files(struct plain_text *data, struct text_files *files, const char *path,
                             const struct sequence_request *request, struct error *error)
{
    if (files->has_other_data)
        return FAIL_AS_WRONG_KIND(error, request, "%s holds other data than text files", path);
    TRY(text_files_keep_splits(files, path, error));
    /* Beside folders, a lone file is more likely to describe them than to be the data. */
    if (!files->count || (files->has_folders && files->all[0].split == SPLITS))
        return FAIL_AS_WRONG_KIND(error, request, "%s holds no text file that is named for a split",
                                  path);
    for (size_t i = 0; i < files->count; i++)
        TRY(map_split(data, files->all[i].path,
                      files->count > 1 ? files->all[i].split : SPLIT_TRAIN, request, error));
    if (files->count == 1)
        hold_out_the_end(data);
    count_blocks(data);
    return ST_OK;
}

enum status plain_text_open(const char *path, const struct sequence_request *request,
                            struct dataset **dataset, struct error *error)
{
    static const struct corpus_format format = {{"text", .close = plain_text_close},
                                                plain_text_measure,
                                                plain_text_read_input,
                                                plain_text_read_targets};
    struct plain_text *data = corpus_new(sizeof *data, &format, request, dataset);
    corpus_set_only_bucket(&data->corpus, request_block_length(request),
                           request_block_length(request));
    data->corpus.sequences.is_bytes = true;
    (*dataset)->shuffles = true;
    struct text_files files;
    enum status status = text_files_find(&files, path, error);
    if (status == ST_OK)
        status = map_files(data, &files, path, request, error);
    text_files_release(&files);
    return status;
}
