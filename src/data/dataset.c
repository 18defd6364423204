#include "data/dataset.h"

#include "base/file.h"
#include "base/memory.h"
#include "base/random.h"
#include "data/idx_file.h"
#include "data/safetensors.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

const struct known_dataset known_datasets[] = {
    {"fashion-mnist", "70,000 grey 28x28 images of clothes in 10 classes, by Zalando Research",
     "dataset-fashion-mnist", "60000x1x28x28-c7a95b27"},
    {0},
};

char *known_dataset_folder(const struct known_dataset *known, const char *first_folder)
{
    /* The second is where torchvision downloads to. */
    char *const places[] = {
        first_folder ? xformat("%s/%s", first_folder, known->name) : NULL,
        first_folder ? xformat("%s/FashionMNIST/raw", first_folder) : NULL,
        first_folder ? xstrdup(first_folder) : NULL,
        xformat("/usr/share/datasets/%s", known->name),
    };
    char *found = NULL;
    for (size_t i = 0; i < COUNT_OF(places); i++) {
        if (!found && places[i] && idx_folder_has_files(places[i]))
            found = places[i];
        else
            free(places[i]);
    }
    return found;
}

static enum status open_known(const struct known_dataset *known, const char *first_folder,
                              struct dataset **dataset, struct error *error)
{
    if (first_folder && !is_folder(first_folder))
        return FAIL(error, ST_INVALID, "--data-dir: %s is not a folder", first_folder);
    char *folder = known_dataset_folder(known, first_folder);
    if (!folder)
        return FAIL(error, ST_UNSUPPORTED,
                    "%s is not installed. Install the package %s, or name the folder that holds "
                    "its files with --data-dir",
                    known->name, known->package);
    const enum status status = idx_open(folder, dataset, error);
    free(folder);
    if (status == ST_OK)
        (*dataset)->is_impostor = strcmp((*dataset)->fingerprint.text, known->fingerprint) != 0;
    return status;
}

static enum status open_path(const char *path, struct dataset **dataset, struct error *error)
{
    if (is_folder(path))
        return idx_open(path, dataset, error);
    struct mapped_file file;
    TRY(mapped_file_open(&file, path, error));
    const bool is_idx = looks_like_idx(file.bytes, file.size);
    const bool is_tensors = looks_like_safetensors(file.bytes, file.size);
    const bool is_empty = file.size == 0;
    mapped_file_release(&file);
    /* A safetensors header's length can spell gzip's magic, so the name breaks that tie. */
    if (is_tensors && (!is_idx || ends_with(path, ".safetensors")))
        return tensor_file_open(path, dataset, error);
    if (is_idx)
        return idx_open(path, dataset, error);
    return FAIL(error, ST_INVALID, "%s: %s", path,
                is_empty ? "the file is empty" : "neither a safetensors file nor an IDX file");
}

enum status dataset_open(const struct dataset_request *request, struct dataset **dataset,
                         struct error *error)
{
    struct suggestion suggestion = {.typed = request->name};
    if (strcmp(request->name, "synthetic") == 0)
        return synthetic_open(request, dataset);
    suggestion_consider(&suggestion, "synthetic");
    for (const struct known_dataset *known = known_datasets; known->name; known++) {
        if (strcmp(request->name, known->name) == 0)
            return open_known(known, request->folder, dataset, error);
        suggestion_consider(&suggestion, known->name);
    }
    if (access(request->name, F_OK) != 0 && !strchr(request->name, '/'))
        return FAIL(error, ST_INVALID, "--data: '%s' is neither a file nor a known dataset.%s",
                    request->name, suggestion_phrase(&suggestion, "").text);
    return open_path(request->name, dataset, error);
}

bool is_dataset_file(const char *path)
{
    struct mapped_file file;
    struct error ignored;
    const bool is_idx = mapped_file_open(&file, path, &ignored) == ST_OK &&
                        looks_like_idx(file.bytes, file.size) &&
                        !looks_like_safetensors(file.bytes, file.size);
    mapped_file_release(&file);
    return is_idx;
}

void dataset_close(struct dataset *dataset)
{
    if (dataset)
        dataset->format->close(dataset);
}

int64_t dataset_steps_per_epoch(const struct dataset *dataset, int64_t global_batch)
{
    const int64_t samples = dataset->samples[SPLIT_TRAIN];
    return dataset->shuffles ? samples / global_batch : divide_up(samples, global_batch);
}

static void read_into(const struct dataset *dataset, enum split split, int64_t index,
                      const struct batch *batch, int64_t slot)
{
    const int64_t pixels = (int64_t)dataset->size.height * dataset->size.width;
    float *image = batch->images + slot * pixels * batch->channels;
    batch->targets[slot] = dataset->format->read(dataset, split, index, image);
    /* Backwards, so that no pixel is overwritten before it has been spread. */
    for (int64_t i = pixels - 1; batch->channels != dataset->size.channels && i >= 0; i--) {
        const float grey = image[i];
        for (int channel = 0; channel < batch->channels; channel++)
            image[i * batch->channels + channel] = grey;
    }
}

void dataset_fill_training(const struct dataset *dataset, struct shard shard, int64_t step,
                           const struct batch *batch)
{
    const int64_t samples = dataset->samples[SPLIT_TRAIN];
    const int64_t global_batch = batch->samples * shard.ranks;
    uint64_t order = 0;
    if (dataset->shuffles) {
        const int64_t steps = dataset_steps_per_epoch(dataset, global_batch);
        order = random_bits(random_key(shard.seed, "shuffle"), (uint64_t)(step / steps));
        step %= steps;
    }
    const int64_t first =
        (dataset->repeats_one_batch ? 0 : step * global_batch) + shard.rank * batch->samples;
#pragma omp parallel for
    for (int64_t slot = 0; slot < batch->samples; slot++) {
        const int64_t position = (first + slot) % samples;
        read_into(dataset, SPLIT_TRAIN,
                  dataset->shuffles ? random_permute(order, position, samples) : position, batch,
                  slot);
    }
}

int64_t dataset_fill_test(const struct dataset *dataset, int64_t first, const struct batch *batch)
{
    const int64_t real = MIN(batch->samples, dataset->samples[SPLIT_TEST] - first);
#pragma omp parallel for
    for (int64_t slot = 0; slot < real; slot++)
        read_into(dataset, SPLIT_TEST, first + slot, batch, slot);
    return real;
}
