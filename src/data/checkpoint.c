#include "data/checkpoint.h"

#include "base/memory.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

/* Tensors cross in pieces of about this size, so that a large one needs no second copy. */
enum { PIECE_BYTES = 4 << 20 };

/* One tensor of the checkpoint, and the rows of a variable that it stands for. */
struct entry {
    const char *name;
    int variable;
    struct shape held, saved; /* the same, unless transposed */
    size_t offset;            /* bytes into the variable */
    bool transposed;
};

struct entries {
    struct entry *all;
    size_t count;
};

static struct entry entry_of_part(const struct store *store, int index,
                                  const struct saved_part *part)
{
    const struct shape *whole = &store->variables[index].shape;
    struct entry entry = {part->name, index, *whole, .transposed = part->transposed};
    entry.offset = shape_bytes(whole) / (size_t)whole->dim[0] * (size_t)part->first_row;
    entry.held.dim[0] = part->rows;
    entry.saved = part->transposed ? SHAPE(whole->dtype, whole->dim[1], part->rows) : entry.held;
    return entry;
}

/* Wider types come first, so that every tensor of a saved file is aligned. */
static struct entries list_entries(const struct store *store)
{
    struct entries entries = {0};
    for (size_t size = sizeof(int64_t); size; size /= 2) {
        for (int i = 0; i < store->count; i++) {
            const struct variable *variable = &store->variables[i];
            if (variable->kind == VARIABLE_CONTROL || dtype_bytes(variable->shape.dtype) != size)
                continue;
            if (variable->part_count == 0)
                APPEND(entries.all, entries.count,
                       (struct entry){variable->name, i, variable->shape, variable->shape});
            for (int part = 0; part < variable->part_count; part++)
                APPEND(entries.all, entries.count, entry_of_part(store, i, &variable->parts[part]));
        }
    }
    return entries;
}

static const struct stored_tensor *find_with_or_without_prefix(const struct checkpoint *checkpoint,
                                                               const char *name)
{
    const char *prefix = checkpoint->dialect->base_prefix;
    const struct stored_tensor *stored = safetensors_find(&checkpoint->file, name);
    return stored || !prefix || !starts_with(name, prefix)
               ? stored
               : safetensors_find(&checkpoint->file, name + strlen(prefix));
}

const struct stored_tensor *checkpoint_find(const struct checkpoint *checkpoint, const char *name)
{
    const struct checkpoint_dialect *dialect = checkpoint->dialect;
    const struct stored_tensor *stored = find_with_or_without_prefix(checkpoint, name);
    for (const char *const *pair = dialect->old_names; !stored && pair && *pair; pair += 2) {
        const char *part = strstr(name, pair[0]);
        if (part)
            stored = find_with_or_without_prefix(
                checkpoint,
                format_phrase("%.*s%s%s", (int)(part - name), name, pair[1], part + strlen(pair[0]))
                    .text);
    }
    /* A writer keeps one name of a tied tensor, and need not choose ours. */
    if (!stored && dialect->tied[1] && strcmp(name, dialect->tied[1]) == 0)
        stored = safetensors_find(&checkpoint->file, dialect->tied[0]);
    return stored;
}

static bool matches_any(const char *const *patterns, const char *name)
{
    for (; patterns && *patterns; patterns++)
        if (fnmatch(*patterns, name, 0) == 0)
            return true;
    return false;
}

/* A layer that the dialect lets go, if the file has neither its weight nor its bias. */
static bool starts_fresh(const struct checkpoint *checkpoint, const char *name,
                         struct phrase *fresh)
{
    if (!matches_any(checkpoint->dialect->optional, name))
        return false;
    const struct phrase layer = format_phrase("%.*s", (int)(strrchr(name, '.') - name), name);
    if (checkpoint_find(checkpoint, format_phrase("%s.weight", layer.text).text) ||
        checkpoint_find(checkpoint, format_phrase("%s.bias", layer.text).text))
        return false;
    if (ends_with(name, ".weight"))
        text_append(fresh->text, sizeof fresh->text, "%s%s", *fresh->text ? ", " : "", layer.text);
    return true;
}

