/* The files and folders that a dataset is made of, wherever links lead. Nothing is written there.
 * A territory is a JSON object, so that it can outlive its dataset. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

/* The file, or the folder with all that is in it. `*territory` may start as NULL. */
void territory_claim(json_t **territory, const char *path);
/* Only those files of the folder that a reader would take, for a dataset named by one of them. */
void territory_claim_data_in(json_t **territory, const char *folder);

/* Whether exactly this file or folder was claimed. */
bool territory_has(const json_t *territory, const char *path);
/* Whether writing to `path`, which need not exist, would change the dataset. */
bool territory_contains(const json_t *territory, const char *path);
