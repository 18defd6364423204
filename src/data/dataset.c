#include "data/dataset.h"

#include "base/file.h"
#include "data/formats/formats.h"
#include "data/game.h"
#include "data/sequences/readers.h"

#include <inttypes.h>
#include <unistd.h>

const char *const split_names[] = {"train", "test", "validation", NULL};

/* All colour data is standardised so, which is what published checkpoints expect. */
static const struct standardize_attrs imagenet_standard = {{255 * 0.485, 255 * 0.456, 255 * 0.406},
                                                           {255 * 0.229, 255 * 0.224, 255 * 0.225}};

static enum status open_known(const struct known_dataset *known,
                              const struct dataset_request *request, struct dataset **dataset,
                              struct error *error)
{
    if (request->folder && !is_folder(request->folder))
        return FAIL(error, ST_INVALID, "--data-dir: %s is not a folder", request->folder);
    char *path = known_dataset_path(known, request->folder);
    if (!path && known->package)
        return FAIL(error, ST_UNSUPPORTED,
                    "%s is not installed. Install the package %s, or name the folder that holds "
                    "its files with --data-dir",
                    known->name, known->package);
    if (!path)
        return FAIL(
            error, ST_UNSUPPORTED,
            "%s was not found. Give its path, or the folder that holds it with --data-dir%s",
            known->name,
            known->look_alike ? ". --look-alike N generates a stand-in of N samples" : "");
    const enum status status = dataset_detect(path, request, dataset, error);
    free(path);
    if (status == ST_OK && known->fingerprint)
        (*dataset)->is_impostor = strcmp((*dataset)->fingerprint.text, known->fingerprint) != 0;
    return status;
}

static enum status open_by_name(const struct dataset_request *request, struct dataset **dataset,
                                struct error *error)
{
    const bool exists = access(request->name, F_OK) == 0;
    const struct known_dataset *known = known_dataset_find(request->name);
    if (strcmp(request->name, "synthetic") == 0)
        return synthetic_open(request, dataset);
    if (known && (request->folder || !exists))
        return open_known(known, request, dataset, error);
    if (exists || strchr(request->name, '/'))
        return dataset_detect(request->name, request, dataset, error);

    struct suggestion suggestion = {.typed = request->name};
    suggestion_consider(&suggestion, "synthetic");
    for (known = known_datasets; known->name; known++)
        suggestion_consider(&suggestion, known->name);
    return FAIL(error, ST_INVALID, "'%s' is neither a file nor a known dataset.%s", request->name,
                suggestion_phrase(&suggestion, "").text);
}

enum status dataset_open(const struct dataset_request *request, struct dataset **dataset,
                         struct error *error)
{
    if (request->sequences.task == TASK_PLAY)
        *dataset = game_dataset();
    else if (task_takes_sequences(request->sequences.task))
        TRY(sequences_open(request, dataset, error));
    else
        TRY(open_by_name(request, dataset, error));
    if ((*dataset)->standard.deviation[0] == 0)
        (*dataset)->standard = imagenet_standard;
    if (request->labels && (*dataset)->format != &image_folder_format &&
        (*dataset)->format != &voc_format)
        dataset_note(*dataset, "--labels was not used: the data is not in class folders.");
    return ST_OK;
}

void dataset_close(struct dataset *dataset)
{
    if (!dataset)
        return;
    json_decref(dataset->notes);
    json_decref(dataset->counts);
    json_decref(dataset->class_names);
    json_decref(dataset->territory);
    free(dataset->path);
    dataset->format->close(dataset);
}

enum split dataset_split(const struct dataset *dataset, enum split wanted)
{
    if (dataset->samples[wanted])
        return wanted;
    if (dataset->samples[SPLIT_VALIDATION])
        return SPLIT_VALIDATION;
    return dataset->samples[SPLIT_TEST] ? SPLIT_TEST : SPLIT_TRAIN;
}

bool dataset_has_test_split(const struct dataset *dataset)
{
    return !dataset->is_unlabelled &&
           dataset_split(dataset, SPLIT_TEST) != dataset_split(dataset, SPLIT_TRAIN);
}

int64_t dataset_total_samples(const struct dataset *dataset)
{
    int64_t total = 0;
    for (int split = 0; split < SPLITS; split++)
        total += dataset->samples[split];
    return total;
}

enum status dataset_blame(const struct dataset *dataset, enum split split, int64_t index,
                          struct error *error)
{
    if (!dataset->format->name_sample)
        return error_prefix(error, "%s, sample %" PRId64, dataset->path, index);
    char *name = dataset->format->name_sample(dataset, split, index);
    error_prefix(error, "%s", name);
    free(name);
    return error->status;
}

void dataset_note(struct dataset *dataset, const char *format, ...)
{
    char text[1024];
    FORMAT_INTO(text, format);
    if (!dataset->notes)
        dataset->notes = json_array();
    json_array_append_new(dataset->notes, json_text(text));
}

int64_t dataset_steps_per_epoch(const struct dataset *dataset, int64_t global_batch)
{
    const int64_t samples = dataset->samples[dataset_split(dataset, SPLIT_TRAIN)];
    return dataset->shuffles ? samples / global_batch : divide_up(samples, global_batch);
}
