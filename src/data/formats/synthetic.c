/* Normal random pixels and random labels. One batch is made and then used at every step. */
#include "data/formats/formats.h"

#include "base/memory.h"
#include "base/random.h"

#include <stdlib.h>

struct synthetic {
    struct dataset dataset;
    uint64_t seed;
};

/* About as many as VOC's images have. */
enum { OBJECTS = 3 };

/* From a tenth of the image's side to over half. */
static void invent_objects(const struct dataset *dataset, uint64_t key, struct object *objects)
{
    for (int i = 0; i < dataset->most_objects; i++) {
        key = random_bits(key, 0);
        objects[i] = (struct object){.label = (int)(key % (uint64_t)(dataset->largest_label + 1))};
        for (int axis = 0; axis < 2; axis++) {
            const double side = axis ? dataset->size.height : dataset->size.width;
            const double length = side * (0.1 + 0.5 * random_unit(key, 1 + (uint64_t)axis));
            const double start = (side - length) * random_unit(key, 3 + (uint64_t)axis);
            objects[i].corners[axis] = (float)start;
            objects[i].corners[axis + 2] = (float)(start + length);
        }
    }
}

static enum status synthetic_read(const struct dataset *dataset, enum split split, int64_t index,
                                  struct reading *reading, struct sample *sample,
                                  struct error *error)
{
    (void)split;
    (void)error;
    const uint64_t seed = ((const struct synthetic *)dataset)->seed;
    const struct image_size size = dataset->size;
    const int64_t elements = (int64_t)size.channels * size.height * size.width;
    const size_t bytes = (size_t)elements * sizeof(float);
    float *pixels = buffer_reserve(&reading->buffer, bytes + OBJECTS * sizeof(struct object));
    struct object *objects = (struct object *)(pixels + elements);
    invent_objects(dataset, random_bits(random_key(seed, "objects"), (uint64_t)index), objects);
    random_fill_normal(pixels, random_bits(random_key(seed, "pixels"), (uint64_t)index), 0,
                       elements, 1);
    *sample = (struct sample){
        {ENCODING_FLOATS, (const uint8_t *)pixels, bytes, size.channels, size.height, size.width},
        (int64_t)(random_bits(random_key(seed, "labels"), (uint64_t)index) %
                  (uint64_t)(dataset->largest_label + 1)),
        objects,
        dataset->most_objects};
    return ST_OK;
}

static void synthetic_close(struct dataset *dataset)
{
    free(dataset);
}

enum status synthetic_open(const struct dataset_request *request, struct dataset **dataset)
{
    static const struct dataset_format format = {"synthetic", synthetic_read, synthetic_close};
    struct synthetic *synthetic = xcalloc(1, sizeof *synthetic);
    synthetic->seed = request->seed;
    synthetic->dataset = (struct dataset){
        .format = &format,
        .size = request->size,
        .samples = {[SPLIT_TRAIN] = INT32_MAX},
        .largest_label = MAX(request->classes, 1) - 1,
        .most_objects = request->sequences.task == TASK_DETECT ? OBJECTS : 0,
        .repeats_one_batch = true,
        .holds_floats = true,
        .fingerprint = {"synthetic"},
    };
    *dataset = &synthetic->dataset;
    return ST_OK;
}
