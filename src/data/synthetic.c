/* Normal random pixels and random labels. One batch is made and then used at every step. */
#include "data/dataset.h"

#include "base/memory.h"
#include "base/random.h"

#include <stdlib.h>

struct synthetic {
    struct dataset dataset;
    uint64_t seed;
};

static int64_t synthetic_read(const struct dataset *dataset, enum split split, int64_t index,
                              float *pixels)
{
    (void)split;
    const uint64_t seed = ((const struct synthetic *)dataset)->seed;
    const struct image_size size = dataset->size;
    random_fill_normal(pixels, random_bits(random_key(seed, "pixels"), (uint64_t)index), 0,
                       (int64_t)size.channels * size.height * size.width, 1);
    return (int64_t)(random_bits(random_key(seed, "labels"), (uint64_t)index) %
                     (uint64_t)(dataset->largest_label + 1));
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
        .largest_label = request->classes - 1,
        .repeats_one_batch = true,
        .fingerprint = {"synthetic"},
    };
    *dataset = &synthetic->dataset;
    return ST_OK;
}
