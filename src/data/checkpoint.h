/* Moves a store's weights and statistics to and from safetensors, in PyTorch's names and order. */
#pragma once

#include "backend/backend.h"
#include "data/safetensors.h"
#include "graph/store.h"

/* Checks that the file holds exactly what the store saves, apart from names that start with
 * `unused_prefix`, which may be NULL. Needs no device. */
enum status checkpoint_match(const struct safetensors *, const struct store *,
                             const char *unused_prefix, struct error *);

/* For a file that has been matched. Other floating-point types are converted. */
enum status checkpoint_load(const struct safetensors *, const struct store *, struct device *,
                            struct error *);

/* The file appears whole or not at all. */
enum status checkpoint_save(const char *path, const struct store *, struct device *,
                            struct error *);
