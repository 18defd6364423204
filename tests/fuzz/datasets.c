/* Opens a dataset as every command does, and reads its samples. */
#include "fuzz.h"

#include "base/options.h"
#include "data/sequences/corpus.h"
#include "data/sequences/padding.h"
#include "ops/plain/loss.h"

#include <ctype.h>
#include <string.h>
#include <unistd.h>

enum { MOST_SAMPLES = 8, MOST_DECODED_SIDE = 256, VOCABULARY = 200, POSITIONS = 24 };

/* Images within the limits may still take seconds to decode. */
static struct box choose_if_small(void *unused, int width, int height)
{
    (void)unused;
    return MAX(width, height) <= MOST_DECODED_SIDE ? (struct box){0, 0, width, height}
                                                   : (struct box){0};
}

static void read_image(const struct dataset *dataset, enum split split, int64_t index,
                       struct reading *reading)
{
    struct sample sample;
    struct error error = {0};
    struct buffer pixels = {0};
    if (!is_accepted(dataset->format->read(dataset, split, index, reading, &sample, &error),
                     &error))
        return;
    EXPECT(sample.label >= 0 || sample.label == IGNORED_TARGET);
    EXPECT(dataset->attributes || sample.label <= dataset->largest_label);
    EXPECT(sample.object_count <= dataset->most_objects);
    for (int i = 0; i < sample.object_count; i++) {
        const struct object *object = &sample.objects[i];
        EXPECT(object->label >= 0 && object->label <= dataset->largest_label);
        EXPECT(object->corners[0] < object->corners[2] && object->corners[1] < object->corners[3]);
    }
    if (sample.image.encoding != ENCODING_FLOATS &&
        !is_accepted(image_decode(&sample.image, &(struct decoding){choose_if_small}, &pixels,
                                  &(struct image){0}, &error),
                     &error))
        dataset_blame(dataset, split, index, &error);
    buffer_release(&pixels);
}

static void read_sequence(const struct dataset *dataset, enum split split, int64_t index,
                          struct reading *reading)
{
    const struct corpus *corpus = corpus_of(dataset);
    const struct corpus_format *format = corpus_format_of(corpus);
    const struct bucket_shape shape = format->measure(corpus, split, index),
                              room = corpus->sequences.buckets[corpus->sequences.bucket_count - 1];
    EXPECT(shape.length <= room.length && shape.target_length <= room.target_length);
    EXPECT(room.length <= POSITIONS && room.target_length <= POSITIONS);
    void *input = xcalloc((size_t)room.length, position_bytes(corpus->sequences.task));
    int64_t *targets = xcalloc((size_t)room.target_length, sizeof *targets);
    struct error error = {0};
    if (!is_accepted(format->read_input(corpus, split, index, reading, input, &error), &error))
        dataset_blame(dataset, split, index, &error);
    free(sequence_text(dataset, targets, sequence_reference(dataset, (int)split, index, targets)));
    free(input);
    free(targets);
}

static void open_and_read(const char *path, enum task task, const char *languages)
{
    static const char labels[] = INPUT_FOLDER "/labels";
    const struct dataset_request request = {
        path, .labels = access(labels, F_OK) == 0 ? labels : NULL,
        .sequences = {task, "a model", UNSET, POSITIONS / 2, POSITIONS, VOCABULARY,
                      .words = languages ? "Ja\nYes\n" : NULL, .languages = languages}};
    struct dataset *dataset;
    struct error error = {0};
    if (!is_accepted(dataset_open(&request, &dataset, &error), &error))
        return;
    EXPECT(dataset_total_samples(dataset) > 0);
    for (enum split split = 0; split < SPLITS; split++) {
        const int64_t count = dataset->samples[split];
        for (int64_t index = MAX(count - MOST_SAMPLES, 0); index < count; index++) {
            struct reading reading = {0};
            (dataset->sequences ? read_sequence : read_image)(dataset, split, index, &reading);
            buffer_release(&reading.buffer);
        }
    }
    dataset_close(dataset);
}

void fuzz_images(struct input input)
{
    open_and_read(write_files(input).text, TASK_IMAGES, NULL);
}

void fuzz_detection(struct input input)
{
    open_and_read(write_files(input).text, TASK_DETECT, NULL);
}

void fuzz_text(struct input input)
{
    const struct phrase path = write_files(input);
    open_and_read(path.text, TASK_CONTINUE, NULL);
    open_and_read(path.text, TASK_TRANSLATE, NULL);
    open_and_read(path.text, TASK_TRANSLATE, "de-en");
}

/* A list of clips may name any file, so no path is left that could lead out of the folder. */
static struct phrase write_confined(struct input input)
{
    for (size_t i = 0; i < input.size; i++)
        if ((input.bytes[i] == '/' || input.bytes[i] == '\\') &&
            (i == 0 || !isalnum((unsigned char)input.bytes[i - 1])))
            input.bytes[i] = '_';
    return write_files(input);
}

void fuzz_speech(struct input input)
{
    open_and_read(write_confined(input).text, TASK_TRANSCRIBE, NULL);
}

void fuzz_tokens(struct input input)
{
    const struct phrase path = write_confined(input);
    for (enum task task = TASK_CLASSIFY; task <= TASK_TRANSCRIBE; task++)
        open_and_read(path.text, task, NULL);
}
