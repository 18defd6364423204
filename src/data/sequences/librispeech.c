/* LibriSpeech's layout: SUBSET/SPEAKER/CHAPTER, with clips and one file of their transcripts. */
#include "data/sequences/speech.h"

#include "data/formats/listing.h"
#include "data/sequences/text_files.h"
#include "data/sequences/words.h"

#include <unistd.h>

/* From a chapter up to its subset, and from the folder above the root down to a chapter. */
enum { LEVELS_ABOVE = 2, LEVELS_BELOW = 4 };

bool is_librispeech_chapter(const char *path)
{
    return ends_with(path, ".trans.txt");
}

/* That of "train-clean-100" or "dev", and otherwise `outer`. */
static enum split split_of_subset(const char *folder, enum split outer)
{
    const char *name = basename(folder);
    const size_t length = strcspn(name, "-");
    const bool is_word = strspn(name, "abcdefghijklmnopqrstuvwxyz") == length;
    const enum split split = corpus_split_in_name(format_phrase("%.*s", (int)length, name).text);
    return is_word && split != SPLITS ? split : outer;
}

static enum split split_from_above(const char *folder, int levels)
{
    char *above = folder_of(folder);
    const enum split split =
        split_of_subset(folder, levels ? split_from_above(above, levels - 1) : SPLITS);
    free(above);
    return split;
}

/* Copies that were converted for other tools keep the layout, with WAV files. */
static char *clip_path(const char *folder, const char *name)
{
    char *flac = xformat("%s/%s.flac", folder, name), *wav = xformat("%s/%s.wav", folder, name);
    const bool is_wav = access(flac, F_OK) != 0 && access(wav, F_OK) == 0;
    free(is_wav ? flac : wav);
    return is_wav ? wav : flac;
}

static enum status read_chapter(struct clip_reader *reader, const char *path, enum split split,
                                struct error *error)
{
    struct text_list list;
    char *folder = folder_of(path);
    enum status status = text_list_open(&list, path, error);
    territory_claim(&reader->corpus->dataset.territory, folder);
    for (char *line; status == ST_OK && (line = text_list_next_line(&list));) {
        if (is_blank(line))
            continue;
        line += strspn(line, " \t");
        char *clip = clip_path(folder, strsep(&line, " \t"));
        status = speech_add_clip(reader, split, &list, clip, line ? line : "", error);
        free(clip);
    }
    text_list_release(&list);
    free(folder);
    return status;
}

/* `visited` keeps a folder that two links lead to from counting twice. */
static enum status search(struct clip_reader *reader, const char *folder, enum split split,
                          int levels, json_t **visited, struct error *error)
{
    struct listing listing;
    enum status status = listing_read(&listing, folder, error);
    territory_claim(visited, folder);
    for (size_t i = 0; i < listing.count && status == ST_OK; i++) {
        const struct listed *entry = &listing.all[i];
        char *path = xformat("%s/%s", folder, entry->name);
        if (is_librispeech_chapter(path))
            status = read_chapter(reader, path, split, error);
        else if (entry->is_dangling && split_of_subset(path, SPLITS) != SPLITS)
            status = FAIL(error, ST_INVALID,
                          "%s: a link to nothing. Mount what it leads to, or remove it", path);
        else if (entry->is_folder && levels && !territory_has(*visited, path))
            status = search(reader, path, split_of_subset(path, split), levels - 1, visited, error);
        free(path);
    }
    listing_release(&listing);
    return status;
}

enum status librispeech_read(struct clip_reader *reader, const char *path, struct error *error)
{
    char *folder = is_folder(path) ? xstrdup(path) : folder_of(path), *real = real_name(folder);
    const enum split split = split_of_subset(folder, split_from_above(real, LEVELS_ABOVE));
    json_t *visited = NULL;
    const enum status status = is_folder(path)
                                   ? search(reader, path, split, LEVELS_BELOW, &visited, error)
                                   : read_chapter(reader, path, split, error);
    json_decref(visited);
    free(real);
    free(folder);
    return status;
}
