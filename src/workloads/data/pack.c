#include "workloads/data/pack.h"

#include "base/file.h"
#include "base/random.h"
#include "data/formats/containers.h"
#include "data/formats/tar.h"
#include "ops/plain/loss.h"

#include <inttypes.h>

/* Samples that are read and checked side by side, and then written in order. */
enum { BLOCK = 64 };

struct packed_sample {
    char *bytes; /* or the error's text */
    size_t size; /* 0 if it is unreadable */
    int64_t index, label;
};

/* Decoded even if it goes in as it is, so that the shards hold nothing unreadable. */
static struct packed_sample prepare(const struct dataset *dataset, enum split split, int64_t index)
{
    struct packed_sample packed = {.index = index};
    struct reading reading = {0};
    struct buffer pixels = {0};
    struct sample sample;
    struct image image;
    struct error error;
    if (dataset->format->read(dataset, split, index, &reading, &sample, &error) == ST_OK &&
        image_decode(&sample.image, &(struct decoding){0}, &pixels, &image, &error) == ST_OK) {
        FILE *memory = open_memstream(&packed.bytes, &packed.size);
        if (!memory)
            BUG("out of memory");
        if (sample.image.encoding == ENCODING_FILE)
            fwrite(sample.image.bytes, 1, sample.image.size, memory);
        else
            png_write(image, sample.image.channels == 1, memory);
        fclose(memory);
        packed.label = sample.label;
    } else {
        dataset_blame(dataset, split, index, &error);
        packed.bytes = xstrdup(error.text);
    }
    buffer_release(&reading.buffer);
    buffer_release(&pixels);
    return packed;
}

struct shard_writer {
    struct packing *packing;
    const char *folder;
    enum split split;
    struct atomic_file file;
    int64_t number, bytes;
};

static enum status close_shard(struct shard_writer *writer, struct error *error)
{
    if (!writer->file.stream)
        return ST_OK;
    writer->packing->bytes += writer->bytes + tar_write_end(writer->file.stream);
    writer->packing->shards++;
    writer->bytes = 0;
    return atomic_file_commit(&writer->file, error);
}

static enum status make_room(struct shard_writer *writer, size_t image_bytes, struct error *error)
{
    /* Two headers, the label, the image's padding and the archive's end. */
    const int64_t needed = (int64_t)image_bytes + 6L * TAR_BLOCK;
    if (writer->file.stream &&
        (ferror(writer->file.stream) || writer->bytes + needed > writer->packing->shard_bytes))
        TRY(close_shard(writer, error));
    if (writer->file.stream)
        return ST_OK;
    char *path = xformat("%s/%s-%06" PRId64 ".tar", writer->folder, split_names[writer->split],
                         writer->number++);
    const enum status status = atomic_file_open(&writer->file, path, error);
    free(path);
    return status;
}

static enum status write_sample(struct shard_writer *writer, int64_t position,
                                const struct packed_sample *sample, struct error *error)
{
    struct packing *packing = writer->packing;
    const struct dataset *dataset = packing->dataset;
    if (sample->size == 0) {
        unreadable_add(&packing->unreadable, dataset, writer->split, sample->index, sample->bytes);
        return packing->is_strict
                   ? FAIL(error, ST_IO, "%s. Without --strict it is skipped", sample->bytes)
                   : ST_OK;
    }
    TRY(make_room(writer, sample->size, error));
    struct phrase label =
        dataset->attributes ? (struct phrase){""} : format_phrase("%" PRId64, sample->label);
    for (int i = 0; i < dataset->attributes; i++)
        text_append(label.text, sizeof label.text, "%s%d", i ? " " : "",
                    (int)(sample->label >> i & 1));
    const bool is_png = looks_like_png((const uint8_t *)sample->bytes, sample->size);
    writer->bytes +=
        tar_write_file(writer->file.stream,
                       format_phrase("%09" PRId64 ".%s", position, is_png ? "png" : "jpg").text,
                       sample->bytes, sample->size);
    if (!dataset->is_unlabelled && sample->label != IGNORED_TARGET)
        writer->bytes +=
            tar_write_file(writer->file.stream,
                           format_phrase("%09" PRId64 ".%s", position,
                                         dataset->attributes ? ATTRIBUTES_ENDING : "cls")
                               .text,
                           label.text, strlen(label.text));
    packing->samples++;
    return ST_OK;
}

static enum status pack_split(struct shard_writer *writer, struct progress *progress,
                              struct error *error)
{
    const struct packing *packing = writer->packing;
    const int64_t all = packing->dataset->samples[writer->split], count = MIN(all, packing->limit);
    const uint64_t order = random_key(packing->seed, "pack");
    enum status status = ST_OK;
    for (int64_t first = 0; first < count && status == ST_OK; first += BLOCK) {
        struct packed_sample samples[BLOCK];
        const int64_t length = MIN(BLOCK, count - first);
        progress->report(progress, "packing shards", (double)first / (double)count,
                         split_names[writer->split]);
#pragma omp parallel for schedule(dynamic)
        for (int64_t i = 0; i < length; i++)
            samples[i] =
                prepare(packing->dataset, writer->split,
                        packing->shuffles ? random_permute(order, first + i, all) : first + i);
        for (int64_t i = 0; i < length; i++) {
            if (status == ST_OK)
                status = write_sample(writer, first + i, &samples[i], error);
            free(samples[i].bytes);
        }
    }
    if (status == ST_OK)
        return close_shard(writer, error);
    atomic_file_discard(&writer->file);
    return status;
}

static enum status write_class_list(const struct dataset *dataset, const char *folder,
                                    struct error *error)
{
    struct atomic_file file;
    char *path = xformat("%s/" CLASS_LIST_NAME, folder);
    const enum status status = atomic_file_open(&file, path, error);
    free(path);
    TRY(status);
    for (int64_t label = 0; label <= dataset->largest_label; label++) {
        const struct phrase number = format_phrase("%" PRId64, label);
        char *name = text_printable(text_at(dataset->class_names, number.text));
        fprintf(file.stream, "%s%s%s\n", number.text, *name ? " " : "", name);
        free(name);
    }
    return atomic_file_commit(&file, error);
}

enum status pack_shards(struct packing *packing, const char *folder, struct progress *progress,
                        struct error *error)
{
    const struct dataset *dataset = packing->dataset;
    if (dataset->largest_label >= MAX_CLASSES)
        return FAIL(error, ST_INVALID,
                    "%s holds the label %" PRId64 ", but shards have %d classes at most",
                    dataset->label_place.text, dataset->largest_label, MAX_CLASSES);
    for (enum split split = 0; split < SPLITS; split++)
        if (packing->split == SPLITS || packing->split == split)
            TRY(pack_split(&(struct shard_writer){packing, folder, split}, progress, error));
    if (packing->samples == 0)
        return FAIL(error, ST_INVALID, "no image can be read: %s",
                    string_of(json_array_get(packing->unreadable.first, 0)));
    return dataset->labels_name_classes && !dataset->attributes
               ? write_class_list(dataset, folder, error)
               : ST_OK;
}
