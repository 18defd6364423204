#include "data/sequences/readers.h"

#include "base/file.h"
#include "data/formats/window.h"
#include "data/safetensors.h"
#include "data/sequences/audio.h"
#include "data/sequences/corpus.h"
#include "data/sequences/text_files.h"

#include <unistd.h>

/* Sets `*holds_tensors`, and refuses what is neither that nor text. */
static enum status inspect_file(const char *path, const struct sequence_request *request,
                                bool *holds_tensors, struct error *error)
{
    struct mapped_file file;
    TRY(mapped_file_open(&file, path, error));
    const size_t size = file.size;
    /* Text can have a brace in that place too, but cannot spell so small a length. */
    *holds_tensors = ends_with(path, ".safetensors") ||
                     (looks_like_safetensors(file.bytes, size) &&
                      little_endian(file.bytes, sizeof(uint64_t)) <= SAFETENSORS_MAX_HEADER);
    mapped_file_release(&file);
    if (size == 0)
        return FAIL(error, ST_INVALID, "%s: the file is empty", path);
    if (*holds_tensors)
        return ST_OK;
    if (is_image_name(path) || is_audio_name(path))
        return FAIL_AS_WRONG_KIND(error, request, "%s is one %s", path,
                                  is_image_name(path) ? "image" : "clip");
    if (!starts_as_text(path))
        return FAIL_AS_WRONG_KIND(error, request,
                                  "%s: not UTF-8 text. If it is an archive, unpack it, and if it "
                                  "is UTF-16, save it as UTF-8",
                                  path);
    return ST_OK;
}

static enum status open_path(const char *path, const struct sequence_request *request,
                             struct dataset **dataset, struct error *error)
{
    bool holds_tensors = false;
    if (!is_folder(path))
        TRY(inspect_file(path, request, &holds_tensors, error));
    if (holds_tensors)
        return token_file_open(path, request, dataset, error);
    switch (request->task) {
    case TASK_CONTINUE:
        return plain_text_open(path, request, dataset, error);
    case TASK_TRANSLATE:
        return parallel_text_open(path, request, dataset, error);
    case TASK_TRANSCRIBE:
        return speech_open(path, request, dataset, error);
    default:
        return FAIL_AS_WRONG_KIND(error, request, "%s is %s", path,
                                  is_folder(path) ? "a folder" : "text that is not tokenised");
    }
}

static enum status open_by_name(const struct dataset_request *request, struct dataset **dataset,
                                struct error *error)
{
    const char *name = request->name;
    const bool exists = access(name, F_OK) == 0;
    if (strcmp(name, "synthetic") == 0)
        return synthetic_sequences_open(request, dataset, error);
    if (!exists && known_dataset_find(name))
        return FAIL_AS_WRONG_KIND(error, &request->sequences, "%s is a dataset of images", name);
    if (!exists && !strchr(name, '/'))
        return FAIL_AS_WRONG_KIND(error, &request->sequences, "'%s' is neither a file nor a folder",
                                  name);
    char *path = xstrdup(name);
    for (size_t length = strlen(path); length > 1 && path[length - 1] == '/';)
        path[--length] = '\0';
    const enum status status = open_path(path, &request->sequences, dataset, error);
    if (status != ST_OK) {
        free(path);
        return status;
    }
    (*dataset)->path = path;
    territory_claim(&(*dataset)->territory, path);
    return ST_OK;
}

enum status sequences_open(const struct dataset_request *request, struct dataset **dataset,
                           struct error *error)
{
    *dataset = NULL;
    const enum status status = open_by_name(request, dataset, error);
    if (status != ST_OK) {
        dataset_close(*dataset);
        *dataset = NULL;
    }
    return status;
}
