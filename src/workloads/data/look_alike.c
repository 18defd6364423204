#include "workloads/data/look_alike.h"

#include "base/file.h"
#include "base/random.h"
#include "base/scratch.h"
#include "data/formats/containers.h"
#include "workloads/data/painter.h"

#include <errno.h>
#include <inttypes.h>

enum { BLOCK = 256, RAW_GRAIN = 40 };

struct generation {
    const char *folder;
    int64_t samples;
    uint64_t seed;
    struct progress *progress;
};

static uint64_t key_of(const struct generation *generation, int64_t index)
{
    return random_bits(random_key(generation->seed, "look-alike"), (uint64_t)index);
}

static void report(const struct generation *generation, int64_t done)
{
    generation->progress->report(generation->progress, "generating a look-alike",
                                 fmin((double)done / (double)generation->samples, 1), "");
}

static enum status create(const struct generation *generation, const char *name, FILE **stream,
                          struct error *error)
{
    char *path = xformat("%s/%s", generation->folder, name);
    *stream = fopen(path, "wxe");
    const int cause = errno;
    free(path);
    return *stream ? ST_OK : FAIL(error, ST_IO, "cannot write %s: %s", name, strerror(cause));
}

static enum status finish(FILE *stream, const char *name, struct error *error)
{
    const bool failed = ferror(stream);
    if (fclose(stream) != 0 || failed)
        return FAIL(error, ST_IO, "cannot write %s: %s", name, strerror(errno));
    return ST_OK;
}

static int label_of(const struct generation *generation, int64_t index, int classes)
{
    return (int)(random_bits(key_of(generation, index), UINT32_MAX) % (uint64_t)classes);
}

/* CIFAR's records have a label and rows, and those of Tiny Images columns alone. */
static enum status write_records(const struct generation *generation, const char *name,
                                 int64_t first, int64_t count, int classes, bool is_cifar,
                                 struct error *error)
{
    FILE *stream;
    TRY(create(generation, name, &stream, error));
    const size_t size = CIFAR_BYTES + is_cifar;
    uint8_t *records = xcalloc(BLOCK, size);
    for (const int64_t end = first + count; first < end && !ferror(stream); first += BLOCK) {
        const int64_t length = MIN(BLOCK, end - first);
#pragma omp parallel for
        for (int64_t i = 0; i < length; i++) {
            uint32_t pixels[CIFAR_SIDE * CIFAR_SIDE];
            uint8_t *to = records + (size_t)i * size;
            const int label = label_of(generation, first + i, classes);
            paint((struct image){pixels, CIFAR_SIDE, CIFAR_SIDE, CIFAR_SIDE}, (uint64_t)label,
                  key_of(generation, first + i), RAW_GRAIN);
            if (is_cifar)
                *to++ = (uint8_t)label;
            for (int channel = 0; channel < 3; channel++)
                for (int at = 0; at < CIFAR_SIDE * CIFAR_SIDE; at++)
                    *to++ = pixel_channel(
                        pixels[is_cifar ? at : at % CIFAR_SIDE * CIFAR_SIDE + at / CIFAR_SIDE],
                        channel);
        }
        fwrite(records, size, (size_t)length, stream);
        report(generation, first + length);
    }
    free(records);
    return finish(stream, name, error);
}

static enum status write_cifar(const struct generation *generation, struct error *error)
{
    enum { PER_FILE = 10000, CLASSES = 10 };
    const int64_t samples = generation->samples;
    for (int64_t first = 0; first < samples; first += PER_FILE)
        TRY(write_records(generation,
                          format_phrase("data_batch_%" PRId64 ".bin", first / PER_FILE + 1).text,
                          first, MIN(PER_FILE, samples - first), CLASSES, true, error));
    return write_records(generation, "test_batch.bin", samples, divide_up(samples, 5), CLASSES,
                         true, error);
}

static enum status write_tiny_images(const struct generation *generation, struct error *error)
{
    enum { CLASSES = 100 };
    FILE *labels;
    TRY(write_records(generation, "tiny_images.bin", 0, generation->samples, CLASSES, false,
                      error));
    TRY(create(generation, TINY_LABELS_NAME, &labels, error));
    for (int64_t i = 0; i < generation->samples; i++)
        fputc(label_of(generation, i, CLASSES), labels);
    return finish(labels, TINY_LABELS_NAME, error);
}

struct photograph {
    struct phrase name;
    uint64_t subject;
    int width, height, grain, quality;
};

static enum status write_photograph(const struct generation *generation,
                                    const struct photograph *photograph, uint64_t key,
                                    struct error *error)
{
    FILE *stream;
    struct buffer pixels = {0};
    TRY(create(generation, photograph->name.text, &stream, error));
    const struct image image = image_in(&pixels, photograph->width, photograph->height);
    paint(image, photograph->subject, key, photograph->grain);
    jpeg_write(image, photograph->quality, stream);
    buffer_release(&pixels);
    return finish(stream, photograph->name.text, error);
}

static enum status write_photographs(const struct generation *generation, int64_t count,
                                     struct photograph (*describe)(const struct generation *,
                                                                   int64_t),
                                     struct error *error)
{
    error->status = ST_OK;
    for (int64_t first = 0; first < count && error->status == ST_OK; first += BLOCK) {
        report(generation, first);
#pragma omp parallel for schedule(dynamic)
        for (int64_t i = first; i < MIN(first + BLOCK, count); i++) {
            const struct photograph photograph = describe(generation, i);
            struct error own;
            if (write_photograph(generation, &photograph, key_of(generation, i), &own) != ST_OK) {
#pragma omp critical
                *error = own;
            }
        }
    }
    return error->status;
}