static enum status match_tied_copy(const struct checkpoint *checkpoint, bool *used,
                                   struct error *error)
{
    const char *const *tied = checkpoint->dialect->tied;
    const struct stored_tensor *copy =
        tied[0] ? safetensors_find(&checkpoint->file, tied[0]) : NULL;
    if (!copy)
        return ST_OK;
    const struct stored_tensor *original = checkpoint_find(checkpoint, tied[1]);
    used[copy - checkpoint->file.tensors] = true;
    const bool is_same =
        copy->size == original->size && memcmp(copy->bytes, original->bytes, copy->size) == 0;
    mapped_file_drop_pages(&checkpoint->file.file);
    return is_same
               ? ST_OK
               : FAIL(error, ST_INVALID, "tensor '%s' differs from '%s', but the model ties them",
                      copy->name, original->name);
}

/* Checkpoints from before PyTorch 0.4.1 have no batch counts, and PyTorch loads them too. */
static bool is_optional(const struct entry *entry)
{
    return ends_with(entry->name, ".num_batches_tracked");
}

static enum status match_entry(const struct safetensors *file, const struct entry *entry,
                               const struct stored_tensor *stored, struct error *error)
{
    if (!stored && is_optional(entry))
        return ST_OK;
    if (!stored) {
        const struct phrase wrapped = format_phrase("module.%s", entry->name);
        return FAIL(error, ST_INVALID, "tensor '%s' is missing%s", entry->name,
                    safetensors_find(file, wrapped.text)
                        ? ": the names start with 'module.', so save model.module.state_dict()"
                        : ". Is this a checkpoint of another model?");
    }
    if (!shape_same_dims(&stored->shape, &entry->saved))
        return FAIL(error, ST_INVALID, "tensor '%s' is %s, but the model's is %s", entry->name,
                    shape_phrase(&stored->shape).text, shape_phrase(&entry->saved).text);
    /* Converting a whole state_dict to half precision converts its counters too. */
    if (stored->shape.dtype == DT_ABSENT ||
        (dtype_is_real(entry->saved.dtype) && !dtype_is_real(stored->shape.dtype)))
        return FAIL(error, ST_INVALID, "tensor '%s' has type %s, but the model's is %s",
                    entry->name, stored->type_name, dtype_name(entry->saved.dtype));
    return ST_OK;
}

enum status checkpoint_match(const struct checkpoint *checkpoint, const struct store *store,
                             struct phrase *fresh, struct error *error)
{
    const struct safetensors *file = &checkpoint->file;
    *fresh = (struct phrase){""};
    const struct entries entries = list_entries(store);
    bool *used = xcalloc(file->count, sizeof *used);
    enum status status = ST_OK;
    for (size_t i = 0; i < entries.count && status == ST_OK; i++) {
        const struct stored_tensor *stored = checkpoint_find(checkpoint, entries.all[i].name);
        if (!starts_fresh(checkpoint, entries.all[i].name, fresh))
            status = match_entry(file, &entries.all[i], stored, error);
        if (stored)
            used[stored - file->tensors] = true;
    }
    if (status == ST_OK)
        status = match_tied_copy(checkpoint, used, error);
    /* Every tensor of ResNet-18 is in ResNet-34's file too, so the extra ones must count. */
    for (size_t i = 0; i < file->count && status == ST_OK; i++)
        if (!used[i] && !matches_any(checkpoint->dialect->unused, file->tensors[i].name))
            status = FAIL(error, ST_INVALID,
                          "tensor '%s' has no place in the model. Is this a checkpoint of another?",
                          file->tensors[i].name);
    free(used);
    free(entries.all);
    return status == ST_OK ? ST_OK : error_prefix(error, "%s", file->path);
}

static int64_t saved_index(const struct entry *entry, int64_t held_index)
{
    if (!entry->transposed)
        return storage_to_logical(&entry->held, held_index);
    return held_index % entry->held.dim[1] * entry->held.dim[0] + held_index / entry->held.dim[1];
}

