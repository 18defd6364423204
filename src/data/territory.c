#include "data/territory.h"

#include "base/file.h"
#include "data/formats/formats.h"
#include "data/sequences/audio.h"

#include <unistd.h>

static void mark(json_t **territory, const char *path, bool is_whole)
{
    const struct phrase identity = file_identity(path);
    if (!*territory)
        *territory = json_object();
    if (*identity.text && !json_is_true(json_object_get(*territory, identity.text)))
        record_set(*territory, identity.text, json_boolean(is_whole));
}

void territory_claim(json_t **territory, const char *path)
{
    mark(territory, path, true);
}

void territory_claim_data_in(json_t **territory, const char *folder)
{
    mark(territory, folder, false);
}

static const json_t *mark_of(const json_t *territory, const char *path)
{
    return json_object_get(territory, file_identity(path).text);
}

bool territory_has(const json_t *territory, const char *path)
{
    return json_is_true(mark_of(territory, path));
}

static bool is_claimed(const char *place, const void *territory)
{
    return territory_has(territory, place);
}

static bool lies_in_claim(const json_t *territory, const char *path)
{
    return lies_under(path, is_claimed, territory);
}

static bool is_entry_of_claim(const json_t *territory, const char *path)
{
    char *folder = folder_of(path);
    const bool is_entry = (!is_folder(path) && lies_in_claim(territory, folder)) ||
                          (mark_of(territory, folder) && is_dataset_file(path));
    free(folder);
    return is_entry;
}

bool territory_contains(const json_t *territory, const char *path)
{
    /* A write follows a link, so both of its ends count. Images and clips are too many to claim one
     * by one, and links to them may lead anywhere, so every one counts. */
    char *target = real_name(path);
    const bool contains =
        territory && (lies_in_claim(territory, target) || is_entry_of_claim(territory, target) ||
                      is_entry_of_claim(territory, path) || starts_as_image(path) ||
                      (is_audio_name(target) && access(target, F_OK) == 0));
    free(target);
    return contains;
}
