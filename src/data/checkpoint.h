/* Moves a store's weights and statistics to and from safetensors, in PyTorch's names and order. */
#pragma once

#include "backend/backend.h"
#include "data/safetensors.h"
#include "graph/store.h"

struct checkpoint {
    struct safetensors file;
    const struct checkpoint_dialect *dialect;
};

/* The tensor that the store calls `name`, however the dialect spells it, or NULL. */
const struct stored_tensor *checkpoint_find(const struct checkpoint *, const char *name);

/* Checks that the file holds exactly what the store saves, as far as the dialect does not excuse
 * it.
 * `*fresh` lists the layers that it lacks. Needs no device. */
enum status checkpoint_match(const struct checkpoint *, const struct store *, struct phrase *fresh,
                             struct error *);

/* For a file that has been matched. Other floating-point types are converted. */
enum status checkpoint_load(const struct checkpoint *, const struct store *, struct device *,
                            struct error *);

/* The file appears whole or not at all. Takes over `notes`, an object of strings for its metadata.
 */
enum status checkpoint_save(const char *path, const struct store *, json_t *notes, struct device *,
                            struct error *);