/* Whole rows, within which alone the two orders differ; or everything, if transposed. */
static int64_t piece_elements(const struct entry *entry)
{
    const int64_t elements = shape_elements(&entry->held);
    if (entry->transposed || entry->held.rank == 0)
        return elements;
    const int64_t row = elements / entry->held.dim[0];
    return MIN(elements, round_up(PIECE_BYTES / (int64_t)dtype_bytes(entry->held.dtype), row));
}

static void *piece_address(const struct store *store, const struct entry *entry, int64_t first)
{
    const size_t offset = entry->offset + (size_t)first * dtype_bytes(entry->held.dtype);
    return store_address(store, (struct store_place){REGION_WEIGHTS, entry->variable, offset});
}

static enum status load_entry(const struct checkpoint *checkpoint, const struct entry *entry,
                              const struct store *store, struct device *device, struct error *error)
{
    const struct stored_tensor *stored = checkpoint_find(checkpoint, entry->name);
    const enum dtype dtype = entry->held.dtype;
    const int64_t elements = stored ? shape_elements(&entry->held) : 0;
    const int64_t piece = piece_elements(entry);
    void *staging = xcalloc((size_t)piece, dtype_bytes(dtype));
    enum status status = ST_OK;
    for (int64_t first = 0; first < elements && status == ST_OK; first += piece) {
        const int64_t count = MIN(piece, elements - first);
        for (int64_t i = 0; i < count; i++) {
            const double value = stored_element(stored, saved_index(entry, first + i));
            element_store(dtype, staging, i,
                          dtype_is_real(dtype) || fabs(value) < 0x1p62 ? value : 0);
        }
        status = device_copy_now(device, piece_address(store, entry, first), staging,
                                 (size_t)count * dtype_bytes(dtype), error);
        mapped_file_drop_pages(&checkpoint->file.file);
    }
    free(staging);
    return status;
}

enum status checkpoint_load(const struct checkpoint *checkpoint, const struct store *store,
                            struct device *device, struct error *error)
{
    const struct entries entries = list_entries(store);
    enum status status = ST_OK;
    for (size_t i = 0; i < entries.count && status == ST_OK; i++)
        status = load_entry(checkpoint, &entries.all[i], store, device, error);
    free(entries.all);
    return status;
}

static enum status save_entry(FILE *stream, const struct entry *entry, const struct store *store,
                              struct device *device, struct error *error)
{
    const enum dtype dtype = entry->held.dtype;
    const size_t size = dtype_bytes(dtype);
    const int64_t elements = shape_elements(&entry->held), piece = piece_elements(entry);
    void *held = xcalloc((size_t)piece, size), *saved = xcalloc((size_t)piece, size);
    enum status status = ST_OK;
    for (int64_t first = 0; first < elements && status == ST_OK; first += piece) {
        const int64_t count = MIN(piece, elements - first);
        status = device_copy_now(device, held, piece_address(store, entry, first),
                                 (size_t)count * size, error);
        for (int64_t i = 0; i < count; i++)
            element_store(dtype, saved, saved_index(entry, i), element_load(dtype, held, i));
        fwrite(saved, size, (size_t)count, stream);
    }
    free(held);
    free(saved);
    return status;
}

enum status checkpoint_save(const char *path, const struct store *store, json_t *notes,
                            struct device *device, struct error *error)
{
    struct atomic_file file;
    if (atomic_file_open(&file, path, error) != ST_OK) {
        json_decref(notes);
        return error->status;
    }
    const struct entries entries = list_entries(store);
    json_t *header = json_pack("{s:o}", "__metadata__", notes);
    size_t offset = 0;
    for (size_t i = 0; i < entries.count; i++)
        safetensors_describe(header, entries.all[i].name, &entries.all[i].saved, &offset);
    safetensors_write_header(header, 0, file.stream);
    json_decref(header);

    enum status status = ST_OK;
    for (size_t i = 0; i < entries.count && status == ST_OK; i++)
        status = save_entry(file.stream, &entries.all[i], store, device, error);
    free(entries.all);
    if (status == ST_OK)
        return atomic_file_commit(&file, error);
    atomic_file_discard(&file);
    return status;
}