static enum status make_folder(const struct generation *generation, const char *name,
                               struct error *error)
{
    char *path = xformat("%s/%s", generation->folder, name);
    const enum status status = make_folders(path, error);
    free(path);
    return status;
}

enum { FACE_KINDS = 16, ATTRIBUTES = 40 };

/* The real files average 7 kB. */
static struct photograph describe_face(const struct generation *generation, int64_t index)
{
    return (struct photograph){format_phrase("img_align_celeba/%06" PRId64 ".jpg", index + 1),
                               (uint64_t)label_of(generation, index, FACE_KINDS),
                               178,
                               218,
                               8 + (int)(14 * random_unit(~key_of(generation, index), UINT32_MAX)),
                               75};
}

static void write_attributes(const struct generation *generation, int64_t count, FILE *stream)
{
    fprintf(stream, "%" PRId64 "\n", count);
    for (int attribute = 0; attribute < ATTRIBUTES; attribute++)
        fprintf(stream, "Attribute_%d%s", attribute + 1, attribute + 1 < ATTRIBUTES ? " " : "\n");
    for (int64_t i = 0; i < count; i++) {
        const uint64_t bits = random_bits((uint64_t)label_of(generation, i, FACE_KINDS), 0);
        fprintf(stream, "%06" PRId64 ".jpg", i + 1);
        for (int attribute = 0; attribute < ATTRIBUTES; attribute++)
            fprintf(stream, " %2d", bits >> attribute & 1 ? 1 : -1);
        fputc('\n', stream);
    }
}

static enum status write_celeba(const struct generation *generation, struct error *error)
{
    static const char attributes[] = "list_attr_celeba.txt", splits[] = "list_eval_partition.txt";
    const int64_t samples = generation->samples, held_out = divide_up(samples, 8),
                  count = samples + 2 * held_out;
    FILE *stream;
    TRY(make_folder(generation, "img_align_celeba", error));
    TRY(write_photographs(generation, count, describe_face, error));
    TRY(create(generation, attributes, &stream, error));
    write_attributes(generation, count, stream);
    TRY(finish(stream, attributes, error));
    TRY(create(generation, splits, &stream, error));
    for (int64_t i = 0; i < count; i++)
        fprintf(stream, "%06" PRId64 ".jpg %d\n", i + 1,
                (i >= samples) + (i >= samples + held_out));
    return finish(stream, splits, error);
}

/* With few samples, fewer classes leave each enough to be learnt. */
static int64_t imagenet_classes(const struct generation *generation)
{
    return MIN(divide_up(generation->samples, 10), 1000);
}

static struct phrase imagenet_folder(const struct generation *generation, int64_t index,
                                     bool trains)
{
    return format_phrase("%s/n%08" PRId64, trains ? "train" : "val",
                         index % imagenet_classes(generation));
}

/* The real files average 110 kB. Most are 500 pixels long, and a few are far smaller or larger. */
static struct photograph describe_scene(const struct generation *generation, int64_t index)
{
    static const int sizes[][2] = {{500, 375}, {500, 375}, {500, 375}, {500, 375},
                                   {500, 375}, {500, 333}, {500, 333}, {500, 333},
                                   {375, 500}, {375, 500}, {333, 500}, {500, 400},
                                   {400, 300}, {320, 240}, {200, 150}, {800, 600}};
    const uint64_t key = ~key_of(generation, index);
    const int *size = sizes[random_bits(key, UINT32_MAX) % COUNT_OF(sizes)];
    const struct phrase folder = imagenet_folder(generation, index, index < generation->samples);
    return (struct photograph){format_phrase("%s/%09" PRId64 ".JPEG", folder.text, index),
                               (uint64_t)(index % imagenet_classes(generation)),
                               size[0],
                               size[1],
                               8 + (int)(44 * random_unit(key, UINT32_MAX - 1)),
                               96};
}

static enum status write_imagenet(const struct generation *generation, struct error *error)
{
    const int64_t samples = generation->samples, held_out = divide_up(samples, 25);
    for (int64_t i = 0; i < imagenet_classes(generation); i++) {
        TRY(make_folder(generation, imagenet_folder(generation, i, true).text, error));
        if (i < held_out)
            TRY(make_folder(generation, imagenet_folder(generation, samples + i, false).text,
                            error));
    }
    return write_photographs(generation, samples + held_out, describe_scene, error);
}

static const struct look_alike look_alikes[] = {
    {"cifar", 50000, 3700, write_cifar},
    {"tiny-images", 100000, 3100, write_tiny_images},
    {"celeba", 20000, 12000, write_celeba},
    {"imagenet", 5000, 120000, write_imagenet},
};

const struct look_alike *look_alike_find(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(look_alikes); i++)
        if (strcmp(look_alikes[i].name, name) == 0)
            return &look_alikes[i];
    return NULL;
}

enum status look_alike_write(const struct look_alike *kind, const char *folder, int64_t samples,
                             uint64_t seed, struct progress *progress, struct error *error)
{
    TRY(check_free_space(folder, kind->sample_bytes * (double)samples, error));
    return kind->write(&(struct generation){folder, samples, seed, progress}, error);
}
